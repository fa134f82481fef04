//! Evaluates a breakpoint's condition, in the bytecode that gdb's manual calls agent expressions.

/// Conditions have no loops, so only a damaged one takes longer.
const MAX_STEPS: usize = 1 << 16;

/// What a condition can look at.
pub trait Machine {
    /// By gdb's numbering for x86-64.
    fn register(&mut self, number: u16) -> Option<u64>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;
}

/// `None` if it cannot be decided here. `stack` is only scratch space.
pub fn holds(code: &[u8], machine: &mut impl Machine, stack: &mut Vec<u64>) -> Option<bool> {
    let mut at = 0;
    stack.clear();
    for _ in 0..MAX_STEPS {
        let opcode = *code.get(at)?;
        at += 1;
        let mut operand = |size: usize| {
            at += size;
            Some(code.get(at - size..at)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        let value = match opcode {
            0x0e => (stack.pop()? == 0).into(),
            0x12 => !stack.pop()?,
            // ext and zero_ext
            0x16 | 0x2a => {
                let unused = 64 - operand(1)?.clamp(1, 64);
                let high = stack.pop()? << unused;
                if opcode == 0x16 { (high as i64 >> unused) as u64 } else { high >> unused }
            }
            // ref8 to ref64
            0x17..=0x1a => {
                let mut bytes = [0; 8];
                machine.read(stack.pop()?, &mut bytes[..1 << (opcode - 0x17)])?;
                u64::from_le_bytes(bytes)
            }
            // if_goto and goto
            0x20 | 0x21 => {
                let target = operand(2)? as usize;
                if opcode == 0x21 || stack.pop()? != 0 {
                    at = target;
                }
                continue;
            }
            // const8 to const64
            0x22..=0x25 => operand(1 << (opcode - 0x22))?,
            0x26 => machine.register(operand(2)? as u16)?,
            0x27 => return Some(stack.pop()? != 0),
            // dup, pop, swap, pick and rot
            0x28 => *stack.last()?,
            0x29 => {
                stack.pop()?;
                continue;
            }
            0x2b => stack.remove(stack.len().checked_sub(2)?),
            0x32 => stack[stack.len().checked_sub(operand(1)? as usize + 1)?],
            0x33 => {
                stack.last_chunk_mut::<3>()?.rotate_right(1);
                continue;
            }
            _ => {
                let (b, a) = (stack.pop()?, stack.pop()?);
                binary(opcode, a, b)?
            }
        };
        stack.push(value);
    }
    None
}

fn binary(opcode: u8, a: u64, b: u64) -> Option<u64> {
    let shift = u32::try_from(b).ok();
    match opcode {
        0x02 => Some(a.wrapping_add(b)),
        0x03 => Some(a.wrapping_sub(b)),
        0x04 => Some(a.wrapping_mul(b)),
        0x05 => (a as i64).checked_div(b as i64).map(|quotient| quotient as u64),
        0x06 => a.checked_div(b),
        0x07 => (a as i64).checked_rem(b as i64).map(|remainder| remainder as u64),
        0x08 => a.checked_rem(b),
        0x09 => a.checked_shl(shift?),
        0x0a => (a as i64).checked_shr(shift?).map(|shifted| shifted as u64),
        0x0b => a.checked_shr(shift?),
        0x0f => Some(a & b),
        0x10 => Some(a | b),
        0x11 => Some(a ^ b),
        0x13 => Some((a == b).into()),
        0x14 => Some(((a as i64) < b as i64).into()),
        0x15 => Some((a < b).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every byte holds the low byte of its address, and there are no registers.
    struct Counting;

    impl Machine for Counting {
        fn register(&mut self, _: u16) -> Option<u64> {
            None
        }

        fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
            bytes.iter_mut().zip(0..).for_each(|(byte, index)| *byte = (address as u8).wrapping_add(index));
            Some(())
        }
    }

    #[test]
    fn signs_jumps_and_failures_follow_the_manual() {
        for (code, expected) in [
            // *(signed char*)0xfe < 0, and the same unsigned
            (&[0x22, 0xfe, 0x17, 0x16, 8, 0x22, 0, 0x14, 0x27][..], Some(true)),
            (&[0x22, 0xfe, 0x17, 0x2a, 8, 0x22, 0, 0x14, 0x27], Some(false)),
            // *(short*)1 == 0x0201
            (&[0x22, 1, 0x18, 0x23, 2, 1, 0x13, 0x27], Some(true)),
            // A taken jump passes over a division by zero, and one that is not taken does not.
            (&[0x22, 1, 0x20, 0, 9, 0x22, 0, 0x28, 0x06, 0x22, 7, 0x27], Some(true)),
            (&[0x22, 0, 0x20, 0, 9, 0x22, 0, 0x28, 0x06, 0x22, 7, 0x27], None),
            (&[0x21, 0, 0], None),
        ] {
            assert_eq!(holds(code, &mut Counting, &mut Vec::new()), expected, "{code:x?}");
        }
    }

    #[test]
    fn code_without_an_end_decides_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let code: Vec<_> = [0x22, 1, 0x22, 2].into_iter().chain((0..8).map(|_| random.u8(..0x35))).collect();
            assert!(holds(&code, &mut Counting, &mut Vec::new()).is_none() || code.contains(&0x27));
        }
    }
}
