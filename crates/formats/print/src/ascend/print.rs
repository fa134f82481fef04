//! A print record: a slot of 8 bytes for each argument, then the format, then the strings.

use crate::bytes::{Cause, Cursor, append, until_nul};
use crate::record::ArgumentBudget;
use crate::specifier::{Conversion, Radix};
use crate::{Arguments, Kind, Specifier};

/// Appends the whole text. If the vendor's reader would cut it short, returns why.
pub fn write(mut body: Cursor, out: &mut Vec<u8>) -> Result<Option<String>, Cause> {
    let slots = body.u64()?.checked_sub(8).ok_or("the format lies before its arguments")?;
    let mut after_slots = body;
    let left = after_slots.take(slots)?.len() / 8;
    let mut slots = Slots {
        next: body,
        left,
        budget: ArgumentBudget::default(),
        refused: None,
        string_budget: 8 * body.0.len() + (1 << 20),
    };
    crate::format(until_nul(after_slots.0)?, &mut slots, out)?;
    let reason = slots.refused.map(|spelling| format!("it does not know `{spelling}`"));
    let reason = reason.or_else(|| slots.budget.is_exceeded.then(|| ArgumentBudget::WARNING.to_owned()));
    Ok(reason.map(|reason| format!("the vendor's reader would cut this record short: {reason}")))
}

struct Slots<'a> {
    /// From the next slot to the end of the record.
    next: Cursor<'a>,
    left: usize,
    budget: ArgumentBudget,
    /// The first specifier that the vendor's reader does not know.
    refused: Option<String>,
    /// The remaining budget of string bytes. In a corrupt record, all slots can point at one long string.
    string_budget: usize,
}

impl Arguments for Slots<'_> {
    type Error = Cause;

    fn admit(&mut self, specifier: Option<&mut Specifier>, spelling: &[u8]) -> bool {
        let is_known = match spelling[1..] {
            [letter] => b"diuxXfFps%".contains(&letter),
            [b'l', letter] | [b'l', b'l', letter] => b"diuxX".contains(&letter),
            _ => false,
        };
        if !is_known {
            self.refused.get_or_insert_with(|| spelling.escape_ascii().to_string());
        }
        let Some(specifier) = specifier else { return false };
        // The vendor's reader takes every integer as 64 bits, prints a null pointer as `0`, and has no capitals for
        // `%F`.
        match specifier.conversion {
            Conversion::Signed | Conversion::Unsigned(_) if specifier.bits == 32 => specifier.bits = 64,
            Conversion::Pointer => {
                specifier.conversion = Conversion::Unsigned(Radix::Hexadecimal);
                specifier.bits = 64;
                specifier.flags.alternate = true;
            }
            Conversion::Float(_) if is_known => specifier.flags.upper = false,
            _ => {}
        }
        self.budget.admit(Some(specifier), self.left)
    }

    fn next(&mut self, kind: Kind) -> Result<u64, Cause> {
        self.left -= 1;
        let slot = self.next.u64()?;
        Ok(if kind == Kind::Double { f64::from(f32::from_bits(slot as u32)).to_bits() } else { slot })
    }

    fn string(&mut self, _: bool, limit: usize, out: &mut Vec<u8>) -> Result<bool, Cause> {
        let from_slot = self.next.0;
        let distance = usize::try_from(self.next(Kind::Pointer)?).ok().filter(|&distance| distance >= 8);
        // `%s` of a number is the kernel's mistake, and the vendor's reader prints nothing for it.
        let text = distance.and_then(|distance| until_nul(from_slot.get(distance..)?).ok()).unwrap_or_default();
        self.string_budget = self.string_budget.checked_sub(text.len()).ok_or("its strings overlap")?;
        append(text, limit, out)
    }
}
