//! From bytes to instructions. Fields are as in the guide's chapter on microcode formats.

use lanescope_ir::address::{LOCAL_WINDOW, SHARED_WINDOW};

use crate::instruction::{Dpp, EXEC, Location, NULL, Operand, REGISTERS, SCC, Segment, V0, VCC};
use crate::table::{Family, Kind, Opcode, Type};
use crate::{GFX1100, Instruction};

type Result<T> = std::result::Result<T, String>;

/// Source operand codes.
const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const SHARED_BASE: u32 = 235;
const PRIVATE_BASE: u32 = 237;
const DPP16: u32 = 250;
const LITERAL: u32 = 255;
/// The inline float constants, from operand code 240 on: the half-precision bits, and the value. The last is 1 / 2π.
const FLOATS: [(u16, f64); 9] = [
    (0x3800, 0.5),
    (0xb800, -0.5),
    (0x3c00, 1.0),
    (0xbc00, -1.0),
    (0x4000, 2.0),
    (0xc000, -2.0),
    (0x4400, 4.0),
    (0xc400, -4.0),
    (0x3118, f64::from_bits(0x3fc4_5f30_6dc9_c882)),
];

impl Instruction {
    /// Decodes the instruction that `bytes` start with. An error says what the bytes are instead.
    pub fn decode(bytes: &[u8], address: u64) -> Result<Self> {
        let mut decoder = Decoder { bytes, address, words: 1, has_literal: false };
        let mut instruction = decoder.instruction()?;
        instruction.size = 4 * (decoder.words + usize::from(decoder.has_literal)) as u64;
        let all = [&instruction]
            .into_iter()
            .chain(instruction.dual_half.as_deref())
            .flat_map(|inst| inst.results.iter().chain(&inst.sources));
        let is_in_file = |registers: std::ops::Range<u16>| match registers.start {
            SCC => registers.len() == 1,
            first => usize::from(registers.end) <= if first < V0 { 128 } else { REGISTERS },
        };
        if instruction.size > bytes.len() as u64 || !all.map(Operand::registers).all(is_in_file) {
            return Err(format!("a damaged {}", instruction.name()));
        }
        Ok(instruction)
    }
}

struct Decoder<'a> {
    bytes: &'a [u8],
    address: u64,
    /// The instruction's length in 32-bit words, without any literal.
    words: usize,
    has_literal: bool,
}

fn words(count: u16) -> Type {
    Type { kind: Kind::Bits, bits: 32 * count }
}

fn vector(number: u32, ty: Type) -> Operand {
    Operand::register(V0 + number as u16, ty)
}

fn scalar(number: u32, ty: Type) -> Operand {
    Operand::register(number as u16, ty)
}

/// The short encodings have no field to choose a half, so they use the top bit of the register's number.
fn with_short_half(operand: Operand) -> Operand {
    match operand.location {
        Location::Register(number @ 384..) if operand.ty.bits == 16 => {
            Operand { location: Location::Register(number - 128), is_high: [true; 2], ..operand }
        }
        _ => operand,
    }
}

