//! What became of a point.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// How many copies of it were added.
    pub sites: u32,
    /// Why it was left out at places that it names, with each reason once.
    pub refusals: Vec<String>,
    /// Why it names no place.
    pub miss: Option<Miss>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss {
    /// Of several modules, the one that comes closest has the most useful reason.
    pub closeness: u8,
    pub reason: String,
}

impl Placement {
    pub(crate) fn refuse(&mut self, reason: String) {
        self.refusals.extend((!self.refusals.contains(&reason)).then_some(reason));
    }

    /// Takes in what became of the same point in another module, and gives the refusals that are new.
    pub fn add(&mut self, other: Placement) -> &[String] {
        let known = self.refusals.len();
        self.sites += other.sites;
        self.miss = other.miss.into_iter().chain(self.miss.take()).max_by_key(|miss| miss.closeness);
        other.refusals.into_iter().for_each(|reason| self.refuse(reason));
        &self.refusals[known..]
    }
}
