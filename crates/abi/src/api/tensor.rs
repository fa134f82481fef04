//! Tensor maps, for the copies of sm_90 and later.

use lanescope_device::tensor::{Field, MAX_RANK, TensorMap};
use lanescope_device::{Code, Result};

use crate::pointers::{In, Out};

/// The number that PTX has for each `CUtensorMapDataType`.
const ELEMENTS: [u64; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];

fn store(map: TensorMap, target: Out<u8>) -> Result<()> {
    map.validate().map_err(|reason| {
        let code = if reason.ends_with("not supported") { Code::NotSupported } else { Code::InvalidValue };
        code.because(format!("cannot make this tensor map: {reason}"))
    })?;
    target.set_all(&map.0)
}

entry_points! {
    fn cuTensorMapEncodeTiled(
        _, target: Out<u8>, element: u32, rank: u32, address: u64, sizes: In<u64>, strides: In<u64>, box_sizes: In<u32>,
        steps: In<u32>, interleave: u32, swizzle: u32, _promotion: u32, fill: u32,
    ) {
        let mut map = TensorMap([0; TensorMap::SIZE]);
        map.set(Field::Address, address);
        map.set(Field::LastDimension, rank.wrapping_sub(1).into());
        map.set(Field::Element, ELEMENTS.get(element as usize).copied().unwrap_or(element.into()));
        map.set(Field::Interleave, interleave.into());
        map.set(Field::Swizzle, swizzle.into());
        map.set(Field::FillsWithNan, fill.into());
        for dimension in (0..rank as usize).take_while(|_| rank as usize <= MAX_RANK) {
            // No coordinate reaches the last element of the largest size, which is 2^32.
            let size = sizes.at(dimension)?;
            Code::InvalidValue.unless(size <= 1 << 32)?;
            map.set(Field::Size(dimension), size.min(u32::MAX.into()));
            map.set(Field::BoxSize(dimension), box_sizes.at(dimension)?.into());
            map.set(Field::Step(dimension), steps.at(dimension)?.into());
            if let Some(inner) = dimension.checked_sub(1) {
                map.set(Field::Stride(inner), strides.at(inner)?);
            }
        }
        store(map, target)
    }

    fn cuTensorMapReplaceAddress(_, target: Out<u8>, address: u64) {
        let mut map = TensorMap(target.cast().input().get()?);
        map.set(Field::Address, address);
        store(map, target)
    }
}
