//! Streams, events and host callbacks.

use std::collections::BTreeMap;

use lanescope_device::{Code, Event, Result, Stream};
use parking_lot::Mutex;

use crate::entry::ApiCall;
use crate::graph::{Operation, call_back, capture};
use crate::handles::Handle;
use crate::pointers::{In, Out, UserData};
use crate::state::{EVENTS, STREAMS};
use crate::sys::*;

/// The values of `CUstreamAttrID`, which are those of the launch attributes.
const ATTRIBUTES: [u32; 5] = [
    CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
    CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
    CU_LAUNCH_ATTRIBUTE_PRIORITY,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
];

/// `CUstreamAttrValue`
type Value = [i32; 16];

/// The attributes that have been set, by the id of their stream. They are hints, and are only reported back.
static HINTS: Mutex<BTreeMap<u64, BTreeMap<u32, Value>>> = Mutex::new(BTreeMap::new());

fn hint(stream: &Stream, attribute: u32) -> Value {
    let mut default = Value::default();
    default[0] = if attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY { stream.priority() } else { 0 };
    HINTS.lock().get(&stream.id()).and_then(|hints| hints.get(&attribute).copied()).unwrap_or(default)
}

fn create_stream(call: ApiCall, stream: Out<Handle>, flags: u32, priority: i32) -> Result<()> {
    Code::InvalidValue.unless(flags <= CU_STREAM_NON_BLOCKING)?;
    stream.set_with(|| Ok(STREAMS.add(Stream::new(call.context()?, flags != CU_STREAM_NON_BLOCKING, priority))))
}

pub fn create_event(call: ApiCall, event: Out<Handle>, flags: u32) -> Result<()> {
    Code::InvalidValue
        .unless(flags & !(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS) == 0)?;
    if flags & CU_EVENT_INTERPROCESS != 0 {
        Code::InvalidValue.unless(flags & CU_EVENT_DISABLE_TIMING != 0)?;
        return event.set_with(|| Ok(EVENTS.add(Event::shared(call.context()?, None)?)));
    }
    event.set_with(|| Ok(EVENTS.add(Event::new(call.context()?, flags & CU_EVENT_DISABLE_TIMING == 0))))
}

/// Records an event. During capture, an external event becomes a node of the graph, which streams outside it can wait
/// for.
pub fn record(call: ApiCall, event: Handle, stream: Handle, is_external: bool) -> Result<()> {
    let target = call.event(event)?;
    let resolved = call.resolve_stream(stream)?;
    target.check_stream(&resolved)?;
    if is_external || !capture::record(&resolved, event)? {
        return call.submit(stream, Operation::Record(target));
    }
    target.note_capture();
    Ok(())
}

