//! A condition on a thread, in the stack language that gdb's manual calls agent expressions.

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

/// A list of operations with their operands. A jump's operand is an index into the list, and leads only forward.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Condition(Vec<(Operation, u64)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    #[serde(alias = "const8", alias = "const16", alias = "const32", alias = "const64")]
    Const,
    Reg,
    Ref8,
    Ref16,
    Ref32,
    Ref64,
    Ext,
    ZeroExt,
    LogNot,
    BitNot,
    Add,
    Sub,
    Mul,
    DivSigned,
    DivUnsigned,
    RemSigned,
    RemUnsigned,
    Lsh,
    RshSigned,
    RshUnsigned,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    LessSigned,
    LessUnsigned,
    Swap,
    IfGoto,
    Goto,
    End,
}

/// The registers and memory that a condition can read.
pub trait Machine {
    /// Reads a register, by gdb's numbering for x86-64.
    fn register(&mut self, number: u64) -> Option<u64>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;
}

impl Condition {
    /// Reads the listing of `maintenance agent-eval`, in which a line holds an offset, a name and perhaps an operand.
    pub fn parse(listing: &str) -> Option<Self> {
        let mut offsets = Vec::new();
        let mut code = Vec::new();
        for mut words in listing.lines().map(str::split_whitespace) {
            let Some(Ok(offset)) = words.next().map(str::parse::<u64>) else { continue };
            let operation = Operation::deserialize(StrDeserializer::<serde_json::Error>::new(words.next()?)).ok()?;
            offsets.push(offset);
            code.push((operation, words.next().map_or(Ok(0), str::parse::<i128>).ok()? as u64));
        }
        for (index, (operation, target)) in code.iter_mut().enumerate() {
            if matches!(operation, Operation::IfGoto | Operation::Goto) {
                *target = offsets.binary_search(target).ok().filter(|&target| target > index)? as u64;
            }
        }
        Some(Condition(code))
    }

    /// Evaluates the condition, or returns `None` if that fails. `stack` is only scratch space.
    pub fn holds(&self, machine: &mut impl Machine, stack: &mut Vec<u64>) -> Option<bool> {
        use Operation::*;
        let mut next = 0;
        stack.clear();
        loop {
            let (operation, operand) = *self.0.get(next)?;
            next += 1;
            let mut load = |address, size| {
                let mut bytes = [0; 8];
                machine.read(address, &mut bytes[..size]).map(|()| u64::from_le_bytes(bytes))
            };
            let unused = 64 - operand.clamp(1, 64);
            let value = match operation {
                Const => operand,
                Reg => machine.register(operand)?,
                Ref8 => load(stack.pop()?, 1)?,
                Ref16 => load(stack.pop()?, 2)?,
                Ref32 => load(stack.pop()?, 4)?,
                Ref64 => load(stack.pop()?, 8)?,
                Ext => ((stack.pop()? << unused) as i64 >> unused) as u64,
                ZeroExt => stack.pop()? << unused >> unused,
                LogNot => (stack.pop()? == 0).into(),
                BitNot => !stack.pop()?,
                Swap => stack.remove(stack.len().checked_sub(2)?),
                IfGoto | Goto => {
                    if operation == Goto || stack.pop()? != 0 {
                        next = operand as usize;
                    }
                    continue;
                }
                End => return Some(stack.pop()? != 0),
                _ => {
                    let b = stack.pop()?;
                    let a = stack.pop()?;
                    binary(operation, a, b)?
                }
            };
            stack.push(value);
        }
    }
}

fn binary(operation: Operation, a: u64, b: u64) -> Option<u64> {
    use Operation::*;
    let shift = u32::try_from(b).ok();
    match operation {
        Add => Some(a.wrapping_add(b)),
        Sub => Some(a.wrapping_sub(b)),
        Mul => Some(a.wrapping_mul(b)),
        DivSigned => (a as i64).checked_div(b as i64).map(|quotient| quotient as u64),
        DivUnsigned => a.checked_div(b),
        RemSigned => (a as i64).checked_rem(b as i64).map(|remainder| remainder as u64),
        RemUnsigned => a.checked_rem(b),
        Lsh => a.checked_shl(shift?),
        RshSigned => (a as i64).checked_shr(shift?).map(|shifted| shifted as u64),
        RshUnsigned => a.checked_shr(shift?),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        Equal => Some((a == b).into()),
        LessSigned => Some(((a as i64) < b as i64).into()),
        LessUnsigned => Some((a < b).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every byte holds the low byte of its address, and there are no registers.
    struct Counting;

    impl Machine for Counting {
        fn register(&mut self, _: u64) -> Option<u64> {
            None
        }

        fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
            bytes.iter_mut().zip(0..).for_each(|(byte, index)| *byte = (address as u8).wrapping_add(index));
            Some(())
        }
    }

    fn evaluate<'a>(code: impl Iterator<Item = &'a str>) -> Option<bool> {
        let lines: String = code.enumerate().map(|(index, line)| format!("{:3} {line}\n", 2 * index)).collect();
        Condition::parse(&format!("Scope: 0x10\nReg mask: 80\n{lines}"))?.holds(&mut Counting, &mut Vec::new())
    }

    #[test]
    fn signs_jumps_and_failures_follow_the_manual() {
        for (code, expected) in [
            ("const8 254; ref8; ext 8; const8 0; less_signed; end", Some(true)),
            ("const8 254; ref8; zero_ext 8; const8 0; less_signed; end", Some(false)),
            ("const8 1; ref16; const16 513; equal; end", Some(true)),
            ("const64 -1; const8 1; swap; less_unsigned; end", Some(true)),
            // A taken jump passes over a division by zero, and one that is not taken does not.
            ("const8 1; if_goto 10; const8 0; const8 0; div_signed; const8 7; end", Some(true)),
            ("const8 0; if_goto 10; const8 0; const8 0; div_signed; const8 7; end", None),
            ("goto 0", None),
            ("const8 1; trace; end", None),
        ] {
            assert_eq!(evaluate(code.split(';')), expected, "{code}");
        }
    }

    #[test]
    fn code_without_an_end_decides_nothing() {
        let lines =
            ["const8 1", "const64 -1", "lsh", "div_signed", "swap", "ext 0", "ref64", "goto 6", "if_goto 2", "end", ""];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let code: Vec<_> = (0..8).map(|_| lines[random.usize(..lines.len())]).collect();
            assert!(evaluate(code.iter().copied()).is_none() || code.contains(&"end"));
        }
    }
}
