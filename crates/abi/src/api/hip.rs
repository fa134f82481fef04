//! The HIP functions whose arguments differ from CUDA's. Each of the others shares the body of CUDA's function.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use lanescope_amd::TARGET;
use lanescope_device::{Card, Code, Kind, Library, Primary, card};
use parking_lot::Mutex;

use super::module::Module;
use super::{attributes, errors, host, managed, memory, stream};
use crate::entry::complain;
use crate::handles::Handle;
use crate::pointers::{Address, Out, Text};

/// `hipEvent*`: how far a record makes writes visible. All writes are visible everywhere here.
const EVENT_DISABLE_SYSTEM_FENCE: u32 = 0x2000_0000;
const EVENT_RELEASE_TO_DEVICE: u32 = 0x4000_0000;
const EVENT_RELEASE_TO_SYSTEM: u32 = 0x8000_0000;
/// `hipHostMalloc*`. All host memory is coherent here, which serves for either choice.
const HOST_MALLOC_UNCACHED: u32 = 0x1000_0000;
const HOST_MALLOC_NUMA_USER: u32 = 0x2000_0000;
const HOST_MALLOC_COHERENT: u32 = 0x4000_0000;
const HOST_MALLOC_NON_COHERENT: u32 = 0x8000_0000;
/// `hipExtHostRegisterCoarseGrained`, which has the number of CUDA's flag for read-only memory.
const HOST_REGISTER_COARSE_GRAINED: u32 = 8;
/// `hipMemAdviseSetCoarseGrain` and `hipMemAdviseUnsetCoarseGrain`
const ADVISE_COARSE_GRAIN: [u32; 2] = [100, 101];
/// `hipDeviceLmemResizeToMax` as HIP 5 defines it, which takes in two of the scheduling flags.
const DEVICE_LMEM_RESIZE_TO_MAX: u32 = 0x16;

/// As HIP 6.0 gives it.
const VERSION: i32 = 60_000_000;

/// Each `hipDeviceAttribute_t` that is not 0, with CUDA's number for the same.
#[rustfmt::skip]
const ATTRIBUTES: [(u32, u32); 46] = [
    (2, 40), (3, 19), (4, 91), (5, 13), (7, 90), (8, 31), (9, 89), (12, 15), (14, 79), (15, 86), (19, 38), (20, 80),
    (23, 75), (24, 83), (25, 106), (26, 2), (27, 3), (28, 4), (29, 5), (30, 6), (31, 7), (56, 1), (57, 39), (58, 11),
    (59, 37), (60, 36), (61, 76), (63, 16), (67, 33), (71, 12), (72, 82), (74, 8), (75, 97), (76, 81), (77, 87),
    (78, 78), (79, 30), (81, 14), (82, 51), (83, 9), (85, 41), (87, 10), (88, 115), (10000, 13), (10002, 81), (10015, 16),
];

/// `hipDeviceProp_t` from HIP 6 on starts as CUDA 12's does. This is its size, and where its `gcnArchName` is.
const PROPERTIES_6: [usize; 2] = [1472, 1160];
const PROPERTIES_5: [usize; 2] = [792, 396];
/// Where the older one has each attribute, by CUDA's number.
#[rustfmt::skip]
const FIELDS_5: [(usize, u32); 29] = [
    (264, 8), (272, 12), (276, 10), (280, 1), (284, 2), (288, 3), (292, 4), (296, 5), (300, 6), (304, 7), (308, 13),
    (312, 36), (316, 37), (320, 9), (328, 75), (332, 76), (336, 16), (340, 38), (344, 39), (352, 13), (360, 31),
    (368, 33), (376, 81), (388, 19), (712, 11), (720, 14), (728, 51), (772, 83), (780, 89),
];

/// Where the older one has its `hipDeviceArch_t`.
const FEATURES_5: usize = 356;
/// The bits of that: all atomics, doubles, votes, ballots and shuffles, the system's fence, and 3D grids.
const FEATURES: u32 = 0x7ff | 1 << 12 | 1 << 15;

/// What clang registers: a magic number, a version and an offload bundle.
#[derive(Clone, Copy)]
#[repr(C)]
struct BundleWrapper([u32; 2], Address);

/// The attributes in which gfx1100 differs from the card that CUDA programs see.
fn own_attribute(cuda_attribute: u32) -> Option<u32> {
    match cuda_attribute {
        8 => Some(card::AMD_SHARED_PER_BLOCK),
        75 => Some(11),
        76 | 95 => Some(0),
        _ => None,
    }
}

fn attribute(cuda_attribute: u32, device: &Primary) -> u32 {
    own_attribute(cuda_attribute).unwrap_or_else(|| attributes::attribute(cuda_attribute, Card::AMD, device))
}

