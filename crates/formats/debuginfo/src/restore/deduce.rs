//! Deduces full type names from short ones, such as `geo::Ring<unsigned long, 4>` from `Ring<index_t,4>`.
//!
//! The evidence is the names inside mangled symbols, and the scopes around each declaration in the source. Deduction
//! runs in rounds: each finalises the types that have only one possible name, which can resolve others in the next. A
//! type that is still unresolved at the end gets the best guess.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::arguments::is_fundamental;
use super::{ReadSource, scopes};
use crate::spelling::{self, decorated, erased, identifier, instantiate, leaf, qualify, scope, template, undecorated};
use crate::{Kind, Program, Scope, Subroutine, TypeId, Types, demangle, short_name};

/// Template arguments that nest deeper than this stay as they are.
const MAX_DEPTH: usize = 32;
/// A round can name a type once earlier rounds have named its template arguments and enclosing classes.
const MAX_ROUNDS: usize = 16;
/// How far to look among a type's members for the meaning of a name in its arguments.
const MAX_NEIGHBOURS: usize = 64;
/// A name with more possible meanings than this counts as ambiguous, which keeps the cost linear.
const MAX_CANDIDATES: usize = 256;
const MAX_NAME: usize = 1 << 16;

/// Gives a full name to each type that is not `is_final`. `read_source` is given if those names lack their scopes.
pub fn names(program: &mut Program, is_final: Vec<bool>, read_source: Option<ReadSource>) {
    let mut deduction = Deduction { is_final, lacks_scopes: read_source.is_some(), ..Deduction::default() };
    let types = &mut program.types;
    for id in types.ids() {
        let name = &types[id].name;
        let kind = &types[id].kind;
        if name.is_empty() || !matches!(kind, Kind::Record(_) | Kind::Enum { .. } | Kind::Typedef(_)) {
            deduction.is_final[id.0] = true;
            continue;
        }
        deduction.by_identifier.entry(identifier(name).to_owned()).or_default().push(id);
        if let Kind::Enum { values, .. } = kind {
            for (name, value) in values {
                deduction.enumerators.entry(name.clone()).or_default().push((id, *value));
            }
        }
        if deduction.is_final[id.0] {
            deduction.finalize(types, id, types[id].name.clone());
        }
    }
    if let Some(read_source) = read_source {
        if deduction
            .unresolved(types)
            .all(|id| !matches!(types[id].kind, Kind::Record(_)) || types[id].declared.is_none())
        {
            return;
        }
        for function in &program.functions {
            deduction.learn_from(types, &function.subroutine, &function.scope);
            for scope in function.scope.walk() {
                scope.inlined.iter().for_each(|call| deduction.learn_from(types, &call.subroutine, scope));
            }
        }
        deduction.scopes = scopes::find(program, &deduction.is_final, read_source);
    }
    let types = &mut program.types;
    for _ in 0..MAX_ROUNDS {
        if !deduction.round(types) {
            break;
        }
    }
    for id in deduction.unresolved(types).collect::<Vec<_>>() {
        types[id].name = deduction.compose(types, id).text;
    }
}

/// A name, and whether every part of it is known to be right.
struct Guess {
    text: String,
    is_sure: bool,
}

#[derive(Default)]
struct Deduction {
    is_final: Vec<bool>,
    lacks_scopes: bool,
    /// The named records, enumerations and typedefs, keyed by their name without scopes or template arguments.
    by_identifier: HashMap<String, Vec<TypeId>>,
    /// For each enumerator's name, the enumerations that have it and its value in each.
    enumerators: HashMap<String, Vec<(TypeId, i64)>>,
    /// Every name inside any mangled symbol, by its identifier.
    mentioned: HashMap<String, BTreeSet<String>>,
    /// The final names of records and enumerations.
    taken: HashSet<String>,
    /// The records and functions that have a member or a variable of each type.
    users: HashMap<TypeId, BTreeSet<String>>,
    /// The scopes around each unresolved type's declaration in the source.
    scopes: HashMap<TypeId, Vec<String>>,
}

impl Deduction {
    fn unresolved(&self, types: &Types) -> impl Iterator<Item = TypeId> {
        types.ids().filter(|id| !self.is_final[id.0])
    }

