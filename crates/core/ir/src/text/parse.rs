//! From text to the IR. The parser checks the syntax, and leaves classes and successors to the verifier.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use super::spelling::{Spelled, Words, take};
use crate::{BasicBlock, BlockId, Class, Function, Input, Inst, InstKind, Kernel, Position, Reg, Terminator};

/// A function's table of classes is as long as its highest register's number.
const MAX_REGISTERS: u32 = 1 << 24;

/// Why a text is not IR.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// From 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for ParseError {}

/// A line that is not blank.
struct Line<'t> {
    number: usize,
    words: Vec<&'t str>,
}

impl Line<'_> {
    /// Gives the line's words to `read`, which must take all of them.
    fn parse<T>(&self, read: impl FnOnce(&mut Words) -> Result<T, String>) -> Result<T, ParseError> {
        let mut words = &self.words[..];
        let value = read(&mut words).map_err(|message| self.error(message))?;
        words.first().map_or(Ok(value), |word| Err(self.error(format!("`{word}` does not belong here"))))
    }

    fn error(&self, message: String) -> ParseError {
        ParseError { line: self.number, message }
    }
}

/// Splits a line at spaces and punctuation, apart from what is in quotes, and drops its comment.
fn split(line: &str) -> Vec<&str> {
    let is_separator = |character: char| character.is_whitespace() || ".,:".contains(character);
    let mut words = Vec::new();
    let mut rest = line.trim_start_matches(is_separator);
    while !rest.is_empty() && !rest.starts_with(';') {
        let end = match rest.strip_prefix('"') {
            Some(quoted) => quoted.find('"').map(|length| length + 2),
            None => rest.find(|character| is_separator(character) || character == ';'),
        };
        let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
        words.push(word);
        rest = after.trim_start_matches(is_separator);
    }
    words
}

fn expect<T: Spelled>(what: &str, words: &mut Words) -> Result<T, String> {
    let found = words.first().map_or("nothing".to_owned(), |word| format!("`{word}`"));
    T::read("", words).ok_or_else(|| format!("expected {what}, found {found}"))
}

/// Takes a word such as `v7` or `b2` if it comes next, and gives its number.
fn take_numbered(prefix: char, words: &mut Words) -> Option<u32> {
    let number = words.first()?.strip_prefix(prefix)?.parse().ok()?;
    words.split_off_first();
    Some(number)
}

impl FromStr for Kernel {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Kernel, ParseError> {
        let lines = (1..).zip(text.lines()).map(|(number, line)| Line { number, words: split(line) });
        let lines: Vec<Line> = lines.filter(|line| !line.words.is_empty()).collect();
        let mut kernel = Kernel::default();
        for part in lines.chunk_by(|_, next| !matches!(next.words[0], "kernel" | "shared" | "function")) {
            let (first, rest) = part.split_first().expect("a chunk is not empty");
            if first.words[0] == "function" {
                kernel.functions.push(FunctionParser::parse(first, rest)?);
                continue;
            }
            first.parse(|words| {
                if take("shared", words) {
                    kernel.shared_variables.push(expect("a name, an offset and a size", words)?);
                } else if first.number == lines[0].number && take("kernel", words) {
                    kernel = expect("the kernel's properties", words)?;
                }
                Ok(())
            })?;
            rest.iter().try_for_each(|line| line.parse(|_| Ok(())))?;
        }
        Ok(kernel)
    }
}

struct FunctionParser {
    function: Function,
    /// The registers that some line gives a class.
    declared: HashMap<Reg, Class>,
    constants: HashMap<(u64, Class), Reg>,
    /// The instructions of a block whose terminator has not come yet.
    open_block: Option<Vec<Inst<InstKind>>>,
}

impl FunctionParser {
    fn parse(header: &Line, lines: &[Line]) -> Result<Function, ParseError> {
        let function = header.parse(|words| {
            take("function", words);
            expect("the function's name", words)
        })?;
        let mut parser =
            FunctionParser { function, declared: HashMap::new(), constants: HashMap::new(), open_block: None };
        // A register can be read on an earlier line than the one that writes it.
        for line in lines {
            parser.results(&mut &line.words[..]).map_err(|message| line.error(message))?;
        }
        for line in lines {
            line.parse(|words| parser.line(words))?;
        }
        parser.require_terminator().map_err(|message| lines.last().unwrap_or(header).error(message))?;
        Ok(parser.function)
    }

