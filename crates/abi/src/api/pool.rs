//! Stream-ordered allocation. A pool holds no memory of its own: it keeps its settings, and counts what is in use.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use lanescope_device::{Code, Result, Stream, card};
use parking_lot::Mutex;

use super::mapping::{Access, Location, accesses};
use crate::entry::Call;
use crate::graph::{Operation, Reservation, capture};
use crate::handles::{Handle, Table};
use crate::pointers::{In, Out};
use crate::state;

/// `CUmemPool_attribute`. The first three are switches.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const MOST_RESERVED: u32 = 6;
const USED: u32 = 7;
const MOST_USED: u32 = 8;

static POOLS: Table<Mutex<Pool>> = Table::new(Code::InvalidValue);
/// For each device, its default pool and its current one.
static OWN: LazyLock<Mutex<[[Handle; 2]; card::MOST as usize]>> =
    LazyLock::new(|| Mutex::new(std::array::from_fn(|at| [POOLS.add(Mutex::new(Pool::new(at as i32, 0))); 2])));
/// The pool and the size of each allocation, by its address.
static BLOCKS: Mutex<BTreeMap<u64, (Handle, u64)>> = Mutex::new(BTreeMap::new());

struct Pool {
    settings: [u64; RELEASE_THRESHOLD as usize],
    limit: u64,
    used: u64,
    most_used: u64,
    /// For each device, its `CUmemAccess_flags`.
    access: BTreeMap<i32, u32>,
}

impl Pool {
    /// A `limit` of 0 is none.
    fn new(device: i32, limit: u64) -> Pool {
        const READ_AND_WRITE: u32 = 3;
        let (limit, access) = (if limit == 0 { u64::MAX } else { limit }, [(device, READ_AND_WRITE)].into());
        Pool { settings: [1, 1, 1, 0], limit, used: 0, most_used: 0, access }
    }

    fn room(&self) -> u64 {
        self.limit - self.used
    }
}

/// `CUmemPoolProps`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location_kind: u32,
    device: i32,
    security: usize,
    limit: u64,
    reserved: [u8; 56],
}

impl Properties {
    pub fn check(&self, call: Call) -> Result<()> {
        const PINNED_ON_DEVICE: (u32, u32) = (1, 1);
        if (self.kind, self.location_kind) != PINNED_ON_DEVICE || self.handle_types != 0 {
            return Err(Code::NotSupported.because("only pools of device memory that no process shares are supported"));
        }
        call.primary_of(self.device).map(drop)
    }
}

fn pools_of(call: Call, device: i32) -> Result<[Handle; 2]> {
    call.primary_of(device).map(|_| OWN.lock()[device as usize])
}

fn allocate(size: u64, handle: Handle, stream: Stream) -> Result<u64> {
    let pool = POOLS.get(handle)?;
    stream.context().check()?;
    if let Some(mut capture) = capture::of(&stream)? {
        let reservation = Reservation::new(Arc::clone(stream.context()), size)?;
        let address = reservation.address;
        return capture.append(&stream, Operation::Allocate(reservation)).map(|()| address);
    }
    if size > pool.lock().room() {
        forget_lost();
    }
    let mut pool = pool.lock();
    Code::OutOfMemory.unless(size <= pool.room())?;
    let address = stream.allocate(size)?;
    pool.used += size;
    pool.most_used = pool.most_used.max(pool.used);
    BLOCKS.lock().insert(address, (handle, size));
    Ok(address)
}

/// Takes an allocation that the program has freed out of its pool's count.
pub fn forget(address: u64) {
    let block = BLOCKS.lock().remove(&address);
    if let Some((pool, size)) = block.and_then(|(pool, size)| Some((POOLS.get(pool).ok()?, size))) {
        pool.lock().used -= size;
    }
}

/// The same for those that have gone with their context.
fn forget_lost() {
    let is_lost = |&address: &u64| state::started().is_some_and(|it| it.device().region(address).is_none());
    let lost: Vec<_> = BLOCKS.lock().keys().copied().filter(is_lost).collect();
    lost.into_iter().for_each(forget);
}

