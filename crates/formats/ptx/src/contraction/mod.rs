//! Decides which `mul` and `add` instructions become fused multiply-adds, by the rule that ptxas follows.
//!
//! Neither instruction may name a rounding mode, and they must agree in type and in `.ftz`. A product is fused only if
//! every use of it is such an `add` or `sub` in the same basic block; a `mov` or a `neg` in between is looked through.
//! Where one `add` has two such products, one of them is not fused anywhere: see `Analysis::settle_conflicts`.
//!
//! NVIDIA does not document the rule. It was read from the machine code that ptxas 13.2 gives for sm_80 to sm_120.

mod options;

use std::collections::{HashMap, HashSet};

pub use options::{options_forbid_contraction, without_contraction};

use crate::{Function, Instruction, Name, Opcode, Operand, Qualifier, Span, StatementKind, Type, TypeKind};

/// The product that is fused into an `add` or a `sub`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fusion {
    /// The `mul` instruction.
    pub product: Span,
    /// Which of the two source operands holds the product.
    pub source: usize,
    /// Whether the source operand holds the negated product.
    pub is_negated: bool,
}

/// The instructions of one function that are fused.
#[derive(Default)]
pub struct Contraction {
    products: HashSet<Span>,
    sums: HashMap<Span, Fusion>,
}

impl Contraction {
    /// Analyses a function. Nothing is fused in a module whose target has `debug`.
    pub fn of(function: Function) -> Contraction {
        if !function.instructions().any(is_contractible_product) || function.module().is_unoptimised() {
            return Contraction::default();
        }
        let branch_targets = branch_targets(function);
        let mut analysis = Analysis::default();
        for statement in function.body() {
            match statement.kind() {
                StatementKind::Label(label) if branch_targets.contains(label) => analysis.end_block(),
                StatementKind::Instruction(instruction) => analysis.visit(instruction),
                _ => {}
            }
        }
        analysis.finish()
    }

    /// Whether `instruction` is a `mul` that is fused into all of its uses.
    pub fn is_fused_product(&self, instruction: Instruction) -> bool {
        self.products.contains(&instruction.span())
    }

    /// The product that is fused into `instruction`, an `add` or a `sub`, if any.
    pub fn fusion(&self, instruction: Instruction) -> Option<Fusion> {
        self.sums.get(&instruction.span()).copied()
    }
}

fn branch_targets(function: Function<'_>) -> HashSet<&str> {
    let mut targets = HashSet::new();
    for statement in function.body() {
        match statement.kind() {
            StatementKind::Instruction(branch) if branch.opcode() == Opcode::Bra => {
                targets.extend(plain_name(branch, 0));
            }
            StatementKind::BranchTargets { targets: table, .. } => targets.extend(table),
            _ => {}
        }
    }
    targets
}

fn has_rounding_mode(instruction: Instruction) -> bool {
    [Qualifier::Rn, Qualifier::Rz, Qualifier::Rm, Qualifier::Rp].into_iter().any(|mode| instruction.has(mode))
}

/// The type and the `.ftz` of a floating-point instruction that names no rounding mode.
fn contractible_form(instruction: Instruction) -> Option<(Type, bool)> {
    let &[ty] = instruction.types() else { return None };
    (ty.kind() == TypeKind::Float && !has_rounding_mode(instruction)).then(|| (ty, instruction.has(Qualifier::Ftz)))
}

fn is_contractible_product(instruction: Instruction) -> bool {
    instruction.opcode() == Opcode::Mul
        && contractible_form(instruction).is_some()
        && !instruction.has(Qualifier::Sat)
        && instruction.guard().is_none()
}

/// Whether `instruction` ends a basic block at the time when ptxas contracts. By then a guarded access, a fence and an
/// operation with a slow path each contain a branch.
fn ends_block(instruction: Instruction) -> bool {
    match instruction.opcode() {
        Opcode::Bra | Opcode::Brx | Opcode::Call | Opcode::Ret | Opcode::Exit | Opcode::Trap => true,
        Opcode::Membar | Opcode::Fence => !instruction.has(Qualifier::Proxy),
        Opcode::Div | Opcode::Rcp | Opcode::Sqrt if has_rounding_mode(instruction) => true,
        Opcode::Div | Opcode::Rem => matches!(instruction.types(), [Type::S64 | Type::U64]),
        _ => {
            instruction.guard().is_some()
                && instruction.operands().iter().any(|operand| matches!(operand, Operand::Address(_)))
        }
    }
}

/// Operand number `index`, if it is a name and nothing more.
fn plain_name(instruction: Instruction<'_>, index: usize) -> Option<&str> {
    match instruction.operands().get(index)? {
        Operand::Name(Name { text, negated: false, suffix: None, offset: 0 }) => Some(text),
        _ => None,
    }
}

