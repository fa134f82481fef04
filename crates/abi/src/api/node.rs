//! Adding the nodes of a graph, and changing what they do.

use std::sync::Arc;

use lanescope_device::{Code, Result};

use super::graph::{EXECUTABLES, handles};
use super::launch::KernelNode;
use super::volume::{DriverCopy, RuntimeCopy};
use super::{copy, pool};
use crate::entry::Call;
use crate::graph::{Executable, GRAPHS, Operation, Reservation, add_node, graph_of};
use crate::handles::Handle;
use crate::pointers::{Address, In, Out, UserData};

/// `CUDA_MEMSET_NODE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct FillNode {
    to: u64,
    pitch: usize,
    value: u32,
    size: u32,
    count: usize,
    height: usize,
}

/// `CUDA_HOST_NODE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct HostNode(Option<extern "C" fn(UserData)>, UserData);

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct AllocationNode {
    properties: pool::Properties,
    access: [usize; 2],
    size: u64,
    address: u64,
}

fn fill(FillNode { to, pitch, value, size, count, height }: FillNode) -> Result<Operation> {
    Code::InvalidValue.unless(matches!(size, 1 | 2 | 4))?;
    let pitch = if height == 1 { count.saturating_mul(size as usize) } else { pitch };
    copy::rows_of(to, pitch, (value, size as usize), count, height).map(Operation::Fill)
}

fn child(call: Call, graph: Handle) -> Result<Operation> {
    Ok(Operation::Child(Executable::new(&*GRAPHS.get(graph)?, &call.context()?)?.into()))
}

/// A kind of node has three functions with the same last parameters: to add one, and to change one in a graph and in
/// an executable. The body gives the operation.
macro_rules! nodes {
    ($(
        $($add:ident)|+, $($set:ident)|*, $($update:ident)|*
        ($call:tt $(, $argument:ident: $type:ty)* $(,)?) $body:block
    )*) => {$(const _: () = {
        fn operation($call: Call $(, $argument: $type)*) -> Result<Operation> $body

        entry_points! {
            fn $($add)|+(call, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize $(, $argument: $type)*) {
                node.set_with(|| add_node(graph, handles(after, count)?, operation(call $(, $argument)*)?))
            }
        }
        nodes!(@change [$($set)*] (call, node: Handle $(, $argument: $type)*) {
            let new = operation(call $(, $argument)*)?;
            graph_of(node)?.with_node(node, |node| node.operation.replace(new))
        });
        nodes!(@change [$($update)*] (call, executable: Handle, node: Handle $(, $argument: $type)*) {
            let new = operation(call $(, $argument)*)?;
            EXECUTABLES.get(executable)?.with_node(node, |operation, _| operation.replace(new))
        });
    };)*};
    (@change [] $parameters:tt $body:block) => {};
    (@change [$($name:ident)+] $parameters:tt $body:block) => {
        entry_points!(@function [$($name)+] $parameters $body);
    };
}

nodes! {
    cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cudaGraphAddKernelNode,
    cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2 | cudaGraphKernelNodeSetParams,
    cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2 | cudaGraphExecKernelNodeSetParams
    (call, launch: In<KernelNode>) {
        launch.get()?.operation(call)
    }

    cudaGraphAddMemcpyNode, cudaGraphMemcpyNodeSetParams, cudaGraphExecMemcpyNodeSetParams
    (_, description: In<RuntimeCopy>) {
        description.get()?.transfer().map(Operation::Copy)
    }

    cuGraphAddMemcpyNode, cuGraphMemcpyNodeSetParams, cuGraphExecMemcpyNodeSetParams(_, description: In<DriverCopy>) {
        description.get()?.transfer().map(Operation::Copy)
    }

    cudaGraphAddMemcpyNode1D, cudaGraphMemcpyNodeSetParams1D, cudaGraphExecMemcpyNodeSetParams1D
    (_, to: Address, from: Address, size: usize, kind: u32) {
        copy::flat(to, from, size, kind).map(Operation::Copy)
    }

    cudaGraphAddMemcpyNodeToSymbol, cudaGraphMemcpyNodeSetParamsToSymbol, cudaGraphExecMemcpyNodeSetParamsToSymbol
    (call, to: Handle, from: Address, size: usize, offset: usize, kind: u32) {
        copy::to_symbol(call, to, from, size, offset, kind).map(Operation::Copy)
    }

    cudaGraphAddMemcpyNodeFromSymbol, cudaGraphMemcpyNodeSetParamsFromSymbol, cudaGraphExecMemcpyNodeSetParamsFromSymbol
    (call, to: Address, from: Handle, size: usize, offset: usize, kind: u32) {
        copy::from_symbol(call, to, from, size, offset, kind).map(Operation::Copy)
    }

    cuGraphAddMemsetNode | cudaGraphAddMemsetNode,
    cuGraphMemsetNodeSetParams | cudaGraphMemsetNodeSetParams,
    cuGraphExecMemsetNodeSetParams | cudaGraphExecMemsetNodeSetParams
    (_, description: In<FillNode>) {
        fill(description.get()?)
    }

    cuGraphAddHostNode | cudaGraphAddHostNode,
    cuGraphHostNodeSetParams | cudaGraphHostNodeSetParams,
    cuGraphExecHostNodeSetParams | cudaGraphExecHostNodeSetParams
    (_, description: In<HostNode>) {
        let HostNode(function, data) = description.get()?;
        Ok(Operation::Host(function.ok_or(Code::InvalidValue)?, data))
    }

    cuGraphAddEventRecordNode | cudaGraphAddEventRecordNode,
    cuGraphEventRecordNodeSetEvent | cudaGraphEventRecordNodeSetEvent,
    cuGraphExecEventRecordNodeSetEvent | cudaGraphExecEventRecordNodeSetEvent
    (call, event: Handle) {
        call.event(event).map(Operation::Record)
    }

    cuGraphAddEventWaitNode | cudaGraphAddEventWaitNode,
    cuGraphEventWaitNodeSetEvent | cudaGraphEventWaitNodeSetEvent,
    cuGraphExecEventWaitNodeSetEvent | cudaGraphExecEventWaitNodeSetEvent
    (call, event: Handle) {
        call.event(event).map(Operation::Wait)
    }

    cuGraphAddChildGraphNode | cudaGraphAddChildGraphNode, ,
    cuGraphExecChildGraphNodeSetParams | cudaGraphExecChildGraphNodeSetParams
    (call, inner: Handle) {
        child(call, inner)
    }

    cuGraphAddEmptyNode | cudaGraphAddEmptyNode, , (_) {
        Ok(Operation::Empty)
    }

    cuGraphAddMemAllocNode | cudaGraphAddMemAllocNode, , (call, description: Out<AllocationNode>) {
        let request = description.input().get()?;
        request.properties.check(call).and(Code::InvalidValue.unless(request.size > 0))?;
        let reservation: Arc<Reservation> = Reservation::new(call.context()?, request.size)?;
        description.set(AllocationNode { address: reservation.address, ..request })?;
        Ok(Operation::Allocate(reservation))
    }

    cuGraphAddMemFreeNode | cudaGraphAddMemFreeNode, , (call, address: u64) {
        Code::InvalidValue.unless(call.device()?.region(address).is_some_and(|region| region.address == address))?;
        Ok(Operation::Free(address))
    }
}
