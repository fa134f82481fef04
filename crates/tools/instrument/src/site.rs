//! Finds the sites in a function where a point is inserted, and explains why a point has none.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::ptr;

use lanescope_debuginfo::{Detail, Function, Line, Program, Scope, Variable, is_library, names_symbol, short_name};
use lanescope_ptx::{self as ptx, Instruction, Space, Span, StatementKind};

use crate::point::Place;
use crate::{Miss, Point};

const MAX_LISTED: usize = 40;

pub struct Site<'p> {
    /// The index of the site's point in the request.
    pub point: usize,
    /// The PTX offset of the instruction that the site precedes.
    pub offset: u32,
    /// The statement that the new code goes before.
    pub anchor: Span,
    /// The file and the line, for a failed assertion.
    pub line: (String, u32),
    /// The scopes around the site, outermost first.
    scopes: Vec<&'p Scope>,
    is_entry: bool,
}

impl<'p> Site<'p> {
    /// The variables in scope, from the innermost scope out to the enclosing source function, inlined or not.
    pub fn variables(&self) -> impl Iterator<Item = &'p Variable> {
        self.scopes[instance(&self.scopes)..].iter().rev().flat_map(|scope| &scope.variables)
    }
}

/// The index of the innermost scope that is a function, inlined or not.
fn instance(scopes: &[&Scope]) -> usize {
    scopes.iter().rposition(|scope| scope.inlined.is_some()).unwrap_or(0)
}

/// The sites of all `points`, in the order of their anchors.
pub fn find<'p>(points: &[Point], program: &Program, source: ptx::Function, function: &'p Function) -> Vec<Site<'p>> {
    let mut sites = Vec::new();
    for (point, Point { place, .. }) in points.iter().enumerate() {
        for (offset, scopes) in starts(place, program, source, function) {
            let anchor = Span { start: offset, end: offset };
            let line = match (place, function.line_at(offset)) {
                (Place::Source { file, line }, _) => (file.clone(), *line),
                (Place::Entry(_), Some(line)) => {
                    (program.files.get(&line.file).cloned().unwrap_or_default(), line.number)
                }
                _ => ("ptx".into(), source.module().line(anchor)),
            };
            let is_entry = matches!(place, Place::Entry(_)) && instance(&scopes) == 0;
            sites.push(Site { point, offset, anchor, line, scopes, is_entry });
        }
    }
    sites.sort_by_key(|site| site.offset);
    if !sites.is_empty() {
        anchor(&mut sites, source);
    }
    sites.sort_by_key(|site| site.anchor);
    sites
}

/// Each instruction at which `place` starts, with the scopes there.
fn starts<'p>(
    place: &Place,
    program: &Program,
    source: ptx::Function,
    function: &'p Function,
) -> Vec<(u32, Vec<&'p Scope>)> {
    let at = |offset| (offset, function.scopes_at(offset).collect::<Vec<_>>());
    let calls = function.scope.walk().filter_map(|scope| Some((scope, scope.inlined.as_ref()?)));
    let around = |call: &Scope, is_inside: bool| {
        let (offset, mut scopes) = at(call.code.start);
        let depth = scopes.iter().position(|&scope| ptr::eq(scope, call));
        scopes.truncate(depth.map_or(scopes.len(), |depth| depth + usize::from(is_inside)));
        (offset, scopes)
    };
    match place {
        &Place::Ptx(line) => {
            let first =
                function.instructions.partition_point(|&start| source.module().line(Span { start, end: start }) < line);
            let is_on_line = |&&start: &&u32| source.module().line(Span { start, end: start }) == line;
            function.instructions.get(first).filter(is_on_line).map(|&offset| at(offset)).into_iter().collect()
        }
        Place::Entry(pattern) => {
            let fits = |symbol: &str, is_kernel| if pattern == "*" { is_kernel } else { names_symbol(pattern, symbol) };
            // Without variables there is no prologue to wait for, and an inlined call may lie in many pieces.
            let is_described = program.detail == Detail::Variables;
            let start = if is_described { function.body } else { function.scope.code.start };
            let own = fits(&function.subroutine.symbol, function.is_kernel).then(|| (start, vec![&function.scope]));
            let inlined = calls.filter(|(_, call)| is_described && fits(&call.subroutine.symbol, false));
            own.into_iter().chain(inlined.map(|(scope, _)| around(scope, true))).collect()
        }
        Place::Source { file, line } => {
            let is_wanted = |candidate: Line| candidate.number == *line && is_file(program, candidate.file, file);
            let rows = function.lines.iter().filter(|row| is_wanted(row.1)).map(|row| at(row.0.max(function.body)));
            let calls =
                calls.filter(|(_, inlined)| inlined.call.is_some_and(is_wanted)).map(|(scope, _)| around(scope, false));
            let mut all: Vec<_> = rows.chain(calls).collect();
            all.sort_by_key(|(offset, _)| *offset);
            // Keep one site for each copy of the function that has the line.
            let mut seen = BTreeSet::new();
            all.retain(|(_, scopes)| seen.insert(ptr::from_ref(scopes[instance(scopes)])));
            all
        }
    }
}

