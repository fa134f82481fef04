//! Choosing records by block, thread and kind.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Category, Origin};

/// Selects records. An empty list lets everything pass.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub blocks: Vec<Positions>,
    pub threads: Vec<Positions>,
    pub categories: Vec<Category>,
}

impl Filter {
    pub fn passes_category(&self, category: Category) -> bool {
        self.categories.is_empty() || self.categories.contains(&category)
    }

    /// A position that the record does not give counts as 0.
    pub fn passes_origin(&self, origin: Origin) -> bool {
        let passes = |wanted: &[Positions], position: Option<[u32; 3]>| {
            wanted.is_empty() || wanted.iter().any(|positions| positions.contains(position.unwrap_or_default()))
        };
        passes(&self.blocks, origin.block) && passes(&self.threads, origin.thread)
    }
}

/// A box of indices, written `X[,Y[,Z]]`. Each is a number, a range such as `0-7`, or `*`; one left out is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Positions([RangeInclusive<u32>; 3]);

impl Positions {
    pub fn contains(&self, position: [u32; 3]) -> bool {
        self.0.iter().zip(position).all(|(range, index)| range.contains(&index))
    }
}

impl FromStr for Positions {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let axis = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let range = if text.trim() == "*" {
                0..=u32::MAX
            } else {
                first.trim().parse().ok()?..=last.trim().parse().ok()?
            };
            (!range.is_empty()).then_some(range)
        };
        let mut axes = text.splitn(3, ',');
        match [(); 3].map(|()| axis(axes.next().unwrap_or("0"))) {
            [Some(x), Some(y), Some(z)] => Ok(Positions([x, y, z])),
            _ => Err("expected X[,Y[,Z]], each a number, a range such as 0-7, or *"),
        }
    }
}

impl fmt::Display for Positions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.each_ref().map(|range| format!("{}-{}", range.start(), range.end())).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_boxes_that_print_back() {
        let positions: Positions = "2-3, *".parse().unwrap();
        let inside = [[2, 9, 0], [3, 0, 0], [4, 0, 0], [2, 0, 1]].map(|position| positions.contains(position));
        assert_eq!(inside, [true, true, false, false]);
        assert_eq!(positions.to_string().parse(), Ok(positions));
        for bad in ["", "3-1", "-1", "1,2,3,4", "1,,2", "x", "4294967296"] {
            assert!(bad.parse::<Positions>().is_err(), "{bad}");
        }
    }
}
