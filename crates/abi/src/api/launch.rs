//! Launches, in each of the ways to describe one.

use lanescope_device::{Code, Kernel, Portability, Result, Shape, card};

use super::kernel::KERNELS;
use super::stream::record;
use crate::entry::Call;
use crate::graph::{Launch, Operation};
use crate::handles::Handle;
use crate::pointers::{Address, In, Out};
use crate::state::THREAD;

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([u32; 3]);

/// What `<<<...>>>` gives, and the start of `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared: u64,
    stream: Handle,
}

/// The start of `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverConfiguration {
    grid: Dim3,
    block: Dim3,
    shared: u32,
    stream: Handle,
}

impl From<DriverConfiguration> for Configuration {
    fn from(DriverConfiguration { grid, block, shared, stream }: DriverConfiguration) -> Self {
        Self { grid, block, shared: shared.into(), stream }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Extended<'a, C> {
    configuration: C,
    attributes: In<'a, Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttributeID`
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_EVENT: u32 = 7;
const LAUNCH_COMPLETION_EVENT: u32 = 12;
const DEVICE_UPDATABLE_KERNEL_NODE: u32 = 13;
const PORTABLE_CLUSTER_SIZE_MODE: u32 = 17;
const SHARED_MEMORY_MODE: u32 = 18;

/// Reads a `CUlaunchAttributePortableClusterMode` or a `CUsharedMemoryMode`.
fn allows_non_portable(mode: u32) -> Result<Option<bool>> {
    let meaning = [None, Some(false), Some(true)].get(mode as usize).copied();
    meaning.ok_or_else(|| Code::InvalidValue.because(format!("a launch attribute has the unknown mode {mode}")))
}

/// `CUlaunchAttribute`
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// `CUDA_KERNEL_NODE_PARAMS`, as far as its versions and `cudaKernelNodeParams` agree.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelNode<'a> {
    kernel: Handle,
    grid: Dim3,
    block: Dim3,
    shared: u32,
    arguments: In<'a, Address>,
    extra: In<'a, Address>,
}

/// How a kernel is to be launched.
#[derive(Clone, Copy)]
struct Request {
    shape: Shape,
    stream: Handle,
    portability: Portability,
}

impl Configuration {
    fn request(self, is_cooperative: bool) -> Request {
        let Configuration { grid: Dim3(grid), block: Dim3(block), shared: dynamic_shared, stream } = self;
        let shape = Shape { is_cooperative, ..Shape::new(grid, block, dynamic_shared) };
        Request { shape, stream, portability: Portability::default() }
    }
}

impl<C: Into<Configuration>> Extended<'_, C> {
    /// The attributes that are named neither here nor in [`launch`](Self::launch) are hints.
    fn request(self) -> Result<Request> {
        let Request { mut shape, stream, mut portability } = self.configuration.into().request(false);
        for index in 0..self.attribute_count as usize {
            let Attribute { id, value, .. } = self.attributes.at(index)?;
            match id {
                COOPERATIVE => shape.is_cooperative = value[0] != 0,
                CLUSTER_DIMENSION => shape.cluster = Some([value[0], value[1], value[2]]).filter(|&it| it != [0; 3]),
                DEVICE_UPDATABLE_KERNEL_NODE if value[0] != 0 => {
                    return Err(Code::NotSupported.because("graph nodes that kernels can change are not supported"));
                }
                PORTABLE_CLUSTER_SIZE_MODE => portability.allows_large_clusters = allows_non_portable(value[0])?,
                SHARED_MEMORY_MODE => portability.allows_large_shared = allows_non_portable(value[0])?,
                ..SHARED_MEMORY_MODE => {}
                _ => return Err(Code::InvalidValue.because(format!("there is no launch attribute {id}"))),
            }
        }
        Ok(Request { shape, stream, portability })
    }

    /// The events of a launch may be passed while its kernel runs. Here they are when it ends, which CUDA allows.
    fn launch(self, call: Call, kernel: Handle, arguments: In<Address>, extra: Option<In<Address>>) -> Result<()> {
        let mut events = Vec::new();
        for index in 0..self.attribute_count as usize {
            let Attribute { id, value, .. } = self.attributes.at(index)?;
            if matches!(id, PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT) {
                let event = Handle(u64::from(value[1]) << 32 | u64::from(value[0]));
                if call.event(event)?.is_timed() {
                    return Err(Code::InvalidValue.because("the event of a launch needs cudaEventDisableTiming"));
                }
                events.push(event);
            }
        }
        let request = self.request()?;
        launch(call, kernel, request, arguments, extra)?;
        events.into_iter().try_for_each(|event| record(call, event, request.stream, false))
    }
}

