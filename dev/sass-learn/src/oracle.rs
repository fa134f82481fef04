//! Asks nvdisasm about words. It is slow to start, so questions pile up and are answered together.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use lanescope_sass::{CONTROL_BITS, Control, SIZE, Syntax};

/// nvdisasm slows down on larger files.
const BATCH: usize = 100_000;
const NOP: u128 = 0x7918;
/// A control code that nearly every instruction can have, and with which reuse flags show.
pub const PLAIN: Control = Control { waits: 0, read: None, write: None, yields: false, stall: 4 };

/// The answer is not known yet. Whoever gets this starts again after [`Oracle::catch_up`].
pub struct Pending;

pub struct Oracle {
    target: String,
    /// The text of each legal word, and the address at which it stood.
    answers: HashMap<u128, Option<(Box<str>, u32)>>,
    questions: RefCell<BTreeSet<u128>>,
}

#[derive(Clone)]
pub struct Answer<'a> {
    pub text: &'a str,
    pub syntax: Syntax<'a>,
    pub address: u64,
}

pub fn with_plain_control(word: u128) -> u128 {
    word & !CONTROL_BITS | PLAIN.bits()
}

impl Oracle {
    pub fn new(target: String) -> Self {
        Oracle { target, answers: HashMap::default(), questions: RefCell::default() }
    }

    pub fn probes(&self) -> usize {
        self.answers.len()
    }

    /// `None` if the word is illegal.
    pub fn ask(&self, word: u128) -> Result<Option<Answer<'_>>, Pending> {
        let Some(answer) = self.answers.get(&word) else {
            self.questions.borrow_mut().insert(word);
            return Err(Pending);
        };
        Ok(answer
            .as_ref()
            .and_then(|(text, at)| Some(Answer { text, syntax: Syntax::parse(text).ok()?, address: (*at).into() })))
    }

    /// Notes every question before it gives up on any.
    pub fn ask_all(&self, words: impl IntoIterator<Item = u128>) -> Result<Vec<Option<Answer<'_>>>, Pending> {
        words.into_iter().map(|word| self.ask(word)).collect::<Vec<_>>().into_iter().collect()
    }

    /// Does `work` on each item, again and again until it has all the answers that it needs.
    pub fn complete<T, R>(&mut self, items: &[T], work: impl Fn(&Self, &T) -> Result<R, Pending>) -> Result<Vec<R>> {
        let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
        loop {
            for (result, item) in results.iter_mut().zip(items).filter(|(result, _)| result.is_none()) {
                *result = work(self, item).ok();
            }
            if self.questions.get_mut().is_empty() {
                return Ok(results.into_iter().flatten().collect());
            }
            self.catch_up()?;
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        let questions: Vec<_> = self.questions.take().into_iter().collect();
        self.answers.extend(questions.iter().map(|&word| (word, None)));
        let mut batches: Vec<&[u128]> = questions.chunks(BATCH).collect();
        while let Some(batch) = batches.pop() {
            let mut legal = batch.to_vec();
            let Some(listing) = self.listing(&mut legal)? else {
                // Halving the batch finds the word that nvdisasm gave up at, which stays illegal.
                batches.extend(batch.chunks(batch.len().div_ceil(2)).filter(|half| half.len() < batch.len()));
                continue;
            };
            for line in listing.lines() {
                let Some((address, text)) = line.trim_start().strip_prefix("/*").and_then(|it| it.split_once("*/"))
                else {
                    continue;
                };
                let address = u32::from_str_radix(address, 16)?;
                let text = text.trim().trim_end_matches([';', ' ']);
                let index = (u64::from(address) / SIZE) as usize;
                let word = batch[index];
                if word == legal[index] && !text.contains("INVALID") && !text.contains("???") {
                    self.answers.insert(word, Some((text.into(), address)));
                }
            }
        }
        Ok(())
    }

    /// One illegal word spoils the whole listing, but all are named. They are replaced, so that the rest keep their places.
    ///
    /// `None` if some word matches two of nvdisasm's patterns. It then stops without saying which word.
    fn listing(&self, words: &mut [u128]) -> Result<Option<String>> {
        loop {
            let Output { status, stdout, stderr } = self.run(words)?;
            if status.success() {
                return Ok(Some(String::from_utf8(stdout)?));
            }
            let errors = String::from_utf8(stderr)?;
            let mut has_changed = false;
            if errors.contains("More than one pattern matched") {
                return Ok(None);
            }
            for digits in errors.split("at address 0x").skip(1).filter_map(|rest| rest.get(..8)) {
                let index = (u64::from_str_radix(digits, 16)? / SIZE) as usize;
                has_changed |= std::mem::replace(&mut words[index], with_plain_control(NOP)) != words[index];
            }
            ensure!(has_changed, "nvdisasm failed ({status}): {}", errors.lines().next().unwrap_or_default());
        }
    }

    fn run(&self, words: &[u128]) -> Result<Output> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
        let mut command = Command::new("nvdisasm");
        command.args(["-b", &self.target, "-raw", "-ndf"]).arg(file.path()).output().context("cannot run nvdisasm")
    }
}
