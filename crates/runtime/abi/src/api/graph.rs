//! Whole graphs: their topology, instantiation and launch.

use std::sync::Arc;

use lanescope_device::{Code, PoolUsage, Result};

use crate::entry::ApiCall;
use crate::graph::{self, Executable, GRAPHS, Graph, Operation, graph_of};
use crate::handles::{Handle, Table};
use crate::pointers::{In, Out};
use crate::sys::*;

pub static EXECUTABLES: Table<Executable> = Table::new(Code::InvalidValue);

/// `CUgraphEdgeData`, which can let a kernel start early. Here every edge is a full dependency, whose data is all
/// zeros.
pub type EdgeData = [u8; 8];

/// `CUgraphExecUpdateResultInfo`
#[derive(Clone, Copy)]
#[repr(C)]
struct UpdateResult {
    result: u32,
    nodes: [Handle; 2],
}

pub fn handles(array: In<Handle>, count: usize) -> Result<Vec<Handle>> {
    (0..count).map(|index| array.at(index)).collect()
}

/// Returns a list in CUDA's way. If `array` is null, `count` gets the number of `items`. Otherwise `count` holds the
/// array's length on entry, and the number written on return.
fn list<T: Copy + Default>(mut items: Vec<T>, array: Out<T>, count: Out<usize>) -> Result<()> {
    if array.input().is_null() {
        return count.set(items.len());
    }
    let capacity = count.input().get()?;
    count.set(capacity.min(items.len()))?;
    items.truncate(capacity);
    (0..capacity).try_for_each(|index| array.at(index).set(items.get(index).copied().unwrap_or_default()))
}

fn zero_edges(edges: Out<EdgeData>, array: Out<Handle>, count: Out<usize>) -> Result<()> {
    let count = if array.input().is_null() { 0 } else { count.input().get()? };
    (0..count).for_each(|index| edges.at(index).set_optional([0; 8]));
    Ok(())
}

fn list_edges(graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) -> Result<()> {
    let (earlier, later) = GRAPHS.get(graph)?.edges().into_iter().unzip();
    let capacity = count.input().get()?;
    list(earlier, from, count).and_then(|()| count.set(capacity)).and_then(|()| list(later, to, count))
}

fn dependencies(node: Handle) -> Result<Vec<Handle>> {
    graph_of(node)?.with_node(node, |node| Ok(node.dependencies.clone()))
}

fn dependents(node: Handle) -> Result<Vec<Handle>> {
    Ok(graph_of(node)?.edges().into_iter().filter_map(|(from, to)| (from == node).then_some(to)).collect())
}

/// Adds edges, which must not exist yet, or removes edges, which must exist.
fn set_edges(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize, is_adding: bool) -> Result<()> {
    let graph = GRAPHS.get(graph)?;
    if !is_adding {
        graph.check_no_memory_nodes("lose an edge")?;
    }
    handles(from, count)?.into_iter().zip(handles(to, count)?).try_for_each(|(from, to)| {
        graph.with_node(from, |_| Code::InvalidValue.unless(from != to))?;
        graph.with_node(to, |node| {
            Code::InvalidValue.unless(node.dependencies.contains(&from) != is_adding)?;
            node.dependencies.retain(|&other| other != from);
            node.dependencies.extend(is_adding.then_some(from));
            Ok(())
        })
    })
}

/// Every `CUgraphInstantiate_flags`. The upload and the priorities of nodes are hints.
const INSTANTIATE_FLAGS: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
    | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
    | CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
    | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;

fn instantiate(call: ApiCall, executable: Out<Handle>, graph: Handle, flags: u64) -> Result<()> {
    if flags > INSTANTIATE_FLAGS {
        return Err(Code::InvalidValue.because(format!("the flags {flags:#x} are not valid")));
    } else if flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH != 0 {
        return Err(Code::NotSupported.because("launching graphs from kernels is not supported"));
    }
    executable.set_with(|| {
        let graph = GRAPHS.get(graph)?;
        if graph.instance.lock().strong_count() > 0 {
            graph.check_no_memory_nodes("have two executables at once")?;
        }
        let mut new = Executable::new(&graph, &call.context()?)?;
        new.frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH != 0;
        let new = Arc::new(new);
        *graph.instance.lock() = Arc::downgrade(&new);
        Ok(EXECUTABLES.add(new))
    })
}

fn with_graph_memory<T>(call: ApiCall, device: i32, action: impl FnOnce(&mut PoolUsage) -> T) -> Result<T> {
    Ok(call.primary_of(device)?.device().graph_pool(device).with_usage(action))
}

