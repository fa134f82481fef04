//! Rewrites as explicit `fma` the `mul` and `add` pairs that ptxas would fuse.
//!
//! Instrumentation adds branches and reads products, and either keeps ptxas from fusing. The instrumented kernel would
//! then round differently, and the NaN that is being looked for could vanish.

use std::collections::HashMap;

use lanescope_ptx::{Contraction, Editor, Function, Instruction, Opcode, Qualifier, Span, Type};

use crate::nan::{Operation, Value};

pub struct Fuser<'m> {
    function: Function<'m>,
    contraction: Contraction,
    /// For each fused `mul`, the registers that keep its operands until the sums have run.
    factors: HashMap<Span, [String; 2]>,
}

impl<'m> Fuser<'m> {
    pub fn new(function: Function<'m>) -> Self {
        Fuser { function, contraction: Contraction::of(function), factors: HashMap::new() }
    }

    /// Rewrites `instruction` if it is part of a fusion. Returns the arithmetic that the kernel then does there, which
    /// for a fused `mul` is none.
    pub fn rewrite(&mut self, instruction: Instruction<'m>, editor: &mut Editor<'m>) -> Option<Operation> {
        let operands = instruction.operands();
        if self.contraction.is_fused_product(instruction) && operands.len() == 3 {
            let factors = [1, 2].map(|index| self.copy(instruction, operands.text(index), false, editor));
            self.factors.insert(instruction.span(), factors);
            return None;
        }
        let fused = self.contraction.fusion(instruction).filter(|_| operands.len() == 3);
        let Some((fusion, [a, b])) = fused.and_then(|fusion| Some((fusion, self.factors.get(&fusion.product)?))) else {
            return Operation::of(instruction);
        };
        let is_subtracted = |source: usize| instruction.opcode() == Opcode::Sub && source == 1;
        let addend = 1 - fusion.source;
        let sources = [
            self.copy(instruction, a, fusion.is_negated != is_subtracted(fusion.source), editor),
            b.clone(),
            self.copy(instruction, operands.text(1 + addend), is_subtracted(addend), editor),
        ];
        let ty = instruction.types()[0];
        let kept = [Qualifier::Ftz, Qualifier::Sat].into_iter().filter(|&qualifier| instruction.has(qualifier));
        let mnemonic = format!("fma.rn{}{ty}", kept.map(|qualifier| qualifier.to_string()).collect::<String>());
        let guard =
            instruction.guard().map(|guard| format!("@{}{} ", if guard.negated { "!" } else { "" }, guard.text));
        let result = operands.text(0);
        editor
            .replace(instruction, format!("{}{mnemonic} {result}, {};", guard.unwrap_or_default(), sources.join(", ")));
        let operands = sources.into_iter().map(|text| Value { text, ty }).collect();
        Some(Operation { mnemonic, result: Value { text: result.into(), ty }, operands })
    }

    /// A new register that gets `operand`, or its negation, just before `instruction`.
    fn copy(&self, instruction: Instruction<'m>, operand: &str, negates: bool, editor: &mut Editor<'m>) -> String {
        let ty = instruction.types()[0];
        let bits = match ty.bits() {
            16 => Type::B16,
            32 => Type::B32,
            _ => Type::B64,
        };
        let copy = editor.fresh_register(self.function, bits);
        // Only `.f32` and `.f64` operands can be constants, which a move of untyped bits would not convert.
        let moved = if matches!(ty, Type::F32 | Type::F64) { ty } else { bits };
        editor.insert_before(instruction, format!("mov{moved} {copy}, {operand};"));
        if negates {
            let element_bits = ty.bits() / ty.lanes();
            let signs: u64 = (1..=ty.lanes()).map(|lane| 1 << (lane * element_bits - 1)).sum();
            editor.insert_before(instruction, format!("xor{bits} {copy}, {copy}, {signs:#x};"));
        }
        copy
    }
}
