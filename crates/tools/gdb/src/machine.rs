//! The registers and memory of the x86-64 threads that gdb believes it has.

use lanescope_debug_protocol::{CodeLocation, Report, Request};
use lanescope_debuginfo::layout::{self, RESULT_ADDRESS, RETURN_ADDRESS};

use crate::focus::ThreadSlot;
use crate::modules::address_of;
use crate::target::Target;

/// A call's return address lies this many bytes into the call instruction. No other breakpoint is ever there, so gdb's
/// breakpoint for the end of one thread's call can be told from a user's breakpoint, which any thread may hit.
const RETURN_OFFSET: u64 = 2;

/// Byte offsets in the reply to gdb's `g` packet.
const RAX: usize = 0;
const RSP: usize = 7 * 8;
const RIP: usize = 16 * 8;
const XMM0: usize = 276;
const REGISTERS_SIZE: usize = 536;

pub fn return_address(call: CodeLocation) -> u64 {
    address_of(call) + RETURN_OFFSET
}

/// The value that a call has just returned.
#[derive(Default)]
pub struct ReturnValue {
    pub bytes: Vec<u8>,
    /// gdb looks for a record behind a pointer, and for anything else in a register.
    pub is_record: bool,
}

impl Target {
    /// The program counter of each of a thread's frames, the kernel's first. Never empty.
    pub fn addresses(&self, slot: ThreadSlot) -> Vec<u64> {
        let in_kernel = self.launch().and_then(|(launch, _)| {
            let (innermost, callers) = launch.thread_state(self.run.focus.thread_in(slot))?.locations.split_last()?;
            Some(callers.iter().map(|&call| return_address(call)).chain([address_of(*innermost)]).collect())
        });
        let mut addresses = in_kernel.unwrap_or_else(|| vec![self.modules.host_address()]);
        if let Some(pc_override) = self.run.stepping.pc_override.filter(|pc_override| pc_override.slot == slot) {
            addresses.pop();
            addresses.push(pc_override.address);
        }
        addresses
    }

    pub fn program_counter(&self, slot: ThreadSlot) -> u64 {
        self.addresses(slot).pop().unwrap_or_default()
    }

    pub fn registers(&self) -> [u8; REGISTERS_SIZE] {
        let addresses = self.addresses(self.run.inspected);
        let return_value = &self.run.stepping.return_value;
        let mut word = [0; 8];
        word.iter_mut().zip(&return_value.bytes).for_each(|(to, from)| *to = *from);
        let result = u64::from_le_bytes(word);
        let depth = addresses.len() - 1;
        let mut registers = [0; REGISTERS_SIZE];
        for (offset, value) in [
            (RAX, if return_value.is_record { RESULT_ADDRESS } else { result }),
            (RSP, layout::frame_address(depth)),
            (RIP, addresses[depth]),
            (XMM0, result),
        ] {
            registers[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        }
        registers
    }

    /// Reads memory as the inspected thread sees it. The result is short if only part of the range is readable.
    pub fn read(&mut self, address: u64, size: u32) -> Vec<u8> {
        let slice_at = |bytes: &[u8], offset| bytes.iter().skip(offset as usize).take(size as usize).copied().collect();
        let slot = self.run.inspected;
        let result = &self.run.stepping.return_value.bytes;
        if let Some(offset) = address.checked_sub(RESULT_ADDRESS).filter(|&offset| offset < result.len() as u64) {
            return slice_at(result, offset);
        }
        if let Some((depth @ 1.., offset @ RETURN_ADDRESS..)) = layout::frame_at(address) {
            let caller = self.addresses(slot).get(depth - 1).copied().unwrap_or_default();
            return slice_at(&caller.to_le_bytes(), offset - RETURN_ADDRESS);
        }
        let request = Request::Read { thread: self.run.focus.thread_in(slot), address, size };
        let bytes = self.run.launch.as_mut().map(|launch| launch.ask_for_bytes(&request)).unwrap_or_default();
        // gdb aborts if a watched variable has no address, so outside its kernel's launches the address reads as null.
        if bytes.is_empty() && layout::is_in_symbol_table(address) { vec![0; size as usize] } else { bytes }
    }

    pub fn write(&mut self, address: u64, bytes: Vec<u8>) -> Option<()> {
        let launch = self.run.launch.as_mut()?;
        let thread = self.run.focus.thread_in(self.run.inspected);
        matches!(launch.link.ask(&Request::Write { thread, address, bytes }), Ok(Report::Done(true))).then_some(())
    }
}
