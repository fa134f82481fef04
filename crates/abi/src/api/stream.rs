//! Streams, events and host callbacks.

use lanescope_device::{Code, Event, Result, Stream};

use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::{Out, UserData};
use crate::state::{EVENTS, STREAMS, THREAD};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const EVENT_INTERPROCESS: u32 = 4;

fn create_stream(call: Call, stream: Out<Handle>, flags: u32, priority: i32) -> Result<()> {
    Code::InvalidValue.unless(flags <= STREAM_NON_BLOCKING)?;
    stream.set_with(|| Ok(STREAMS.add(Stream::new(call.context()?, flags != STREAM_NON_BLOCKING, priority))))
}

fn create_event(call: Call, event: Out<Handle>, flags: u32) -> Result<()> {
    Code::InvalidValue.unless(flags & !(EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING | EVENT_INTERPROCESS) == 0)?;
    event.set_with(|| Ok(EVENTS.add(Event::new(call.context()?, flags & EVENT_DISABLE_TIMING == 0))))
}

/// Queues a call into the program. If that called CUDA, it could wait for itself.
fn call_back(call: Call, stream: Handle, callback: impl FnOnce(u32) + Send + 'static) -> Result<()> {
    call.stream(stream)?.call_back(|status| {
        THREAD.with(|thread| {
            thread.in_callback.set(true);
            callback(status.err().map_or(0, |error| error.code as u32));
            thread.in_callback.set(false);
        });
    })
}

entry_points! {
    fn cudaStreamCreate(call, stream: Out<Handle>) {
        create_stream(call, stream, 0, 0)
    }

    fn cuStreamCreate | cudaStreamCreateWithFlags(call, stream: Out<Handle>, flags: u32) {
        create_stream(call, stream, flags, 0)
    }

    fn cuStreamCreateWithPriority | cudaStreamCreateWithPriority(call, stream: Out<Handle>, flags: u32, priority: i32) {
        create_stream(call, stream, flags, priority)
    }

    /// Work that is already queued still runs.
    fn cuStreamDestroy | cuStreamDestroy_v2 | cudaStreamDestroy(call, stream: Handle) {
        call.primary().and_then(|_| STREAMS.remove(stream)).map(drop)
    }

    fn cuStreamSynchronize | cudaStreamSynchronize(call, stream: Handle) {
        call.stream(stream)?.synchronize()
    }

    fn cuStreamQuery | cudaStreamQuery(call, stream: Handle) {
        call.stream(stream)?.query()
    }

    fn cuStreamWaitEvent | cudaStreamWaitEvent(call, stream: Handle, event: Handle, flags: u32) {
        Code::InvalidValue.unless(flags <= 1)?;
        call.stream(stream)?.wait_for(&*call.event(event)?)
    }

    fn cuStreamGetFlags | cudaStreamGetFlags(call, stream: Handle, flags: Out<u32>) {
        flags.set(if call.stream(stream)?.is_blocking() { 0 } else { STREAM_NON_BLOCKING })
    }

    fn cuStreamGetPriority | cudaStreamGetPriority(call, stream: Handle, priority: Out<i32>) {
        priority.set(call.stream(stream)?.priority())
    }

    fn cuStreamGetId | cudaStreamGetId(call, stream: Handle, id: Out<u64>) {
        id.set(call.stream(stream)?.id())
    }

    fn cuStreamGetDevice | cudaStreamGetDevice(call, stream: Handle, device: Out<i32>) {
        call.stream(stream).and_then(|_| device.set(0))
    }

    fn cuStreamGetCtx(call, stream: Handle, context: Out<Handle>) {
        context.set(super::context::handle_of(call.stream(stream)?.context().id()))
    }

    fn cuStreamGetCtx_v2(call, stream: Handle, context: Out<Handle>, green_context: Out<Handle>) {
        context.offer(super::context::handle_of(call.stream(stream)?.context().id()));
        green_context.offer(Handle::NULL);
        Ok(())
    }

    /// No stream is capturing, since none can begin to. The longer forms have more to say only of one that is.
    fn cuStreamIsCapturing | cuStreamGetCaptureInfo | cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v3
        | cudaStreamIsCapturing | cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v2
        | cudaStreamGetCaptureInfo_v3(call, stream: Handle, status: Out<u32>)
    {
        call.stream(stream).and_then(|_| status.set(0))
    }

    fn cuThreadExchangeStreamCaptureMode | cudaThreadExchangeStreamCaptureMode(_, mode: Out<u32>) {
        let new = mode.input().get()?;
        Code::InvalidValue.unless(new <= 2)?;
        mode.set(THREAD.with(|thread| thread.capture_mode.replace(new)))
    }

    /// The second form's last argument only chooses how the driver's thread waits.
    fn cuLaunchHostFunc | cuLaunchHostFunc_v2 | cudaLaunchHostFunc | cudaLaunchHostFunc_v2(
        call, stream: Handle, function: Option<extern "C" fn(UserData)>, data: UserData,
    ) {
        let function = function.ok_or(Code::InvalidValue)?;
        call_back(call, stream, move |status| if status == 0 { function(data) })
    }

    fn cuStreamAddCallback | cudaStreamAddCallback(
        call, stream: Handle, function: Option<extern "C" fn(Handle, u32, UserData)>, data: UserData, flags: u32,
    ) {
        let function = function.filter(|_| flags == 0).ok_or(Code::InvalidValue)?;
        call_back(call, stream, move |status| function(stream, status, data))
    }

    fn cudaEventCreate(call, event: Out<Handle>) {
        create_event(call, event, 0)
    }

    fn cuEventCreate | cudaEventCreateWithFlags(call, event: Out<Handle>, flags: u32) {
        create_event(call, event, flags)
    }

    fn cuEventDestroy | cuEventDestroy_v2 | cudaEventDestroy(call, event: Handle) {
        call.primary().and_then(|_| EVENTS.remove(event)).map(drop)
    }

    /// The flags of the longer form matter to stream capture only.
    fn cuEventRecord | cuEventRecordWithFlags | cudaEventRecord | cudaEventRecordWithFlags(
        call, event: Handle, stream: Handle,
    ) {
        call.stream(stream)?.record(&*call.event(event)?)
    }

    fn cuEventSynchronize | cudaEventSynchronize(call, event: Handle) {
        call.event(event)?.synchronize()
    }

    fn cuEventQuery | cudaEventQuery(call, event: Handle) {
        call.event(event)?.query()
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2 | cudaEventElapsedTime | cudaEventElapsedTime_v2(
        call, milliseconds: Out<f32>, start: Handle, end: Handle,
    ) {
        milliseconds.set(call.event(end)?.milliseconds_since(&*call.event(start)?)?)
    }
}
