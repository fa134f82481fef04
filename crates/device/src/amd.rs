//! What AMD kernels need of a launch: hidden arguments, whole waves, and the two buffers that they print through.

use std::sync::Arc;

use lanescope_amd::{CodeObject, Dispatch};
use lanescope_engine::{Allocation, Channel, FaultKind, Kind};
use lanescope_lower::{Entry, Parameter};
use lanescope_print::amd::{Buffer, Formats, Hostcall};
use lanescope_print::{Decoder, Detail, Record, Sink};
use parking_lot::Mutex;

use crate::{Code, Context, Device, Error, Kernel, Limit, Result, Shape, card};

/// The most shared memory that a block can have.
pub const SHARED_PER_BLOCK: u32 = 64 << 10;

/// A wave takes a packet without looking whether one is left, so there are more than there can be waves.
const PACKETS: u64 = 4096;
const HEADER_SIZE: u64 = 24;
const PAYLOAD_SIZE: u64 = 4096;
/// Where the parts of a hostcall buffer start. The doorbell is a signal, which names a mailbox.
const DOORBELL: u64 = 64;
const MAILBOX: u64 = 128;
const HEADERS: u64 = 192;
const PAYLOADS: u64 = HEADERS + PACKETS * HEADER_SIZE;
const PRINTF_SERVICE: u32 = 2;

pub struct AmdCode {
    pub object: CodeObject,
    pub entries: Vec<Entry>,
    formats: Formats,
}

impl From<lanescope_amd::Error> for Error {
    fn from(error: lanescope_amd::Error) -> Self {
        let code =
            if matches!(error, lanescope_amd::Error::Corrupt(_)) { Code::InvalidImage } else { Code::NoKernelImage };
        code.because(error.to_string())
    }
}

impl AmdCode {
    pub fn parse(image: &[u8]) -> Result<Self> {
        let object = CodeObject::parse(image)?;
        let entry = |kernel: &lanescope_amd::Kernel| {
            let parameters = kernel.parameters().map(|(place, _)| Parameter {
                name: String::new(),
                offset: place.start,
                size: place.len() as u32,
                scalar: None,
            });
            Entry {
                name: kernel.name.clone(),
                parameters: parameters.collect(),
                parameter_size: kernel.parameters().last().map_or(0, |(place, _)| place.end),
                max_threads: Some(kernel.max_threads),
                required_block: None,
                required_cluster: None,
                needs_clusters: false,
                max_cluster: None,
            }
        };
        let formats = Formats::from_code_object(object.file()).map_err(|reason| Code::InvalidImage.because(reason))?;
        Ok(AmdCode { entries: object.kernels().iter().map(entry).collect(), formats, object })
    }

    pub fn kernel(&self, name: &str) -> Result<&lanescope_amd::Kernel> {
        Ok(self.object.kernels().iter().find(|kernel| kernel.name == name).ok_or(Code::InvalidFunction)?)
    }
}

/// `block`, with its outermost side grown until its last wave is whole.
pub fn with_whole_waves(mut block: [u32; 3]) -> Option<[u32; 3]> {
    let threads = block.iter().product::<u32>();
    let axis = block.iter().rposition(|&side| side > 1).unwrap_or(0);
    block[axis] = threads.next_multiple_of(card::WARP_SIZE).div_ceil(threads / block[axis]);
    (block.iter().product::<u32>() <= card::THREADS_PER_BLOCK).then_some(block)
}

/// The buffer through which waves call the host, and the messages that they are in the middle of.
pub struct Switchboard {
    memory: Arc<Allocation>,
    printf: Mutex<Hostcall>,
}

/// Prints records at once. They do not say which thread wrote them.
struct Console<'a>(&'a Device);

impl Sink for Console<'_> {
    fn record(&mut self, record: &Record) {
        if record.detail.category().is_none_or(|category| self.0.settings().filter.passes_category(category)) {
            self.0.output.write(
                if matches!(record.detail, Detail::Error) { Channel::Error } else { Channel::Output },
                record.text,
            );
        }
    }

    fn warning(&mut self, _: u64, message: &str) {
        self.0.output.write(Channel::Error, format!("lanescope: warning: printf: {message}\n").as_bytes());
    }
}

impl Device {
    /// The checkers are not told of it, since the protocols that kernels follow in it are not the user's.
    fn allocate_unwatched(
        &self,
        size: u64,
        name: &str,
        words: impl IntoIterator<Item = (u64, u64)>,
    ) -> Result<Arc<Allocation>> {
        let memory = self.memory.allocate(size, Kind::Variable, Some(name)).map_err(|_| Code::OutOfMemory)?;
        set_words(&memory, words).map(|()| memory)
    }

