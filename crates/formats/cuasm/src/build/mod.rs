//! The assembler: builds a cubin from parsed text.

pub mod code;
mod expression;
mod resources;
mod tables;
mod warnings;

use foldhash::HashMap;
use lanescope_cubin::SIZE_LIMIT;
use lanescope_cubin::elf::{Cubin, Relocation, Section};
use lanescope_sass::Table;

use crate::diagnostic::{Diagnostic, Outcome, Problem, Report, Severity};
use crate::dialect::Dialect;
use crate::names::{R_CUDA_32, R_CUDA_64, R_CUDA_FUNC_DESC_64, R_CUDA_TEX_HEADER_INDEX, SHT_CUDA_INFO, Strings};
use crate::parse::{self, Body, Label, Site, Source};
use crate::rebase::{Moves, Rebase};
use crate::{attributes, fingerprint, has_fingerprint, mix, set_number};
use code::Encoder;
use expression::Scope;
use resources::{MAX_REGISTERS, Resources};
use tables::Wanted;

/// The bits of `e_flags` that say which copy of the code is the original: the Mercury copy, or the machine code.
const HAS_MERCURY: u64 = 2;
const HAS_ONLY_MACHINE_CODE: u64 = 4;
const ET_EXEC: u64 = 2;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Only warn where code has moved and an address in it cannot be shown to be right.
    pub allows_unproven: bool,
}

pub struct Assembly {
    /// `None` if there is an error.
    pub cubin: Option<Vec<u8>>,
    pub diagnostics: Vec<Diagnostic>,
}

struct Builder<'a, 't> {
    cubin: Cubin,
    bodies: Vec<Body<'t>>,
    scope: Scope<'t>,
    report: &'a mut Report<'t>,
    rebase: Rebase<'t>,
    /// For each section, the relocations that its expressions ask for.
    wanted: Vec<Wanted<'t>>,
    /// The index of each code section that has changed, with the resources that it now needs.
    edited: Vec<(usize, Resources<'t>)>,
}

pub fn assemble(text: &str, options: Options) -> Assembly {
    let mut report = Report::new(text);
    let source = parse::parse(text, &mut report);
    let cubin = (!report.has_errors()).then(|| build(source, options, &mut report)).flatten();
    Assembly { cubin: cubin.filter(|_| !report.has_errors()), diagnostics: report.diagnostics }
}

fn build<'t>(mut source: Source<'t>, options: Options, report: &mut Report<'t>) -> Option<Vec<u8>> {
    report.check(tables::add_names(&mut source))?;
    let Source { cubin, bodies, labels, sizes, dialect, .. } = source;
    let names = cubin
        .symbol_names()
        .into_iter()
        .zip(0..)
        .filter_map(|(name, number)| Some((str::from_utf8(name).ok()?.to_owned(), number)));
    let strings = Strings::of(cubin.symbol_strings());
    let scope = Scope { labels, strings, symbols: cubin.symbols(), symbol_numbers: names.collect() };
    let sizes: Vec<_> = sizes
        .into_iter()
        .filter(|(name, _)| !dialect.ignores_unknown_sizes() || scope.symbol_numbers.contains_key(*name))
        .collect();
    let rebase = Rebase::new(&cubin, bodies.iter().map(|body| body.heading).collect());
    let mut builder =
        Builder { wanted: vec![Vec::new(); bodies.len()], cubin, bodies, scope, report, rebase, edited: Vec::new() };
    builder.code(dialect);
    builder.data();
    let early = (0..builder.wanted.len())
        .map(|index| if builder.is_rebased(index) { std::mem::take(&mut builder.wanted[index]) } else { Vec::new() });
    let early = early.collect();
    let Builder { cubin, bodies, report, rebase, scope, wanted, .. } = &mut builder;
    report.check(tables::add_wanted_relocations(cubin, early));
    if report.has_errors() {
        return None;
    }
    rebase.apply(cubin, report);
    for problem in rebase.unproven.drain(..) {
        match options.allows_unproven {
            true => report.add(Severity::Warning, problem),
            false => report.add(Severity::Error, problem.help("--allow-unproven leaves it as it is")),
        }
    }
    if cubin.symbols().len() != scope.symbols.len() {
        let heading = bodies[cubin.symbol_table()?].heading;
        report.add(Severity::Error, Problem::new(heading, "the symbol table holds something other than symbols"));
        return None;
    }
    tables::resolve_symbols(cubin, scope, &sizes, report);
    report.check(tables::add_wanted_relocations(cubin, std::mem::take(wanted)))?;
    builder.resources();
    warnings::report(&builder.cubin, builder.edited.iter().map(|(index, _)| *index), &builder.bodies, builder.report);
    let start = builder.bodies[0].heading;
    let sections = &builder.cubin.sections;
    let shared = builder.bodies.iter().filter_map(|body| Some(sections[body.same_as?].data.len())).sum::<usize>();
    let too_much = || Problem::new(start, format!("`.same_as` repeats {shared} bytes, and the limit is {SIZE_LIMIT}"));
    builder.report.check((shared <= SIZE_LIMIT).then_some(()).ok_or_else(too_much))?;
    builder.finish_mercury_copy();
    builder.mark_edit();
    builder.report.check(builder.cubin.write().map_err(|error| Problem::new(start, error.to_string())))
}

