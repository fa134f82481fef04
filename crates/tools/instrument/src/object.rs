//! Values in registers and memory, and the code that loads them.
//!
//! A loaded integer is extended to 64 bits, and a loaded float is converted to a double.

use std::ops::Range;

use lanescope_debuginfo::{Member, TypeId};
use lanescope_ptx as ptx;

use crate::Result;
use crate::code::Code;
use crate::types::{Scalar, TypeTable};

#[derive(Clone)]
pub struct Object {
    pub ty: TypeId,
    pub storage: Storage,
    /// The offset in bytes from the start of the storage.
    pub offset: i64,
    /// The alignment that the object's address is known to have. It is less than 8 in a packed struct.
    pub alignment: u64,
    /// The bit range of a bit field.
    pub bits: Option<Range<u64>>,
}

#[derive(Clone)]
pub enum Storage {
    Register(String, ptx::Type),
    /// Memory at the generic address in this register.
    Memory(String),
    /// A parameter by name, or an address in a kernel's parameter space.
    Parameter(String),
    Constant(u64),
    /// A value that is split over several locations, each with its size in bytes.
    Pieces(Vec<(Storage, u32)>),
    /// A value that is not available, with the reason.
    Missing(String),
}

impl Object {
    pub fn new(ty: TypeId, storage: Storage) -> Self {
        Object { ty, storage, offset: 0, alignment: 8, bits: None }
    }

    pub fn part(&self, ty: TypeId, offset: u64) -> Self {
        Object {
            offset: self.offset.wrapping_add_unsigned(offset),
            alignment: self.alignment,
            ..Object::new(ty, self.storage.clone())
        }
    }

    pub fn member(&self, member: &Member, types: &TypeTable) -> Self {
        let alignment = 1 << (self.alignment | types.all.size(self.ty).unwrap_or(0)).trailing_zeros();
        Object { bits: member.bits.clone(), alignment, ..self.part(member.ty, member.offset) }
    }
}

impl Code<'_, '_> {
    /// Loads the object's bits, sign-extended if `scalar` is signed and otherwise zero-extended.
    pub fn integer(&mut self, object: &Object, scalar: Scalar) -> Result<String> {
        let bits = object.bits.clone().unwrap_or(0..8 * scalar.size());
        let first = bits.start / 8;
        let end = bits.end.div_ceil(8);
        let offset = object.offset.wrapping_add_unsigned(first);
        let size = (end - first).clamp(1, 8);
        let bytes = match &object.storage {
            Storage::Memory(base) if object.alignment < size => self.load_bytewise("", base, offset, size),
            Storage::Parameter(base) if object.alignment < size => self.load_bytewise(".param", base, offset, size),
            storage => self.bytes(storage, offset, size)?,
        };
        Ok(self.extend(&bytes, bits.start % 8, bits.end - bits.start, scalar.is_signed()))
    }

    pub fn extend(&mut self, value: &str, first: u64, width: u64, is_signed: bool) -> String {
        let mnemonic = if is_signed { "bfe.s64" } else { "bfe.u64" };
        if width >= 64 { value.into() } else { self.wide(mnemonic, &[&value, &first, &width]) }
    }

    /// Converts the loaded `bits` of a number of type `scalar` to a double.
    pub fn convert_to_double(&mut self, bits: &str, scalar: Scalar) -> String {
        let single = match scalar {
            Scalar::Float(8) => return bits.into(),
            Scalar::Float(4) => self.compute("b32", "cvt.u32.u64", &[&bits]),
            Scalar::Float(_) => {
                let half = self.compute("b16", "cvt.u16.u64", &[&bits]);
                self.compute("b32", "cvt.f32.f16", &[&half])
            }
            Scalar::Bfloat => {
                let word = self.compute("b32", "cvt.u32.u64", &[&bits]);
                self.compute("b32", "shl.b32", &[&word, &16])
            }
            _ => return self.wide(if scalar.is_signed() { "cvt.rn.f64.s64" } else { "cvt.rn.f64.u64" }, &[&bits]),
        };
        self.wide("cvt.f64.f32", &[&single])
    }