    fn finalize(&mut self, types: &mut Types, id: TypeId, name: String) {
        self.mention(&name, 0);
        types[id].kind.members().iter().for_each(|member| self.note_use(types, member.ty, &name));
        if !matches!(types[id].kind, Kind::Typedef(_)) {
            self.taken.insert(name.clone());
        }
        types[id].name = name;
        self.is_final[id.0] = true;
    }

    fn note_use(&mut self, types: &Types, ty: TypeId, user: &str) {
        let core = types.core(ty);
        if !self.is_final[core.0] {
            self.users.entry(core).or_default().insert(user.to_owned());
        }
    }

    /// Records a name from a mangled symbol, with its enclosing scopes and its template arguments.
    fn mention(&mut self, text: &str, depth: usize) {
        let (mut name, _) = undecorated(text);
        while !name.is_empty() && depth < MAX_DEPTH && spelling::value(name).is_none() {
            if !self.mentioned.entry(identifier(name).to_owned()).or_default().insert(name.to_owned()) {
                break;
            }
            let arguments = template(leaf(name)).map(|(_, arguments)| arguments);
            arguments.into_iter().flatten().for_each(|argument| self.mention(argument, depth + 1));
            name = scope(name);
        }
    }

    /// Learns from a function's symbol, which spells the class of `this` and the type of each parameter.
    fn learn_from(&mut self, types: &mut Types, subroutine: &Subroutine, body: &Scope) {
        let name = short_name(&subroutine.symbol);
        let signature = demangle(&subroutine.symbol);
        self.mention(&name, 0);
        let spelled = spelling::parameters(&signature).unwrap_or_default();
        spelled.iter().for_each(|parameter| self.mention(parameter, 0));
        let this = body.parameters().find(|parameter| parameter.name == "this").map(|this| (this, scope(&name)));
        // Counting from the end, because the demangler drops the first parameter of a constructor template.
        for (parameter, text) in this.into_iter().chain(body.parameters().rev().zip(spelled.into_iter().rev())) {
            let id = types.core(parameter.ty);
            let (full, _) = undecorated(text);
            if !self.is_final[id.0] && identifier(full) == identifier(&types[id].name) {
                self.finalize(types, id, full.to_owned());
            }
        }
        let variables = body.walk().flat_map(|scope| &scope.variables).map(|variable| variable.ty);
        variables.chain(subroutine.returns).for_each(|ty| self.note_use(types, ty, &name));
    }

    /// Names each type that has only one possible name, which no other type claims. Says whether there were any.
    fn round(&mut self, types: &mut Types) -> bool {
        let mut claims = HashMap::<String, Vec<TypeId>>::new();
        for id in self.unresolved(types) {
            let composed = self.compose(types, id);
            let name = if composed.is_sure { Some(composed.text) } else { self.only_mention(types, id) };
            if let Some(name) = name {
                claims.entry(name).or_default().push(id);
            }
        }
        let is_uncontested = |ids: &[TypeId]| ids.len() == 1 || ids.iter().all(|&id| self.compose(types, id).is_sure);
        let uncontested: Vec<_> = claims.into_iter().filter(|(_, ids)| is_uncontested(ids)).collect();
        for (name, ids) in &uncontested {
            ids.iter().for_each(|&id| self.finalize(types, id, name.clone()));
        }
        !uncontested.is_empty()
    }

    /// The name of a type from its parts: its scope, and what each of its arguments stands for.
    fn compose(&self, types: &Types, id: TypeId) -> Guess {
        let name = &types[id].name;
        let scope = match self.scopes.get(&id) {
            Some(path) => self.instance_of(id, path),
            None => Guess { text: scope(name).to_owned(), is_sure: !self.lacks_scopes },
        };
        let leaf = self.with_arguments(types, &neighbours(types, id), leaf(name), 0);
        Guess { text: qualify(&scope.text, &leaf.text), is_sure: scope.is_sure && leaf.is_sure }
    }

