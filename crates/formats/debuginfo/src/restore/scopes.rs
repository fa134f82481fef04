//! The scopes that types were declared in, as far as the source tells: without the arguments of class templates.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::ReadSource;
use super::source::{EnclosingScopes, enclosing_scopes};
use crate::spelling::{erased, identifier, is_function, scope};
use crate::{Line, Program, TypeId, short_name};

/// The scopes of each type whose full name is not yet known, according to `is_final`.
pub fn find(program: &Program, is_final: &[bool], read_source: ReadSource) -> HashMap<TypeId, Vec<String>> {
    let types = &program.types;
    let declarations = |wanted: bool| {
        let ids = types.ids().filter(move |id| is_final[id.0] == wanted);
        ids.filter_map(|id| Some((id, types[id].declared?, types[id].name.as_str())))
    };
    let functions = program.functions.iter().map(|function| &function.subroutine);
    let functions: Vec<_> =
        functions.filter_map(|function| Some((function.declared?, short_name(&function.symbol)))).collect();
    let known = declarations(true).map(|(_, line, name)| (line, name));
    let known: Vec<_> = known.chain(functions.iter().map(|(line, name)| (*line, name.as_str()))).collect();

    let mut wanted = BTreeMap::<u32, HashSet<(u32, &str)>>::new();
    for (_, line, name) in declarations(false) {
        wanted.entry(line.file).or_default().insert((line.number, identifier(name)));
    }
    for &(line, name) in &known {
        wanted.entry(line.file).and_modify(|wanted| _ = wanted.insert((line.number, identifier(name))));
    }
    let mut found = HashMap::<(Line, String), EnclosingScopes>::new();
    for (file, wanted) in wanted {
        let path = program.files.get(&file).map(|path| Path::new(&program.directory).join(path));
        let Some(text) = path.and_then(|path| read_source(&path)) else { continue };
        for ((number, word), enclosing) in enclosing_scopes(&String::from_utf8_lossy(&text), &wanted) {
            found.insert((Line { file, number }, word.to_owned()), enclosing);
        }
    }
    let enclosing = |line, name| found.get(&(line, identifier(name).to_owned()));

    // A namespace macro's expansion is inferred from the declarations inside it whose full names are known. A method
    // that is defined outside its class has one scope too many, so the shortest expansion is right.
    let mut expansions = HashMap::<&[String], Vec<&str>>::from([(&[][..], Vec::new())]);
    let mut siblings = HashMap::new();
    for (line, name) in known {
        let full = erased(scope(name));
        if full.iter().any(|part| is_function(part)) {
            continue;
        }
        if let Some(EnclosingScopes { macros, scopes }) = enclosing(line, name)
            && let Some(length) = full.len().checked_sub(scopes.len())
            && full[length..] == scopes[..]
            && expansions.get(&macros[..]).is_none_or(|other| length < other.len())
        {
            expansions.insert(macros, full[..length].to_vec());
        }
        siblings.insert((line, identifier(name)), full);
    }

    let scopes = declarations(false).filter_map(|(id, line, name)| {
        let from_source = || {
            let EnclosingScopes { macros, scopes } = enclosing(line, name)?;
            let expansion = expansions.get(&macros[..]).into_iter().flatten().copied();
            Some(expansion.chain(scopes.iter().map(String::as_str)).collect())
        };
        let path: Vec<&str> = siblings.get(&(line, identifier(name))).cloned().or_else(from_source)?;
        let path = crate::names::without_generated_scopes(&(path.join("::") + "::"));
        Some((id, erased(&path).into_iter().map(str::to_owned).collect()))
    });
    scopes.collect()
}