fn put(bytes: &mut [u8], offset: usize, field: &[u8]) {
    bytes[offset..offset + field.len()].copy_from_slice(field);
}

plain_entry_points! {
    fn __hipRegisterFatBinary(wrapper: Address) -> Handle {
        Module::add(Library::deferred_amd(move || Ok(wrapper.pointer::<BundleWrapper>().get()?.1.image()?.to_vec())))
    }

    /// The host is about to follow a pointer that nothing has set, so the program cannot go on.
    fn __hipRegisterManagedVar() {
        complain("__managed__ variables are not supported in HIP\n  = help: use hipMallocManaged".into());
        std::process::exit(1);
    }

    fn hipGetErrorName(code: u32) -> Text {
        static NAMES: Mutex<BTreeMap<String, &CStr>> = Mutex::new(BTreeMap::new());
        let keep = |name: &String| &*Box::leak(CString::new(&**name).unwrap_or_default().into_boxed_c_str());
        Text::of(NAMES.lock().entry(errors::hip_name(code)).or_insert_with_key(keep))
    }
}

entry_points! {
    fn hipRuntimeGetVersion | hipDriverGetVersion(_, version: Out<i32>) {
        version.set(VERSION)
    }

    fn hipHostMalloc | hipHostAlloc(call, pointer: Out<u64>, size: u64, flags: u32) {
        let coherence = HOST_MALLOC_COHERENT | HOST_MALLOC_NON_COHERENT;
        let known = memory::HOST_FLAGS | HOST_MALLOC_UNCACHED | HOST_MALLOC_NUMA_USER | coherence;
        Code::InvalidValue.unless(flags & !known == 0 && flags & coherence != coherence)?;
        memory::allocate(call, pointer, size, Kind::Pinned)
    }

    fn hipHostRegister(call, address: Address, size: usize, flags: u32) {
        host::register(call, address, size, flags & !HOST_REGISTER_COARSE_GRAINED)
    }

    fn hipMemAdvise(call, address: u64, size: u64, advice: u32, device: i32) {
        if ADVISE_COARSE_GRAIN.contains(&advice) {
            return managed::check_managed(call, address, size);
        }
        managed::advise(call, address, size, advice, managed::check_processor(call, device))
    }

    fn hipEventCreateWithFlags(call, event: Out<Handle>, flags: u32) {
        let scope = flags & (EVENT_DISABLE_SYSTEM_FENCE | EVENT_RELEASE_TO_DEVICE | EVENT_RELEASE_TO_SYSTEM);
        Code::InvalidValue.unless(scope.count_ones() <= 1)?;
        stream::create_event(call, event, flags & !scope)
    }

    fn hipSetDeviceFlags(call, flags: u32) {
        let resizes = flags & DEVICE_LMEM_RESIZE_TO_MAX == DEVICE_LMEM_RESIZE_TO_MAX;
        call.primary()?.set_flags(if resizes { flags & !DEVICE_LMEM_RESIZE_TO_MAX } else { flags })
    }

    fn hipGetDeviceFlags(call, flags: Out<u32>) {
        flags.set(call.primary()?.flags())
    }

    fn hipDeviceGetAttribute(call, value: Out<u32>, number: u32, device: i32) {
        let device = call.primary_of(device)?;
        Code::InvalidValue.unless(number < 100 || (10_000..10_100).contains(&number))?;
        value.set(ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(0, |&(_, cudas)| attribute(cudas, device)))
    }

    fn hipGetDevicePropertiesR0600(call, properties: Out<u8>, device: i32) {
        let device = call.primary_of(device)?;
        let mut bytes = attributes::properties(Card::AMD, device, false, own_attribute);
        let [size, architecture] = PROPERTIES_6;
        bytes.resize(size, 0);
        put(&mut bytes, architecture, TARGET.as_bytes());
        put(&mut bytes, architecture + 256, &attribute(81, device).to_le_bytes());
        put(&mut bytes, architecture + 264, &attribute(13, device).to_le_bytes());
        put(&mut bytes, architecture + 268, &FEATURES.to_le_bytes());
        properties.set_all(&bytes)
    }

    fn hipGetDeviceProperties | hipGetDevicePropertiesR0000(call, properties: Out<u8>, device: i32) {
        let device = call.primary_of(device)?;
        let [size, architecture] = PROPERTIES_5;
        let mut bytes = vec![0; size];
        put(&mut bytes, 0, card::NAME.as_bytes());
        put(&mut bytes, 256, &device.device().memory().capacity().to_le_bytes());
        put(&mut bytes, FEATURES_5, &FEATURES.to_le_bytes());
        put(&mut bytes, architecture, TARGET.as_bytes());
        FIELDS_5.into_iter().for_each(|(offset, cudas)| put(&mut bytes, offset, &attribute(cudas, device).to_le_bytes()));
        properties.set_all(&bytes)
    }
}
