//! Starting, ending and asking about stream capture.

use lanescope_device::{Code, Result};

use super::graph::{EdgeData, handles};
use crate::entry::ApiCall;
use crate::graph::{GRAPHS, capture};
use crate::handles::Handle;
use crate::pointers::{In, Out};
use crate::state::THREAD;
use crate::sys::*;

/// The output parameters of `cuStreamGetCaptureInfo`. The list of nodes stays valid until the stream's next call.
struct CaptureInfo<'a> {
    status: Out<'a, u32>,
    id: Out<'a, u64>,
    graph: Out<'a, Handle>,
    nodes: Out<'a, usize>,
    count: Out<'a, usize>,
}

fn get_info(call: ApiCall, stream: Handle, to: CaptureInfo) -> Result<()> {
    let stream = call.resolve_stream(stream)?;
    Code::CaptureImplicit.unless(!capture::forbids(&stream))?;
    let Some(mut capture) = capture::of(&stream)? else { return to.status.set(CU_STREAM_CAPTURE_STATUS_NONE) };
    to.id.set_optional(capture.id);
    to.graph.set_optional(capture.graph);
    to.nodes.set_optional(capture.frontier(&stream).as_ptr().expose_provenance());
    to.count.set_optional(capture.frontier(&stream).len());
    to.status.set(if capture.is_invalid {
        CU_STREAM_CAPTURE_STATUS_INVALIDATED
    } else {
        CU_STREAM_CAPTURE_STATUS_ACTIVE
    })
}

fn update_dependencies(call: ApiCall, stream: Handle, nodes: Vec<Handle>, flags: u32) -> Result<()> {
    Code::InvalidValue.unless(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES)?;
    let stream = call.resolve_stream(stream)?;
    let mut capture = capture::of(&stream)?.ok_or(Code::IllegalState)?;
    let frontier = capture.frontier(&stream);
    frontier.retain(|node| flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES && !nodes.contains(node));
    frontier.extend(nodes);
    Ok(())
}

entry_points! {
    fn cuStreamBeginCapture_v2 | cudaStreamBeginCapture | hipStreamBeginCapture(call, stream: Handle, mode: u32) {
        capture::begin(&call.resolve_stream(stream)?, mode, None)
    }

    fn cuStreamBeginCaptureToGraph | cudaStreamBeginCaptureToGraph(
        call, stream: Handle, graph: Handle, after: In<Handle>, _edges: In<EdgeData>, count: usize, mode: u32,
    ) {
        GRAPHS.get(graph)?;
        capture::begin(&call.resolve_stream(stream)?, mode, Some((graph, handles(after, count)?)))
    }

    fn cuStreamEndCapture | cudaStreamEndCapture | hipStreamEndCapture(call, stream: Handle, graph: Out<Handle>) {
        graph.set_optional(Handle::NULL);
        capture::end(&call.resolve_stream(stream)?).map(|captured| graph.set_optional(captured))
    }

    fn cuStreamIsCapturing | cudaStreamIsCapturing | hipStreamIsCapturing(call, stream: Handle, status: Out<u32>) {
        let info = CaptureInfo { status, id: Out::NULL, graph: Out::NULL, nodes: Out::NULL, count: Out::NULL };
        get_info(call, stream, info)
    }

    fn cuStreamGetCaptureInfo | cudaStreamGetCaptureInfo_12(call, stream: Handle, status: Out<u32>, id: Out<u64>) {
        get_info(call, stream, CaptureInfo { status, id, graph: Out::NULL, nodes: Out::NULL, count: Out::NULL })
    }

    fn cuStreamGetCaptureInfo_v2 | cudaStreamGetCaptureInfo_v2(
        call, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, count: Out<usize>,
    ) {
        get_info(call, stream, CaptureInfo { status, id, graph, nodes, count })
    }

    fn cuStreamGetCaptureInfo_v3 | cudaStreamGetCaptureInfo_v3 | cudaStreamGetCaptureInfo_13(
        call, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, edges: Out<usize>,
        count: Out<usize>,
    ) {
        edges.set_optional(0);
        get_info(call, stream, CaptureInfo { status, id, graph, nodes, count })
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