/// Packs the arguments from an array with a pointer to each.
fn gather(kernel: &Kernel, arguments: In<Address>) -> Result<Vec<u8>> {
    let mut block = Vec::new();
    for (index, place) in kernel.parameters()?.enumerate() {
        let missing = |_| Code::InvalidValue.because(format!("`{kernel}` was given no argument {}", index + 1));
        block.resize(place.start, 0);
        block.extend_from_slice(arguments.at(index).map_err(missing)?.bytes(place.len()).map_err(missing)?);
    }
    Ok(block)
}

/// Takes arguments that are already packed from the driver's `extra`: keys and values in turn, up to a null or HIP's 3.
fn unpack(extra: In<Address>) -> Result<Vec<u8>> {
    let mut buffer = None;
    let mut size = None;
    for index in (0..).step_by(2) {
        match extra.at(index)?.get() {
            0 | 3 => break,
            1 => buffer = Some(extra.at(index + 1)?),
            2 => size = Some(extra.at(index + 1)?.pointer::<usize>().get()?),
            key => return Err(Code::InvalidValue.because(format!("`extra` has the unknown key {key:#x}"))),
        }
    }
    match buffer.zip(size) {
        Some((buffer, size)) if size > 0 => Ok(buffer.bytes(size)?.to_vec()),
        _ => Ok(Vec::new()),
    }
}

fn describe(kernel: Handle, shape: Shape, arguments: In<Address>, extra: Option<In<Address>>) -> Result<Launch> {
    let kernel = KERNELS.get(kernel).map_err(|error| error.code.because("the function is not a loaded kernel"))?;
    let arguments = match extra.filter(|extra| !extra.is_null()) {
        Some(extra) if arguments.is_null() => unpack(extra)?,
        Some(_) => return Err(Code::InvalidValue.because("arguments were given in both kernelParams and extra")),
        None => gather(&kernel, arguments)?,
    };
    Ok(Launch { kernel, shape, arguments, context: None })
}

fn launch(
    call: Call,
    kernel: Handle,
    Request { shape, stream, portability }: Request,
    arguments: In<Address>,
    extra: Option<In<Address>>,
) -> Result<()> {
    let current = call.ordinal()?;
    let mut launch = describe(kernel, shape, arguments, extra)?;
    if portability != Portability::default() {
        launch.kernel = launch.kernel.with_portability(portability).into();
    }
    // The driver and HIP launch on the stream's device.
    if call.is_runtime && !call.is_hip() && stream != Handle::NULL {
        let device = call.stream_as_is(stream)?.context().ordinal();
        if device != current {
            return Err(Code::InvalidHandle.because(format!(
                "cannot launch `{}`: the stream belongs to device {device}, and the current device is {current}",
                launch.kernel
            )));
        }
    }
    call.submit(stream, Operation::Launch(launch))
}

/// `hipKernelNodeParams`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HipKernelNode<'a> {
    block: Dim3,
    extra: In<'a, Address>,
    kernel: Handle,
    grid: Dim3,
    arguments: In<'a, Address>,
    shared: u32,
}

impl HipKernelNode<'_> {
    pub fn operation(self, call: Call) -> Result<Operation> {
        let shape = Shape::new(self.grid.0, self.block.0, self.shared.into());
        let launch = describe(self.kernel, shape, self.arguments, Some(self.extra))?;
        Ok(Operation::Launch(Launch { context: Some(call.context()?), ..launch }))
    }
}

impl KernelNode<'_> {
    /// The launch is not checked yet, since a node that gets these parameters has attributes of its own.
    pub fn operation(node: In<KernelNode>, call: Call) -> Result<Operation> {
        let KernelNode { kernel, grid, block, shared, arguments, extra } = node.get()?;
        // The driver's later versions can name a kernel and its context in the next fields instead.
        let has_more =
            !call.is_runtime && !call.name.ends_with("KernelNode") && !call.name.ends_with("KernelNodeSetParams");
        let [kernel, context] = if kernel == Handle::NULL && has_more { node.after()? } else { [kernel, Handle::NULL] };
        let launch = describe(kernel, Shape::new(grid.0, block.0, shared.into()), arguments, Some(extra))?;
        Ok(Operation::Launch(Launch { context: Some(call.context_named(context)?), ..launch }))
    }
}

