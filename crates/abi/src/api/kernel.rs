//! Kernels: their handles, attributes, parameters and occupancy.

use std::ffi::c_char;
use std::sync::Arc;

use lanescope_device::{Code, Context, Kernel, Result, card};

use super::module::MODULES;
use crate::entry::Call;
use crate::handles::{Handle, Table};
use crate::pointers::Out;

/// A `CUfunction`, a `CUkernel` and the address of a registered kernel's host stub are all handles in here.
pub static KERNELS: Table<Kernel> = Table::new(Code::InvalidFunction);

/// `CUfunction_attribute`
const MAX_THREADS: u32 = 0;
const SHARED_SIZE: u32 = 1;
const CONSTANT_SIZE: u32 = 2;
const LOCAL_SIZE: u32 = 3;
const REGISTERS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const CACHE_MODE: u32 = 7;
const MAX_DYNAMIC_SHARED: u32 = 8;
const CARVEOUT: u32 = 9;
const NEEDS_CLUSTERS: u32 = 10;
const CLUSTER_WIDTH: u32 = 11;
const CLUSTER_DEPTH: u32 = 13;
const LARGE_CLUSTERS: u32 = 14;
const CLUSTER_POLICY: u32 = 15;

/// `cudaFuncAttributes`
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    sizes: [u64; 3],
    numbers: [i32; 7],
    clusters: [i32; 6],
    reserved: [i32; 16],
}

/// A context in which to ask about a kernel on `device`. The calling thread need not have one.
fn context_on(call: Call, device: i32) -> Result<Arc<Context>> {
    let primary = call.primary_of(device)?;
    Ok(call.context().ok().filter(|current| current.ordinal() == device).unwrap_or_else(|| primary.for_runtime()))
}

fn attribute(context: &Context, kernel: Handle, attribute: u32) -> Result<i32> {
    let kernel = KERNELS.get(kernel)?;
    let resources = context.resources(&kernel)?;
    Ok(match attribute {
        MAX_THREADS => resources.max_threads(),
        SHARED_SIZE => resources.shared,
        CONSTANT_SIZE => resources.constant,
        LOCAL_SIZE => resources.local,
        REGISTERS => resources.registers,
        // CUB chooses its launch shapes from this, so it must be the target that the running code was compiled for.
        PTX_VERSION => resources.target,
        BINARY_VERSION => card::Card::current().architecture,
        MAX_DYNAMIC_SHARED => resources.max_dynamic_shared,
        CARVEOUT => return Ok(resources.carveout.map_or(-1, |percent| percent as i32)),
        NEEDS_CLUSTERS => resources.clusters.are_needed.into(),
        CLUSTER_WIDTH..=CLUSTER_DEPTH => {
            resources.clusters.required.unwrap_or_default()[(attribute - CLUSTER_WIDTH) as usize]
        }
        LARGE_CLUSTERS => resources.clusters.may_be_large.into(),
        CACHE_MODE | CLUSTER_POLICY => 0,
        _ => return Err(Code::InvalidValue.into()),
    } as i32)
}

fn set_attribute(call: Call, context: &Context, kernel: Handle, attribute: u32, value: i32) -> Result<()> {
    let kernel = KERNELS.get(kernel)?;
    Code::InvalidValue.unless(!call.is_hip() || attribute <= CARVEOUT)?;
    let ordinal = context.ordinal();
    match attribute {
        MAX_DYNAMIC_SHARED => kernel.set_max_dynamic_shared(ordinal, &context.resources(&kernel)?, value),
        CARVEOUT => kernel.set_carveout(ordinal, value),
        CLUSTER_WIDTH..=CLUSTER_DEPTH => Code::InvalidValue
            .unless(value >= 0)
            .map(|()| kernel.set_cluster_side(ordinal, (attribute - CLUSTER_WIDTH) as usize, value as u32)),
        LARGE_CLUSTERS => {
            kernel.allow_large_clusters(ordinal, value != 0);
            Ok(())
        }
        // A hint.
        CLUSTER_POLICY => Code::InvalidValue.unless((0..=2).contains(&value)),
        _ => Err(Code::InvalidValue.into()),
    }
}

/// `CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE`, which has had no effect since Pascal.
const DISABLE_CACHING_OVERRIDE: u32 = 1;

/// `CUoccupancyB2DSize`: the dynamic shared memory for a block of so many threads.
type SharedFor = Option<extern "C" fn(u32) -> u64>;

fn resident_blocks(call: Call, kernel: Handle, threads: i32, dynamic_shared: u64) -> Result<u32> {
    Code::InvalidValue.unless(threads > 0)?;
    Ok(call.context()?.resources(&*KERNELS.get(kernel)?)?.resident_blocks(threads as u32, dynamic_shared))
}

/// A `limit` of 0 is none.
fn best_block(
    call: Call,
    [grid, block]: [Out<u32>; 2],
    kernel: Handle,
    shared_for: SharedFor,
    dynamic_shared: u64,
    limit: i32,
) -> Result<()> {
    Code::InvalidValue.unless(limit >= 0)?;
    let resources = call.context()?.resources(&*KERNELS.get(kernel)?)?;
    let shared_for = |threads| shared_for.map_or(dynamic_shared, |function| function(threads));
    let (threads, blocks) = resources.best_block(if limit == 0 { u32::MAX } else { limit as u32 }, shared_for);
    grid.set(blocks * card::MULTIPROCESSORS).and(block.set(threads))
}