fn is_file(program: &Program, number: u32, wanted: &str) -> bool {
    let is_name = |part: &Component| !matches!(part, Component::CurDir | Component::ParentDir);
    let plain = |path: &Path| path.components().filter(is_name).collect::<PathBuf>();
    program.files.get(&number).is_some_and(|file| {
        let known = plain(&Path::new(&program.directory).join(file));
        let wanted = plain(wanted.as_ref());
        known.ends_with(&wanted) || known.is_relative() && wanted.ends_with(known)
    })
}

/// Chooses the statement that each site's code goes before. A call cannot go among the statements that pass another
/// call's arguments, and a function's entry cannot go inside its first loop.
fn anchor(sites: &mut [Site], source: ptx::Function) {
    let mut sites = sites.iter_mut().peekable();
    let mut blocks = Vec::new();
    let mut first_label = None;
    // The depth and the brace of the outermost open block that declares parameters.
    let mut call: Option<(usize, Span)> = None;
    for statement in source.body() {
        let span = statement.span();
        match statement.kind() {
            StatementKind::Open => blocks.push(span),
            StatementKind::Close => {
                blocks.pop();
                call = call.filter(|&(depth, _)| depth <= blocks.len());
            }
            StatementKind::Variables(mut variables) => {
                let is_call = variables.any(|variable| variable.space() == Space::Param);
                call = call.or(blocks.last().filter(|_| is_call).map(|&brace| (blocks.len(), brace)));
            }
            StatementKind::Label(_) => _ = first_label.get_or_insert(span),
            StatementKind::Instruction(_) => {
                while let Some(site) = sites.next_if(|site| site.offset <= span.start) {
                    let earlier = first_label.filter(|_| site.is_entry).into_iter().chain(call.map(|(_, brace)| brace));
                    site.anchor = earlier.min().unwrap_or(span);
                }
                first_label = None;
            }
            _ => {}
        }
    }
}

/// Names the user's source line that `instruction` comes from, or else its PTX line.
pub fn describe(program: &Program, function: &Function, instruction: Instruction) -> String {
    let offset = instruction.span().start;
    let calls = function.inlined_at(offset).filter_map(|scope| scope.inlined.as_ref()?.call);
    let named = |line: Line| Some((program.files.get(&line.file)?, line.number));
    let lines: Vec<_> = calls.chain(function.line_at(offset)).filter_map(named).collect();
    let own = lanescope_debuginfo::own_line(lines.iter().rev().map(|&(file, line)| (file.as_str(), line)));
    own.unwrap_or_else(|| format!("PTX line {} in `{}`", instruction.line(), short_name(&function.subroutine.symbol)))
}

pub fn list(names: impl IntoIterator<Item = String>) -> String {
    let mut seen = BTreeSet::new();
    let mut names = names.into_iter().filter(|name| !name.is_empty() && seen.insert(name.clone()));
    let shown: Vec<_> = names.by_ref().take(MAX_LISTED).collect();
    match names.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn explain_miss(place: &Place, program: &Program, module: &ptx::Module) -> Miss {
    let nearest = |lines: BTreeSet<u32>, line: u32| {
        let both = lines.range(..line).next_back().into_iter().chain(lines.range(line..).next());
        format!(
            "line {line} has no device code\n  = help: the nearest lines that have are {}",
            list(both.map(u32::to_string))
        )
    };
    let functions = program.functions.iter();
    let (closeness, reason) = match place {
        Place::Entry(pattern) => {
            let names = list(functions.map(|function| short_name(&function.subroutine.symbol)));
            (
                0,
                format!(
                    "no function fits `{pattern}`\n  = help: the functions are {names}; -G keeps those that are inlined"
                ),
            )
        }
        &Place::Ptx(line) => (0, nearest(module.instructions().map(Instruction::line).collect(), line)),
        Place::Source { .. } if program.detail == Detail::Nothing => (
            1,
            "the code has no line information\n  = help: rebuild with -G, or with -lineinfo if no variable is needed"
                .into(),
        ),
        Place::Source { file, line } => {
            let all: BTreeSet<Line> = functions.flat_map(|function| &function.lines).map(|row| row.1).collect();
            let lines: BTreeSet<_> =
                all.iter().filter(|row| is_file(program, row.file, file)).map(|row| row.number).collect();
            let files = list(program.files.values().filter(|file| !is_library(file)).cloned());
            match lines.is_empty() {
                true => (0, format!("no device code comes from `{file}`\n  = help: the files are {files}")),
                false => (2, nearest(lines, *line)),
            }
        }
    };
    Miss { closeness, reason }
}