entry_points! {
    fn cuMemAllocAsync | cudaMallocAsync(call, pointer: Out<u64>, size: u64, stream: Handle) {
        let stream = call.stream_as_is(stream)?;
        let [_, pool] = pools_of(call, stream.context().ordinal())?;
        pointer.set_with(|| allocate(size, pool, stream))
    }

    fn cuMemAllocFromPoolAsync | cudaMallocFromPoolAsync(call, pointer: Out<u64>, size: u64, pool: Handle, stream: Handle) {
        pointer.set_with(|| allocate(size, pool, call.stream_as_is(stream)?))
    }

    fn cuMemFreeAsync | cudaFreeAsync(call, address: u64, stream: Handle) {
        call.submit(stream, Operation::Free(address)).map(|()| forget(address))
    }

    fn cuMemPoolCreate | cudaMemPoolCreate(call, pool: Out<Handle>, properties: In<Properties>) {
        let properties = properties.get()?;
        pool.set_with(|| properties.check(call).map(|()| POOLS.add(Mutex::new(Pool::new(properties.device, properties.limit)))))
    }

    /// What it has handed out stays valid.
    fn cuMemPoolDestroy | cudaMemPoolDestroy(_, pool: Handle) {
        let mut own = OWN.lock();
        Code::InvalidValue.unless(own.iter().all(|&[default, _]| default != pool))?;
        own.iter_mut().filter(|[_, current]| *current == pool).for_each(|[default, current]| *current = *default);
        POOLS.remove(pool).map(drop)
    }

    fn cuDeviceGetDefaultMemPool | cudaDeviceGetDefaultMemPool(call, pool: Out<Handle>, device: i32) {
        pool.set(pools_of(call, device)?[0])
    }

    fn cuDeviceGetMemPool | cudaDeviceGetMemPool(call, pool: Out<Handle>, device: i32) {
        pool.set(pools_of(call, device)?[1])
    }

    fn cuDeviceSetMemPool | cudaDeviceSetMemPool(call, device: i32, pool: Handle) {
        call.primary_of(device).and(POOLS.get(pool)).map(|_| OWN.lock()[device as usize][1] = pool)
    }

    fn cuMemPoolSetAccess | cudaMemPoolSetAccess(call, pool: Handle, list: In<Access>, count: usize) {
        let list = accesses(call, list, count)?;
        POOLS.get(pool).map(|pool| pool.lock().access.extend(list))
    }

    fn cuMemPoolGetAccess | cudaMemPoolGetAccess(call, flags: Out<u32>, pool: Handle, location: In<Location>) {
        let device = location.get()?.ordinal(call)?;
        flags.set(POOLS.get(pool)?.lock().access.get(&device).copied().unwrap_or(0))
    }

    /// There is nothing to give back.
    fn cuMemPoolTrimTo | cudaMemPoolTrimTo(_, pool: Handle) {
        POOLS.get(pool).map(drop)
    }

    fn cuMemPoolGetAttribute | cudaMemPoolGetAttribute(_, pool: Handle, attribute: u32, value: Out<u64>) {
        forget_lost();
        let pool = POOLS.get(pool)?;
        let pool = pool.lock();
        match attribute {
            1..RELEASE_THRESHOLD => value.cast().set(pool.settings[attribute as usize - 1] as u32),
            RELEASE_THRESHOLD => value.set(pool.settings[attribute as usize - 1]),
            RESERVED | USED => value.set(pool.used),
            MOST_RESERVED | MOST_USED => value.set(pool.most_used),
            _ => Err(Code::InvalidValue.into()),
        }
    }

    fn cuMemPoolSetAttribute | cudaMemPoolSetAttribute(_, pool: Handle, attribute: u32, value: Out<u64>) {
        let pool = POOLS.get(pool)?;
        let mut pool = pool.lock();
        match attribute {
            1..RELEASE_THRESHOLD => pool.settings[attribute as usize - 1] = value.cast::<u32>().input().get()?.into(),
            RELEASE_THRESHOLD => pool.settings[attribute as usize - 1] = value.input().get()?,
            MOST_RESERVED | MOST_USED if value.input().get()? == 0 => pool.most_used = pool.used,
            _ => return Err(Code::InvalidValue.into()),
        }
        Ok(())
    }
}
