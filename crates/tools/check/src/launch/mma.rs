//! MMAs: which results are undefined, and async MMAs that lack their fence or their wait.

use lanescope_engine::{LANES, Mask, Probe, bits};
use lanescope_ir::{Mma, MmaHazard};

use super::ProbeContext;
use crate::defect::DefectKind;
use crate::{Defect, Key};

/// Sets the shadows of an MMA's results. An element is undefined if its addend is, or anything in its row of A or its
/// column of B. Returns whether any operand is undefined.
pub fn propagate(probe: &mut Probe, mma: Mma) -> bool {
    let undefined: Vec<Mask> = (0..probe.operand_count()).map(|operand| probe.nonzero(operand)).collect();
    let [a, b, c, d] = mma.registers();
    let height = usize::from(mma.height);
    let tiles = usize::from(mma.tiles);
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
        let is_packed = mma.arithmetic.packs()[1];
        for lane in probe.active.lanes() {
            let has = |lines: Mask, line: usize| bits(lines.0[lane / 32]).any(|other| other / 4 == line);
            let is_undefined =
                |column| addends.contains(lane) || has(rows, lane % 32 / 4) || has(columns, lane % 4 * 2 + column);
            let elements = if is_packed { [(0, 0xffff), (1, 0xffff << 16)] } else { [(result % 2, u64::MAX); 2] };
            shadows[lane] =
                elements.into_iter().filter(|&(column, _)| is_undefined(column)).fold(0, |all, (_, bits)| all | bits);
        }
        probe.set(result, &shadows);
    }
    undefined.iter().any(|lanes| !lanes.is_empty())
}

impl ProbeContext<'_, '_, '_> {
    pub(super) fn check_async_mma_hazard(&mut self, hazard: MmaHazard) {
        let lanes = self.probe.nonzero(0);
        if !lanes.is_empty() {
            let user = self.accessor(lanes.first());
            let key = Key(DefectKind::AsyncMmaHazard, [user.place(), 0]);
            self.view.grid.tally.add(key, lanes.count(), || Defect::AsyncMmaHazard { user: user.actor(), hazard });
        }
    }
}
