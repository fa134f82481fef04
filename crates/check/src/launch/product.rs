//! Products of matrices: which results are undefined, and uses that come too early.

use lanescope_engine::{LANES, Mask, Probe, bits};
use lanescope_ir::Mma;

use super::Visit;
use crate::defect::Sort;
use crate::{Defect, Key};

/// An element is undefined if its addend is, or anything in its row of A or its column of B.
pub fn spread(probe: &mut Probe, product: Mma) {
    let undefined: Vec<Mask> = (0..probe.operand_count()).map(|operand| probe.nonzero(operand)).collect();
    let [a, b, c, d] = product.registers();
    let height = usize::from(product.height);
    let tiles = usize::from(product.tiles);
    let union = |all: Mask, &one: &Mask| all | one;
    for result in 0..d {
        // A tile's upper and lower rows each have one or two registers.
        let part = result * height * tiles / d;
        let per_part = c / (height * tiles);
        let rows = undefined[..a].iter().skip(part % height).step_by(height).chain(&undefined[a + b + c..]);
        let columns = undefined[a..][part / height * b / tiles..][..b / tiles].iter().fold(Mask::NONE, union);
        let addends =
            if c == d { &undefined[a + b + result..][..1] } else { &undefined[a + b + part * per_part..][..per_part] };
        let rows = rows.fold(Mask::NONE, union);
        let addends = addends.iter().fold(Mask::NONE, union);
        if (rows | columns | addends).is_empty() {
            probe.set_uniform(result, 0);
            continue;
        }
        let mut shadows = [0; LANES];
        let is_packed = product.arithmetic.packs()[1];
        for lane in probe.active.lanes() {
            let has = |lines: Mask, line: usize| bits(lines.0[lane / 32]).any(|other| other / 4 == line);
            let is_spoilt =
                |side| addends.contains(lane) || has(rows, lane % 32 / 4) || has(columns, lane % 4 * 2 + side);
            let sides = if is_packed { [(0, 0xffff), (1, 0xffff << 16)] } else { [(result % 2, u64::MAX); 2] };
            shadows[lane] = sides.into_iter().filter(|&(side, _)| is_spoilt(side)).fold(0, |all, (_, bits)| all | bits);
        }
        probe.set(result, &shadows);
    }
}

impl Visit<'_, '_, '_> {
    pub(super) fn check_premature(&mut self) {
        let lanes = self.probe.nonzero(0);
        if !lanes.is_empty() {
            let user = self.user(lanes.first());
            self.common.tally.add(Key(Sort::AsyncMmaHazard, [user.place(), 0]), lanes.count(), || {
                Defect::AsyncMmaHazard(user.actor())
            });
        }
    }
}
