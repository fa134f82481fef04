//! The device's attributes, and `cudaDeviceProp`, which holds most of them. One table gives both.

use lanescope_device::card::*;
use lanescope_device::visibility::uuid;
use lanescope_device::{Code, Primary};

use crate::pointers::Out;

/// The last `CUdevice_attribute` of CUDA 13.2.
const LAST_ATTRIBUTE: u32 = 148;

/// One attribute, or a run of them that are all zero.
struct Row {
    attribute: u32,
    value: u32,
    /// The size and number of its fields in `cudaDeviceProp`.
    size: usize,
    count: usize,
    removed_in_13: bool,
}

const fn int(attribute: u32, value: u32) -> Row {
    Row { attribute, value, size: 4, count: 1, removed_in_13: false }
}

const fn size(attribute: u32, value: u32) -> Row {
    Row { size: 8, ..int(attribute, value) }
}

const fn side(attribute: u32) -> Row {
    int(attribute, IMAGE_SIDE)
}

/// An attribute whose field CUDA 13 removed.
const fn old(attribute: u32, value: u32) -> Row {
    Row { removed_in_13: true, ..int(attribute, value) }
}

/// `count` fields for features that the device lacks.
const fn absent(count: usize) -> Row {
    Row { count, ..int(0, 0) }
}

/// In the order of `cudaDeviceProp`, from the field after `totalGlobalMem`. Any other attribute is zero.
#[rustfmt::skip]
fn rows(card: Card, bus: u8) -> Vec<Row> { vec![
    size(8, SHARED_PER_BLOCK),
    int(12, REGISTERS_PER_MULTIPROCESSOR),  // regsPerBlock
    int(10, WARP_SIZE),
    size(11, i32::MAX as u32),              // memPitch
    int(1, THREADS_PER_BLOCK),
    int(2, BLOCK_SIZE[0]), int(3, BLOCK_SIZE[1]), int(4, BLOCK_SIZE[2]),
    int(5, GRID_SIZE[0]), int(6, GRID_SIZE[1]), int(7, GRID_SIZE[2]),
    old(13, 1_000_000),                     // clockRate, in kHz
    size(9, CONSTANT_MEMORY),
    int(75, card.architecture / 10), int(76, card.architecture % 10),
    size(14, TEXTURE_ALIGNMENT),
    size(51, TEXTURE_PITCH_ALIGNMENT),
    old(15, 1),                             // deviceOverlap
    int(16, MULTIPROCESSORS),
    old(17, 0),                             // kernelExecTimeoutEnabled
    int(18, 0),                             // integrated
    int(19, 1),                             // canMapHostMemory
    old(20, 0),                             // computeMode
    side(21), side(77), old(69, FLAT_TEXTURE),                       // the largest textures: 1D
    side(22), side(23), side(73), side(74),                          // 2D, and with mipmaps
    side(70), side(71), int(72, 16 * IMAGE_SIDE), side(45), side(46), // over pitched memory, and for gathers
    side(24), side(25), side(26), side(47), side(48), side(49),      // 3D
    side(52), side(42), side(43), side(27), side(28), side(29), side(53), side(54), // cubes and layers
    side(55), side(56), side(57), side(58), side(59), side(60),      // the largest surfaces
    side(61), side(62), side(63), side(64), side(65), side(66), side(67), side(68),
    size(30, 512),                          // surfaceAlignment
    int(31, 1),                             // concurrentKernels
    absent(1), int(33, bus.into()),         // ECC, pciBusID
    absent(3),                              // the rest of the PCI address, TCC
    int(40, 2),                             // asyncEngineCount
    int(41, 1),                             // unifiedAddressing
    old(36, 1_000_000),                     // memoryClockRate, in kHz
    int(37, 128),                           // memoryBusWidth
    int(38, 4 << 20),                       // l2CacheSize
    int(108, 0),                            // persistingL2CacheMaxSize
    int(39, card.threads),
    int(78, 1),                             // streamPrioritiesSupported
    int(79, 1), int(80, 1),                 // globalL1CacheSupported, localL1CacheSupported
    size(81, card.shared),
    int(82, REGISTERS_PER_MULTIPROCESSOR),
    int(83, 1),                             // managedMemory
    absent(2),                              // isMultiGpuBoard and its group
    int(86, 1),                             // hostNativeAtomicSupported
    old(87, 2),                             // singleToDoublePrecisionPerfRatio
    int(88, 0),                             // pageableMemoryAccess
    int(89, 1),                             // concurrentManagedAccess
    int(90, 1),                             // computePreemptionSupported
    int(91, 1),                             // canUseHostPointerForRegisteredMem
    int(95, 1), old(96, 0),                 // cooperativeLaunch, cooperativeMultiDeviceLaunch
    size(97, card.shared_per_block_opt_in()),
    absent(2),                              // the host's page tables, direct access to managed memory
    int(106, card.blocks),
    int(109, 0),                            // accessPolicyMaxWindowSize
    size(111, card.reserved_shared),
    int(99, 1),                             // hostRegisterSupported
    absent(1),                              // sparse arrays
    int(113, 1),                            // hostRegisterReadOnlySupported
    absent(1),                              // timeline semaphores
    int(115, 1),                            // memoryPoolsSupported
    absent(5),                              // RDMA, handles for pools, deferred mapping
    int(125, 1),                            // ipcEventSupported
    int(120, card.is_hopper_or_later().into()),                      // clusterLaunch
    Row { count: 0, ..int(127, card.is_hopper_or_later().into()) },  // tensor maps, which have no field
    Row { count: 0, ..int(102, 1) }, Row { count: 0, ..int(103, 1) }, // nor do virtual memory and sharing it
]}