/// Calls `visit` with each name in an operand that could hold a float.
fn for_each_name<'m>(operand: Operand<'m>, visit: &mut impl FnMut(&'m str)) {
    match operand {
        Operand::Name(name) => visit(name.text),
        Operand::Indexed(parts) | Operand::Vector(parts) | Operand::Pair(parts) | Operand::List(parts) => {
            parts.iter().for_each(|part| for_each_name(part, visit))
        }
        _ => {}
    }
}

struct Product {
    span: Span,
    form: (Type, bool),
    /// How many `add` and `sub` instructions use the product.
    uses: u32,
    is_fusable: bool,
}

/// A product, or its negation, held in a register.
#[derive(Clone, Copy)]
struct Term {
    /// An index into the products.
    product: usize,
    is_negated: bool,
}

#[derive(Default)]
struct Analysis<'m> {
    products: Vec<Product>,
    /// Each `add` and `sub` with a product among its two sources.
    sums: Vec<(Span, [Option<Term>; 2])>,
    /// The registers that the current basic block has written, each with the product that it holds, if any.
    written: HashMap<&'m str, Option<Term>>,
    /// The registers that some basic block reads before it writes them.
    live_in: HashSet<&'m str>,
    /// The registers that hold a product at the end of the product's basic block.
    at_block_ends: Vec<(&'m str, Term)>,
}

impl<'m> Analysis<'m> {
    fn end_block(&mut self) {
        let written = std::mem::take(&mut self.written);
        self.at_block_ends.extend(written.into_iter().filter_map(|(name, term)| Some((name, term?))));
    }

    fn visit(&mut self, instruction: Instruction<'m>) {
        let is_boundary = ends_block(instruction);
        if is_boundary {
            self.end_block();
        }
        let terms = [1, 2].map(|index| plain_name(instruction, index).and_then(|name| *self.written.get(name)?));
        let form = contractible_form(instruction);
        let fits = |term: &Term| Some(self.products[term.product].form) == form;
        let is_whole_write = instruction.guard().is_none() && plain_name(instruction, 0).is_some();
        // `absorbed` has the sources that are used in a way that leaves their products fusable.
        let (absorbed, result) = match (instruction.opcode(), terms) {
            (Opcode::Add | Opcode::Sub, _) => (terms.map(|term| term.filter(fits)), None),
            (Opcode::Mov, [Some(term), _]) if is_whole_write => (terms, Some(term)),
            (Opcode::Neg, [Some(term), _]) if is_whole_write && self.is_kept_by_negation(term, form) => {
                (terms, Some(Term { is_negated: !term.is_negated, ..term }))
            }
            _ => ([None; 2], None),
        };
        if result.is_none() && absorbed.iter().any(Option::is_some) {
            absorbed.iter().flatten().for_each(|term| self.products[term.product].uses += 1);
            self.sums.push((instruction.span(), absorbed));
        }
        let sources = instruction.operands().iter().skip(1).enumerate();
        for (_, source) in sources.filter(|&(index, _)| absorbed.get(index).is_none_or(Option::is_none)) {
            for_each_name(source, &mut |name| self.read(name));
        }
        let result = match form {
            Some(form) if is_whole_write && is_contractible_product(instruction) => {
                self.products.push(Product { span: instruction.span(), form, uses: 0, is_fusable: true });
                Some(Term { product: self.products.len() - 1, is_negated: false })
            }
            _ => result,
        };
        self.write(instruction, result);
    }

    /// Whether a `neg` of this type and `.ftz` leaves `term` fusable. A `neg.ftz` changes a product that was not
    /// flushed.
    fn is_kept_by_negation(&self, term: Term, negation: Option<(Type, bool)>) -> bool {
        let (ty, is_flushed) = self.products[term.product].form;
        negation == Some((ty, false)) || negation == Some((ty, is_flushed))
    }

    /// Records a use that needs the rounded value of register `name`, so that its product cannot be fused.
    fn read(&mut self, name: &'m str) {
        match self.written.get(name) {
            Some(Some(term)) => self.products[term.product].is_fusable = false,
            Some(None) => {}
            None => _ = self.live_in.insert(name),
        }
    }

    fn write(&mut self, instruction: Instruction<'m>, result: Option<Term>) {
        let Some(destination) = instruction.operands().get(0) else { return };
        let keeps_old_value = instruction.guard().is_some()
            || instruction.opcode() == Opcode::WgmmaMmaAsync
            || matches!(destination, Operand::Name(name) if name.suffix.is_some());
        // A texture's coordinates can come first, and are sources.
        let is_source = matches!(destination, Operand::Indexed(_));
        for_each_name(destination, &mut |name| {
            if keeps_old_value || is_source {
                self.read(name);
            }
            self.written.insert(name, result);
        });
    }