/// How many clusters of a launch fit on the device at once, and the most blocks that one could have.
fn cluster_occupancy(call: Call, kernel: Handle, Request { shape, portability, .. }: Request) -> Result<(u32, u32)> {
    let resources = call.context()?.resources(&KERNELS.get(kernel)?.with_portability(portability))?;
    let shape = shape.resolve(&resources);
    let volume = |sides| lanescope_device::volume(sides).max(1);
    let blocks = resources.resident_blocks(volume(shape.block), shape.dynamic_shared) * card::MULTIPROCESSORS;
    let most = if resources.card.is_hopper_or_later() { resources.clusters.most_blocks() } else { 1 };
    let size = shape.cluster.map_or(1, volume);
    Code::InvalidClusterSize.unless(size <= most)?;
    Ok((blocks / size, resources.clusters.required.map_or(most, volume).min(blocks)))
}

entry_points! {
    fn cudaOccupancyMaxActiveClusters(call, count: Out<u32>, kernel: Handle, how: In<Extended<Configuration>>) {
        count.set(cluster_occupancy(call, kernel, how.get()?.request()?)?.0)
    }

    fn cuOccupancyMaxActiveClusters(call, count: Out<u32>, kernel: Handle, how: In<Extended<DriverConfiguration>>) {
        count.set(cluster_occupancy(call, kernel, how.get()?.request()?)?.0)
    }

    fn cudaOccupancyMaxPotentialClusterSize(call, size: Out<u32>, kernel: Handle, how: In<Extended<Configuration>>) {
        size.set(cluster_occupancy(call, kernel, how.get()?.configuration.request(false))?.1)
    }

    fn cuOccupancyMaxPotentialClusterSize(
        call, size: Out<u32>, kernel: Handle, how: In<Extended<DriverConfiguration>>,
    ) {
        size.set(cluster_occupancy(call, kernel, Configuration::from(how.get()?.configuration).request(false))?.1)
    }

    fn __cudaPushCallConfiguration(_, grid: Dim3, block: Dim3, shared: u64, stream: Handle) {
        THREAD.with(|thread| thread.configurations.borrow_mut().push(Configuration { grid, block, shared, stream }));
        Ok(())
    }

    fn __cudaPopCallConfiguration(_, grid: Out<Dim3>, block: Out<Dim3>, shared: Out<u64>, stream: Out<Handle>) {
        let top = THREAD.with(|thread| thread.configurations.borrow_mut().pop()).ok_or(Code::MissingConfiguration)?;
        grid.set(top.grid).and(block.set(top.block)).and(shared.set(top.shared)).and(stream.set(top.stream))
    }

    fn cudaLaunchKernel | __cudaLaunchKernel | hipLaunchKernel(
        call, kernel: Handle, grid: Dim3, block: Dim3, arguments: In<Address>, shared: u64, stream: Handle,
    ) {
        launch(call, kernel, Configuration { grid, block, shared, stream }.request(false), arguments, None)
    }

    fn cudaLaunchCooperativeKernel(
        call, kernel: Handle, grid: Dim3, block: Dim3, arguments: In<Address>, shared: u64, stream: Handle,
    ) {
        launch(call, kernel, Configuration { grid, block, shared, stream }.request(true), arguments, None)
    }

    fn cudaLaunchKernelExC(call, how: In<Extended<Configuration>>, kernel: Handle, arguments: In<Address>) {
        how.get()?.launch(call, kernel, arguments, None)
    }

    fn cuLaunchKernel | hipModuleLaunchKernel(
        call, kernel: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared: u32, stream: Handle, arguments: In<Address>, extra: In<Address>,
    ) {
        let grid = Dim3([grid_x, grid_y, grid_z]);
        let block = Dim3([block_x, block_y, block_z]);
        let how = Configuration { grid, block, shared: shared.into(), stream };
        launch(call, kernel, how.request(false), arguments, Some(extra))
    }

    fn cuLaunchCooperativeKernel(
        call, kernel: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared: u32, stream: Handle, arguments: In<Address>,
    ) {
        let grid = Dim3([grid_x, grid_y, grid_z]);
        let block = Dim3([block_x, block_y, block_z]);
        launch(call, kernel, Configuration { grid, block, shared: shared.into(), stream }.request(true), arguments, None)
    }

    fn cuLaunchKernelEx(
        call, how: In<Extended<DriverConfiguration>>, kernel: Handle, arguments: In<Address>, extra: In<Address>,
    ) {
        how.get()?.launch(call, kernel, arguments, Some(extra))
    }
}