/// `sizeof(cudaDeviceProp)`
const SIZE_12: usize = 1032;
const SIZE_13: usize = 1008;

pub fn attribute(attribute: u32, card: Card, device: &Primary) -> u32 {
    rows(card, device.index).iter().find(|row| row.attribute == attribute).map_or(0, |row| row.value)
}

/// The bytes of `cudaDeviceProp`, with the attributes that `change` gives.
pub fn properties(card: Card, device: &Primary, is_13: bool, change: impl Fn(u32) -> Option<u32>) -> Vec<u8> {
    let total_memory = device.device().memory().capacity();
    let mut bytes = NAME.as_bytes().to_vec();
    bytes.resize(256, 0);
    bytes.extend(uuid(device.index));
    // The LUID and its mask are for Windows.
    bytes.extend([0; 16]);
    bytes.extend(total_memory.to_ne_bytes());
    for row in rows(card, device.index).iter().filter(|row| !(is_13 && row.removed_in_13)) {
        bytes.resize(bytes.len().next_multiple_of(row.size), 0);
        bytes.extend(u64::from(change(row.attribute).unwrap_or(row.value)).to_le_bytes()[..row.size].repeat(row.count));
    }
    bytes.resize(if is_13 { SIZE_13 } else { SIZE_12 }, 0);
    bytes
}

entry_points! {
    fn cuDeviceGetAttribute | cudaDeviceGetAttribute(call, value: Out<u32>, attribute: u32, device: i32) {
        let device = call.primary_of(device)?;
        Code::InvalidValue.unless((1..=LAST_ATTRIBUTE).contains(&attribute))?;
        value.set(self::attribute(attribute, Card::current(), device))
    }

    fn cudaGetDeviceProperties_v2(call, properties: Out<u8>, device: i32) {
        properties.set_all(&self::properties(Card::current(), call.primary_of(device)?, false, |_| None))
    }

    fn cudaGetDeviceProperties_13(call, properties: Out<u8>, device: i32) {
        properties.set_all(&self::properties(Card::current(), call.primary_of(device)?, true, |_| None))
    }
}
