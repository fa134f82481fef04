//! Arrays in NumPy's `.npy` format. A kernel sees their bytes alone, so those must already be in C order.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, NpyHeader, Order, TypeStr};

use crate::output;

/// Our name for an element type, NumPy's, its code in a header, and its size.
const ELEMENTS: [(&str, &str, &str, usize); 12] = [
    ("f16", "float16", "<f2", 2),
    ("f32", "float32", "<f4", 4),
    ("f64", "float64", "<f8", 8),
    ("i8", "int8", "|i1", 1),
    ("i16", "int16", "<i2", 2),
    ("i32", "int32", "<i4", 4),
    ("i64", "int64", "<i8", 8),
    ("u8", "uint8", "|u1", 1),
    ("u16", "uint16", "<u2", 2),
    ("u32", "uint32", "<u4", 4),
    ("u64", "uint64", "<u8", 8),
    ("bool", "bool", "|b1", 1),
];
/// NumPy's own limit.
const MAX_DIMENSIONS: usize = 64;
/// The deepest nesting of brackets in a header. Two levels of structs take 8.
const MAX_NESTING: i32 = 8;

pub struct Array {
    header: Vec<u8>,
    /// The element type, or `None` if the elements are structs.
    pub element: Option<TypeStr>,
    pub data: Vec<u8>,
}

impl Array {
    pub fn load(path: &Path) -> Result<Self> {
        let mut data = fs::read(path).context("cannot read it")?;
        ensure!(
            is_header_within_limits(&data),
            "it is not a .npy file with a header of at most 64 KiB, {MAX_NESTING} levels deep"
        );
        let mut rest = &data[..];
        let header = NpyHeader::from_reader(&mut rest).context("it is not a .npy file")?;
        let shape = header.shape();
        let element = header.dtype();
        ensure!(
            header.order() == Order::C || shape.iter().filter(|&&size| size > 1).count() < 2,
            "it is in Fortran order\n  = help: save numpy.ascontiguousarray(a), or a.T to keep its layout"
        );
        ensure!(
            !element.descr().contains("'>"),
            "it is big-endian\n  = help: save a.astype(a.dtype.newbyteorder('<'))"
        );
        let size = element.num_bytes().context("it holds Python objects, not numbers")?;
        let size = shape.iter().fold(size as u64, |size, &length| size.saturating_mul(length));
        ensure!(size == rest.len() as u64, "its header describes {size} bytes, and {} follow", rest.len());
        let header_size = data.len() - rest.len();
        let element = if let DType::Plain(element) = element { Some(element) } else { None };
        Ok(Self { header: data.drain(..header_size).collect(), element, data })
    }

    /// An array of `element`s such as `f32`, with a `shape` such as `64x64`.
    pub fn zeroed(element: &str, shape: &str) -> Result<Self> {
        let (_, size) = element_named(element)?;
        let lengths = shape.split(['x', ',']).map(str::parse).collect::<Result<Vec<u64>, _>>().ok();
        let lengths = lengths.filter(|lengths| lengths.len() <= MAX_DIMENSIONS);
        let lengths = lengths.context("the shape must be like 1024 or 64x64")?;
        let size = lengths.iter().fold(size, |size, &length| size.saturating_mul(length as usize));
        let mut data = Vec::new();
        data.try_reserve_exact(size).ok().context("there is not enough memory for it")?;
        data.resize(size, 0);
        Self::new(element, &lengths, data)
    }

    pub fn new(element: &str, lengths: &[u64], data: Vec<u8>) -> Result<Self> {
        let (code, _) = element_named(element)?;
        const START: &[u8] = b"\x93NUMPY\x01\x00";
        let shape: String = lengths.iter().map(|length| format!("{length}, ")).collect();
        let fields = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({shape}), }}");
        let length = (START.len() + 2 + fields.len() + 1).next_multiple_of(64) - START.len() - 2;
        let text = format!("{fields:width$}\n", width = length - 1);
        Ok(Self {
            header: [START, &(length as u16).to_le_bytes(), text.as_bytes()].concat(),
            element: Some(code.parse()?),
            data,
        })
    }

    /// Writes the file whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        output::write(path, &[&self.header, &self.data], output::FILE_MODE)
    }
}

/// NumPy's name for an element type, such as `float64`.
pub fn numpy_name(element: &TypeStr) -> String {
    let code = element.to_string();
    ELEMENTS.iter().find(|names| names.2 == code).map_or(code, |names| names.1.into())
}

/// Whether the header is small and shallow enough for npyz, which trusts the stated length and takes time exponential
/// in the nesting. The length has 2 bytes in version 1 of the format, and 4 in later versions.
fn is_header_within_limits(file: &[u8]) -> bool {
    let ([_, _, _, _, _, _, 1, _, low, high, rest @ ..] | [_, _, _, _, _, _, _, _, low, high, 0, 0, rest @ ..]) = file
    else {
        return false;
    };
    let mut depth = 0;
    rest.iter().take(u16::from_le_bytes([*low, *high]).into()).all(|byte| {
        depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
        (0..=MAX_NESTING).contains(&depth)
    })
}

/// Looks up an element type by our name or NumPy's. Returns its code in a header, and its size.
fn element_named(name: &str) -> Result<(&'static str, usize)> {
    let Some(&(.., code, size)) = ELEMENTS.iter().find(|names| [names.0, names.1].contains(&name)) else {
        bail!("the type must be one of {}", ELEMENTS.map(|names| names.0).join(", "));
    };
    Ok((code, size))
}