entry_points! {
    fn cuGraphCreate | cudaGraphCreate | hipGraphCreate(call, graph: Out<Handle>, flags: u32) {
        call.primaries().and(Code::InvalidValue.unless(flags == 0))?;
        graph.set_with(|| Ok(GRAPHS.add(Graph::default())))
    }

    fn cuGraphDestroy | cudaGraphDestroy | hipGraphDestroy(_, graph: Handle) {
        GRAPHS.remove(graph).map(drop)
    }

    fn cuGraphClone | cudaGraphClone | hipGraphClone(_, clone: Out<Handle>, graph: Handle) {
        clone.set_with(|| graph::duplicate(graph))
    }

    fn cuGraphNodeFindInClone | cudaGraphNodeFindInClone(_, found: Out<Handle>, original: Handle, clone: Handle) {
        let clone = GRAPHS.get(clone)?;
        let nodes = clone.nodes.lock();
        found.set(*nodes.iter().find(|(_, node)| node.original == Some(original)).ok_or(Code::InvalidValue)?.0)
    }

    fn cuGraphDestroyNode | cudaGraphDestroyNode(_, node: Handle) {
        graph::remove_node(node)
    }

    fn cuGraphNodeGetType | cudaGraphNodeGetType(_, node: Handle, kind: Out<u32>) {
        graph_of(node)?.with_node(node, |node| kind.set(node.operation.kind()))
    }

    fn cuGraphGetNodes | cudaGraphGetNodes | hipGraphGetNodes(_, graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        list(GRAPHS.get(graph)?.nodes.lock().keys().copied().collect(), nodes, count)
    }

    fn cuGraphGetRootNodes | cudaGraphGetRootNodes | hipGraphGetRootNodes(
        _, graph: Handle, roots: Out<Handle>, count: Out<usize>,
    ) {
        let graph = GRAPHS.get(graph)?;
        let nodes = graph.nodes.lock();
        list(nodes.iter().filter(|(_, node)| node.dependencies.is_empty()).map(|(&root, _)| root).collect(), roots, count)
    }

    fn cuGraphGetEdges | cudaGraphGetEdges_12 | hipGraphGetEdges(
        _, graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>,
    ) {
        list_edges(graph, from, to, count)
    }

    fn cuGraphGetEdges_v2 | cudaGraphGetEdges_v2 | cudaGraphGetEdges_13(
        _, graph: Handle, from: Out<Handle>, to: Out<Handle>, edges: Out<EdgeData>, count: Out<usize>,
    ) {
        zero_edges(edges, from, count).and_then(|()| list_edges(graph, from, to, count))
    }

    fn cuGraphNodeGetDependencies | cudaGraphNodeGetDependencies_12(
        _, node: Handle, others: Out<Handle>, count: Out<usize>,
    ) {
        list(dependencies(node)?, others, count)
    }

    fn cuGraphNodeGetDependencies_v2 | cudaGraphNodeGetDependencies_v2 | cudaGraphNodeGetDependencies_13(
        _, node: Handle, others: Out<Handle>, edges: Out<EdgeData>, count: Out<usize>,
    ) {
        zero_edges(edges, others, count).and_then(|()| list(dependencies(node)?, others, count))
    }

    fn cuGraphNodeGetDependentNodes | cudaGraphNodeGetDependentNodes_12(
        _, node: Handle, others: Out<Handle>, count: Out<usize>,
    ) {
        list(dependents(node)?, others, count)
    }

    fn cuGraphNodeGetDependentNodes_v2 | cudaGraphNodeGetDependentNodes_v2 | cudaGraphNodeGetDependentNodes_13(
        _, node: Handle, others: Out<Handle>, edges: Out<EdgeData>, count: Out<usize>,
    ) {
        zero_edges(edges, others, count).and_then(|()| list(dependents(node)?, others, count))
    }

    fn cuGraphAddDependencies | cudaGraphAddDependencies_12 | hipGraphAddDependencies(
        _, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize,
    ) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphAddDependencies_v2 | cudaGraphAddDependencies_v2 | cudaGraphAddDependencies_13(
        _, graph: Handle, from: In<Handle>, to: In<Handle>, _edges: In<EdgeData>, count: usize,
    ) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphRemoveDependencies | cudaGraphRemoveDependencies_12(
        _, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize,
    ) {
        set_edges(graph, from, to, count, false)
    }

    fn cuGraphRemoveDependencies_v2 | cudaGraphRemoveDependencies_v2 | cudaGraphRemoveDependencies_13(
        _, graph: Handle, from: In<Handle>, to: In<Handle>, _edges: In<EdgeData>, count: usize,
    ) {
        set_edges(graph, from, to, count, false)
    }

    fn cuGraphInstantiateWithFlags | cudaGraphInstantiate | cudaGraphInstantiateWithFlags
        | hipGraphInstantiateWithFlags(
        call, executable: Out<Handle>, graph: Handle, flags: u64,
    ) {
        instantiate(call, executable, graph, flags)
    }

    /// `parameters` holds the flags, a stream to upload on, and outputs for the failing node and the result.
    fn cuGraphInstantiateWithParams | cudaGraphInstantiateWithParams(
        call, executable: Out<Handle>, graph: Handle, parameters: Out<u64>,
    ) {
        let outcome = instantiate(call, executable, graph, parameters.input().get()?);
        parameters.at(2).set(0).and(parameters.at(3).cast().set(u32::from(outcome.is_err()))).and(outcome)
    }

    fn cuGraphInstantiate | cuGraphInstantiate_v2 | hipGraphInstantiate(
        call, executable: Out<Handle>, graph: Handle, error_node: Out<Handle>, log: Out<u8>, capacity: usize,
    ) {
        let outcome = instantiate(call, executable, graph, 0);
        error_node.set_optional(Handle::NULL);
        let explanation = outcome.as_ref().err().and_then(|error| error.explanation.as_deref());
        // The log is optional.
        let _ = log.set_text(explanation.unwrap_or_default(), capacity);
        outcome
    }

    fn cuGraphExecDestroy | cudaGraphExecDestroy | hipGraphExecDestroy(_, executable: Handle) {
        EXECUTABLES.remove(executable).map(drop)
    }

    fn cuGraphUpload | cudaGraphUpload(call, executable: Handle, stream: Handle) {
        call.stream(stream).and(EXECUTABLES.get(executable)).map(drop)
    }

    fn cuGraphLaunch | cudaGraphLaunch | hipGraphLaunch(call, executable: Handle, stream: Handle) {
        let stream = call.stream(stream)?;
        EXECUTABLES.get(executable)?.launch_as_root(&stream)
    }

    fn cuGraphExecUpdate_v2 | cudaGraphExecUpdate(_, executable: Handle, graph: Handle, outcome: Out<UpdateResult>) {
        let (result, node) = EXECUTABLES.get(executable)?.update(&*GRAPHS.get(graph)?)?.unwrap_or_default();
        outcome.set_optional(UpdateResult { result, nodes: [node, Handle::NULL] });
        Code::GraphUpdateFailure.unless(result == 0)
    }

    /// HIP's results have CUDA's numbers.
    fn hipGraphExecUpdate(_, executable: Handle, graph: Handle, error_node: Out<Handle>, outcome: Out<u32>) {
        let (result, node) = EXECUTABLES.get(executable)?.update(&*GRAPHS.get(graph)?)?.unwrap_or_default();
        error_node.set_optional(node);
        outcome.set_optional(result);
        Code::GraphUpdateFailure.unless(result == 0)
    }

    fn cuGraphNodeSetEnabled | cudaGraphNodeSetEnabled(_, executable: Handle, node: Handle, is_enabled: u32) {
        EXECUTABLES.get(executable)?.with_node(node, |operation, state| {
            let can_disable = matches!(operation, Operation::Launch(_) | Operation::Memcpy(_) | Operation::Memset(_));
            Code::InvalidValue.unless(can_disable).map(|()| *state = is_enabled != 0)
        })
    }

    fn cuGraphNodeGetEnabled | cudaGraphNodeGetEnabled(_, executable: Handle, node: Handle, is_enabled: Out<u32>) {
        EXECUTABLES.get(executable)?.with_node(node, |_, state| is_enabled.set((*state).into()))
    }

    /// Memory stays associated with graphs until a trim, so what is reserved also counts as used.
    fn cuDeviceGetGraphMemAttribute | cudaDeviceGetGraphMemAttribute(
        call, device: i32, attribute: u32, bytes: Out<u64>,
    ) {
        let usage = with_graph_memory(call, device, |usage| *usage)?;
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT | CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => bytes.set(usage.reserved),
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => bytes.set(usage.most_used),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => bytes.set(usage.most_reserved),
            _ => Err(Code::InvalidValue.into()),
        }
    }

    /// A high watermark can only be reset, by setting it to zero.
    fn cuDeviceSetGraphMemAttribute | cudaDeviceSetGraphMemAttribute(
        call, device: i32, attribute: u32, bytes: In<u64>,
    ) {
        let is_watermark = matches!(attribute, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH | CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
        Code::InvalidValue.unless(is_watermark && bytes.get()? == 0)?;
        with_graph_memory(call, device, |usage| match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => usage.most_used = usage.reserved,
            _ => usage.most_reserved = usage.reserved,
        })
    }

    fn cuDeviceGraphMemTrim | cudaDeviceGraphMemTrim(call, device: i32) {
        with_graph_memory(call, device, |usage| usage.trim_to(0))
    }
}
