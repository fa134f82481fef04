//! A backtrace as quoted lines of source or, without line information, of PTX.

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use lanescope_debuginfo::short_name;
use lanescope_engine::Place;
use lanescope_ir::SourceLine;

/// A long backtrace shows this many frames from each end.
const FRAMES_AT_EACH_END: usize = 4;
/// Lines further into a file than this are named but not quoted.
const MAX_SOURCE_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARACTERS: usize = 240;

pub struct Backtrace<'a> {
    pub places: &'a [Place],
    pub ptx: &'a str,
    /// What to say of the innermost frame.
    pub label: &'a str,
}

struct Frame<'a> {
    place: &'a Place,
    /// Which entry of the place's inline chain this is.
    depth: usize,
    /// How many times a recursion has this call in a row.
    repeats: usize,
}

/// The frames of a run of equal places.
fn inline_chain(run: &[Place]) -> impl Iterator<Item = Frame<'_>> {
    (0..run[0].source.len().max(1)).map(move |depth| Frame { place: &run[0], depth, repeats: run.len() })
}

/// Whether two backtraces would be shown alike.
pub fn same_lines(first: &[Place], second: &[Place]) -> bool {
    let same = |(a, b): (&Place, &Place)| a.source == b.source && (!a.source.is_empty() || a == b);
    first.len() == second.len() && first.iter().zip(second).all(same)
}

impl Display for Backtrace<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let frames: Vec<_> = self.places.chunk_by(PartialEq::eq).flat_map(inline_chain).collect();
        let skipped = FRAMES_AT_EACH_END..frames.len().saturating_sub(FRAMES_AT_EACH_END);
        for (index, frame) in frames.iter().enumerate() {
            if index == skipped.start && !skipped.is_empty() {
                writeln!(f, "  ... {} more frames", skipped.len())?;
            }
            if !skipped.contains(&index) {
                let mut label = match index.checked_sub(1) {
                    None => self.label.into(),
                    Some(_) if frame.depth > 0 => "inlined here".into(),
                    Some(callee) => format!("in this call to `{}`", short_name(&frames[callee].place.function)),
                };
                if frame.repeats > 1 && frame.depth == 0 {
                    label += &format!(", {} calls deep", frame.repeats);
                }
                self.write_frame(f, if index == 0 { "-->" } else { ":::" }, frame, &label)?;
            }
        }
        Ok(())
    }
}

impl Backtrace<'_> {
    fn write_frame(&self, f: &mut Formatter, arrow: &str, frame: &Frame, label: &str) -> fmt::Result {
        let (location, number, column, text) = match frame.place.source.get(frame.depth) {
            Some(source @ &SourceLine { ref file, line, column }) => {
                let location = if column == 0 { format!("{file}:{line}") } else { format!("{file}:{line}:{column}") };
                (location, line, column, read_line(source))
            }
            None => {
                let line = frame.place.assembly_line;
                let text = line.checked_sub(1).and_then(|index| self.ptx.lines().nth(index as usize));
                (format!("PTX line {line}"), line, 0, text.map(|text| text.trim().to_owned()))
            }
        };
        let Some(text) = text.filter(|text| text.chars().count() <= MAX_QUOTED_CHARACTERS) else {
            return writeln!(f, "  {arrow} {}: {label}", printable(&location));
        };
        let start = (column as usize).saturating_sub(1).max(text.len() - text.trim_start().len());
        let before: String = text.char_indices().take_while(|&(at, _)| at < start).map(|(_, c)| c).collect();
        let width = number.to_string().len().max(2);
        writeln!(f, "  {arrow} {}", printable(&location))?;
        writeln!(f, "{:width$} |", "")?;
        writeln!(f, "{number:width$} | {}", printable(text.trim_end()))?;
        writeln!(f, "{:width$} | {:indent$}^ {label}", "", "", indent = printable(&before).chars().count())
    }
}

/// Expands tabs, and keeps a file's contents from steering the terminal.
fn printable(text: &str) -> String {
    text.replace('\t', "    ").replace(char::is_control, "\u{fffd}")
}

fn read_line(source: &SourceLine) -> Option<String> {
    // Opening a pipe or a terminal could block.
    let file = File::open(Some(Path::new(&source.file)).filter(|path| path.is_file())?).ok()?;
    let line = BufReader::new(file.take(MAX_SOURCE_BYTES)).split(b'\n').nth(source.line.checked_sub(1)? as usize)?;
    Some(String::from_utf8_lossy(&line.ok()?).trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(function: &str, assembly_line: u32, source: &[(&str, u32, u32)]) -> Place {
        let source = source.iter().map(|&(file, line, column)| SourceLine { file: file.into(), line, column });
        Place { function: function.into(), assembly_line, source: source.collect() }
    }

    fn show(places: &[Place]) -> String {
        Backtrace { places, ptx: "first\n\tld.u32 %r1, [%rd1];\n", label: "here" }.to_string()
    }

    #[test]
    fn the_caret_stands_under_its_column_despite_tabs_accents_and_crlf() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\r\n\t/* é */ x[i] = 0;\r\n").unwrap();
        let name = file.path().to_str().unwrap();
        let expected = format!("  --> {name}:2:11\n   |\n 2 |     /* é */ x[i] = 0;\n   |             ^ here\n");
        assert_eq!(show(&[place("k", 1, &[(name, 2, 11)])]), expected);
    }

    #[test]
    fn ptx_is_quoted_without_line_information_and_missing_files_are_named() {
        let places = [place("_Z1fi", 2, &[]), place("k", 1, &[("/missing.h", 3, 0), ("/missing.cu", 9, 5)])];
        let expected = "  --> PTX line 2\n   |\n 2 | ld.u32 %r1, [%rd1];\n   | ^ here\n  \
                        ::: /missing.h:3: in this call to `f`\n  ::: /missing.cu:9:5: inlined here\n";
        assert_eq!(show(&places), expected);
    }

    #[test]
    fn the_middle_of_a_deep_recursion_is_left_out() {
        let calls = [1, 2].map(|line| place("f", line, &[("/missing.cu", line, 1)]));
        assert_eq!(show(&vec![calls[0].clone(); 1000]), "  --> /missing.cu:1:1: here, 1000 calls deep\n");
        let text = show(&calls.iter().cycle().take(1000).cloned().collect::<Vec<_>>());
        assert_eq!((text.lines().count(), text.lines().nth(4)), (9, Some("  ... 992 more frames")));
    }
}
