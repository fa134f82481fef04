//! AMD's hostcall buffer, through which waves ask the host for a service. Only `printf` is served.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use lanescope_engine::{Allocation, FaultKind, Kind, Memory};
use lanescope_print::Sink;
use lanescope_print::amd::Hostcall;
use parking_lot::Mutex;

use crate::{Code, Result};

/// A wave takes a packet without checking that one is free, so there are more packets than there can be waves.
const PACKETS: u64 = 4096;
const HEADER_SIZE: u64 = 24;
/// The offset of the control word in a packet's header, after the link, the mask of lanes and the service.
const HEADER_CONTROL: u64 = 20;
const PAYLOAD_SIZE: u64 = 4096;
const LANE_PAYLOAD_SIZE: u64 = 64;
const PRINTF_SERVICE: u32 = 2;

// The offsets of the fields of `buffer_t`, which starts the buffer.
const HEADERS_POINTER: u64 = 0;
const PAYLOADS_POINTER: u64 = 8;
const DOORBELL_POINTER: u64 = 16;
const FREE_STACK: u64 = 24;
const INDEX_MASK: u64 = 40;

// The offsets of the other parts. The doorbell is a signal, which points to a mailbox.
const DOORBELL: u64 = 64;
const MAILBOX_POINTER: u64 = DOORBELL + 16;
const MAILBOX: u64 = 128;
const HEADERS: u64 = 192;
const PAYLOADS: u64 = HEADERS + PACKETS * HEADER_SIZE;

pub struct HostcallBuffer {
    memory: Arc<Allocation>,
    /// The messages that waves have begun and not finished.
    printf: Mutex<Hostcall>,
}

impl HostcallBuffer {
    pub fn new(device_memory: &Memory) -> Result<Self> {
        // Each free packet links to the one before it. Index 0 ends the list.
        let links = (1..PACKETS).map(|index| (HEADERS + index * HEADER_SIZE, index - 1));
        let memory = allocate_unchecked(device_memory, PAYLOADS + PACKETS * PAYLOAD_SIZE, "hostcall buffer", links)?;
        let pointers = [
            (HEADERS_POINTER, HEADERS),
            (PAYLOADS_POINTER, PAYLOADS),
            (DOORBELL_POINTER, DOORBELL),
            (MAILBOX_POINTER, MAILBOX),
        ];
        set_words(&memory, pointers.map(|(offset, part)| (offset, memory.address() + part)))?;
        set_words(&memory, [(FREE_STACK, PACKETS - 1), (INDEX_MASK, PACKETS - 1)])?;
        Ok(Self { memory, printf: Mutex::default() })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Answers the packets on the list that starts at `link`, oldest first.
    pub fn serve(&self, mut link: u64, sink: &mut impl Sink) -> std::result::Result<(), FaultKind> {
        let memory = &self.memory;
        let outside = |_| damaged_packet("it lies outside its buffer");
        let mut printf = self.printf.lock();
        let mut packets = Vec::new();
        while link != 0 && packets.len() < PACKETS as usize {
            let index = link % PACKETS;
            let mut header = [0u64; 3];
            memory.read(HEADERS + index * HEADER_SIZE, bytemuck::bytes_of_mut(&mut header)).map_err(outside)?;
            let [next, lanes, service] = header;
            packets.push((index, lanes, service as u32));
            link = next;
        }
        for (index, lanes, service) in packets.into_iter().rev() {
            if service != PRINTF_SERVICE {
                return Err(FaultKind::Unsupported(format!("hostcall service {service}")));
            }
            for lane in lanescope_engine::bits(lanes as u32) {
                let offset = PAYLOADS + index * PAYLOAD_SIZE + LANE_PAYLOAD_SIZE * lane as u64;
                let mut payload = [0; 8];
                memory.read(offset, bytemuck::bytes_of_mut(&mut payload)).map_err(outside)?;
                printf.serve(&mut payload, offset, sink).map_err(|damage| damaged_packet(&damage.cause.to_string()))?;
                memory.write(offset, bytemuck::bytes_of(&payload)).map_err(outside)?;
            }
            // The wave waits until the ready flag in the control word is clear.
            fence(Ordering::Release);
            memory.write(HEADERS + index * HEADER_SIZE + HEADER_CONTROL, &[0]).map_err(outside)?;
        }
        Ok(())
    }
}

pub fn damaged_packet(cause: &str) -> FaultKind {
    FaultKind::Unsupported(format!("this hostcall packet: {cause}"))
}

/// Allocates a buffer and writes `words` at their offsets. The checker is not told of the buffer, since the protocol
/// that kernels follow in it is not the user's code.
pub fn allocate_unchecked(
    device_memory: &Memory,
    size: u64,
    name: &str,
    words: impl IntoIterator<Item = (u64, u64)>,
) -> Result<Arc<Allocation>> {
    let memory = device_memory.allocate(size, Kind::Variable, Some(name)).map_err(|_| Code::OutOfMemory)?;
    set_words(&memory, words).map(|()| memory)
}

fn set_words(memory: &Allocation, words: impl IntoIterator<Item = (u64, u64)>) -> Result<()> {
    for (offset, word) in words {
        memory.write(offset, &word.to_le_bytes()).map_err(|_| Code::InvalidValue)?;
    }
    Ok(())
}
