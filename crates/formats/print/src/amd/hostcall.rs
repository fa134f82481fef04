//! Hostcall, HIP's default: each lane sends a message in packets of up to seven words, and the host answers each.

use foldhash::HashMap;

use crate::bytes::{Cause, Cursor};
use crate::{Damage, Decoder, Sink};

const BEGIN: u64 = 1;
const END: u64 = 2;
const RESERVED: u64 = 0x1c;
const COUNT_SHIFT: u32 = 5;
const ID_SHIFT: u32 = 8;
const PRINTF_SERVICE: u32 = 2;
/// The most bytes that unfinished messages may hold together.
const MAX_PENDING: usize = 1 << 28;

/// The host's side of the printf service.
#[derive(Default)]
pub struct Hostcall {
    unfinished: HashMap<u64, Vec<u8>>,
    pending: usize,
    next_id: u64,
    text: Vec<u8>,
}

impl Hostcall {
    /// Takes one lane's payload, a descriptor and its data, and leaves the answer in word 0: the descriptor with the
    /// message's id, or after the last packet the number of characters. `offset` is for messages.
    pub fn serve(&mut self, payload: &mut [u64; 8], offset: u64, sink: &mut dyn Sink) -> Result<(), Damage> {
        self.receive(payload, offset, sink).map_err(|cause| Damage::at(offset, cause))
    }

    fn receive(
        &mut self,
        [descriptor, data @ ..]: &mut [u64; 8],
        offset: u64,
        sink: &mut dyn Sink,
    ) -> Result<(), Cause> {
        if *descriptor & RESERVED != 0 {
            return Err(format!("{descriptor:#x} is not a descriptor").into());
        }
        if *descriptor & BEGIN != 0 {
            *descriptor = self.next_id << ID_SHIFT | *descriptor & 0xff & !BEGIN;
            self.unfinished.insert(self.next_id, Vec::new());
            self.next_id += 1;
        }
        let id = *descriptor >> ID_SHIFT;
        let data = &data[..(*descriptor >> COUNT_SHIFT & 7) as usize];
        let message = self.unfinished.get_mut(&id).ok_or("the packet continues a message that has not begun")?;
        message.extend(data.iter().flat_map(|word| word.to_le_bytes()));
        self.pending += size_of_val(data);
        if self.pending > MAX_PENDING {
            return Err(format!("unfinished messages hold more than {MAX_PENDING} bytes").into());
        }
        if *descriptor & END != 0 {
            let message = self.unfinished.remove(&id).unwrap_or_default();
            self.pending -= message.len();
            let mut bytes = Cursor(&message);
            let control = bytes.u64()?;
            let format = bytes.padded_text()?;
            super::print(control, format, bytes, &mut self.text, offset, sink)?;
            *descriptor = self.text.len() as u64;
        }
        Ok(())
    }
}

/// Decodes a log of packets that was recorded before the host answered them. Each has a header of 24 bytes, and then
/// the payloads of its active lanes.
///
/// The message ids were assigned by another host, so packets are joined by lane, and the log must hold one wave at a
/// time.
#[derive(Default)]
pub struct Trace {
    host: Hostcall,
    /// For each lane with an unfinished message, that message's id.
    ids: HashMap<u32, u64>,
    offset: u64,
}

impl Decoder for Trace {
    fn feed(&mut self, bytes: &[u8], is_last: bool, sink: &mut dyn Sink) -> Result<usize, Damage> {
        let mut rest = bytes;
        while let Ok((lanes, service, payloads)) = packet(Cursor(rest)) {
            if service == PRINTF_SERVICE {
                let lanes = (0..64).filter(|lane| lanes >> lane & 1 != 0);
                for (lane, bytes) in lanes.zip(payloads.chunks(64)) {
                    self.replay(lane, std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word])), sink)?;
                }
            } else {
                sink.warning(self.offset, &format!("a packet for service {service} is left out"));
            }
            rest = &rest[24 + payloads.len()..];
            self.offset += 24 + payloads.len() as u64;
        }
        match (rest.is_empty(), self.ids.is_empty()) {
            (false, _) if is_last => Err(Damage::at(self.offset, "the log ends inside a packet")),
            (_, false) if is_last => Err(Damage::at(self.offset, "the log ends inside a message")),
            _ => Ok(bytes.len() - rest.len()),
        }
    }
}

impl Trace {
    fn replay(&mut self, lane: u32, mut payload: [u64; 8], sink: &mut dyn Sink) -> Result<(), Damage> {
        let flags = payload[0] & 0xff;
        let id = self.ids.remove(&lane);
        if flags & BEGIN != 0 && id.is_some() {
            return Err(Damage::at(self.offset, format!("lane {lane} begins a message inside another")));
        }
        payload[0] = id.unwrap_or(u64::MAX) << ID_SHIFT | flags;
        self.host.serve(&mut payload, self.offset, sink)?;
        self.ids.extend((flags & END == 0).then_some((lane, payload[0] >> ID_SHIFT)));
        Ok(())
    }
}

/// Parses a packet into its mask of active lanes, its service and its payloads.
fn packet(mut bytes: Cursor<'_>) -> Result<(u64, u32, &[u8]), Cause> {
    let _next = bytes.u64()?;
    let lanes = bytes.u64()?;
    let [service, _control] = bytes.u32s()?;
    Ok((lanes, service, bytes.take(64 * u64::from(lanes.count_ones()))?))
}
