//! The bits with which the compiler schedules an instruction, written `[B0-2---:R1:W3:Y:S04]`.

use std::fmt;

use crate::Mistake;

const FIRST_BIT: u32 = 105;
pub const CONTROL_BITS: u128 = 0x1_ffff << FIRST_BIT;
const NO_SCOREBOARD: u8 = 7;
const EXAMPLE: &[u8] = b"[B------:R-:W-:-:S01]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    /// The scoreboards to wait for, one bit each.
    pub waits: u8,
    /// The scoreboard that is held until the operands have been read.
    pub read: Option<u8>,
    /// The scoreboard that is held until the result has been written.
    pub write: Option<u8>,
    pub yields: bool,
    pub stall: u8,
}

impl Control {
    /// The length of the text.
    pub const LENGTH: usize = EXAMPLE.len();

    pub fn of(word: u128) -> Self {
        let bits = (word >> FIRST_BIT) as u32;
        let scoreboard = |shift: u32| Some((bits >> shift & 7) as u8).filter(|&number| number != NO_SCOREBOARD);
        let waits = (bits >> 11 & 63) as u8;
        let stall = (bits & 15) as u8;
        Control { waits, read: scoreboard(8), write: scoreboard(5), yields: bits & 16 == 0, stall }
    }

    pub fn bits(self) -> u128 {
        let [read, write] = [self.read, self.write].map(|number| number.unwrap_or(NO_SCOREBOARD));
        let fields = [(self.stall, 0), (u8::from(!self.yields), 4), (write, 5), (read, 8), (self.waits, 11)];
        fields.into_iter().map(|(value, shift)| u128::from(value) << (FIRST_BIT + shift)).sum()
    }

    /// Parses the control code at the start of `text`.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let bytes = text.as_bytes();
        let fits = |at: usize| match (at, bytes.get(at).copied().unwrap_or(0)) {
            (2..8, byte) => byte == b'-' || usize::from(byte) == usize::from(b'0') + at - 2,
            (10 | 13, byte) => matches!(byte, b'-' | b'0'..=b'6'),
            (15, byte) => matches!(byte, b'-' | b'Y'),
            (18, byte) => matches!(byte, b'0' | b'1'),
            (19, byte) => byte.is_ascii_digit() && (bytes[18] == b'0' || byte <= b'5'),
            (_, byte) => byte == EXAMPLE[at],
        };
        if let Some(at) = (0..Self::LENGTH).find(|&at| !fits(at)) {
            let help = "it reads like [B0-2---:R1:W3:Y:S04], with scoreboards 0 to 5 and a stall of at most 15";
            return Err(Mistake { at, message: "this is not a control code".into(), help: vec![help.into()] });
        }
        let digit = |at: usize| bytes[at].checked_sub(b'0');
        Ok(Control {
            waits: (2..8).filter_map(digit).map(|number| 1 << number).sum(),
            read: digit(10),
            write: digit(13),
            yields: bytes[15] == b'Y',
            stall: (bytes[18] - b'0') * 10 + bytes[19] - b'0',
        })
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = *b"[B------:R-:W-:-:S00]";
        let waits = (0..6).map(|number| (2 + usize::from(number), (self.waits >> number & 1 == 1).then_some(number)));
        let others = [(10, self.read), (13, self.write), (18, Some(self.stall / 10)), (19, Some(self.stall % 10))];
        waits.chain(others).for_each(|(at, digit)| text[at] = digit.map_or(b'-', |digit| b'0' + digit));
        text[15] = if self.yields { b'Y' } else { b'-' };
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_code_comes_back_from_its_text() {
        for word in (0..1 << 17).map(|bits: u128| bits << FIRST_BIT) {
            assert_eq!(Control::parse(&Control::of(word).to_string()).unwrap().bits(), word);
        }
        assert_eq!(Control::of(0x000f_c400 << 96).to_string(), "[B------:R-:W-:Y:S02]");
    }

    #[test]
    fn a_mistake_is_found_at_its_byte() {
        for (text, at) in [("[B-0----:R-:W-:-:S01]", 3), ("[B------:R-:W-:-:S16]", 19), ("[B------:Ré", 10), ("[B", 2)]
        {
            assert_eq!(Control::parse(text).unwrap_err().at, at);
        }
    }
}
