//! Joins the PTX of several files into one text.
//!
//! Private names that clash get a suffix, and of several weak definitions one stays. Source lines survive, but not the
//! DWARF that describes variables. A name may be used before its declaration, which only this crate accepts.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use lanescope_ptx::{Instruction, Lexer, Linkage, Module, Statement, StatementKind, TokenKind, without_contraction};

use crate::Error;
use crate::module::parse_ptx;

/// A statement's declaration of one name.
struct Declaration<'m> {
    name: &'m str,
    linkage: Linkage,
    /// The size in bytes if this is a definition, which is 0 for a function.
    size: Option<u64>,
}

fn declarations(statement: Statement<'_>) -> Vec<Declaration<'_>> {
    match statement.kind() {
        StatementKind::Function(item) => {
            vec![Declaration { name: item.name(), linkage: item.linkage(), size: item.has_body().then_some(0) }]
        }
        StatementKind::Variables(all) => {
            let size = |item: lanescope_ptx::Variable| (item.linkage() != Linkage::Extern).then(|| item.size());
            all.map(|item| Declaration { name: item.name(), linkage: item.linkage(), size: size(item) }).collect()
        }
        StatementKind::Section(section) => section
            .data
            .labels()
            .map(|(name, _)| Declaration { name, linkage: Linkage::Internal, size: None })
            .collect(),
        _ => Vec::new(),
    }
}

fn opcode_of(instruction: Instruction<'_>) -> Option<&str> {
    let mut names = Lexer::new(instruction.text()).filter(|token| token.kind == TokenKind::Name);
    names.nth(instruction.guard().is_some().into()).map(|token| &instruction.text()[token.span])
}

#[derive(Default)]
struct Names<'m> {
    /// For each public name, the file whose definition is kept, and that definition's rank: whether it is `.visible`,
    /// then its size.
    definitions: HashMap<&'m str, (usize, (bool, u64))>,
    /// For each name, the file whose private symbol need not be renamed. `None` if the name is also public.
    name_owners: HashMap<&'m str, Option<usize>>,
}

impl<'m> Names<'m> {
    fn add(&mut self, file: usize, Declaration { name, linkage, size }: Declaration<'m>) -> Result<(), Error> {
        if linkage == Linkage::Internal {
            self.name_owners.entry(name).or_insert(Some(file));
            return Ok(());
        }
        self.name_owners.insert(name, None);
        let Some(rank) = size.map(|size| (linkage == Linkage::Visible, size)) else { return Ok(()) };
        match self.definitions.entry(name) {
            Entry::Occupied(other) if rank.0 && other.get().1.0 => {
                return Err(Error(format!("error: two of the linked files define `{name}`")));
            }
            Entry::Occupied(other) if other.get().1 >= rank => {}
            entry => _ = entry.insert_entry((file, rank)),
        }
        Ok(())
    }

    fn is_dropped(&self, file: usize, statement: Statement) -> bool {
        let is_overridden = |declared: &Declaration| {
            declared.linkage != Linkage::Internal
                && declared.size.is_some()
                && self.definitions[declared.name].0 != file
        };
        match statement.kind() {
            StatementKind::Version(_) | StatementKind::Target(_) | StatementKind::AddressSize(_) => true,
            StatementKind::Section(section) => section.name != ".debug_str",
            StatementKind::Function(_) | StatementKind::Variables(_) => {
                declarations(statement).iter().all(is_overridden)
            }
            _ => false,
        }
    }