    /// The scope at `path` that holds `id`. If it is a class template, the type's users tell which instance.
    fn instance_of(&self, id: TypeId, path: &[String]) -> Guess {
        let is_at_path = |name: &&str| erased(name) == path;
        let users = self.users.get(&id).into_iter().flatten().take(MAX_CANDIDATES);
        let around = users.flat_map(|user| std::iter::successors(Some(user.as_str()), |name| outer(name)));
        let mentions = path.last().and_then(|last| self.mentioned.get(last)).into_iter().flatten().map(String::as_str);
        let mentions: Vec<_> = mentions.take(MAX_CANDIDATES).filter(is_at_path).collect();
        match only(around.filter(is_at_path)).or(only(mentions.iter().copied())) {
            Some(instance) => Guess { text: instance.to_owned(), is_sure: true },
            None => {
                // An enclosing class may yet get its name in a later round.
                let mut classes = path.iter().flat_map(|part| self.namesakes(part));
                let is_sure = mentions.is_empty() && classes.all(|class| self.is_final[class.0] || *class == id);
                Guess { text: path.join("::"), is_sure }
            }
        }
    }

    /// `leaf` with each template argument replaced by its full name. Types in `near` are preferred.
    fn with_arguments(&self, types: &Types, near: &[TypeId], leaf: &str, depth: usize) -> Guess {
        let Some((name, arguments)) = template(leaf).filter(|_| depth < MAX_DEPTH) else {
            return Guess { text: leaf.to_owned(), is_sure: true };
        };
        let guesses: Vec<_> = arguments.iter().map(|argument| self.argument(types, near, argument, depth)).collect();
        let is_sure = guesses.iter().all(|guess| guess.is_sure);
        let text = instantiate(name, &guesses.into_iter().map(|guess| guess.text).collect::<Vec<_>>());
        if text.len() > MAX_NAME { Guess { text: leaf.to_owned(), is_sure: false } } else { Guess { text, is_sure } }
    }

    fn argument(&self, types: &Types, near: &[TypeId], text: &str, depth: usize) -> Guess {
        let sure = |text| Guess { text, is_sure: true };
        let (core, modifiers) = undecorated(text);
        match spelling::value(text) {
            Some((ty, value)) if text.starts_with('(') && depth < MAX_DEPTH => {
                let ty = self.argument(types, near, ty, depth + 1);
                return Guess { text: format!("({}){value}", ty.text), ..ty };
            }
            Some(_) => return sure(text.trim_end_matches(['U', 'L']).to_owned()),
            None if is_fundamental(core) => return sure(decorated(core, &modifiers)),
            None => {}
        }
        let own = self.with_arguments(types, near, leaf(core), depth + 1);
        let as_written = qualify(scope(core), &own.text);
        let meaning = self.enumerator(types, core).or_else(|| self.resolve_type(types, near, core, &own));
        match meaning {
            Some(meaning) => sure(decorated(&meaning, &modifiers)),
            None => Guess { text: decorated(&as_written, &modifiers), is_sure: own.is_sure && !self.lacks_scopes },
        }
    }

    /// The types with the same identifier as `name`, or none if there are too many.
    fn namesakes(&self, name: &str) -> &[TypeId] {
        self.by_identifier.get(identifier(name)).filter(|ids| ids.len() <= MAX_CANDIDATES).map_or(&[], Vec::as_slice)
    }

    /// Rewrites an enumerator, `Side::Right` or a bare `Right`, as a host compiler writes it: `(geo::Side)1`.
    fn enumerator(&self, types: &Types, text: &str) -> Option<String> {
        let is_meant = |id: TypeId| scope(text).is_empty() || identifier(&types[id].name) == identifier(scope(text));
        let is_type = scope(text).is_empty() && !self.namesakes(text).is_empty();
        let candidates = self.enumerators.get(leaf(text)).filter(|all| all.len() <= MAX_CANDIDATES && !is_type)?;
        let (id, value) = only(candidates.iter().filter(|(id, _)| is_meant(*id)))?;
        self.is_final[id.0].then(|| format!("({}){value}", types[*id].name))
    }