impl<'t> Builder<'_, 't> {
    /// Marks the cubin if its code or data differs from what a compiler wrote, so that its PTX is not run in its place.
    fn mark_edit(&mut self) {
        const MARK_BITS: u64 = (1 << 56) - 1;
        let sections = || self.cubin.sections.iter().zip(&self.bodies).filter(|(section, _)| has_fingerprint(section));
        let now = sections().map(|(section, _)| fingerprint(&section.data));
        // Code that has no fingerprint may have been edited. That matters only if the cubin has kept its PTX.
        let has_ptx =
            self.cubin.sections.iter().any(|it| self.cubin.section_name(it).starts_with(b".nv_debug_ptx_txt"));
        let before = sections().map(|(section, body)| {
            body.fingerprint
                .unwrap_or_else(|| if section.is_code() && has_ptx { 0 } else { fingerprint(&section.data) })
        });
        let [now, before] = [mix(now), mix(before)].map(|hash| hash & MARK_BITS | 1);
        let original = Some(self.cubin.header.original).filter(|&mark| mark != 0).unwrap_or(before);
        self.cubin.header.original = if now == original { 0 } else { original };
    }

    fn code(&mut self, dialect: Dialect) {
        let mut labels = HashMap::<usize, Vec<&mut Label>>::default();
        self.scope.labels.values_mut().for_each(|label| labels.entry(label.section).or_default().push(label));
        let moves = self.bodies.iter().zip(&self.cubin.sections).enumerate().map(|(index, (body, section))| {
            let labels = labels.remove(&index).unwrap_or_default();
            (section.is_code() && section.offset.is_some())
                .then(|| Moves::of(section, &body.instructions, labels, dialect))?
        });
        self.rebase.moves = moves.collect();

        let table = Table::of(self.cubin.header.target());
        for (index, body) in self
            .bodies
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| self.cubin.sections[*index].is_code())
            .collect::<Vec<_>>()
        {
            let lines = std::mem::take(&mut body.instructions);
            let listed = std::mem::take(&mut body.listed);
            let new_encoder =
                |listed| Encoder { table, scope: &self.scope, section: index, relocations: Vec::new(), listed };
            let mut encoder = new_encoder(listed);
            let data = &mut self.cubin.sections[index].data;
            for &line in &lines {
                let outcome = encoder.encode(line, self.report);
                match self.report.check(outcome) {
                    Some(assembled) => {
                        assembled.store(data);
                        self.rebase.note_call(index, &assembled);
                    }
                    None if self.report.is_full() => return,
                    None => {}
                }
            }
            if body.fingerprint != Some(fingerprint(data))
                || self.rebase.moves[index].is_some()
                || !encoder.listed.is_empty()
            {
                // Keeping every instruction's syntax is costly, so only code that has changed is encoded again to get
                // it.
                let mut again = new_encoder(Vec::new());
                let mut repeats = Report::new("");
                let mut code: Vec<_> = lines.iter().filter_map(|&line| again.encode(line, &mut repeats).ok()).collect();
                self.rebase.code(index, &mut code, table, &encoder.relocations);
                code.iter().for_each(|assembled| assembled.store(data));
                self.rebase.list(index, &code, encoder.listed);
                self.edited.push((index, Resources::of(&code)));
                body.instructions = lines;
            }
            self.wanted[index] = encoder.relocations;
        }
    }

    fn data(&mut self) {
        for index in 0..self.bodies.len() {
            tables::add_listed_relocations(
                &mut self.cubin.sections[index],
                index,
                &self.bodies[index],
                &self.scope,
                self.report,
            );
            for (site, size) in std::mem::take(&mut self.bodies[index].values) {
                let outcome = self.value(site, size);
                if self.report.check(outcome).is_none() && self.report.is_full() {
                    return;
                }
            }
        }
    }

    /// Whether section `index` is rebased as a whole, in which case its labels must evaluate to the code's old offsets.
    fn is_rebased(&self, index: usize) -> bool {
        let name = &self.bodies[index].name;
        self.cubin.sections[index].kind == SHT_CUDA_INFO
            || name.starts_with(b".debug")
            || name.starts_with(b".nv_debug")
    }

    fn value(&mut self, site: Site<'t>, size: usize) -> Outcome<'t> {
        let is_rebased = self.is_rebased(site.section);
        let origin = |label: Label| label.origin.filter(|_| is_rebased && self.rebase.moves[label.section].is_some());
        let offset_of = |label: Label| origin(label).unwrap_or(label.offset);
        // nvdisasm writes the index of a texture as `[20@lo(0x0)=name]`.
        let texture = site.text.strip_prefix("[20@lo(0x0)=").and_then(|rest| rest.strip_suffix(']'));
        let sum = self.scope.sum(Site { text: texture.unwrap_or(site.text), ..site }, &offset_of)?;
        self.rebase.settled.insert((site.section, site.offset as usize));
        if sum.only_name().is_some_and(|name| size == 8 || size == 4 && self.scope.symbol_numbers.contains_key(name)) {
            let (symbol, addend) = self.scope.address(&sum, site.text)?;
            let kind = match sum.relocation {
                Some(kind) => kind,
                None if texture.is_some() => R_CUDA_TEX_HEADER_INDEX,
                None if sum.is_descriptor => R_CUDA_FUNC_DESC_64,
                None => {
                    if size == 8 {
                        R_CUDA_64
                    } else {
                        R_CUDA_32
                    }
                }
            };
            self.wanted[site.section].push((Relocation { offset: site.offset, kind, symbol, addend }, site.text));
            return Ok(());
        }
        let value = self.scope.total(&sum, &offset_of)?;
        let bits = 8 * size as u32;
        if size < 8 && value >> bits != 0 && value as i64 >> (bits - 1) != -1 {
            return Err(Problem::new(site.text, format!("{value:#x} does not fit in {bits} bits")));
        }
        set_number(&mut self.cubin.sections[site.section].data, site.offset as usize, size, value);
        Ok(())
    }

    fn resources(&mut self) {
        let known = attributes::register_counts(&self.cubin);
        let cubin = &mut self.cubin;
        let mut counts: HashMap<_, _> =
            self.bodies.iter().enumerate().filter_map(|(index, body)| Some((index, body.registers?))).collect();
        let info_sections = attributes::info_sections(cubin);
        let mut callee_registers = 0;
        let function = |cubin: &Cubin, index: usize| attributes::function_of(&cubin.sections[index]);
        let is_kernel =
            |cubin: &Cubin, index: usize| attributes::is_kernel(&cubin.sections[index], &self.scope.symbols);
        for (index, used) in &self.edited {
            let (count, at) = used.registers;
            let body = &self.bodies[*index];
            let declared = body.registers.or(known.get(&function(cubin, *index)).copied());
            if count > MAX_REGISTERS {
                self.report.add(Severity::Error, Problem::new(at, "the highest register that code can use is R252"));
            } else if let Some(declared) = declared.filter(|&declared| count > declared.into()) {
                self.report.add(
                    Severity::Note,
                    Problem::new(at, format!("the count of registers goes up from {declared} to {count} for this")),
                );
                counts.insert(*index, count as u32);
                callee_registers = callee_registers.max(if is_kernel(cubin, *index) { 0 } else { count as u32 });
            }
            if resources::declare(cubin, *index, info_sections[*index], used, body.barriers) {
                self.report.add(
                    Severity::Note,
                    Problem::new(body.heading, format!("the count of barriers goes up to {}", used.barriers)),
                );
            }
        }
        // In a linked file, a kernel's register count must cover every function that it may call.
        for (&index, count) in counts.iter_mut().filter(|_| cubin.header.kind == ET_EXEC) {
            *count = if is_kernel(cubin, index) { callee_registers.max(*count) } else { *count };
        }
        resources::set_register_counts(cubin, &counts.into_iter().collect::<Vec<_>>());
    }

    /// Fills the `.same_as` sections, and drops the Mercury copy of the code if anything has changed. From sm_100 on,
    /// NVIDIA's tools regenerate the machine code from that copy, which would undo an edit.
    fn finish_mercury_copy(&mut self) {
        let sections = &mut self.cubin.sections;
        for (index, body) in self.bodies.iter().enumerate() {
            if let Some(first) = body.same_as {
                sections[index].data = sections[first].data.clone();
            }
        }
        let has_changed = |section: &Section| section.offset.is_none() || section.present_size() != section.size;
        let changed = self.edited.first().map(|(index, _)| *index).or(sections.iter().position(has_changed));
        if let Some(index) = changed.filter(|_| sections.iter().any(|section| section.is_mercury())) {
            sections.iter_mut().for_each(|section| section.is_dropped = section.is_mercury());
            self.cubin.header.flags = self.cubin.header.flags & !HAS_MERCURY | HAS_ONLY_MACHINE_CODE;
            let message = format!(
                "this has changed, so the second copy of the code (Mercury) is left out, and the cubin is for sm_{} alone",
                self.cubin.header.target()
            );
            self.report
                .add(Severity::Note, Problem::new(self.bodies.get(index).unwrap_or(&self.bodies[0]).heading, message));
        }
    }
}
