//! The outcome of placing a log point or an assertion.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// How many copies of the point were added.
    pub sites: u32,
    /// Why the point was left out at places that it matches, with each reason once.
    pub refusals: Vec<String>,
    /// Why the point matches no place.
    pub miss: Option<Miss>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss {
    /// How near the point came to matching. Of several modules, the closest has the most useful reason.
    pub closeness: u8,
    pub reason: String,
}

impl Placement {
    pub(crate) fn refuse(&mut self, reason: String) {
        self.refusals.extend((!self.refusals.contains(&reason)).then_some(reason));
    }

    /// Merges the placement of the same point in another module, and returns the refusals that are new.
    pub fn add(&mut self, other: Placement) -> &[String] {
        let known = self.refusals.len();
        self.sites += other.sites;
        self.miss = other.miss.into_iter().chain(self.miss.take()).max_by_key(|miss| miss.closeness);
        other.refusals.into_iter().for_each(|reason| self.refuse(reason));
        &self.refusals[known..]
    }
}