    /// Appends a file, whose source files are numbered on from `sources`.
    fn copy(&self, file: usize, module: &Module, sources: u32, linked: &mut String) {
        let clashes = |declared: &Declaration| {
            declared.linkage == Linkage::Internal && self.name_owners[declared.name] != Some(file)
        };
        let renamed: HashSet<&str> =
            module.statements().flat_map(declarations).filter(clashes).map(|declared| declared.name).collect();
        // A function can be named like an opcode, such as `add`, and the opcode must not be renamed.
        let opcodes: HashSet<*const u8> = module.instructions().filter_map(opcode_of).map(str::as_ptr).collect();
        for text in module.statements().filter(|&statement| !self.is_dropped(file, statement)).map(Statement::text) {
            let mut copied = 0;
            let mut previous = "";
            for token in Lexer::new(text) {
                let word = &text[token.span];
                let replacement = match (token.kind, std::mem::replace(&mut previous, word)) {
                    (TokenKind::Number, ".file" | ".loc" | "inlined_at") => {
                        word.parse().ok().map(|number| sources.saturating_add(number).to_string())
                    }
                    (TokenKind::Name, _) if renamed.contains(word) && !opcodes.contains(&word.as_ptr()) => {
                        Some(format!("{word}$file{file}"))
                    }
                    _ => None,
                };
                if let Some(replacement) = replacement {
                    linked.extend([&text[copied..token.span.range().start], &replacement]);
                    copied = token.span.range().end;
                }
            }
            linked.extend([&text[copied..], "\n"]);
        }
    }
}

/// ptxas fuses nothing in a file whose target has `debug`. The linked text has one target, so each `mul` must say so.
fn parse_part(text: String) -> Result<Module, Error> {
    let module = parse_ptx(text)?;
    if module.is_unoptimised() { parse_ptx(without_contraction(module.text())) } else { Ok(module) }
}

/// Links PTX files into one text. A single file is returned unchanged.
pub fn link(mut files: Vec<String>) -> Result<String, Error> {
    if files.len() == 1 {
        return Ok(files.remove(0));
    }
    let modules = files.into_iter().map(parse_part).collect::<Result<Vec<_>, _>>()?;
    let mut names = Names::default();
    for (file, module) in modules.iter().enumerate() {
        module.statements().flat_map(declarations).try_for_each(|declaration| names.add(file, declaration))?;
    }
    let version = modules.iter().filter_map(Module::version).max();
    let target = modules.iter().filter_map(Module::target).max_by_key(|target| (target.sm, target.scope));
    let (version, target) = version.zip(target).ok_or_else(|| Error("error: there is nothing to link".into()))?;
    let mut linked = format!(".version {version}\n.target {target}\n.address_size 64\n");
    let mut sources = 0;
    for (file, module) in modules.iter().enumerate() {
        names.copy(file, module, sources, &mut linked);
        sources = sources.saturating_add(module.files().map(|source| source.index).max().unwrap_or(0));
    }
    Ok(linked)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn linked(files: &[&str]) -> Result<String, Error> {
        link(files.iter().map(|body| format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}")).collect())
    }

    #[test]
    fn a_private_name_yields_and_an_opcode_does_not() {
        let private = ".func add() { .reg .b32 r; add.u32 r, r, 1; call add; }";
        let text = linked(&[private, ".visible .func add() { ret; }"]).unwrap();
        assert!(text.contains(".func add$file0() { .reg .b32 r; add.u32 r, r, 1; call add$file0; }"), "{text}");
        assert!(text.contains(".visible .func add() {"), "{text}");
    }

    #[test]
    fn a_file_built_for_debugging_stays_unfused() {
        let file = |name, target| format!(".version 8.0\n.target {target}\n.func {name}() {{ mul.f32 {name}, x, x; }}");
        let text = link(vec![file("a", "sm_80, debug"), file("b", "sm_80")]).unwrap();
        assert!(text.contains("mul.rn.f32 a,") && text.contains("mul.f32 b,"), "{text}");
    }

    #[test]
    fn the_strongest_definition_stays() {
        let text = linked(&[
            ".weak .global .u32 a = 1; .weak .global .u32 b = 2; .common .global .u32 c[3];",
            ".weak .global .u32 a = 4; .visible .global .u32 b = 5; .common .global .u32 c[6];",
        ]);
        let kept: Vec<_> =
            text.as_ref().unwrap().lines().skip(3).filter_map(|line| line.split(".u32 ").nth(1)).collect();
        assert_eq!(kept, ["a = 1;", "b = 5;", "c[6];"]);
        assert!(linked(&[".visible .global .u32 a;"; 2]).unwrap_err().to_string().contains("define `a`"));
    }
}
