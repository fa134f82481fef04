//! Instructions and labels, over iced's encoder.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register, RoundingControl};

use crate::frame::{FrameOffset, Location};

// These registers keep their values throughout, and across calls.
pub const FRAME: Register = Register::RBX;
pub const POOL: Register = Register::RBP;
pub const CONTEXT: Register = Register::R13;
pub const SHARED: Register = Register::R14;
pub const INST_COUNT: Register = Register::R15;

#[derive(Clone, Copy)]
pub struct Memory {
    pub base: Register,
    pub index: Option<(Register, u32)>,
    pub offset: i32,
}

impl Memory {
    pub fn by(self, index: Register, scale: u32) -> Memory {
        Memory { index: Some((index, scale)), ..self }
    }

    pub fn plus(self, bytes: i32) -> Memory {
        Memory { offset: self.offset + bytes, ..self }
    }
}

pub fn at(base: Register, offset: i32) -> Memory {
    Memory { base, index: None, offset }
}

pub fn cell(cell: FrameOffset) -> Memory {
    at(FRAME, cell)
}

pub fn location(location: Location) -> Memory {
    match location {
        Location::Frame(offset) => at(FRAME, offset),
        Location::Pool(offset) => at(POOL, offset),
    }
}

/// The last four variants are not operands of their own, but modify the instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Memory(Memory),
    Byte(u8),
    Word(u32),
    /// A word that is extended to 64 bits.
    Signed(i32),
    Long(u64),
    Broadcast,
    Masked(Register),
    Zeroing,
    Rounding(RoundingControl),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Operand::Register(register)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Operand::Memory(memory)
    }
}

/// `emit!(assembler, Code_name, operands..)`
macro_rules! emit {
    ($assembler:expr, $code:ident $(, $operand:expr)*) => {
        emit!($assembler, (iced_x86::Code::$code) $(, $operand)*)
    };
    ($assembler:expr, ($code:expr) $(, $operand:expr)*) => {{
        let code = $code;
        let operands = [$($crate::x86::assembler::Operand::from($operand)),*];
        $assembler.emit(code, &operands)
    }};
}
pub(super) use emit;

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    encoder: Encoder,
    size: usize,
    labels: Vec<usize>,
    /// The offset of the end of each jump, with its target.
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub fn new() -> Self {
        Assembler { encoder: Encoder::new(64), size: 0, labels: Vec::new(), jumps: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.size;
    }

    pub fn here(&mut self) -> Label {
        self.labels.push(self.size);
        Label(self.labels.len() - 1)
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand]) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        let mut position = 0;
        for &operand in operands {
            let kind = match operand {
                Operand::Register(register) => {
                    instruction.set_op_register(position, register);
                    OpKind::Register
                }
                Operand::Memory(Memory { base, index, offset }) => {
                    let (index, scale) = index.unwrap_or((Register::None, 1));
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale);
                    instruction.set_memory_displacement64(offset as u64);
                    instruction.set_memory_displ_size(1);
                    OpKind::Memory
                }
                Operand::Byte(value) => {
                    instruction.set_immediate8(value);
                    OpKind::Immediate8
                }
                Operand::Word(value) => {
                    instruction.set_immediate32(value);
                    OpKind::Immediate32
                }
                Operand::Signed(value) => {
                    instruction.set_immediate32to64(value.into());
                    OpKind::Immediate32to64
                }
                Operand::Long(value) => {
                    instruction.set_immediate64(value);
                    OpKind::Immediate64
                }
                modifier => {
                    match modifier {
                        Operand::Masked(mask) => instruction.set_op_mask(mask),
                        Operand::Rounding(rounding) => instruction.set_rounding_control(rounding),
                        Operand::Zeroing => instruction.set_zeroing_masking(true),
                        _ => instruction.set_is_broadcast(true),
                    }
                    continue;
                }
            };
            instruction.set_op_kind(position, kind);
            position += 1;
        }
        self.encode(&instruction);
    }

    /// Emits a jump or a call. `code` must have a 32-bit displacement.
    pub fn jump(&mut self, code: Code, target: Label) {
        self.encode(&Instruction::with_branch(code, 0).expect("it is a branch"));
        self.jumps.push((self.size, target));
    }

    fn encode(&mut self, instruction: &Instruction) {
        let encoded = self.encoder.encode(instruction, 0);
        self.size += encoded.unwrap_or_else(|error| panic!("cannot encode {:?}: {error}", instruction.code()));
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.encoder.take_buffer();
        for (end, Label(label)) in self.jumps {
            bytes[end - 4..end].copy_from_slice(&(self.labels[label] as i32 - end as i32).to_le_bytes());
        }
        bytes
    }
}
