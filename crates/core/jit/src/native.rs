//! Running the code, and reading the state that it leaves.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, FastFormatter};
use lanescope_ir::{BlockId, Class, Input, InstId, Reg};
use memmap2::{Mmap, MmapMut};

use crate::form::Tables;
use crate::frame::{DEADLINE, Frame, FrameLayout, FrameOffset, INST_COUNT, Location, Pool};
use crate::item::Snapshot;
use crate::request::{Guard, HostInst, view};
use crate::{Host, Mask, View};

/// How many instructions a loop runs before it asks the host again.
const DEADLINE_INTERVAL: u64 = 64 * 1024;

/// A place at which the code stops, and from which the interpreter can continue.
#[derive(Clone, Copy)]
pub struct ResumePoint(u32);

#[derive(Clone, Copy)]
pub enum Exit {
    Finished,
    /// All the group's threads have come to the barrier that ends `block`. `next` is the point after it.
    Barrier {
        block: BlockId,
        next: ResumePoint,
    },
    Deoptimized(ResumePoint),
}

/// Lanes that are at the same instruction, with their live registers.
pub struct Path<'a> {
    pub block: BlockId,
    pub inst: InstId,
    pub lanes: Mask,
    pub values: Vec<(Reg, View<'a>)>,
}

pub(crate) enum Request {
    Guard(Guard),
    Interpret(HostInst),
    Deadline,
}

pub(crate) struct ExitPoint {
    pub snapshot: Arc<Snapshot>,
    /// After a barrier: the block that ends with it, and the offset of the code that continues.
    pub barrier: Option<(BlockId, usize)>,
}

/// What the interpreter needs to know of a block.
pub(crate) struct BlockInfo {
    pub snapshot: Arc<Snapshot>,
    pub running: Location,
    /// The blocks at which lanes can be parked while this one runs, with the cells of their masks.
    pub parked: Vec<(BlockId, FrameOffset)>,
}

/// The side tables of the machine code.
pub(crate) struct Metadata {
    pub tables: Tables,
    pub pool: Pool,
    pub layout: FrameLayout,
    pub bookkeeping: [Vec<FrameOffset>; 2],
    pub classes: Vec<Class>,
    pub inputs: Vec<(Input, FrameOffset)>,
    pub requests: Vec<Request>,
    pub exit_points: Vec<ExitPoint>,
    pub block_infos: Vec<Option<BlockInfo>>,
    /// The offset of the first block's code.
    pub first: usize,
    /// Labels for a listing, in the order of their offsets.
    pub block_offsets: Vec<(usize, String)>,
}

pub struct Code {
    text: Mmap,
    metadata: Metadata,
}

/// What the callback needs. The machine code finds `serve` at offset 0.
#[repr(C)]
struct CallbackContext<'a> {
    serve: extern "C" fn(&mut CallbackContext, u32) -> u32,
    metadata: &'a Metadata,
    frame: &'a mut Frame,
    host: &'a mut dyn Host,
    panic: Option<Box<dyn Any + Send>>,
}

/// The callback from the machine code. Returns 0 to make the code deoptimise.
extern "C" fn serve(context: &mut CallbackContext, request: u32) -> u32 {
    let CallbackContext { metadata, frame, host, .. } = context;
    let served = panic::catch_unwind(AssertUnwindSafe(|| match &metadata.requests[request as usize] {
        Request::Guard(guard) => guard.serve(frame, &metadata.pool, *host).is_some(),
        Request::Interpret(inst) => inst.serve(frame, &metadata.pool, &metadata.tables, *host).is_some(),
        Request::Deadline => {
            *frame.at_mut(DEADLINE) = frame.inst_count() + DEADLINE_INTERVAL;
            host.may_continue(frame.inst_count())
        }
    }));
    match served {
        Ok(goes_on) => goes_on.into(),
        // A panic must not unwind through the machine code, so `Code::run` resumes it.
        Err(panic) => {
            context.panic = Some(panic);
            0
        }
    }
}

impl Code {
    /// The pages stop being writable before they become executable.
    pub(crate) fn new(bytes: &[u8], metadata: Metadata) -> Option<Code> {
        let mut text = MmapMut::map_anon(bytes.len()).ok()?;
        text.copy_from_slice(bytes);
        Some(Code { text: text.make_exec().ok()?, metadata })
    }

