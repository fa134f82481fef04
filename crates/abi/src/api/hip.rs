//! The parts of the HIP runtime that differ from CUDA's. `exports/hip.txt` sends the rest to CUDA's functions.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanescope_amd::TARGET;
use lanescope_device::{Code, Library, card};
use parking_lot::Mutex;

use super::module::Module;
use super::{attributes, errors};
use crate::entry::complain;
use crate::handles::Handle;
use crate::pointers::{Address, Out, Text};

/// Whether the program has HIP's kernels.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// As HIP 6.0 gives it.
const VERSION: i32 = 60_000_000;

/// Each `hipDeviceAttribute_t` that is not 0, with CUDA's number for the same.
#[rustfmt::skip]
const ATTRIBUTES: [(u32, u32); 38] = [
    (2, 40), (3, 19), (4, 91), (5, 13), (8, 31), (9, 89), (12, 15), (19, 38), (23, 75), (24, 83), (25, 106),
    (26, 2), (27, 3), (28, 4), (29, 5), (30, 6), (31, 7), (56, 1), (57, 39), (58, 11), (59, 37), (60, 36), (61, 76),
    (63, 16), (67, 33), (71, 12), (72, 82), (74, 8), (75, 97), (76, 81), (78, 78), (81, 14), (82, 51), (83, 9),
    (85, 41), (87, 10), (88, 115), (10002, 81),
];

/// The errors whose names are not CUDA's with another prefix.
const ERROR_NAMES: [(u32, &str); 10] = [
    (2, "OutOfMemory"),
    (3, "NotInitialized"),
    (4, "Deinitialized"),
    (200, "InvalidImage"),
    (201, "InvalidContext"),
    (209, "NoBinaryForGpu"),
    (218, "InvalidKernelFile"),
    (400, "InvalidHandle"),
    (500, "NotFound"),
    (702, "LaunchTimeOut"),
];

/// `hipDeviceProp_t` from HIP 6 on starts as CUDA 12's does. This is its size, and where its `gcnArchName` is.
const PROPERTIES_6: [usize; 2] = [1472, 1160];
const PROPERTIES_5: [usize; 2] = [792, 396];
/// Where the older one has each attribute, by CUDA's number.
#[rustfmt::skip]
const FIELDS_5: [(usize, u32); 27] = [
    (264, 8), (272, 12), (276, 10), (280, 1), (284, 2), (288, 3), (292, 4), (296, 5), (300, 6), (304, 7), (308, 13),
    (312, 36), (316, 37), (320, 9), (328, 75), (332, 76), (336, 16), (340, 38), (344, 39), (360, 31), (368, 33),
    (376, 81), (388, 19), (712, 11), (720, 14), (772, 83), (780, 89),
];

/// What clang registers: a magic number, a version and an offload bundle.
#[derive(Clone, Copy)]
#[repr(C)]
struct BundleWrapper([u32; 2], Address);

/// The attributes in which gfx1100 differs from the card that CUDA programs see.
fn own_attribute(cuda_attribute: u32) -> Option<u32> {
    match cuda_attribute {
        8 | 81 | 97 => Some(lanescope_device::AMD_SHARED_PER_BLOCK),
        75 => Some(11),
        76 | 95 => Some(0),
        _ => None,
    }
}

fn attribute(cuda_attribute: u32, device: i32) -> u32 {
    own_attribute(cuda_attribute).unwrap_or_else(|| attributes::attribute(cuda_attribute, device))
}

fn put(bytes: &mut [u8], offset: usize, field: &[u8]) {
    bytes[offset..offset + field.len()].copy_from_slice(field);
}

/// A message about a function that serves both runtimes.
pub fn in_programs_terms(message: String) -> String {
    message.strip_prefix("cuda").filter(|_| IS_IN_USE.load(Relaxed)).map(|rest| format!("hip{rest}")).unwrap_or(message)
}

plain_entry_points! {
    fn __hipRegisterFatBinary(wrapper: Address) -> Handle {
        IS_IN_USE.store(true, Relaxed);
        Module::add(Library::deferred_amd(move || Ok(wrapper.pointer::<BundleWrapper>().get()?.1.image()?.to_vec())))
    }

    /// The host is about to follow a pointer that nothing has set, so the program cannot go on.
    fn __hipRegisterManagedVar() {
        complain("__managed__ variables are not supported in HIP\n  = help: use hipMallocManaged".into());
        std::process::exit(1);
    }

    fn hipGetErrorName(code: u32) -> Text {
        static NAMES: Mutex<BTreeMap<String, CString>> = Mutex::new(BTreeMap::new());
        let own = ERROR_NAMES.iter().find(|(known, _)| *known == code).map(|(_, name)| format!("hipError{name}"));
        let cudas = || errors::name(code, true).map(|name| name.to_string_lossy().replacen("cuda", "hip", 1));
        let name = own.or_else(cudas).unwrap_or("hipErrorUnknown".into());
        Text::of(NAMES.lock().entry(name).or_insert_with_key(|name| CString::new(&**name).unwrap_or_default()))
    }
}

entry_points! {
    fn hipRuntimeGetVersion | hipDriverGetVersion(_, version: Out<i32>) {
        version.set(VERSION)
    }

    fn hipHostMalloc(call, pointer: Out<u64>, size: u64, _hints: u32) {
        pointer.set_with(|| call.context()?.allocate(size, lanescope_device::Kind::Pinned))
    }

    fn hipDeviceGetAttribute(call, value: Out<u32>, number: u32, device: i32) {
        call.primary_of(device)?;
        Code::InvalidValue.unless(number < 100 || (10_000..10_100).contains(&number))?;
        value.set(ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(0, |&(_, cudas)| attribute(cudas, device)))
    }

    fn hipGetDevicePropertiesR0600(call, properties: Out<u8>, device: i32) {
        let (mut bytes, [size, architecture]) = (attributes::properties(call, device, false, own_attribute)?, PROPERTIES_6);
        bytes.resize(size, 0);
        put(&mut bytes, architecture, TARGET.as_bytes());
        put(&mut bytes, architecture + 256, &attribute(81, device).to_le_bytes());
        properties.set_all(&bytes)
    }

    fn hipGetDeviceProperties | hipGetDevicePropertiesR0000(call, properties: Out<u8>, device: i32) {
        let (mut bytes, architecture) = (vec![0; PROPERTIES_5[0]], PROPERTIES_5[1]);
        put(&mut bytes, 0, card::NAME.as_bytes());
        put(&mut bytes, 256, &call.primary_of(device)?.device().memory().capacity().to_le_bytes());
        put(&mut bytes, architecture, TARGET.as_bytes());
        FIELDS_5.into_iter().for_each(|(offset, cudas)| put(&mut bytes, offset, &attribute(cudas, device).to_le_bytes()));
        properties.set_all(&bytes)
    }
}
