//! The records of one ring, spelled as the vendor's reader spells them.

use std::io::Write;
use std::mem;

use super::print;
use crate::bytes::{Cause, Cursor};
use crate::specifier::Style;
use crate::{Detail, Element, Origin, Record, Sink, Tensor};

const PRINT: u32 = 1;
const TENSOR: u32 = 2;
const SHAPE: u32 = 3;
const ASSERT: u32 = 4;
const TIMESTAMP: u32 = 6;
const SIMT_PRINT: u32 = 0xf0f0_0f0f;
const SIMT_ASSERT: u32 = 0xf0e0_0f0e;

const POSITIONS: [&str; 9] = ["GM", "UB", "L1", "L0A", "L0B", "L0C", "BIAS", "FIXBUF", "REG"];
/// A shape that wants more elements than this beyond the data is ignored.
const MAX_MISSING: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Core {
    Cube,
    Vector,
    Simt,
}

pub struct Records {
    core: Core,
    /// The shape that a shape record has set for the next tensor.
    shape: Vec<u64>,
    text: Vec<u8>,
}

fn origin(block: u32) -> Origin {
    Origin { block: Some([block, 0, 0]), thread: None }
}

impl Records {
    pub fn new(core: Core) -> Self {
        Records { core, shape: Vec::new(), text: Vec::new() }
    }

    pub fn decode(&mut self, kind: u32, mut body: Cursor, offset: u64, sink: &mut dyn Sink) -> Result<(), Cause> {
        self.text.clear();
        let origin = match kind {
            PRINT | ASSERT => origin(body.u32s::<2>()?[0]),
            SIMT_PRINT | SIMT_ASSERT => {
                let block = body.u32s()?;
                let thread = body.u32s()?;
                let _ = body.take(16)?;
                Origin { block: Some(block), thread: Some(thread) }
            }
            SHAPE => return shape(&mut body).map(|shape| self.shape = shape),
            TENSOR => return self.tensor(body, offset, sink),
            TIMESTAMP => return self.timestamp(body, sink),
            0 | 5 | 7 => {
                sink.warning(offset, &format!("a record of type {kind} has no text, and is left out"));
                return Ok(());
            }
            _ => return Err(format!("no record has type {kind:#x}").into()),
        };
        if let Some(warning) = print::write(body, &mut self.text)? {
            sink.warning(offset, &warning);
        }
        let detail = if matches!(kind, PRINT | SIMT_PRINT) { Detail::Print(None) } else { Detail::Assert(None) };
        sink.record(&Record { origin, detail, text: &self.text });
        Ok(())
    }

    fn timestamp(&mut self, mut body: Cursor, sink: &mut dyn Sink) -> Result<(), Cause> {
        let tag = body.u32()?;
        let block = body.u16()?;
        let spare = body.u16()?;
        let ticks = body.u64()?;
        let pc = body.u64()?;
        let entry = body.u64()?;
        _ = writeln!(
            self.text,
            "descId is {tag}, rsv is {spare}, timeStamp is {ticks}, pcPtr is {pc}, entry is {entry}."
        );
        let label = tag.to_string();
        let detail = Detail::Timestamp { label: label.as_bytes(), ticks };
        sink.record(&Record { origin: origin(block.into()), detail, text: &self.text });
        Ok(())
    }

    fn tensor(&mut self, mut body: Cursor, offset: u64, sink: &mut dyn Sink) -> Result<(), Cause> {
        let [address, code, tag, _] = body.u32s()?;
        let position = body.u16()?;
        let block = body.u16()?;
        let own_shape = shape(&mut body)?;
        let size = body.u32s::<2>()?[1] as usize;
        let Some(element) = element(code) else {
            sink.warning(offset, &format!("a tensor of unknown data type {code} is left out"));
            return Ok(());
        };
        let name = tag.to_string();
        let earlier_shape = mem::take(&mut self.shape);
        let shape = if own_shape.is_empty() { earlier_shape } else { own_shape };
        let data = body.0.get(..size).filter(|_| size > 0).unwrap_or(body.0);
        let mut tensor = Tensor { name: name.as_bytes(), element, shape: &shape, data };
        let count = tensor.values().len() as u64;
        let capacity = tensor.capacity();
        if element == Element::F64 {
            sink.warning(offset, "the vendor's reader would leave out this tensor of doubles");
        }
        if size > data.len() {
            sink.warning(offset, &format!("the record holds {} of the tensor's {size} bytes", data.len()));
        }
        if capacity == 0 || capacity > count + MAX_MISSING {
            sink.warning(offset, &format!("{count} elements are far from the shape {shape:?}, which is ignored"));
            tensor.shape = &[];
        }

        let text = &mut self.text;
        let core = if self.core == Core::Cube { "AIC" } else { "AIV" };
        let position = POSITIONS.get(usize::from(position)).map_or(position.to_string(), |&name| name.to_owned());
        _ = write!(text, "[{core} Block {block}] DumpTensor: desc={tag}, addr={address:#x}, ");
        _ = writeln!(text, "data_type={}, position={position}, dump_size={count}", element.name());
        if tensor.shape.is_empty() {
            write_flat(&tensor, text);
        } else {
            if capacity != count {
                let remark = if capacity < count { "dumpSize is greater than shapeSize" } else { "data is not enough" };
                _ = writeln!(text, "shape is {shape:?}, dumpSize is {count}, {remark}.");
            }
            tensor.write_nested(Style::Fixed, b",", text);
        }
        sink.record(&Record { origin: origin(block.into()), detail: Detail::Tensor(tensor), text });
        Ok(())
    }
}

fn shape(body: &mut Cursor) -> Result<Vec<u64>, Cause> {
    let rank = body.u32()?;
    let lengths = body.u32s::<8>()?;
    let lengths =
        lengths.get(..rank as usize).ok_or_else(|| format!("a shape has {rank} dimensions, and room for 8"))?;
    Ok(lengths.iter().map(|&length| length.into()).collect())
}

fn element(code: u32) -> Option<Element> {
    Some(match code {
        0 => Element::F32,
        1 => Element::F16,
        2 => Element::Signed(1),
        3 => Element::Signed(4),
        4 => Element::Unsigned(1),
        6 => Element::Signed(2),
        7 => Element::Unsigned(2),
        8 => Element::Unsigned(4),
        9 => Element::Signed(8),
        10 => Element::Unsigned(8),
        11 => Element::F64,
        12 => Element::Bool,
        27 => Element::Bf16,
        34 => Element::HiFloat8,
        35 => Element::E5m2,
        36 => Element::E4m3,
        37 => Element::E8m0,
        _ => return None,
    })
}

/// Prints a tensor as a flat list. The first line has 31 values, and the others 30.
fn write_flat(tensor: &Tensor, out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, value) in tensor.values().enumerate() {
        out.extend(
            match index {
                0 => "",
                2.. if index % 30 == 1 => ", \n",
                _ => ", ",
            }
            .bytes(),
        );
        value.write(Style::Fixed, out);
    }
    out.extend(b"]\n");
}