    /// The full name of the only type that `text` can mean, whose last part matches `own`. Types in `near` are
    /// preferred.
    fn resolve_type(&self, types: &Types, near: &[TypeId], text: &str, own: &Guess) -> Option<String> {
        if !self.lacks_scopes {
            return None;
        }
        let fits = |name: &str| if own.is_sure { leaf(name) == own.text } else { resembles(leaf(text), name, self, 0) };
        let is_typedef = |id: &TypeId| matches!(types[*id].kind, Kind::Typedef(_));
        let described = self.namesakes(text).iter().filter(|id| !self.is_final[id.0] || fits(&types[**id].name));
        let (close, far): (Vec<TypeId>, _) = described.partition(|id| near.contains(id));
        if !close.is_empty() {
            return only(close.into_iter().map(|id| self.spell(types, id)))?;
        }
        // An alias that is not in `near` may belong to another class, so only aliases at namespace scope are trusted.
        let is_class_alias = |id: &TypeId| is_typedef(id) && !self.is_in_namespace(*id);
        if far.iter().any(is_class_alias) {
            return None;
        }
        let mentions = self.mentions(text).filter(|name| fits(name)).map(|name| Some(name.to_owned()));
        let aliases: Vec<_> = far.iter().filter(|id| is_typedef(id)).map(|&id| self.spell(types, id)).collect();
        if aliases.is_empty() { only(mentions)? } else { only(aliases.into_iter())? }
    }

    fn is_in_namespace(&self, id: TypeId) -> bool {
        self.scopes.get(&id).is_some_and(|path| path.last().is_none_or(|last| !self.is_class(last)))
    }

    fn is_class(&self, identifier: &str) -> bool {
        self.by_identifier.contains_key(identifier) || self.mentions(identifier).any(|name| name.ends_with('>'))
    }

    fn mentions(&self, name: &str) -> impl Iterator<Item = &str> {
        let all = self.mentioned.get(identifier(name)).filter(|names| names.len() <= MAX_CANDIDATES);
        all.into_iter().flatten().map(String::as_str)
    }

    /// A type's full name without typedefs, once that is known.
    fn spell(&self, types: &Types, id: TypeId) -> Option<String> {
        match types[id].kind {
            Kind::Typedef(target) => self.spell(types, target),
            Kind::Modified(modifier, target) => Some(decorated(&self.spell(types, target)?, &[modifier])),
            _ => Some(types[id].name.clone()).filter(|name| self.is_final[id.0] && !name.is_empty()),
        }
    }

    /// The one name in any symbol that a record or an enumeration could have.
    fn only_mention(&self, types: &Types, id: TypeId) -> Option<String> {
        if matches!(types[id].kind, Kind::Typedef(_)) {
            return None;
        }
        let short = self.with_arguments(types, &neighbours(types, id), leaf(&types[id].name), 0).text;
        let is_in_scope = |name: &str| self.scopes.get(&id).is_none_or(|path| erased(scope(name)) == *path);
        let free = self.mentions(&short).filter(|name| !self.taken.contains(*name) && is_in_scope(name));
        only(free.filter(|name| resembles(&short, name, self, 0))).map(str::to_owned)
    }
}

/// Whether `short` could stand for `full`. An argument that is no known class could be an alias for anything.
fn resembles(short: &str, full: &str, known: &Deduction, depth: usize) -> bool {
    let short = undecorated(short).0;
    let full = undecorated(full).0;
    if let (Some((_, a)), Some((_, b))) = (spelling::value(short), spelling::value(full)) {
        return a == b;
    }
    if identifier(short) != identifier(full) {
        let is_definite = is_fundamental(short) || short.ends_with('>') || !scope(short).is_empty();
        return depth > 0
            && (!is_definite || spelling::value(full).is_some() && known.mentions(short).next().is_none());
    }
    match (template(leaf(short)), template(leaf(full))) {
        (Some((_, a)), Some((_, b))) if depth < MAX_DEPTH => {
            a.len() <= b.len() && a.iter().zip(b).all(|(a, b)| resembles(a, b, known, depth + 1))
        }
        (a, b) => a.is_some() == b.is_some(),
    }
}

/// The types that `id` is made of, nearest first.
fn neighbours(types: &Types, id: TypeId) -> Vec<TypeId> {
    let mut found = vec![id];
    for next in 0..MAX_NEIGHBOURS {
        let Some(kind) = found.get(next).map(|&id| &types[id].kind) else { break };
        found.extend(kind.members().iter().map(|member| member.ty).chain(kind.wrapped()).take(MAX_NEIGHBOURS));
    }
    found.split_off(1)
}

fn outer(name: &str) -> Option<&str> {
    Some(scope(name)).filter(|scope| !scope.is_empty())
}

/// The first item, if all the items are equal.
fn only<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|item| item == first).then_some(first)
}
