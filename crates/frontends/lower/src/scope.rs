//! The names that a function declares, as braces scope them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use lanescope_ir::{BlockId, Reg, Storage};
use lanescope_ptx::{Names, Type, Variable};

use crate::module::Symbol;

#[derive(Clone)]
pub(crate) enum Binding<'m> {
    Register(Register),
    /// A `.param` variable of a call, held in registers.
    Pieces(Rc<[Reg]>),
    KernelParameter {
        offset: u32,
        size: u32,
    },
    /// A kernel's `.hidden` parameter.
    Hidden,
    /// A variable at this offset in the stack frame.
    Local(u32),
    Symbol(Symbol),
    Label(BlockId),
    BranchTargets(Names<'m>),
    /// A `.callprototype`.
    Prototype(lanescope_ptx::Function<'m>),
}

/// A declared register. Its elements, and the halves of 128 bits, are consecutive IR registers.
#[derive(Clone, Copy)]
pub(crate) struct Register {
    pub first: Reg,
    pub ty: Type,
    pub vector_len: u32,
}

impl Register {
    pub fn parts(self) -> impl Iterator<Item = Reg> {
        (self.first.0..).map(Reg).take((self.vector_len * self.ty.bits().div_ceil(64)) as usize)
    }
}

/// The registers of a parameterized declaration such as `%r<100>`. A member gets IR registers when it is first used.
struct Family {
    ty: Type,
    vector_len: u32,
    count: u32,
    members: HashMap<u32, Register>,
}

/// For each name, what it stands for at each depth that declares it, innermost last.
type Shadowed<'m, T> = HashMap<&'m str, Vec<(usize, T)>>;

#[derive(Default)]
pub(crate) struct Scopes<'m> {
    /// Each name's binding, with the size of its scalars if it is a variable.
    names: Shadowed<'m, (Binding<'m>, Option<u32>)>,
    families: Shadowed<'m, Family>,
    /// For each pair of open braces, the names and the families declared in it.
    open: Vec<[Vec<&'m str>; 2]>,
}

impl<'m> Scopes<'m> {
    pub fn open(&mut self) {
        self.open.push(Default::default());
    }

    pub fn close(&mut self) {
        let [names, families] = self.open.pop().unwrap_or_default();
        for name in names {
            self.names.get_mut(name).and_then(Vec::pop);
        }
        for name in families {
            self.families.get_mut(name).and_then(Vec::pop);
        }
    }

    pub fn declare(&mut self, name: &'m str, binding: Binding<'m>) {
        self.add_name(name, binding, None);
    }

    pub fn declare_variable(&mut self, variable: Variable<'m>, binding: Binding<'m>) {
        self.add_name(variable.name(), binding, Some(variable.ty().bytes()));
    }

    fn add_name(&mut self, name: &'m str, binding: Binding<'m>, element_size: Option<u32>) {
        self.names.entry(name).or_default().push((self.open.len(), (binding, element_size)));
        self.open.last_mut().into_iter().for_each(|[names, _]| names.push(name));
    }

    /// The bytes in each scalar of the innermost variable of this name.
    pub fn element_size(&self, name: &str) -> Option<u32> {
        let (_, (_, element_size)) = self.names.get(name)?.last()?;
        *element_size
    }

    pub fn declare_family(&mut self, stem: &'m str, count: u32, ty: Type, vector_len: u32) {
        self.families
            .entry(stem)
            .or_default()
            .push((self.open.len(), Family { ty, vector_len, count, members: HashMap::new() }));
        self.open.last_mut().into_iter().for_each(|[_, families]| families.push(stem));
    }

    /// The registers, local variables and parameters that are in scope, by name.
    pub fn symbols(&self) -> Vec<lanescope_ir::Symbol> {
        let named = self.names.iter().filter_map(|(name, all)| {
            let (_, (binding, _)) = all.last()?;
            let storage = match *binding {
                Binding::Register(register) => Storage::Registers(register.parts().collect()),
                Binding::Pieces(ref pieces) => Storage::Registers(pieces.to_vec()),
                Binding::KernelParameter { offset, .. } => Storage::Parameter(offset),
                Binding::Local(offset) => Storage::Frame(offset),
                _ => return None,
            };
            Some((name.to_string(), storage))
        });
        let numbered = self.families.iter().flat_map(|(stem, all)| {
            let members = all.iter().flat_map(|(_, family)| &family.members);
            members
                .map(move |(number, member)| (format!("{stem}{number}"), Storage::Registers(member.parts().collect())))
        });
        let sorted: BTreeMap<String, Storage> = named.chain(numbered).collect();
        sorted.into_iter().map(|(name, storage)| lanescope_ir::Symbol { name, storage }).collect()
    }

    /// The innermost meaning of `name`. `create` makes the registers for a family's member.
    pub fn find(&mut self, name: &str, create: impl FnOnce(Type, u32) -> Register) -> Option<Binding<'m>> {
        let named = self.names.get(name).and_then(|all| all.last());
        // `%r12` is number 12 of `%r<20>`, or number 2 of `%r1<5>`.
        let digits =
            name.trim_end_matches(|c: char| c.is_ascii_digit()).len().max(name.len().saturating_sub(10))..name.len();
        let member = digits.into_iter().find_map(|split| {
            let stem = &name[..split];
            let number = name[split..].parse::<u32>().ok()?;
            let all = self.families.get(stem)?;
            let position = all.iter().rposition(|(_, family)| number < family.count)?;
            named.is_none_or(|(depth, _)| *depth < all[position].0).then_some((stem, position, number))
        });
        let Some((stem, position, number)) = member else { return named.map(|(_, (binding, _))| binding.clone()) };
        let (_, family) = &mut self.families.get_mut(stem)?[position];
        Some(Binding::Register(*family.members.entry(number).or_insert_with(|| create(family.ty, family.vector_len))))
    }
}