entry_points! {
    fn cudaStreamCreate | hipStreamCreate(call, stream: Out<Handle>) {
        create_stream(call, stream, 0, 0)
    }

    fn cuStreamCreate | cudaStreamCreateWithFlags | hipStreamCreateWithFlags(call, stream: Out<Handle>, flags: u32) {
        create_stream(call, stream, flags, 0)
    }

    fn cuStreamCreateWithPriority | cudaStreamCreateWithPriority | hipStreamCreateWithPriority(
        call, stream: Out<Handle>, flags: u32, priority: i32,
    ) {
        create_stream(call, stream, flags, priority)
    }

    /// Work that is already queued still runs.
    fn cuStreamDestroy | cuStreamDestroy_v2 | cudaStreamDestroy | hipStreamDestroy(call, stream: Handle) {
        let stream = call.primaries().and_then(|_| STREAMS.remove(stream))?;
        HINTS.lock().remove(&stream.id());
        capture::abandon(&stream);
        stream.close();
        Ok(())
    }

    fn cuStreamSynchronize | cudaStreamSynchronize | hipStreamSynchronize(call, stream: Handle) {
        call.stream(stream)?.synchronize()
    }

    fn cuStreamQuery | cudaStreamQuery | hipStreamQuery(call, stream: Handle) {
        call.stream(stream)?.query()
    }

    fn cuStreamWaitEvent | cudaStreamWaitEvent | hipStreamWaitEvent(call, stream: Handle, event: Handle, flags: u32) {
        Code::InvalidValue.unless(flags <= CU_EVENT_WAIT_EXTERNAL)?;
        let operation = Operation::Wait(call.event(event)?);
        let is_captured = flags == CU_EVENT_WAIT_DEFAULT && capture::wait(&call.resolve_stream(stream)?, event)?;
        if is_captured { Ok(()) } else { call.submit(stream, operation) }
    }

    fn cuStreamGetFlags | cudaStreamGetFlags | hipStreamGetFlags(call, stream: Handle, flags: Out<u32>) {
        flags.set(if call.resolve_stream(stream)?.is_blocking() { 0 } else { CU_STREAM_NON_BLOCKING })
    }

    fn cuStreamGetPriority | cudaStreamGetPriority | hipStreamGetPriority(call, stream: Handle, priority: Out<i32>) {
        priority.set(hint(&call.resolve_stream(stream)?, CU_LAUNCH_ATTRIBUTE_PRIORITY)[0])
    }

    fn cuStreamGetAttribute | cudaStreamGetAttribute(call, stream: Handle, attribute: u32, value: Out<Value>) {
        Code::InvalidValue.unless(ATTRIBUTES.contains(&attribute))?;
        value.set(hint(&call.resolve_stream(stream)?, attribute))
    }

    fn cuStreamSetAttribute | cudaStreamSetAttribute(call, stream: Handle, attribute: u32, value: In<Value>) {
        Code::InvalidValue.unless(ATTRIBUTES.contains(&attribute))?;
        let stream = call.resolve_stream(stream)?;
        let value = value.get()?;
        HINTS.lock().entry(stream.id()).or_default().insert(attribute, value);
        Ok(())
    }

    fn cuStreamGetId | cudaStreamGetId(call, stream: Handle, id: Out<u64>) {
        id.set(call.resolve_stream(stream)?.id())
    }

    fn cuStreamGetDevice | cudaStreamGetDevice(call, stream: Handle, device: Out<i32>) {
        device.set(call.resolve_stream(stream)?.context().ordinal())
    }

    fn cuStreamGetCtx(call, stream: Handle, context: Out<Handle>) {
        context.set(super::context::handle_of(call.resolve_stream(stream)?.context()))
    }

    fn cuStreamGetCtx_v2(call, stream: Handle, context: Out<Handle>, green_context: Out<Handle>) {
        context.set_optional(super::context::handle_of(call.resolve_stream(stream)?.context()));
        green_context.set_optional(Handle::NULL);
        Ok(())
    }

    /// The last argument of the `_v2` forms only chooses how the driver's thread waits, and is ignored.
    fn cuLaunchHostFunc | cuLaunchHostFunc_v2 | cudaLaunchHostFunc | cudaLaunchHostFunc_v2 | hipLaunchHostFunc(
        call, stream: Handle, function: Option<extern "C" fn(UserData)>, data: UserData,
    ) {
        call.submit(stream, Operation::Host(function.ok_or(Code::InvalidValue)?, data))
    }

    fn cuStreamAddCallback | cudaStreamAddCallback | hipStreamAddCallback(
        call, stream: Handle, function: Option<extern "C" fn(Handle, u32, UserData)>, data: UserData, flags: u32,
    ) {
        let function = function.filter(|_| flags == 0).ok_or(Code::InvalidValue)?;
        let resolved = call.resolve_stream(stream)?;
        // Unlike other refusals, this one leaves the capture valid.
        if capture::of(&resolved)?.is_some() {
            return Err(Code::CaptureUnsupported.because("this callback cannot be captured; use cudaLaunchHostFunc"));
        }
        call_back(&resolved, move |status| function(stream, status, data))
    }

    fn cudaEventCreate | hipEventCreate(call, event: Out<Handle>) {
        create_event(call, event, 0)
    }

    fn cuEventCreate | cudaEventCreateWithFlags(call, event: Out<Handle>, flags: u32) {
        create_event(call, event, flags)
    }

    fn cuEventDestroy | cuEventDestroy_v2 | cudaEventDestroy | hipEventDestroy(call, event: Handle) {
        call.primaries().and_then(|_| EVENTS.remove(event)).map(drop)
    }

    fn cuEventRecord | cudaEventRecord | hipEventRecord(call, event: Handle, stream: Handle) {
        record(call, event, stream, false)
    }

    fn cuEventRecordWithFlags | cudaEventRecordWithFlags(call, event: Handle, stream: Handle, flags: u32) {
        Code::InvalidValue.unless(flags <= CU_EVENT_RECORD_EXTERNAL)?;
        record(call, event, stream, flags == CU_EVENT_RECORD_EXTERNAL)
    }

    fn cuEventSynchronize | cudaEventSynchronize | hipEventSynchronize(call, event: Handle) {
        capture::refuse_waiting_for(event).and_then(|()| call.event(event)?.synchronize())
    }

    fn cuEventQuery | cudaEventQuery | hipEventQuery(call, event: Handle) {
        capture::refuse_waiting_for(event).and_then(|()| call.event(event)?.query())
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2 | cudaEventElapsedTime | cudaEventElapsedTime_v2
        | hipEventElapsedTime(
        call, milliseconds: Out<f32>, start: Handle, end: Handle,
    ) {
        milliseconds.set_with(|| {
            capture::check_not_captured(start).and(capture::check_not_captured(end))?;
            call.event(end)?.milliseconds_since(&*call.event(start)?)
        })
    }
}