    fn switchboard(&self) -> Result<&Switchboard> {
        let create = || {
            // Each free packet leads to the one before it. Number 0 ends the list.
            let links = (1..PACKETS).map(|index| (HEADERS + index * HEADER_SIZE, index - 1));
            let memory = self.allocate_unwatched(PAYLOADS + PACKETS * PAYLOAD_SIZE, "hostcall buffer", links)?;
            let pointers = [(0, HEADERS), (8, PAYLOADS), (16, DOORBELL), (DOORBELL + 16, MAILBOX)];
            set_words(&memory, pointers.map(|(place, part)| (place, memory.address() + part)))?;
            set_words(&memory, [(24, PACKETS - 1), (40, PACKETS - 1)])?;
            Ok(Switchboard { memory, printf: Mutex::default() })
        };
        self.switchboard.get_or_init(create).as_ref().map_err(Error::clone)
    }

    /// Answers the packets on the list that starts at `link`, oldest first.
    pub(crate) fn serve_hostcalls(&self, mut link: u64) -> std::result::Result<(), FaultKind> {
        let damaged =
            |what: &dyn ToString| FaultKind::Unsupported(format!("this hostcall packet: {}", what.to_string()));
        let Switchboard { memory, printf } = self.switchboard().map_err(|_| damaged(&"it has no buffer"))?;
        let outside = |_| damaged(&"it lies outside its buffer");
        let mut printf = printf.lock();
        let mut packets = Vec::new();
        while link != 0 && packets.len() < PACKETS as usize {
            let index = link % PACKETS;
            let mut header = [0u64; 3];
            memory.read(HEADERS + index * HEADER_SIZE, bytemuck::bytes_of_mut(&mut header)).map_err(outside)?;
            packets.push((index, header[1], header[2] as u32));
            link = header[0];
        }
        for (index, lanes, service) in packets.into_iter().rev() {
            if service != PRINTF_SERVICE {
                return Err(FaultKind::Unsupported(format!("hostcall service {service}")));
            }
            for lane in lanescope_engine::bits(lanes as u32) {
                let place = PAYLOADS + index * PAYLOAD_SIZE + 64 * lane as u64;
                let mut payload = [0; 8];
                memory.read(place, bytemuck::bytes_of_mut(&mut payload)).map_err(outside)?;
                printf.serve(&mut payload, place, &mut Console(self)).map_err(|damage| damaged(&damage.cause))?;
                memory.write(place, bytemuck::bytes_of(&payload)).map_err(outside)?;
            }
            // The wave goes on once this flag is clear.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
            memory.write(HEADERS + index * HEADER_SIZE + 20, &[0]).map_err(outside)?;
        }
        Ok(())
    }

    /// Prints and frees the printf buffer of a launch that has ended.
    pub(crate) fn empty_printf_buffer(&self, code: &AmdCode, buffer: &Allocation) {
        let mut used = 0u32;
        let mut console = Console(self);
        let _ = buffer.read(0, bytemuck::bytes_of_mut(&mut used));
        let mut bytes = vec![0; buffer.size().min(8 + u64::from(used)) as usize];
        let _ = buffer.read(0, &mut bytes);
        self.memory.free(buffer.address());
        if let Err(damage) = Buffer::new(code.formats.clone()).feed(&bytes, true, &mut console) {
            console.warning(0, &damage.to_string());
        }
    }
}

fn set_words(memory: &Allocation, words: impl IntoIterator<Item = (u64, u64)>) -> Result<()> {
    Ok(words
        .into_iter()
        .try_for_each(|(place, word)| memory.write(place, &word.to_le_bytes()))
        .map_err(|_| Code::InvalidValue)?)
}

impl Context {
    /// Adds the hidden arguments of an AMD kernel, and gives its printf buffer if it has one.
    pub(crate) fn dispatch(
        &self,
        kernel: &Kernel,
        shape: Shape,
        arguments: &mut Vec<u8>,
    ) -> Result<Option<Arc<Allocation>>> {
        let Some(code) = kernel.library().amd() else { return Ok(None) };
        let kernel = code.kernel(kernel.name())?;
        let hostcall_buffer =
            if kernel.takes_hostcall_buffer() { self.device.switchboard()?.memory.address() } else { 0 };
        let allocate = || {
            let capacity = self.settle(Limit::PrintfBuffer).min(u32::MAX.into());
            self.device.allocate_unwatched(8 + capacity, "printf buffer", [(0, capacity << 32)])
        };
        let buffer =
            (kernel.takes_printf_buffer() && code.formats.iter().next().is_some()).then(allocate).transpose()?;
        let Shape { grid, block, .. } = shape;
        let printf_buffer = buffer.as_ref().map_or(0, |buffer| buffer.address());
        kernel.complete(
            arguments,
            Dispatch { grid, block, dynamic_shared: shape.dynamic_shared as u32, printf_buffer, hostcall_buffer },
        );
        Ok(buffer)
    }
}