entry_points! {
    fn __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol | cuKernelGetFunction(
        _, out: Out<Handle>, kernel: Handle,
    ) {
        KERNELS.get(kernel).and_then(|_| out.set(kernel))
    }

    fn cuFuncGetModule | cuKernelGetLibrary(_, module: Out<Handle>, kernel: Handle) {
        let kernel = KERNELS.get(kernel)?;
        let owner = MODULES.handle_of(|module| Arc::ptr_eq(&module.library, kernel.library()));
        module.set(owner.ok_or(Code::InvalidHandle)?)
    }

    fn cuFuncGetName | cuKernelGetName | cudaFuncGetName(_, name: Out<*const c_char>, kernel: Handle) {
        name.set(KERNELS.get(kernel)?.c_name().as_ptr())
    }

    fn cuFuncGetParamCount | cuKernelGetParamCount | cudaFuncGetParamCount(_, kernel: Handle, count: Out<usize>) {
        count.set(KERNELS.get(kernel)?.parameters()?.len())
    }

    fn cuFuncGetParamInfo | cuKernelGetParamInfo | cudaFuncGetParamInfo(
        _, kernel: Handle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        let parameter = KERNELS.get(kernel)?.parameters()?.nth(index).ok_or(Code::InvalidValue)?;
        size.offer(parameter.len());
        offset.set(parameter.start)
    }

    fn cuFuncLoad(call, kernel: Handle) {
        call.context()?.resources(&*KERNELS.get(kernel)?).map(drop)
    }

    fn cuFuncGetAttribute(call, value: Out<i32>, which: u32, kernel: Handle) {
        value.set(attribute(&*call.context()?, kernel, which)?)
    }

    fn cuKernelGetAttribute(call, value: Out<i32>, which: u32, kernel: Handle, device: i32) {
        value.set(attribute(&*context_on(call, device)?, kernel, which)?)
    }

    fn cudaFuncGetAttributes(call, attributes: Out<Attributes>, kernel: Handle) {
        let context = call.context()?;
        let get = |which| attribute(&context, kernel, which);
        attributes.set(Attributes {
            sizes: [get(SHARED_SIZE)?, get(CONSTANT_SIZE)?, get(LOCAL_SIZE)?].map(|size| size as u64),
            numbers: [
                get(MAX_THREADS)?, get(REGISTERS)?, get(PTX_VERSION)?, get(BINARY_VERSION)?, get(CACHE_MODE)?,
                get(MAX_DYNAMIC_SHARED)?, get(CARVEOUT)?,
            ],
            clusters: [
                get(NEEDS_CLUSTERS)?, get(CLUSTER_WIDTH)?, get(CLUSTER_WIDTH + 1)?, get(CLUSTER_DEPTH)?,
                get(CLUSTER_POLICY)?, get(LARGE_CLUSTERS)?,
            ],
            reserved: [0; 16],
        })
    }

    fn cuFuncSetAttribute | cudaFuncSetAttribute | hipFuncSetAttribute(call, kernel: Handle, which: u32, value: i32) {
        set_attribute(call, &*call.context()?, kernel, which, value)
    }

    fn cuKernelSetAttribute(call, which: u32, value: i32, kernel: Handle, device: i32) {
        set_attribute(call, &*context_on(call, device)?, kernel, which, value)
    }

    fn cudaKernelSetAttributeForDevice(call, kernel: Handle, which: u32, value: i32, device: i32) {
        set_attribute(call, &*context_on(call, device)?, kernel, which, value)
    }

    /// CUDA defines these as doing nothing on a device whose caches and banks are fixed.
    fn cuFuncSetCacheConfig | cuFuncSetSharedMemConfig | cuKernelSetCacheConfig | cudaFuncSetCacheConfig
        | cudaFuncSetSharedMemConfig | hipFuncSetCacheConfig(_, kernel: Handle, preference: u32)
    {
        KERNELS.get(kernel).and(Code::InvalidValue.unless(preference <= 3))
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessor
        | hipOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        call, blocks: Out<u32>, kernel: Handle, threads: i32, dynamic_shared: u64,
    ) {
        blocks.set(resident_blocks(call, kernel, threads, dynamic_shared)?)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        call, blocks: Out<u32>, kernel: Handle, threads: i32, dynamic_shared: u64, flags: u32,
    ) {
        Code::InvalidValue.unless(flags <= DISABLE_CACHING_OVERRIDE)?;
        blocks.set(resident_blocks(call, kernel, threads, dynamic_shared)?)
    }

    fn cuOccupancyMaxPotentialBlockSize(
        call, grid: Out<u32>, block: Out<u32>, kernel: Handle, shared_for: SharedFor, dynamic_shared: u64, limit: i32,
    ) {
        best_block(call, [grid, block], kernel, shared_for, dynamic_shared, limit)
    }

    fn hipOccupancyMaxPotentialBlockSize | hipModuleOccupancyMaxPotentialBlockSize(
        call, grid: Out<u32>, block: Out<u32>, kernel: Handle, dynamic_shared: u64, limit: i32,
    ) {
        best_block(call, [grid, block], kernel, None, dynamic_shared, limit)
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        call, grid: Out<u32>, block: Out<u32>, kernel: Handle, shared_for: SharedFor, dynamic_shared: u64, limit: i32,
        flags: u32,
    ) {
        Code::InvalidValue.unless(flags <= DISABLE_CACHING_OVERRIDE)?;
        best_block(call, [grid, block], kernel, shared_for, dynamic_shared, limit)
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock | cudaOccupancyAvailableDynamicSMemPerBlock(
        call, bytes: Out<u64>, kernel: Handle, blocks: u32, threads: u32,
    ) {
        bytes.set(call.context()?.resources(&*KERNELS.get(kernel)?)?.spare_shared(blocks, threads)?.into())
    }
}
