//! Tests the result of each instruction that can make a NaN from non-NaN operands, or an infinity from finite ones.

use lanescope_ptx::{Instruction, Name, Opcode, Operand, Type, TypeKind};

use crate::code::{Additions, Code, VPRINTF};
use crate::print::escape;

const REPORTER: &str = include_str!("nan.ptx");

/// An operand or a result.
pub struct Value {
    pub text: String,
    pub ty: Type,
}

/// An arithmetic operation whose result needs testing.
pub struct Operation {
    pub mnemonic: String,
    pub result: Value,
    pub operands: Vec<Value>,
}

impl Operation {
    pub fn of(instruction: Instruction) -> Option<Self> {
        let (result, operands) = values(instruction)?;
        Some(Operation { mnemonic: instruction.mnemonic().into(), result, operands })
    }
}

/// The type of each half of a packed pair.
fn half_of(ty: Type) -> Option<Type> {
    match ty {
        Type::F16x2 => Some(Type::F16),
        Type::Bf16x2 => Some(Type::Bf16),
        Type::F32x2 => Some(Type::F32),
        _ => None,
    }
}

/// The number of exponent bits of `ty`, if it is a float that can overflow.
fn exponent_bits(ty: Type) -> Option<u32> {
    match half_of(ty).unwrap_or(ty) {
        Type::F16 => Some(5),
        Type::Bf16 | Type::Tf32 | Type::F32 => Some(8),
        Type::F64 => Some(11),
        _ => None,
    }
}

/// The result and the operands of `instruction`, if its result needs testing.
fn values(instruction: Instruction) -> Option<(Value, Vec<Value>)> {
    use Opcode::{Add, Cos, Cvt, Div, Ex2, Fma, Lg2, Mad, Mul, Rcp, Rsqrt, Sin, Sqrt, Sub};
    let &to = instruction.types().first()?;
    let &from = instruction.types().last()?;
    let operands = instruction.operands();
    let range = exponent_bits(to)?;
    let count = match instruction.opcode() {
        Add | Sub | Mul | Fma | Mad | Div | Rcp | Sqrt | Rsqrt | Lg2 | Ex2 | Sin | Cos => operands.len() - 1,
        Cvt => {
            let is_integer = matches!(from.kind(), TypeKind::Signed | TypeKind::Unsigned);
            let is_widening = exponent_bits(from).is_none_or(|bits| bits < range || from == to);
            let can_overflow = if is_integer { range == 5 && from.bytes() > 1 } else { !is_widening };
            can_overflow.then_some(1 + usize::from(half_of(to).is_some() && half_of(from).is_none()))?
        }
        _ => return None,
    };
    let value = |index: usize| {
        // In mixed precision, the addend is as wide as the result.
        let ty = if index == 0 || index == count && instruction.opcode() != Cvt { to } else { from };
        match operands.get(index)? {
            Operand::Name(Name { text, suffix: Some(suffix), .. }) => {
                Some(Value { text: format!("{text}.{suffix}"), ty })
            }
            Operand::Sink => None,
            _ => Some(Value { text: operands.text(index).into(), ty }),
        }
    };
    Some((value(0)?, (1..=count).map(value).collect::<Option<_>>()?))
}

/// Adds code that tests the result of `instruction`. `operation` is what the instruction does, or what has replaced it.
/// `line` names its source line for the report.
pub fn watch(instruction: Instruction, operation: Operation, line: &str, additions: &mut Additions) {
    let Operation { mnemonic, result, mut operands } = operation;
    let reporter = reporter(additions);
    let mut code = Code::new(additions);
    let mut saves = String::new();
    for operand in operands.iter_mut().filter(|operand| operand.text == result.text) {
        let ty = format!("b{}", 8 * operand.ty.bytes().max(result.ty.bytes()));
        operand.text = code.register(&ty);
        saves += &format!("\tmov.{ty} {}, {};\n", operand.text, result.text);
    }
    let end = code.label();
    if let Some(guard) = instruction.guard() {
        code.line(format!("@{}{} bra {end};", if guard.negated { "" } else { "!" }, guard.text));
    }
    let is_packing = instruction.opcode() == Opcode::Cvt && operands.len() == 2;
    let digits = |value: &Value| if value.ty == Type::F64 { "%.17g" } else { "%.9g" };
    let shown: Vec<_> = operands.iter().skip(is_packing.into()).map(digits).collect();
    let line = escape(line);
    let format = format!("{line}: block (%u,%u,%u), thread (%u,%u,%u): %g from {mnemonic} of {}\n", shown.join(", "));
    for half in 0..=usize::from(half_of(result.ty).is_some()) {
        let next = code.label();
        let (value, ty) = code.unpack(&result, half);
        let is_finite = code.compute("pred", &format!("testp.finite.{ty}"), &[&value]);
        code.line(format!("@{is_finite} bra {next};"));
        // The first operand of a packing conversion gives the upper half.
        let sources = if is_packing { &operands[1 - half..=1 - half] } else { &operands };
        let mut arguments = vec![code.string(&format)];
        arguments.extend([&result].into_iter().chain(sources).map(|value| match code.unpack(value, half) {
            (single, "f32") => code.wide("cvt.f64.f32", &[&single]),
            (double, _) => double,
        }));
        arguments.resize(5, "0".into());
        code.call(&reporter, false, &arguments.iter().map(|value| ("b64", &**value)).collect::<Vec<_>>());
        code.line(format!("{next}:"));
    }
    code.line(format!("{end}:"));
    let [before, after] = code.halves();
    additions.editor.insert_before(instruction, before + &saves);
    additions.editor.insert_after(instruction, after);
}

fn reporter(additions: &mut Additions) -> String {
    additions.declare(VPRINTF);
    let Additions { editor, reporter, .. } = additions;
    let define = || {
        let name = editor.fresh_name();
        editor.declare(REPORTER.replace("NAME", &name));
        name
    };
    reporter.get_or_insert_with(define).clone()
}

impl Code<'_, '_> {
    /// Converts a value, or one half of a packed pair, to `f32` or `f64`. Returns the register and its type.
    fn unpack(&mut self, Value { text, ty }: &Value, half: usize) -> (String, &'static str) {
        if let Some(part) = half_of(*ty) {
            let halves = [(); 2].map(|()| self.register(&format!("b{}", 8 * part.bytes())));
            self.line(format!("mov.b{} {{{}}}, {text};", 8 * ty.bytes(), halves.join(", ")));
            return self.unpack(&Value { text: halves[half].clone(), ty: part }, 0);
        }
        let single = match ty {
            Type::F64 => return (self.wide("mov.f64", &[text]), "f64"),
            Type::F32 | Type::Tf32 => self.compute("b32", "mov.f32", &[text]),
            Type::F16 => self.compute("b32", "cvt.f32.f16", &[text]),
            Type::Bf16 => {
                let word = self.compute("b32", "cvt.u32.u16", &[text]);
                self.compute("b32", "shl.b32", &[&word, &16])
            }
            integer => return (self.wide(&format!("cvt.rn.f64{integer}"), &[text]), "f64"),
        };
        (single, "f32")
    }
}