    /// The instructions in Intel's syntax, under the labels of the IR's basic blocks.
    pub fn disassemble(&self) -> String {
        let mut formatter = FastFormatter::new();
        formatter.options_mut().set_space_after_operand_separator(true);
        formatter.options_mut().set_use_hex_prefix(true);
        let mut labels = self.metadata.block_offsets.iter().peekable();
        let mut listing = String::new();
        for instruction in Decoder::new(64, &self.text, DecoderOptions::NONE) {
            while let Some((_, label)) = labels.next_if(|&&(offset, _)| offset as u64 <= instruction.ip()) {
                listing += &format!("{label}:\n");
            }
            listing += &format!("{:6x}  ", instruction.ip());
            formatter.format(&instruction, &mut listing);
            listing.push('\n');
        }
        listing
    }

    pub fn frame(&self) -> Frame {
        self.metadata.layout.frame()
    }

    /// The inputs that the assumptions have left open, each with its cell for [`Frame::set_input`].
    pub fn inputs(&self) -> &[(Input, i32)] {
        &self.metadata.inputs
    }

    /// Makes `frame` forget all windows, and any lanes that a deoptimisation has left in it.
    pub fn reset(&self, frame: &mut Frame) {
        self.metadata.bookkeeping.iter().flatten().for_each(|&cell| *frame.at_mut(cell) = Mask::default().0);
    }

    /// Makes `frame` forget the lanes that a deoptimisation has left in it, and keep its windows.
    pub fn clear_lanes(&self, frame: &mut Frame) {
        self.metadata.bookkeeping[0].iter().for_each(|&cell| *frame.at_mut(cell) = Mask::default().0);
    }

    /// Runs the group from the start, or from the point after a barrier.
    ///
    /// # Safety
    /// The processor has the target's instructions. `frame` is this code's, and its lanes have been cleared since any
    /// deoptimisation. `shared` and the frame's stack are as large as the assumptions say. Every window that a host has
    /// given since the last reset is still valid.
    #[inline]
    pub unsafe fn run(
        &self,
        frame: &mut Frame,
        from: Option<ResumePoint>,
        shared: *mut u8,
        host: &mut dyn Host,
    ) -> Exit {
        type EntryFn = extern "C" fn(*mut u8, *const u8, *mut u8, *mut CallbackContext, *const u8) -> u32;
        let resumed = from.and_then(|ResumePoint(stop)| self.metadata.exit_points[stop as usize].barrier);
        if resumed.is_none() {
            *frame.at_mut(INST_COUNT) = 0u64;
            *frame.at_mut(DEADLINE) = DEADLINE_INTERVAL;
        }
        let middle = frame.middle();
        let start = resumed.map_or(self.metadata.first, |(_, offset)| offset);
        let mut context = CallbackContext { serve, metadata: &self.metadata, frame, host, panic: None };
        // SAFETY: the text starts with a function of this type, which checks each access to the kernel's memory.
        let entry = unsafe { std::mem::transmute::<*const u8, EntryFn>(self.text.as_ptr()) };
        let stop = entry(middle, self.metadata.pool.start(), shared, &raw mut context, self.text[start..].as_ptr());
        if let Some(panic) = context.panic {
            panic::resume_unwind(panic);
        }
        match self.metadata.exit_points.get(stop as usize) {
            None => Exit::Finished,
            Some(ExitPoint { barrier: Some((block, _)), .. }) => {
                Exit::Barrier { block: *block, next: ResumePoint(stop) }
            }
            Some(_) => Exit::Deoptimized(ResumePoint(stop)),
        }
    }

    /// All the lanes that have not exited. The path that was running comes last.
    pub fn paths<'a>(&'a self, frame: &'a Frame, ResumePoint(stop): ResumePoint) -> Vec<Path<'a>> {
        let Metadata { exit_points, block_infos, pool, tables, classes, .. } = &self.metadata;
        let path = |snapshot: &Snapshot, lanes: Mask| {
            let values =
                snapshot.forms.iter().map(|&(reg, form)| (reg, view(form, classes[reg.index()], frame, tables)));
            Path { block: snapshot.block, inst: snapshot.inst, lanes, values: values.collect() }
        };
        let snapshot = &exit_points[stop as usize].snapshot;
        let Some(start) = &block_infos[snapshot.block] else { return Vec::new() };
        let parked = start.parked.iter().map(|&(block, cell)| (block, Mask(*frame.at(cell))));
        let parked = parked.filter(|(_, lanes)| !lanes.is_empty());
        let parked = parked.filter_map(|(block, lanes)| Some(path(&block_infos[block].as_ref()?.snapshot, lanes)));
        parked.chain([path(snapshot, pool.lanes(start.running, frame))]).collect()
    }
}
