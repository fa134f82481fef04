//! Starting, ending and asking about stream capture.

use lanescope_device::{Code, Result};

use super::graph::{EdgeData, handles};
use crate::entry::Call;
use crate::graph::{GRAPHS, capture};
use crate::handles::Handle;
use crate::pointers::{In, Out};
use crate::state::THREAD;

/// Where the answers about a capture go. The list stays where it is until the stream's next call.
struct Answers<'a> {
    status: Out<'a, u32>,
    id: Out<'a, u64>,
    graph: Out<'a, Handle>,
    nodes: Out<'a, usize>,
    count: Out<'a, usize>,
}

fn describe(call: Call, stream: Handle, to: Answers) -> Result<()> {
    let stream = call.stream_as_is(stream)?;
    Code::CaptureImplicit.unless(!capture::forbids(&stream))?;
    let Some(mut capture) = capture::of(&stream)? else { return to.status.set(0) };
    to.id.offer(capture.id);
    to.graph.offer(capture.graph);
    to.nodes.offer(capture.frontier(&stream).as_ptr().expose_provenance());
    to.count.offer(capture.frontier(&stream).len());
    to.status.set(1 + u32::from(capture.is_invalid))
}

fn update_dependencies(call: Call, stream: Handle, nodes: Vec<Handle>, flags: u32) -> Result<()> {
    const REPLACE: u32 = 1;
    Code::InvalidValue.unless(flags <= REPLACE)?;
    let stream = call.stream_as_is(stream)?;
    let mut capture = capture::of(&stream)?.ok_or(Code::IllegalState)?;
    let frontier = capture.frontier(&stream);
    frontier.retain(|node| flags != REPLACE && !nodes.contains(node));
    frontier.extend(nodes);
    Ok(())
}

entry_points! {
    fn cuStreamBeginCapture_v2 | cudaStreamBeginCapture | hipStreamBeginCapture(call, stream: Handle, mode: u32) {
        capture::begin(&call.stream_as_is(stream)?, mode, None)
    }

    fn cuStreamBeginCaptureToGraph | cudaStreamBeginCaptureToGraph(
        call, stream: Handle, graph: Handle, after: In<Handle>, _edges: In<EdgeData>, count: usize, mode: u32,
    ) {
        GRAPHS.get(graph)?;
        capture::begin(&call.stream_as_is(stream)?, mode, Some((graph, handles(after, count)?)))
    }

    fn cuStreamEndCapture | cudaStreamEndCapture | hipStreamEndCapture(call, stream: Handle, graph: Out<Handle>) {
        graph.offer(Handle::NULL);
        capture::end(&call.stream_as_is(stream)?).map(|captured| graph.offer(captured))
    }

    fn cuStreamIsCapturing | cudaStreamIsCapturing | hipStreamIsCapturing(call, stream: Handle, status: Out<u32>) {
        describe(call, stream, Answers { status, id: Out::NULL, graph: Out::NULL, nodes: Out::NULL, count: Out::NULL })
    }

    fn cuStreamGetCaptureInfo | cudaStreamGetCaptureInfo_12(call, stream: Handle, status: Out<u32>, id: Out<u64>) {
        describe(call, stream, Answers { status, id, graph: Out::NULL, nodes: Out::NULL, count: Out::NULL })
    }

    fn cuStreamGetCaptureInfo_v2 | cudaStreamGetCaptureInfo_v2(
        call, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, count: Out<usize>,
    ) {
        describe(call, stream, Answers { status, id, graph, nodes, count })
    }

    fn cuStreamGetCaptureInfo_v3 | cudaStreamGetCaptureInfo_v3 | cudaStreamGetCaptureInfo_13(
        call, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, edges: Out<usize>,
        count: Out<usize>,
    ) {
        edges.offer(0);
        describe(call, stream, Answers { status, id, graph, nodes, count })
    }

    fn cuStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_12(
        call, stream: Handle, nodes: In<Handle>, count: usize, flags: u32,
    ) {
        update_dependencies(call, stream, handles(nodes, count)?, flags)
    }

    fn cuStreamUpdateCaptureDependencies_v2 | cudaStreamUpdateCaptureDependencies_v2
        | cudaStreamUpdateCaptureDependencies_13(
        call, stream: Handle, nodes: In<Handle>, _edges: In<EdgeData>, count: usize, flags: u32,
    ) {
        update_dependencies(call, stream, handles(nodes, count)?, flags)
    }

    fn cuThreadExchangeStreamCaptureMode | cudaThreadExchangeStreamCaptureMode(_, mode: Out<u32>) {
        let new = mode.input().get()?;
        Code::InvalidValue.unless(new <= capture::RELAXED)?;
        mode.set(THREAD.with(|thread| thread.capture_mode.replace(new)))
    }
}