impl Decoder<'_> {
    fn field(&self, first: usize, count: u32) -> u32 {
        let word = self.bytes.as_chunks().0.get(first / 32).map_or(0, |&bytes| u32::from_le_bytes(bytes));
        word >> (first % 32) & u32::MAX >> (32 - count)
    }

    fn flag(&self, bit: usize) -> bool {
        self.field(bit, 1) != 0
    }

    fn signed(&self, first: usize, count: u32) -> i64 {
        i64::from((self.field(first, count) << (32 - count)) as i32 >> (32 - count))
    }

    fn start(&mut self, family: Family, number: u32, words: usize) -> Result<Instruction> {
        self.words = words;
        let unknown = || format!("opcode {number} of {GFX1100}'s {} encoding", format!("{family:?}").to_uppercase());
        Ok(Instruction {
            address: self.address,
            size: 0,
            opcode: Opcode::find(family, number).ok_or_else(unknown)?,
            results: Vec::new(),
            sources: Vec::new(),
            immediate: 0,
            segment: None,
            is_coherent: false,
            is_volatile: false,
            clamps: false,
            scale: 0,
            dpp: None,
            dual_half: None,
        })
    }

    fn source(&mut self, code: u32, ty: Type) -> Result<Operand> {
        let bits = match code {
            0..128 | 253 | 256.. => return Ok(scalar(code, ty)),
            128..=192 => u64::from(code - 128),
            193..=208 => (192 - i64::from(code)) as u64,
            SHARED_BASE if ty.bits == 64 => SHARED_WINDOW,
            PRIVATE_BASE if ty.bits == 64 => LOCAL_WINDOW,
            240..=248 => match (ty.bits, FLOATS[code as usize - 240]) {
                (16, (half, _)) if ty.kind == Kind::Float => half.into(),
                (64, (_, double)) => double.to_bits(),
                (_, (_, double)) => (double as f32).to_bits().into(),
            },
            LITERAL => {
                self.has_literal = true;
                match (ty.bits, ty.kind, self.field(32 * self.words, 32)) {
                    (64, Kind::Float, word) => u64::from(word) << 32,
                    (64, Kind::Signed, word) => word as i32 as u64,
                    (.., word) => word.into(),
                }
            }
            _ => return Err(format!("operand {code} of {GFX1100}")),
        };
        Ok(Operand::new(Location::Constant(if ty.bits == 64 { bits } else { bits & 0xffff_ffff }), ty))
    }

    fn instruction(&mut self) -> Result<Instruction> {
        match self.field(23, 9) {
            0x17d => self.scalar_arithmetic(Family::Sop1, self.field(8, 8)),
            0x17e => self.scalar_arithmetic(Family::Sopc, self.field(16, 7)),
            0x17f => {
                Ok(Instruction { immediate: self.signed(0, 16), ..self.start(Family::Sopp, self.field(16, 7), 1)? })
            }
            0x160..0x17d => self.sopk(),
            0x100..0x160 => self.scalar_arithmetic(Family::Sop2, self.field(23, 7)),
            0xfc..0x100 => self.vector_short(Family::Vop1, self.field(9, 8)),
            0xf8..0xfc => self.vector_short(Family::Vopc, self.field(17, 8)),
            ..0xf8 => self.vector_short(Family::Vop2, self.field(25, 6)),
            0x198 | 0x199 => self.vector_long(Family::Vop3p, self.field(16, 7)),
            _ => match (self.field(26, 6), self.field(16, 10)) {
                (0x32, _) => self.dual(),
                (0x35, number @ ..256) => self.vector_long(Family::Vopc, number),
                (0x35, number @ 256..384) => self.vector_long(Family::Vop2, number - 256),
                (0x35, number @ 384..512) => self.vector_long(Family::Vop1, number - 384),
                (0x35, number) => self.vector_long(Family::Vop3, number),
                (0x36, _) if !self.flag(17) => self.lds(),
                (0x37, _) => self.flat(),
                (0x38, _) => self.start(Family::Buffer, self.field(18, 8), 2),
                (0x3d, _) => self.scalar_load(),
                _ => Err(format!("{GFX1100}'s instruction {:#010x}", self.field(0, 32))),
            },
        }
    }

    fn scalar_arithmetic(&mut self, family: Family, number: u32) -> Result<Instruction> {
        let mut inst = self.start(family, number, 1)?;
        let count = match inst.stem() {
            "getpc" | "sendmsg_rtn" => 0,
            _ => 2 - usize::from(family == Family::Sop1),
        };
        for index in 0..count {
            inst.sources.push(self.source(self.field(8 * index, 8), inst.opcode.source_type(index))?);
        }
        if family != Family::Sopc && !matches!(inst.stem(), "setpc" | "rfe") {
            inst.results.push(scalar(self.field(16, 7), inst.opcode.result));
        }
        Ok(Instruction { immediate: self.field(0, 8).into(), ..inst })
    }

    fn sopk(&mut self) -> Result<Instruction> {
        let mut inst = self.start(Family::Sopk, self.field(23, 5), 1)?;
        let register = scalar(self.field(16, 7), inst.opcode.result);
        let ty = inst.opcode.result;
        inst.immediate = if ty.kind == Kind::Signed { self.signed(0, 16) } else { self.field(0, 16).into() };
        let constant = Operand::new(Location::Constant((inst.immediate as u32).into()), ty);
        (inst.results, inst.sources) = match inst.stem() {
            "version" => (vec![], vec![]),
            "setreg_imm32" => (vec![], vec![self.source(LITERAL, ty)?]),
            stem if ["cmpk", "waitcnt", "setreg"].iter().any(|start| stem.starts_with(start)) => {
                (vec![], vec![register, constant])
            }
            _ => (vec![register], vec![constant]),
        };
        Ok(inst)
    }

    fn scalar_load(&mut self) -> Result<Instruction> {
        let mut inst = self.start(Family::Smem, self.field(18, 8), 2)?;
        if inst.stem() == "load" {
            inst.results = vec![scalar(self.field(6, 7), inst.opcode.result)];
            inst.sources = vec![scalar(2 * self.field(0, 6), Type::PAIR), scalar(self.field(57, 7), Type::WORD)];
        }
        Ok(Instruction { immediate: self.signed(32, 21), is_coherent: self.flag(14), ..inst })
    }

    /// Starts a vector ALU instruction. Comparisons with opcodes from 128 on (`v_cmpx`) write `exec`, and are marked by
    /// an `immediate` of 1.
    fn start_vector(&mut self, family: Family, number: u32, words: usize) -> Result<Instruction> {
        let immediate = i64::from(family == Family::Vopc && number >= 128);
        Ok(Instruction { immediate, ..self.start(family, number - 128 * immediate as u32, words)? })
    }

    /// Decodes the first source. Its code may announce a DPP word, which then names the register and the lane.
    fn first_source(&mut self, inst: &mut Instruction, code: u32) -> Result<Operand> {
        let at = 32 * self.words;
        let ty = inst.opcode.source_type(0);
        inst.dpp = Some(match code {
            DPP8 | DPP8_FETCH_INACTIVE => {
                Dpp::Dpp8 { lanes: self.field(at + 8, 24), reads_inactive: code == DPP8_FETCH_INACTIVE }
            }
            DPP16 => Dpp::Dpp16 {
                control: self.field(at + 8, 9),
                enabled: self.field(at + 24, 8),
                zeroes_missing: self.flag(at + 19),
                reads_inactive: self.flag(at + 18),
            },
            _ => return self.source(code, ty),
        });
        self.words += 1;
        Ok(vector(self.field(at, 8), ty))
    }

    /// Decodes the 32-bit encodings VOP1, VOP2 and VOPC.
    fn vector_short(&mut self, family: Family, number: u32) -> Result<Instruction> {
        let mut inst = self.start_vector(family, number, 1)?;
        let sources =
            [self.first_source(&mut inst, self.field(0, 9))?, vector(self.field(9, 8), inst.opcode.source_type(1))];
        inst.sources.extend(sources.into_iter().take(inst.opcode.arity(number)).map(with_short_half));
        if let Some(Dpp::Dpp16 { .. }) = inst.dpp {
            for (source, bit) in inst.sources.iter_mut().zip([52, 54]) {
                source.is_negated[0] = self.flag(bit);
                source.is_absolute = self.flag(bit + 1);
            }
        }
        self.add_remaining_operands(&mut inst, self.field(17, 8), [VCC.into(); 3])?;
        inst.results.iter_mut().for_each(|result| *result = with_short_half(*result));
        Ok(inst)
    }

    /// Adds the results, and the sources that have no field of their own in the short encodings. `masks` are the
    /// operand codes of a comparison's result, of the carry-out, and of the carry-in or condition.
    fn add_remaining_operands(&mut self, inst: &mut Instruction, result: u32, masks: [u32; 3]) -> Result<()> {
        let stem = inst.stem();
        let ty = inst.opcode.result;
        inst.results.extend(match stem {
            "nop" | "pipeflush" => None,
            "readlane" | "readfirstlane" => Some(scalar(result & 127, ty)),
            _ if inst.is_comparison_into_exec() => Some(Operand::register(EXEC, Type::WORD)),
            _ if inst.opcode.family == Family::Vopc => Some(scalar(masks[0] & 127, Type::WORD)),
            _ if ["pk_", "cvt_pk", "fma_mix"].iter().any(|start| stem.starts_with(start)) => {
                Some(vector(result, Type::WORD))
            }
            _ => Some(vector(result, ty)),
        });
        inst.results.extend(has_carry(inst).then(|| scalar(masks[1], Type::WORD)));
        match stem {
            "fmamk" => inst.sources.insert(1, self.source(LITERAL, ty)?),
            "fmaak" => inst.sources.push(self.source(LITERAL, ty)?),
            _ if inst.sources.len() == 2 && (stem == "cndmask" || stem.ends_with("_ci")) => {
                inst.sources.push(self.source(masks[2], Type::WORD)?)
            }
            _ => {}
        }
        Ok(())
    }

    /// Decodes the 64-bit encodings VOP3 and VOP3P.
    fn vector_long(&mut self, family: Family, number: u32) -> Result<Instruction> {
        let mut inst = self.start_vector(family, number, 2)?;
        // In VOP3SD, the carry-out's field replaces the `abs` and `op_sel` fields.
        let is_plain = !has_carry(&inst);
        let is_packed = family == Family::Vop3p;
        let is_mixed = inst.stem().starts_with("fma_mix");
        for index in 0..inst.opcode.arity(number) {
            let code = self.field(32 + 9 * index, 9);
            let upper = self.flag([59, 60, 14][index]);
            let second = self.flag(8 + index);
            let ty = if is_mixed {
                Type { kind: Kind::Float, bits: if upper { 16 } else { 32 } }
            } else {
                inst.opcode.source_type(index)
            };
            let source =
                if index == 0 && !is_mixed { self.first_source(&mut inst, code)? } else { self.source(code, ty)? };
            inst.sources.push(Operand {
                is_high: [is_plain && self.flag(11 + index), upper],
                is_negated: [self.flag(61 + index), second],
                is_absolute: second && (is_mixed || is_plain && !is_packed),
                ..source
            });
        }
        self.add_remaining_operands(
            &mut inst,
            self.field(0, 8),
            [self.field(0, 8), self.field(8, 7), self.field(50, 9)],
        )?;
        inst.results.iter_mut().take(1).for_each(|result| result.is_high[0] = is_plain && !is_packed && self.flag(14));
        Ok(Instruction { clamps: self.flag(15), scale: if is_packed { 0 } else { self.field(59, 2) }, ..inst })
    }

    fn dual(&mut self) -> Result<Instruction> {
        let opcode_x = self.field(22, 4);
        let opcode_y = self.field(17, 5);
        let first = self.field(56, 8);
        // One result is in an even register, and the other in an odd one.
        let second = self.field(49, 7) << 1 | !first & 1;
        let mut half = |number, at: usize, result| -> Result<_> {
            let mut inst = self.start(Family::Vopd, number, 2)?;
            let sources = [
                self.source(self.field(at, 9), inst.opcode.source)?,
                vector(self.field(at + 9, 8), inst.opcode.source),
            ];
            inst.sources.extend(&sources[..inst.opcode.arity(number)]);
            self.add_remaining_operands(&mut inst, result, [VCC.into(); 3]).map(|()| inst)
        };
        Ok(Instruction { dual_half: Some(half(opcode_y, 32, second)?.into()), ..half(opcode_x, 0, first)? })
    }

    fn lds(&mut self) -> Result<Instruction> {
        let mut inst = self.start(Family::Ds, self.field(18, 8), 2)?;
        let stem = inst.stem();
        let ty = inst.opcode.result;
        let has = |part| stem.contains(part);
        let data = if has("load") || has("swizzle") {
            0
        } else {
            1 + usize::from(has("2addr") || has("cmpstore") || has("mskor"))
        };
        inst.sources.push(vector(self.field(32, 8), Type::WORD));
        inst.sources.extend([40, 48].into_iter().take(data).map(|at| vector(self.field(at, 8), words(ty.words()))));
        if has("load") || has("rtn") || has("swizzle") || has("permute") {
            inst.results.push(vector(self.field(56, 8), words(ty.words() << u16::from(has("2addr")))));
        }
        Ok(Instruction { immediate: self.field(0, 16).into(), ..inst })
    }

    fn flat(&mut self) -> Result<Instruction> {
        let mut inst = self.start(Family::Flat, self.field(18, 7), 2)?;
        let segment = *[Segment::Flat, Segment::Scratch, Segment::Global]
            .get(self.field(16, 2) as usize)
            .ok_or("a fourth segment")?;
        let stem = inst.stem();
        let size = inst.opcode.result.words();
        let base = self.field(48, 7);
        let has_base = segment != Segment::Flat && base != u32::from(NULL);
        inst.sources.push(match segment {
            Segment::Scratch if !self.flag(55) => Operand::register(NULL, Type::WORD),
            _ => {
                vector(self.field(32, 8), if has_base || segment == Segment::Scratch { Type::WORD } else { Type::PAIR })
            }
        });
        inst.sources.extend(
            (!stem.starts_with("load"))
                .then(|| vector(self.field(40, 8), words(size << u16::from(stem.ends_with("cmpswap"))))),
        );
        let base_type = if segment == Segment::Scratch { Type::WORD } else { Type::PAIR };
        inst.sources.push(scalar(if has_base { base } else { NULL.into() }, base_type));
        let has_result = stem.starts_with("load") || stem.starts_with("atomic") && self.flag(14);
        inst.results.extend(has_result.then(|| vector(self.field(56, 8), words(size))));
        let immediate = if segment == Segment::Flat { self.field(0, 12).into() } else { self.signed(0, 13) };
        Ok(Instruction {
            immediate,
            segment: Some(segment),
            is_coherent: self.flag(14),
            is_volatile: self.flag(13),
            ..inst
        })
    }
}

fn has_carry(inst: &Instruction) -> bool {
    inst.stem().contains("_co") || inst.stem() == "div_scale" || inst.stem() == "mad" && inst.opcode.result.bits == 64
}
