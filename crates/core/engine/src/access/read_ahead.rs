//! Finds loads of neighbouring words through one pointer, as in an unrolled loop or a struct's fields.
//!
//! Where lanes point far apart, one gather of whole runs is much cheaper than a gather for each word. The first load of
//! a run reads ahead and stashes the other words. If it cannot, each load runs by itself, so faults stay where they
//! are.

use lanescope_ir::{Access, Inst, InstKind, Reg, Space, Strength, Unit};

use crate::lanes::STASHES;

/// How many instructions after its first load a run may end.
const REACH: usize = 48;

/// The part that a load plays in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Reads `length` words, 2 or 4, and puts all but the first in the stashes from `stash` on.
    Leader {
        length: u8,
        stash: u8,
    },
    Follower {
        stash: u8,
    },
}

impl Role {
    pub fn stash(self) -> u8 {
        let (Role::Leader { stash, .. } | Role::Follower { stash }) = self;
        stash
    }
}

/// The role of each instruction of a block.
pub(crate) fn roles(body: &[Inst<InstKind>]) -> Vec<Option<Role>> {
    let mut roles = vec![None; body.len()];
    // For each set of three stashes, the instruction after which it is free again.
    let mut busy_until = [0; STASHES / 3];
    for first in 0..body.len() {
        let Some(free) = busy_until.iter().position(|&last| last <= first) else { continue };
        let mut run = run_from(body, first, &roles);
        run.truncate(if run.len() < 4 { 2 } else { 4 });
        if let [_, .., last] = run[..] {
            let stash = 3 * free as u8;
            busy_until[free] = last;
            roles[first] = Some(Role::Leader { length: run.len() as u8, stash });
            (stash..).zip(&run[1..]).for_each(|(stash, &index)| roles[index] = Some(Role::Follower { stash }));
        }
    }
    roles
}

/// The loads of successive words from instruction `first` on, while neither memory nor their pointer can have changed.
fn run_from(body: &[Inst<InstKind>], first: usize, roles: &[Option<Role>]) -> Vec<usize> {
    let Some((pointer, mut wanted)) = word_load(&body[first]).filter(|_| roles[first].is_none()) else { return vec![] };
    let mut run = Vec::new();
    for (index, inst) in body.iter().enumerate().skip(first).take(REACH) {
        if word_load(inst) == Some((pointer, wanted)) && roles[index].is_none() {
            run.push(index);
            wanted.offset = wanted.offset.wrapping_add(4);
        }
        let is_harmless = matches!(
            inst.kind,
            InstKind::Compute(_)
                | InstKind::Probe { .. }
                | InstKind::Load(Access { strength: Strength::Weak | Strength::ReadOnly, .. })
        );
        if !is_harmless || inst.results.contains(&pointer) {
            break;
        }
    }
    run
}

fn word_load(inst: &Inst<InstKind>) -> Option<(Reg, Access)> {
    let InstKind::Load(access) = inst.kind else { return None };
    let is_plain_word = access.unit == Unit::B32 && access.alignment == 4 && !access.is_coherent();
    (is_plain_word && access.space != Space::Local).then(|| (inst.operands[0], access))
}
