//! Reads and writes a stopped thread's state: its memory, its registers, and the synthetic memory of [`layout`] through
//! which a debugger sees registers.

use lanescope_debug_protocol::{CodeLocation, Machine, Thread};
use lanescope_debuginfo::layout::{self, BUILT_INS_ADDRESS, Content, Layout};
use lanescope_engine::{StackFrame, Stepper, ThreadId, WARP, coordinates};
use lanescope_ir::{Reg, Space, Storage, address};

use crate::timeline::Edit;

/// gdb's numbers for the registers of x86-64 that mean something here.
const STACK_POINTER: u64 = 7;
const PROGRAM_COUNTER: u64 = 16;

/// A module as the debugger has described it.
#[derive(Default)]
pub struct Module {
    pub number: u32,
    pub layout: Layout,
}

impl Module {
    /// Where the instruction is that `frame` is at.
    pub fn locate(&self, frame: &StackFrame) -> CodeLocation {
        CodeLocation { module: self.number, offset: frame.position.offset }
    }
}

/// A module's layout, with the addresses that its variables have in one launch.
pub struct Symbols<'a> {
    pub module: &'a Module,
    pub variable: &'a dyn Fn(&str) -> Option<u64>,
}

pub struct View<'a> {
    stepper: &'a mut Stepper,
    symbols: &'a Symbols<'a>,
    thread: ThreadId,
    /// The thread's innermost frame, if it runs next. Otherwise the frame must be searched for.
    innermost: Option<StackFrame>,
    /// Whether anything has been read that may differ between the threads of a block.
    pub is_thread_dependent: bool,
}

pub fn engine_id(Thread { block, rank }: Thread) -> ThreadId {
    ThreadId { block, rank }
}

/// Copies as much as fits from `offset` in `source`, and says how much that is.
fn copy(source: &[u8], offset: u64, target: &mut [u8]) -> usize {
    let source = source.get(offset as usize..).unwrap_or_default();
    let size = source.len().min(target.len());
    target[..size].copy_from_slice(&source[..size]);
    size
}

impl<'a> View<'a> {
    pub fn new(stepper: &'a mut Stepper, symbols: &'a Symbols<'a>, thread: Thread) -> Self {
        let innermost = stepper.upcoming().filter(|next| next.includes(engine_id(thread))).map(|next| next.call);
        View { stepper, symbols, thread: engine_id(thread), innermost, is_thread_dependent: false }
    }