    fn require_terminator(&self) -> Result<(), String> {
        let block = BlockId(self.function.blocks.len() as u32);
        self.open_block.as_ref().map_or(Ok(()), |_| Err(format!("{block} has no terminator")))
    }

    fn line(&mut self, words: &mut Words) -> Result<(), String> {
        if let Some(label) = take_numbered('b', words) {
            self.require_terminator()?;
            self.open_block = Some(Vec::new());
            let next = BlockId(self.function.blocks.len() as u32);
            return if label == next.0 { Ok(()) } else { Err(format!("expected {next}, since blocks are in order")) };
        }
        let results = self.results(words)?;
        let Some(mut body) = self.open_block.take() else { return self.declaration(&results, words) };
        if let Some(kind) = InstKind::read("", words) {
            let operands = self.operands(words)?;
            body.push(Inst::new(kind, &results, &operands, position(words)));
            self.open_block = Some(body);
            return Ok(());
        }
        let kind: Terminator = expect("an instruction", words)?;
        let operands = self.operands(words)?;
        take("->", words);
        let successors = std::iter::from_fn(|| take_numbered('b', words).map(BlockId)).collect();
        let terminator = Inst::new(kind, &results, &operands, position(words));
        self.function.blocks.push(BasicBlock { body, terminator, successors });
        Ok(())
    }

    /// A line outside any block, which says where a register's first value comes from.
    fn declaration(&mut self, results: &[Reg], words: &mut Words) -> Result<(), String> {
        match *results {
            [reg] if take("parameter", words) => self.function.parameters.push(reg),
            [reg] if take("input", words) => self.function.inputs.push((reg, expect("an input", words)?)),
            [_] if take("uninitialized", words) => {}
            _ => return Err("an instruction must be in a block, before its terminator".to_owned()),
        }
        Ok(())
    }

    fn results(&mut self, words: &mut Words) -> Result<Vec<Reg>, String> {
        let mut results = Vec::new();
        while let Some(reg) = take_numbered('v', words).map(Reg) {
            let class = expect("a class", words)?;
            if reg.0 >= MAX_REGISTERS {
                return Err(format!("a function has at most {MAX_REGISTERS} registers"));
            }
            if let Some(other) = self.declared.insert(reg, class).filter(|&other| other != class) {
                return Err(format!("{reg} is {class} here, and {other} before"));
            }
            let classes = &mut self.function.classes;
            classes.resize(classes.len().max(reg.index() + 1), Class::B32);
            classes[reg.index()] = class;
            results.push(reg);
        }
        if results.is_empty() || take("=", words) { Ok(results) } else { Err("expected `=`".to_owned()) }
    }

    fn operands(&mut self, words: &mut Words) -> Result<Vec<Reg>, String> {
        let mut operands = Vec::new();
        loop {
            operands.push(match take_numbered('v', words).map(Reg) {
                Some(reg) if self.declared.contains_key(&reg) => reg,
                Some(reg) => return Err(format!("{reg} is not defined")),
                None => match take_constant(words) {
                    Some((value, class)) => *(self.constants.entry((value, class)))
                        .or_insert_with(|| self.function.add_input(Input::Constant(value), class)),
                    None => return Ok(operands),
                },
            });
        }
    }
}

/// Takes a word such as `4_b32` or `0xff_b64` if it comes next.
fn take_constant(words: &mut Words) -> Option<(u64, Class)> {
    let (digits, class) = words.first()?.split_once('_')?;
    let value = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
    let class = Class::read("", &mut &[class][..])?;
    words.split_off_first();
    Some((value, class))
}

fn position(words: &mut Words) -> Position {
    Position { assembly_line: take_numbered('@', words).unwrap_or(0), ..Position::default() }
}
