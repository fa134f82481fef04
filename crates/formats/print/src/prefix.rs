//! Starting each line with the block and thread that printed it.

use std::io::Write;

use crate::Origin;

/// Adds the prefixes. It remembers whose line is unfinished, so that a thread can build a line from several calls.
#[derive(Default)]
pub struct Prefixer {
    unfinished: Option<Origin>,
}

impl Prefixer {
    /// Appends `text` with its prefixes. Another thread's unfinished line is ended first.
    pub fn write(&mut self, origin: Origin, text: &[u8], out: &mut Vec<u8>) {
        self.write_from(origin, "", text, out);
    }

    /// As [`write`](Self::write), with `source` at the end of each prefix.
    pub fn write_from(&mut self, origin: Origin, source: &str, text: &[u8], out: &mut Vec<u8>) {
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished != Some(origin) {
                out.extend(self.unfinished.map(|_| b'\n'));
                _ = match (origin.block, origin.thread) {
                    (Some([x, y, z]), Some([i, j, k])) => write!(out, "[block ({x},{y},{z}) thread ({i},{j},{k})] "),
                    (Some([x, y, z]), None) => write!(out, "[block ({x},{y},{z})] "),
                    (None, _) => Ok(()),
                };
                out.extend_from_slice(source.as_bytes());
            }
            out.extend_from_slice(line);
            self.unfinished = (!line.ends_with(b"\n")).then_some(origin);
        }
    }

    pub fn is_at_line_start(&self) -> bool {
        self.unfinished.is_none()
    }
}