    /// Fills as much of `bytes` as can be read, and says how much that is.
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            match self.read_part(address.wrapping_add(done as u64), &mut bytes[done..]) {
                Some(size @ 1..) => done += size,
                _ => break,
            }
        }
        done
    }

    fn read_part(&mut self, address: u64, bytes: &mut [u8]) -> Option<usize> {
        if let Some(offset) = address.checked_sub(BUILT_INS_ADDRESS) {
            return Some(copy(&self.built_in(offset / 4)?.to_le_bytes(), offset % 4, bytes));
        }
        self.is_thread_dependent = true;
        if let Some((frame, content, offset)) = self.slot(address) {
            return Some(copy(&self.contents(&frame, content)?, offset, bytes));
        }
        if let Some(offset) = address.checked_sub(layout::symbol_table_address(self.symbols.module.number)) {
            let symbol = self.symbols.module.layout.symbols.get(offset as usize / 8)?;
            return Some(copy(&self.address_of(symbol)?.to_le_bytes(), offset % 8, bytes));
        }
        match self.stepper.read(self.thread, address, bytes) {
            // Global memory can be read even through a thread that has not started or has exited.
            0 => {
                let allocation = self.stepper.launch().memory.find(address)?;
                let offset = address - allocation.address();
                let size = bytes.len().min((allocation.size() - offset) as usize);
                allocation.read(offset, &mut bytes[..size]).ok().map(|()| size)
            }
            size => Some(size),
        }
    }

    /// The edits that make `bytes` appear at `address`.
    pub fn edits(&mut self, address: u64, bytes: &[u8]) -> Option<Vec<Edit>> {
        let thread = self.thread;
        let Some((frame, content, offset)) = self.slot(address) else {
            return Some(vec![Edit::Memory { thread, address, bytes: bytes.to_vec() }]);
        };
        let Content::Value(name) = content else { return None };
        let registers = match self.storage(&frame, name)? {
            Storage::Registers(registers) => registers,
            storage => {
                let address = self.address_in(&frame, storage)? + offset;
                return Some(vec![Edit::Memory { thread, address, bytes: bytes.to_vec() }]);
            }
        };
        let mut value = self.registers(&frame, registers)?;
        value.get_mut(offset as usize..offset as usize + bytes.len())?.copy_from_slice(bytes);
        let edit = |(&register, part): (&Reg, &[u8])| {
            let mut value = [0; 8];
            copy(part, 0, &mut value);
            Edit::Register { thread, frame, register, value: u64::from_le_bytes(value) }
        };
        Some(registers.iter().zip(value.chunks(value.len() / registers.len())).map(edit).collect())
    }

    /// The bytes of a register or a parameter of the call at `depth`.
    pub fn value(&mut self, depth: u32, name: &str) -> Option<Vec<u8>> {
        let frame = self.frame(depth)?;
        self.named_value(&frame, name)
    }

    fn frame(&self, depth: u32) -> Option<StackFrame> {
        let search = || self.stepper.thread(self.thread)?.1.into_iter().find(|frame| frame.depth == depth);
        self.innermost.filter(|frame| frame.depth == depth).or_else(search)
    }

    /// Resolves an address in a synthetic frame to the real frame, the content of the slot there, and the offset in
    /// that slot.
    fn slot(&self, address: u64) -> Option<(StackFrame, &'a Content, u64)> {
        let (depth, offset) = layout::frame_at(address)?;
        let frame = self.frame(depth as u32)?;
        let (slot, content) = self.symbols.module.layout.content(frame.position.offset, offset)?;
        Some((frame, content, offset - u64::from(slot.offset)))
    }

    fn contents(&mut self, frame: &StackFrame, content: &Content) -> Option<Vec<u8>> {
        match content {
            Content::Value(name) => self.named_value(frame, name),
            Content::Address(name) => Some(self.address_in(frame, self.storage(frame, name)?)?.to_le_bytes().into()),
        }
    }

    fn named_value(&mut self, frame: &StackFrame, name: &str) -> Option<Vec<u8>> {
        /// The engine does not say how large a parameter in memory is, and reading stops where memory does.
        const MAX_SIZE: usize = 1 << 16;
        match self.storage(frame, name)? {
            Storage::Registers(registers) => self.registers(frame, registers),
            storage => {
                let address = self.address_in(frame, storage)?;
                let mut bytes = vec![0; MAX_SIZE];
                let size = self.stepper.read(self.thread, address, &mut bytes);
                bytes.truncate(size);
                Some(bytes)
            }
        }
    }

    fn storage(&self, frame: &StackFrame, name: &str) -> Option<&Storage> {
        let (_, symbols) = self.stepper.launch().program.function(frame.function);
        Some(&symbols[symbols.binary_search_by(|symbol| symbol.name.as_str().cmp(name)).ok()?].storage)
    }

    fn registers(&self, frame: &StackFrame, registers: &[Reg]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for &register in registers {
            let (value, class) = self.stepper.register(self.thread, frame, register)?;
            bytes.extend(&value.to_le_bytes()[..class.bytes() as usize]);
        }
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    fn address_in(&self, frame: &StackFrame, storage: &Storage) -> Option<u64> {
        match *storage {
            Storage::Frame(offset) => Some(address::generic(Space::Local, (frame.frame_base + offset).into())),
            Storage::Parameter(offset) => Some(address::PARAMETER_WINDOW + u64::from(offset)),
            Storage::Registers(_) => None,
        }
    }

    fn address_of(&self, symbol: &String) -> Option<u64> {
        let program = &self.stepper.launch().program;
        let dynamic = self.symbols.module.layout.dynamic_shared.contains(symbol).then(|| program.dynamic_shared_base());
        let variable = program.shared_variables().iter().find(|variable| variable.name == *symbol);
        let shared = variable.map(|variable| variable.offset).or(dynamic);
        shared.map(|offset| address::generic(Space::Shared, offset.into())).or_else(|| (self.symbols.variable)(symbol))
    }

    /// One word of the [`layout::BUILT_INS`].
    fn built_in(&mut self, word: u64) -> Option<u32> {
        let launch = self.stepper.launch();
        self.is_thread_dependent |= word < 3;
        let triple = match word / 3 {
            0 => coordinates(self.thread.rank.into(), launch.block),
            1 => coordinates(self.thread.block, launch.grid),
            2 => launch.block,
            3 => launch.grid,
            _ => return (word == 12).then_some(WARP as u32),
        };
        Some(triple[word as usize % 3])
    }
}

impl Machine for View<'_> {
    fn register(&mut self, number: u64) -> Option<u64> {
        let frame = self.innermost?;
        match number {
            STACK_POINTER => Some(layout::frame_address(frame.depth as usize)),
            PROGRAM_COUNTER => {
                Some(layout::module_address(self.symbols.module.number) + u64::from(frame.position.offset))
            }
            _ => None,
        }
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        (View::read(self, address, bytes) == bytes.len()).then_some(())
    }
}
