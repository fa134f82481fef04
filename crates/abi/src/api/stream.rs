//! Streams, events and host callbacks.

use std::collections::BTreeMap;

use lanescope_device::{Code, Event, Result, Stream};
use parking_lot::Mutex;

use crate::entry::Call;
use crate::graph::{Operation, call_back, capture};
use crate::handles::Handle;
use crate::pointers::{In, Out, UserData};
use crate::state::{EVENTS, STREAMS};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const EVENT_INTERPROCESS: u32 = 4;

/// `CUstreamAttrID`: a window of the L2 cache, how to wait, the priority, and the domains of fences.
const ATTRIBUTES: [u32; 5] = [1, 3, PRIORITY, 9, 10];
const PRIORITY: u32 = 8;

/// `CUstreamAttrValue`
type Value = [i32; 16];

/// The attributes that have been set, by the id of their stream. They are hints, and are only reported back.
static HINTS: Mutex<BTreeMap<u64, BTreeMap<u32, Value>>> = Mutex::new(BTreeMap::new());

fn hint(stream: &Stream, attribute: u32) -> Value {
    let mut default = Value::default();
    default[0] = if attribute == PRIORITY { stream.priority() } else { 0 };
    HINTS.lock().get(&stream.id()).and_then(|hints| hints.get(&attribute).copied()).unwrap_or(default)
}

fn create_stream(call: Call, stream: Out<Handle>, flags: u32, priority: i32) -> Result<()> {
    Code::InvalidValue.unless(flags <= STREAM_NON_BLOCKING)?;
    stream.set_with(|| Ok(STREAMS.add(Stream::new(call.context()?, flags != STREAM_NON_BLOCKING, priority))))
}

pub fn create_event(call: Call, event: Out<Handle>, flags: u32) -> Result<()> {
    Code::InvalidValue.unless(flags & !(EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING | EVENT_INTERPROCESS) == 0)?;
    if flags & EVENT_INTERPROCESS != 0 {
        Code::InvalidValue.unless(flags & EVENT_DISABLE_TIMING != 0)?;
        return event.set_with(|| Ok(EVENTS.add(Event::shared(call.context()?, None)?)));
    }
    event.set_with(|| Ok(EVENTS.add(Event::new(call.context()?, flags & EVENT_DISABLE_TIMING == 0))))
}

/// An external event is one that a graph shares with the streams around it.
pub fn record(call: Call, event: Handle, stream: Handle, is_external: bool) -> Result<()> {
    let target = call.event(event)?;
    let own = call.stream_as_is(stream)?;
    target.check_stream(&own)?;
    if is_external || !capture::record(&own, event)? {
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
        Code::InvalidValue.unless(flags <= 1)?;
        let operation = Operation::Wait(call.event(event)?);
        if flags == 0 && capture::wait(&call.stream_as_is(stream)?, event)? { Ok(()) } else { call.submit(stream, operation) }
    }

    fn cuStreamGetFlags | cudaStreamGetFlags | hipStreamGetFlags(call, stream: Handle, flags: Out<u32>) {
        flags.set(if call.stream_as_is(stream)?.is_blocking() { 0 } else { STREAM_NON_BLOCKING })
    }

    fn cuStreamGetPriority | cudaStreamGetPriority | hipStreamGetPriority(call, stream: Handle, priority: Out<i32>) {
        priority.set(hint(&call.stream_as_is(stream)?, PRIORITY)[0])
    }

    fn cuStreamGetAttribute | cudaStreamGetAttribute(call, stream: Handle, attribute: u32, value: Out<Value>) {
        Code::InvalidValue.unless(ATTRIBUTES.contains(&attribute))?;
        value.set(hint(&call.stream_as_is(stream)?, attribute))
    }

    fn cuStreamSetAttribute | cudaStreamSetAttribute(call, stream: Handle, attribute: u32, value: In<Value>) {
        Code::InvalidValue.unless(ATTRIBUTES.contains(&attribute))?;
        let stream = call.stream_as_is(stream)?;
        let value = value.get()?;
        HINTS.lock().entry(stream.id()).or_default().insert(attribute, value);
        Ok(())
    }

    fn cuStreamGetId | cudaStreamGetId(call, stream: Handle, id: Out<u64>) {
        id.set(call.stream_as_is(stream)?.id())
    }

    fn cuStreamGetDevice | cudaStreamGetDevice(call, stream: Handle, device: Out<i32>) {
        device.set(call.stream_as_is(stream)?.context().ordinal())
    }

    fn cuStreamGetCtx(call, stream: Handle, context: Out<Handle>) {
        context.set(super::context::handle_of(call.stream_as_is(stream)?.context()))
    }

    fn cuStreamGetCtx_v2(call, stream: Handle, context: Out<Handle>, green_context: Out<Handle>) {
        context.offer(super::context::handle_of(call.stream_as_is(stream)?.context()));
        green_context.offer(Handle::NULL);
        Ok(())
    }

    /// The second form's last argument only chooses how the driver's thread waits.
    fn cuLaunchHostFunc | cuLaunchHostFunc_v2 | cudaLaunchHostFunc | cudaLaunchHostFunc_v2 | hipLaunchHostFunc(
        call, stream: Handle, function: Option<extern "C" fn(UserData)>, data: UserData,
    ) {
        call.submit(stream, Operation::Host(function.ok_or(Code::InvalidValue)?, data))
    }

    fn cuStreamAddCallback | cudaStreamAddCallback | hipStreamAddCallback(
        call, stream: Handle, function: Option<extern "C" fn(Handle, u32, UserData)>, data: UserData, flags: u32,
    ) {
        let function = function.filter(|_| flags == 0).ok_or(Code::InvalidValue)?;
        let own = call.stream_as_is(stream)?;
        // Unlike other refusals, this one leaves the capture valid.
        if capture::of(&own)?.is_some() {
            return Err(Code::CaptureUnsupported.because("this callback cannot be captured; use cudaLaunchHostFunc"));
        }
        call_back(&own, move |status| function(stream, status, data))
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
        Code::InvalidValue.unless(flags <= 1).and_then(|()| record(call, event, stream, flags == 1))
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
