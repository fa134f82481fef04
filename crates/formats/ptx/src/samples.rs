//! Makes legal instructions from the table, and nearly legal ones by changing one thing.

use std::fmt;

use fastrand::Rng;

use crate::isa::{Count, Form, Mnemonic, Role, Selector, Spec, Value};
use crate::{Modifier, Opcode, Qualifier, Space, Target, Type, TypeKind, Version};

const REGISTER_TYPES: [Type; 16] = {
    use Type::*;
    [Pred, B8, B16, B32, B64, B128, U16, U32, U64, S16, S32, S64, F16, F16x2, F32, F64]
};

/// A module whose kernel declares every name that the generator uses, and the line of the first instruction.
pub fn module_around(header: &str, instructions: &[String]) -> (String, usize) {
    let registers: String = REGISTER_TYPES.iter().map(|ty| format!(".reg {ty} %{}_<256>;\n", ty.name())).collect();
    let head = format!(
        "{header}
.global .texref texref;
.global .surfref surfref;
.func (.reg .b32 out) function(.reg .b32 in) {{ ret; }}
.entry kernel() {{
{registers}label:
labels: .branchtargets label;
callees: .callprototype (.reg .b32 _) _ (.reg .b32 _);
"
    );
    (format!("{head}{}\n}}\n", instructions.join("\n")), head.lines().count() + 1)
}

#[derive(Clone)]
pub struct Sample {
    pub opcode: Opcode,
    pub modifiers: Vec<Modifier>,
    operands: Vec<String>,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modifiers: String = self.modifiers.iter().map(Modifier::to_string).collect();
        write!(f, "{}{modifiers} {};", self.opcode.name(), self.operands.join(", "))
    }
}

pub struct Generator {
    pub header: (Option<Version>, Option<Target>),
    rng: Rng,
    registers_used: u8,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { header: (None, None), rng: Rng::with_seed(seed), registers_used: 0 }
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.rng.usize(..items.len())]
    }

    /// Generates an instruction that some version and target allow. Three times in four, [`Self::header`] must allow
    /// it.
    pub fn legal(&mut self) -> Sample {
        let (version, target) = if self.rng.u32(..4) == 0 { (None, None) } else { self.header };
        loop {
            let (opcode, form) = self.form();
            let sample = self.instance(opcode, form);
            let mut requirements: Vec<_> = form.requirements.iter().map(|requirement| &**requirement).collect();
            form.place(&sample.modifiers, |choice| requirements.extend(&choice.requirement));
            if requirements.iter().all(|requirement| requirement.unmet_reason(version, target).is_none()) {
                return sample;
            }
        }
    }

    fn form(&mut self) -> (Opcode, &'static Form) {
        // Opcodes with many forms get more of the samples, but not all of them.
        let opcode = loop {
            let opcode = *self.pick(Opcode::ALL);
            if self.rng.u32(..8) <= opcode.forms().len().ilog2() {
                break opcode;
            }
        };
        (opcode, self.pick(opcode.forms()))
    }

    /// Generates samples for each form of `opcode` that has not been removed from PTX. Each choice of each slot appears
    /// twice: with the first choices of the other required slots, and with their last.
    pub fn cover(&mut self, opcode: Opcode) -> Vec<Vec<Sample>> {
        let current =
            opcode.forms().iter().filter(|form| form.requirements.iter().all(|requirement| !requirement.removed));
        let samples = |form: &Form| {
            let choices = form
                .slots
                .iter()
                .enumerate()
                .flat_map(|(at, slot)| (0..slot.choices.len()).map(move |choice| (at, choice)));
            let with = |((varied, choice), is_last): ((usize, usize), bool)| {
                let present = form.slots.iter().enumerate().filter(|(at, slot)| *at == varied || !slot.optional);
                let modifiers = present.map(|(at, slot)| {
                    let usual = if is_last { slot.choices.len() - 1 } else { 0 };
                    slot.choices[if at == varied { choice } else { usual }].modifier.clone()
                });
                self.with_operands(opcode, form, modifiers.collect())
            };
            let variations = [(usize::MAX, 0)].into_iter().chain(choices);
            variations.flat_map(|variation| [(variation, false), (variation, true)]).map(with).collect()
        };
        current.map(samples).collect()
    }

    pub(crate) fn instance(&mut self, opcode: Opcode, form: &Form) -> Sample {
        let mut modifiers = Vec::new();
        for slot in &form.slots {
            if !slot.optional || self.rng.bool() {
                modifiers.push(self.pick(&slot.choices).modifier.clone());
            }
        }
        self.with_operands(opcode, form, modifiers)
    }

    fn with_operands(&mut self, opcode: Opcode, form: &Form, modifiers: Vec<Modifier>) -> Sample {
        let mut sample = Sample { opcode, modifiers, operands: Vec::new() };
        let mnemonic = Mnemonic::decode(sample.to_string().trim_end_matches([' ', ';']));
        sample.operands = form.operands.iter().map(|spec| self.operand(&mnemonic, spec)).collect();
        match opcode {
            // The only function in `module_around` has one argument and one result.
            Opcode::Call => {
                let direct = form.operands.iter().any(|spec| matches!(**spec, Spec::Symbol(Role::Function)));
                let call = if direct { "(%b32_0), function, (%b32_1)" } else { "(%b32_0), %b64_0, (%b32_1), callees" };
                sample.operands = call.split(", ").map(String::from).collect();
            }
            Opcode::Createpolicy if mnemonic.has(Qualifier::Range) => sample.operands[3] = "4096".into(),
            Opcode::MbarrierArrive | Opcode::MbarrierArriveDrop if mnemonic.has(Qualifier::SharedCluster) => {
                sample.operands[0] = "_".into();
            }
            _ => {}
        }
        sample
    }

    /// A legal instruction with one change, and a word for the change.
    pub fn nearly_legal(&mut self) -> (Sample, &'static str) {
        loop {
            let mut sample = self.legal();
            if let Some(change) = self.change(&mut sample) {
                return (sample, change);
            }
        }
    }

    fn change(&mut self, Sample { opcode, modifiers, operands }: &mut Sample) -> Option<&'static str> {
        let modifier = self.rng.choice(0..modifiers.len());
        let operand = self.rng.choice(0..operands.len());
        Some(match self.rng.u32(..8) {
            0 => {
                modifiers.remove(modifier?);
                "modifier removed"
            }
            1 => {
                modifiers.insert(self.rng.usize(..=modifiers.len()), self.modifier(*opcode));
                "modifier added"
            }
            2 => {
                modifiers[modifier?] = self.modifier(*opcode);
                "modifier replaced"
            }
            3 => {
                let other = self.rng.choice(0..modifiers.len());
                modifiers.swap(modifier?, other.filter(|_| other != modifier)?);
                "modifiers swapped"
            }
            4 => {
                operands.remove(operand?);
                "operand removed"
            }
            5 => {
                let ty = *self.pick(&REGISTER_TYPES);
                operands.push(self.register(ty));
                "operand added"
            }
            6 => {
                let ty = *self.pick(&REGISTER_TYPES);
                operands[operand?] = self.register(ty);
                "register put in"
            }
            _ => {
                operands[operand?] = self.pick(&["0", "3", "300", "1.5", "0f3F800000"]).to_string();
                "constant put in"
            }
        })
    }

    /// A modifier of this opcode, or now and then of any other.
    fn modifier(&mut self, mut opcode: Opcode) -> Modifier {
        loop {
            if self.rng.u32(..4) == 0 {
                opcode = *self.pick(Opcode::ALL);
            }
            let form = self.pick(opcode.forms());
            if let Some(slot) = self.rng.choice(&form.slots) {
                return self.pick(&slot.choices).modifier.clone();
            }
        }
    }

    fn operand(&mut self, mnemonic: &Mnemonic, spec: &Spec) -> String {
        match spec {
            Spec::Value(value) => self.value(mnemonic, value),
            Spec::Vector(value, count) => {
                let ty = self.register_type(value.ty.unwrap().resolve(&mnemonic.types));
                let is_bare = matches!(count, Count::Vector { lone_in_braces } if !lone_in_braces || self.rng.bool());
                if is_bare && mnemonic.vector_len() == 1 {
                    return self.value(mnemonic, value);
                }
                let elements: Vec<_> = (0..count.of(mnemonic)).map(|_| self.register(ty)).collect();
                format!("{{{}}}", elements.join(", "))
            }
            Spec::Pair(first, second) => {
                format!("{}|{}", self.operand(mnemonic, first), self.operand(mnemonic, second))
            }
            Spec::Address { .. } => {
                let mut spaces = mnemonic.qualifiers().filter_map(Qualifier::space).peekable();
                let is_short = spaces.peek().is_some() && spaces.all(|space| space == Space::Shared);
                let ty = if is_short || mnemonic.text.starts_with("tcgen05") { Type::B32 } else { Type::B64 };
                format!("[{}{}]", self.register(ty), self.pick(&["", "+16"]))
            }
            Spec::Indexed(parts) => {
                let parts: Vec<_> = parts.iter().map(|part| self.operand(mnemonic, part)).collect();
                format!("[{}]", parts.join(", "))
            }
            Spec::List => "()".into(),
            Spec::Symbol(Role::Label) => "label".into(),
            Spec::Symbol(Role::BranchTargets) => "labels".into(),
            Spec::Symbol(Role::Handle(ty)) if *ty != Type::Samplerref && self.rng.bool() => ty.name().into(),
            Spec::Symbol(_) => self.register(Type::B64),
        }
    }

    fn value(&mut self, mnemonic: &Mnemonic, value: &Value) -> String {
        let ty = value.ty.map(|ty| ty.resolve(&mnemonic.types));
        let may_be_constant =
            !value.written && !value.register_only && value.selector.is_none() && self.rng.u32(..4) == 0;
        let ty = match ty {
            Some(Type::F32 | Type::F64) if may_be_constant => return "0.5".into(),
            Some(ty) if !may_be_constant || ty.kind() == TypeKind::Float || !REGISTER_TYPES.contains(&ty) => ty,
            _ => {
                let (range, step) = self.rng.choice(&value.constants).cloned().unwrap_or((0..=1, 1));
                return (range.start() + step * self.rng.i64(0..=((range.end() - range.start()) / step).min(16)))
                    .to_string();
            }
        };
        let suffixes: &[&str] = match value.selector {
            None => &[""],
            Some(Selector::Part) => &["", ".b2", ".h1"],

            Some(Selector::Halves) => &["", ".h30"],
            Some(Selector::HalfMask) => &["", ".h1", ".h10"],
            Some(Selector::Bytes) => &["", ".b7031"],
            Some(Selector::ByteMask) => &["", ".b0", ".b320"],
        };
        let not = if value.may_be_inverted && ty == Type::Pred && self.rng.bool() { "!" } else { "" };
        let ty = self.register_type(ty);
        format!("{not}{}{}", self.register(ty), self.pick(suffixes))
    }

    /// The type itself, or untyped bits of its width.
    fn register_type(&mut self, ty: Type) -> Type {
        let bits = REGISTER_TYPES.into_iter().find(|register| register.bits() == ty.bits());
        if REGISTER_TYPES.contains(&ty) && self.rng.bool() { ty } else { bits.unwrap_or(ty) }
    }

    fn register(&mut self, ty: Type) -> String {
        self.registers_used = self.registers_used.wrapping_add(1);
        format!("%{}_{}", ty.name(), self.registers_used)
    }
}
