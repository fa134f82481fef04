//! The framing of gdb's remote protocol. A Unix socket loses nothing, so checksums are written but never checked.

use std::io::{self, BufRead, Read, Write};

/// The longest packet that gdb is told it may send.
pub const PACKET_SIZE: usize = 1 << 16;
/// The byte that gdb sends for Ctrl-C, outside any packet.
const INTERRUPT: u8 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Incoming {
    Packet(String),
    Interrupt,
}

/// Reads the next packet or interrupt. The stub never accepts binary packets, so there are no escapes to undo.
pub fn receive(stream: &mut impl BufRead) -> io::Result<Incoming> {
    loop {
        let mut first = [0];
        stream.read_exact(&mut first)?;
        match first {
            [INTERRUPT] => return Ok(Incoming::Interrupt),
            [b'$'] => break,
            _ => {}
        }
    }
    let mut body = Vec::new();
    stream.take(2 * PACKET_SIZE as u64).read_until(b'#', &mut body)?;
    if body.pop() != Some(b'#') {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a packet has no end"));
    }
    stream.read_exact(&mut [0; 2])?;
    Ok(Incoming::Packet(String::from_utf8_lossy(&body).into_owned()))
}

/// Sends one packet. `body` must not hold any of `$#}*`.
pub fn send(mut stream: impl Write, body: &str) -> io::Result<()> {
    let checksum = body.bytes().fold(0, u8::wrapping_add);
    stream.write_all(format!("${body}#{checksum:02x}").as_bytes())
}

/// Has gdb print `text`. This is allowed only while the target runs.
pub fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    text.as_bytes().chunks(PACKET_SIZE / 4).try_for_each(|part| send(&mut stream, &format!("O{}", hex::encode(part))))
}

pub fn parse_hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Parses two hexadecimal numbers with a comma between them.
pub fn parse_hex_pair(text: &str) -> Option<(u64, u64)> {
    let (first, second) = text.split_once(',')?;
    parse_hex(first).zip(parse_hex(second))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_back_from_between_acknowledgements_and_interrupts() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stream = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..1000 {
            let body: String = (0..random.usize(..20)).map(|_| random.alphanumeric()).collect();
            match random.u8(..3) {
                0 => stream.push(b'+'),
                1 => {
                    stream.push(INTERRUPT);
                    expected.push(Incoming::Interrupt);
                }
                _ => {
                    send(&mut stream, &body).unwrap();
                    expected.push(Incoming::Packet(body));
                }
            }
        }
        let mut rest = &stream[..];
        assert_eq!(std::iter::from_fn(|| receive(&mut rest).ok()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn an_endless_packet_is_refused() {
        let mut endless = io::BufReader::new(b"$".chain(io::repeat(b'a')));
        assert_eq!(receive(&mut endless).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
