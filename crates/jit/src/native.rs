//! Running the code, and reading the state that it leaves.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, FastFormatter};
use lanescope_ir::{Class, Input, Reg};
use memmap2::{Mmap, MmapMut};

use crate::form::Tables;
use crate::frame::{Cell, DEADLINE, Frame, Layout, Place, Pool, STEPS};
use crate::item::Snapshot;
use crate::request::{Guard, Handled, view};
use crate::{Host, Mask, View};

/// How many steps a loop runs before it asks the host again.
const SLICE: u64 = 64 * 1024;

/// A place at which the code stops, and from which the interpreter can go on.
#[derive(Clone, Copy)]
pub struct Point(u32);

#[derive(Clone, Copy)]
pub enum Exit {
    Finished,
    /// All its threads have come to the barrier that ends `block`. The point is the one after that.
    Barrier {
        block: usize,
        next: Point,
    },
    Left(Point),
}

/// Some lanes that stand at one step, with the registers that they need.
pub struct Path<'a> {
    pub block: usize,
    pub step: usize,
    pub lanes: Mask,
    pub values: Vec<(Reg, View<'a>)>,
}

pub(crate) enum Request {
    Guard(Guard),
    Handled(Handled),
    Deadline,
}

pub(crate) struct Stop {
    pub snapshot: Arc<Snapshot>,
    /// After a barrier: the block that ends with it, and the offset of the code that goes on.
    pub barrier: Option<(usize, usize)>,
}

/// What the interpreter needs to know of a block.
pub(crate) struct Start {
    pub snapshot: Arc<Snapshot>,
    pub running: Place,
    /// The blocks at which lanes can be waiting meanwhile, with the cells of those lanes.
    pub parked: Vec<(usize, Cell)>,
}

/// All that the code refers to.
pub(crate) struct Notes {
    pub tables: Tables,
    pub pool: Pool,
    pub layout: Layout,
    pub bookkeeping: [Vec<Cell>; 2],
    pub classes: Vec<Class>,
    pub inputs: Vec<(Input, Cell)>,
    pub requests: Vec<Request>,
    pub stops: Vec<Stop>,
    pub starts: Vec<Option<Start>>,
    /// The offset of the first block's code.
    pub first: usize,
    /// Labels for a listing, in the order of their offsets.
    pub block_offsets: Vec<(usize, String)>,
}

pub struct Code {
    text: Mmap,
    notes: Notes,
}

/// What a request is served with. The code finds `serve` at its start.
#[repr(C)]
struct Call<'a> {
    serve: extern "C" fn(&mut Call, u32) -> u32,
    notes: &'a Notes,
    frame: &'a mut Frame,
    host: &'a mut dyn Host,
    panic: Option<Box<dyn Any + Send>>,
}

/// Gives 0 to make the code leave.
extern "C" fn serve(call: &mut Call, request: u32) -> u32 {
    let Call { notes, frame, host, .. } = call;
    let served = panic::catch_unwind(AssertUnwindSafe(|| match &notes.requests[request as usize] {
        Request::Guard(guard) => guard.serve(frame, &notes.pool, *host).is_some(),
        Request::Handled(step) => step.serve(frame, (&notes.pool, &notes.tables), *host).is_some(),
        Request::Deadline => {
            *frame.at_mut(DEADLINE) = frame.steps() + SLICE;
            host.may_go_on(frame.steps())
        }
    }));
    served.map_err(|panic| call.panic = Some(panic)).unwrap_or(false).into()
}

impl Code {
    /// The pages stop being writable before they become executable.
    pub(crate) fn new(bytes: &[u8], notes: Notes) -> Option<Code> {
        let mut text = MmapMut::map_anon(bytes.len()).ok()?;
        text.copy_from_slice(bytes);
        Some(Code { text: text.make_exec().ok()?, notes })
    }

    /// The instructions in Intel's syntax, under the labels of the IR's basic blocks.
    pub fn disassemble(&self) -> String {
        let mut formatter = FastFormatter::new();
        formatter.options_mut().set_space_after_operand_separator(true);
        formatter.options_mut().set_use_hex_prefix(true);
        let mut labels = self.notes.block_offsets.iter().peekable();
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
        self.notes.layout.frame()
    }

    /// The inputs that the setting has left open, each with its cell for [`Frame::set_input`].
    pub fn inputs(&self) -> &[(Input, i32)] {
        &self.notes.inputs
    }

    /// Makes `frame` forget all windows, and any lanes that have left.
    pub fn reset(&self, frame: &mut Frame) {
        self.notes.bookkeeping.iter().flatten().for_each(|&cell| *frame.at_mut(cell) = Mask::default().0);
    }

    /// Makes it forget only the lanes.
    pub fn clear_lanes(&self, frame: &mut Frame) {
        self.notes.bookkeeping[0].iter().for_each(|&cell| *frame.at_mut(cell) = Mask::default().0);
    }

    /// Runs the group from the start, or from the point after a barrier.
    ///
    /// # Safety
    /// The processor has the target's instructions. `frame` is this code's, and its lanes were cleared if the code has left it.
    /// `shared` and the frame's stack are as large as the setting says. Every window that a host has given since the
    /// last reset is still valid.
    #[inline]
    pub unsafe fn run(&self, frame: &mut Frame, from: Option<Point>, shared: *mut u8, host: &mut dyn Host) -> Exit {
        type Entry = extern "C" fn(*mut u8, *const u8, *mut u8, *mut Call, *const u8) -> u32;
        let resumed = from.and_then(|Point(stop)| self.notes.stops[stop as usize].barrier);
        if resumed.is_none() {
            *frame.at_mut(STEPS) = 0u64;
            *frame.at_mut(DEADLINE) = SLICE;
        }
        let middle = frame.middle();
        let start = resumed.map_or(self.notes.first, |(_, offset)| offset);
        let mut call = Call { serve, notes: &self.notes, frame, host, panic: None };
        // SAFETY: the text starts with a function of this type, which checks each access to the kernel's memory.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.text.as_ptr()) };
        let stop = entry(middle, self.notes.pool.start(), shared, &raw mut call, self.text[start..].as_ptr());
        if let Some(panic) = call.panic {
            panic::resume_unwind(panic);
        }
        match self.notes.stops.get(stop as usize) {
            None => Exit::Finished,
            Some(Stop { barrier: Some((block, _)), .. }) => Exit::Barrier { block: *block, next: Point(stop) },
            Some(_) => Exit::Left(Point(stop)),
        }
    }

    /// All the lanes that have not exited. Those that were running come last.
    pub fn paths<'a>(&'a self, frame: &'a Frame, Point(stop): Point) -> Vec<Path<'a>> {
        let Notes { stops, starts, pool, tables, classes, .. } = &self.notes;
        let path = |snapshot: &Snapshot, lanes: Mask| {
            let values =
                snapshot.forms.iter().map(|&(reg, form)| (reg, view(form, classes[reg.index()], frame, tables)));
            Path { block: snapshot.block, step: snapshot.step, lanes, values: values.collect() }
        };
        let snapshot = &stops[stop as usize].snapshot;
        let Some(start) = &starts[snapshot.block] else { return Vec::new() };
        let parked = start.parked.iter().map(|&(block, cell)| (block, Mask(*frame.at(cell))));
        let parked = parked.filter(|(_, lanes)| !lanes.is_empty());
        let parked = parked.filter_map(|(block, lanes)| Some(path(&starts[block].as_ref()?.snapshot, lanes)));
        parked.chain([path(snapshot, pool.lanes(start.running, frame))]).collect()
    }
}