    /// Of two fusable products in one sum, the one with fewer uses is fused, or on a tie the first. Conflicts that a
    /// product with a single use wins are settled before all others.
    fn settle_conflicts(&mut self) {
        for most_uses in [1, u32::MAX] {
            for (_, terms) in &self.sums {
                let [Some(first), Some(second)] = terms.map(|term| term.map(|term| term.product)) else { continue };
                let uses = |product: usize| self.products[product].uses;
                let (winner, loser) = if uses(second) < uses(first) { (second, first) } else { (first, second) };
                if uses(winner) <= most_uses && self.products[winner].is_fusable {
                    self.products[loser].is_fusable = false;
                }
            }
        }
    }

    fn finish(mut self) -> Contraction {
        self.end_block();
        for (_, term) in self.at_block_ends.iter().filter(|(name, _)| self.live_in.contains(name)) {
            self.products[term.product].is_fusable = false;
        }
        self.settle_conflicts();
        let fusion = |terms: &[Option<Term>; 2]| {
            (0..2).find_map(|source| {
                let Term { product, is_negated } = terms[source]?;
                let product = &self.products[product];
                product.is_fusable.then_some(Fusion { product: product.span, source, is_negated })
            })
        };
        let sums: HashMap<_, _> = self.sums.iter().filter_map(|(sum, terms)| Some((*sum, fusion(terms)?))).collect();
        Contraction { products: sums.values().map(|fusion| fusion.product).collect(), sums }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Module;

    /// The destinations of the fused products.
    fn fused(target: &str, body: &str) -> String {
        let module = Module::parse_fragment(format!(".version 8.0\n.target {target}\n.entry k() {{ {body} }}"));
        let function = module.functions().next().unwrap();
        let contraction = Contraction::of(function);
        function
            .instructions()
            .filter(|&inst| contraction.is_fused_product(inst))
            .map(|inst| inst.operands().text(0))
            .collect()
    }

    /// Each expected result is what ptxas 13.2 does.
    #[test]
    fn products_are_fused_as_ptxas_fuses_them() {
        let after_one_product = [
            ("add.f32 r, t, c;", "t"),
            ("add.f32 r, t, c; sub.f32 s, d, t;", "t"),
            ("add.sat.f32 r, t, c;", "t"),
            ("neg.f32 u, t; mov.b32 w, u; add.f32 r, w, c;", "t"),
            ("mov.f32 a, d; add.f32 t, t, c; st.global.f32 [p], t;", "t"),
            ("L: bar.sync 0; @q mov.f32 c, d; @q add.f32 r, t, c;", "t"),
            ("add.rn.f32 r, t, c;", ""),
            ("add.ftz.f32 r, t, c;", ""),
            ("add.f32 r, t, t;", ""),
            ("abs.f32 u, t; add.f32 r, u, c;", ""),
            ("neg.ftz.f32 u, t; add.f32 r, u, c;", ""),
            ("add.f32 r, t, c; st.global.v2.f32 [p], {r, t};", ""),
            ("add.f32 r, t, c; @q bra L; st.global.f32 [p], t; L:", ""),
            ("L: add.f32 r, r, t; @q bra L;", ""),
            ("@q ld.global.f32 c, [p]; add.f32 r, t, c;", ""),
            ("membar.gl; add.f32 r, t, c;", ""),
            ("div.rn.f32 c, c, d; add.f32 r, t, c;", ""),
            ("mul.f32 v, c, d; add.f32 r, t, v;", "t"),
            ("mul.f32 v, c, d; sub.f32 r, v, t;", "v"),
            ("mul.f32 v, c, d; add.f32 r, t, v; st.global.f32 [p], t;", "v"),
            ("mul.f32 v, c, d; add.f32 r, t, v; add.f32 s, t, e;", "v"),
            ("mul.f32 v, c, d; add.f32 r, t, v; sub.f32 s, v, t;", "t"),
            ("mul.f32 v, c, d; mul.f32 w, e, a; add.f32 r, d, t; add.f32 s, w, t; add.f32 u, v, w;", "tv"),
        ];
        for (rest, expected) in after_one_product {
            assert_eq!(fused("sm_80", &format!("mul.f32 t, a, b; {rest}")), expected, "{rest}");
        }
        for product in ["mul.rn.f32", "mul.sat.f32", "mul.ftz.f32", "@q mul.f32"] {
            assert_eq!(fused("sm_80", &format!("{product} t, a, b; add.f32 r, t, c;")), "", "{product}");
        }
    }

    #[test]
    fn nothing_is_fused_in_a_debug_build() {
        assert_eq!(fused("sm_80, debug", "mul.f32 t, a, b; add.f32 r, t, c;"), "");
    }
}
