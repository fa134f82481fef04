//! The lines of source that the code came from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use lanescope_cubin::elf::{Cubin, Symbol};

use super::plain;
use crate::lines::{self, LineOperation};

const MAX_SHOWN: usize = 120;

#[derive(Default)]
pub struct Source {
    /// Each file's name and path.
    files: Vec<(String, PathBuf)>,
    /// The text of each line that a row names, by file, if it could be read.
    texts: HashMap<(usize, i64), String>,
    /// The file and the line that start at an offset in a section.
    rows: HashMap<(usize, u64), (usize, i64)>,
}

impl Source {
    pub fn of(cubin: &Cubin, symbols: &[Symbol], read: &dyn Fn(&Path) -> Option<Vec<u8>>) -> Self {
        let mut source = Source::default();
        let Some(index) = cubin.find(b".debug_line") else { return source };
        let code_addresses = lines::code_addresses(cubin, symbols, index);
        for unit in lines::read(&cubin.sections[index].data).unwrap_or_default() {
            let first_file = source.files.len();
            source.files.extend(unit.files.iter().map(|(folder, name)| {
                (plain(name), Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name)))
            }));
            let start = (None, first_file, 1_i64);
            let (mut place, mut file, mut line) = start;
            for inst in &unit.instructions {
                let (advance, lines) = match inst.operation {
                    LineOperation::Special { advance, lines, .. } => (advance, lines),
                    LineOperation::Advance(advance) => (advance, 0),
                    LineOperation::AdvanceLine(lines) => (0, lines),
                    _ => (0, 0),
                };
                place = place.map(|(section, offset): (usize, u64)| (section, offset.wrapping_add(advance)));
                line = line.wrapping_add(lines);
                match inst.operation {
                    LineOperation::SetAddress => place = code_addresses.get(&(inst.bytes.end - 8)).copied(),
                    LineOperation::SetFile(number) => file = first_file.wrapping_add(number as usize).wrapping_sub(1),
                    LineOperation::EndSequence => (place, file, line) = start,
                    LineOperation::Special { .. } | LineOperation::Row => {
                        source.rows.extend(place.map(|place| (place, (file, line))))
                    }
                    _ => {}
                }
            }
        }
        source.read_texts(read);
        source
    }

    /// Reads the text of each line that a row names. Only one file is in memory at a time.
    fn read_texts(&mut self, read: &dyn Fn(&Path) -> Option<Vec<u8>>) {
        let mut wanted = HashMap::<&Path, Vec<_>>::default();
        for &(file, line) in self.rows.values() {
            self.files.get(file).inspect(|(_, path)| wanted.entry(path).or_default().push((file, line)));
        }
        for (path, places) in wanted {
            let text = read(path).unwrap_or_default();
            let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
            for place @ (_, number) in places {
                let Some(line) = lines.get((number as usize).wrapping_sub(1)) else { continue };
                self.texts.entry(place).or_insert_with(|| plain(line).trim().chars().take(MAX_SHOWN).collect());
            }
        }
    }

    /// The file name, number and text of the source line that starts at `offset` of `section`, if one does.
    pub fn at(&self, section: usize, offset: u64) -> Option<(&str, i64, &str)> {
        let &(file, line) = self.rows.get(&(section, offset))?;
        Some((&self.files.get(file)?.0, line, self.texts.get(&(file, line)).map_or("", String::as_str)))
    }
}