    /// The nearest value that the floating-point type `to` has, as a double again.
    pub fn round(&mut self, value: &str, to: Scalar) -> String {
        if to == Scalar::Float(8) {
            return value.into();
        }
        let single = self.compute("b32", "cvt.rn.f32.f64", &[&value]);
        let bits = match to {
            Scalar::Float(4) => return self.wide("cvt.f64.f32", &[&single]),
            Scalar::Bfloat => {
                // Older targets have no instruction that rounds to bfloat16.
                let odd = self.compute("b32", "bfe.u32", &[&single, &16, &1]);
                let bias = self.compute("b32", "add.u32", &[&odd, &0x7fff]);
                let sum = self.compute("b32", "add.u32", &[&single, &bias]);
                let is_nan = self.compute("pred", "testp.notanumber.f32", &[&single]);
                let rounded = self.compute("b32", "selp.b32", &[&single, &sum, &is_nan]);
                let high = self.compute("b32", "shr.u32", &[&rounded, &16]);
                self.wide("cvt.u64.u32", &[&high])
            }
            _ => {
                let half = self.compute("b16", "cvt.rn.f16.f64", &[&value]);
                self.wide("cvt.u64.u16", &[&half])
            }
        };
        self.convert_to_double(&bits, to)
    }

    /// A register whose low `size` bytes are those at `offset`.
    pub fn bytes(&mut self, storage: &Storage, offset: i64, size: u64) -> Result<String> {
        let whole = match storage {
            Storage::Memory(base) => return Ok(self.load("", base, offset, size)),
            Storage::Parameter(base) => return Ok(self.load(".param", base, offset, size)),
            Storage::Missing(reason) => return Err(reason.clone()),
            Storage::Pieces(pieces) => return self.gather(pieces, offset, size),
            Storage::Constant(value) => self.wide("mov.b64", &[&format!("{value:#x}")]),
            Storage::Register(name, ptx::Type::Pred) => self.wide("selp.b64", &[&1, &0, name]),
            Storage::Register(name, ty) => match 8 * ty.bytes() {
                8 => self.wide("cvt.u64.u8", &[name]),
                64 => self.wide("mov.b64", &[name]),
                128 => {
                    let [low, high] = [(); 2].map(|()| self.register("b64"));
                    self.line(format!("mov.b128 {{{low}, {high}}}, {name};"));
                    return self.gather(
                        &[low, high].map(|half| (Storage::Register(half, ptx::Type::B64), 8)),
                        offset,
                        size,
                    );
                }
                width => {
                    let copy = self.compute(&format!("b{width}"), &format!("mov.b{width}"), &[name]);
                    self.wide(&format!("cvt.u64.u{width}"), &[&copy])
                }
            },
        };
        match offset {
            0 => Ok(whole),
            1..8 => Ok(self.wide("shr.b64", &[&whole, &(8 * offset)])),
            _ => Err("it reads past the end of a value that is in a register".into()),
        }
    }

    fn load(&mut self, space: &str, base: &str, offset: i64, size: u64) -> String {
        if !size.is_power_of_two() || offset % size as i64 != 0 {
            return self.load_bytewise(space, base, offset, size);
        }
        let address = if i32::try_from(offset).is_ok() {
            format!("[{base}+{offset}]")
        } else {
            let start = self.wide("mov.u64", &[&base]);
            format!("[{}]", self.wide("add.s64", &[&start, &offset]))
        };
        self.wide(&format!("ld{space}.u{}", 8 * size), &[&address])
    }

    /// Loads one byte at a time, for a bit field or a member of a packed struct.
    fn load_bytewise(&mut self, space: &str, base: &str, offset: i64, size: u64) -> String {
        let byte = |index| (self.load(space, base, offset.wrapping_add_unsigned(index), 1), index, 1);
        let bytes = (0..size).map(byte).collect();
        self.join(bytes)
    }

    fn gather(&mut self, pieces: &[(Storage, u32)], offset: i64, size: u64) -> Result<String> {
        let mut start = 0;
        let mut parts = Vec::new();
        for (piece, length) in pieces {
            let from = offset.max(start);
            let to = offset.saturating_add_unsigned(size).min(start + i64::from(*length));
            if from < to {
                let count = from.abs_diff(to);
                parts.push((self.bytes(piece, from - start, count)?, from.abs_diff(offset), count));
            }
            start += i64::from(*length);
        }
        let is_whole = parts.iter().map(|part| part.2).sum::<u64>() == size;
        if is_whole { Ok(self.join(parts)) } else { Err("a part of the value has been optimised out".into()) }
    }

    /// Combines `parts` into one register. Each part is a register, a byte offset in the result and a size.
    fn join(&mut self, parts: Vec<(String, u64, u64)>) -> String {
        let place = |whole: String, (part, offset, size): (String, u64, u64)| {
            if offset == 0 { part } else { self.wide("bfi.b64", &[&part, &whole, &(8 * offset), &(8 * size)]) }
        };
        parts.into_iter().fold(String::new(), place)
    }
}
