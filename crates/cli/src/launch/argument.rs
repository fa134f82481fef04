//! What one word of the command line means for the kernel parameter that it is given to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lanescope_ptx::TypeKind;

use super::kernel::Parameter;
use super::signature::{DeclaredType, Number};
use crate::array::Array;
use crate::program::has_extension;

pub enum Argument {
    /// The parameter's own bytes.
    Value(Vec<u8>),
    /// An array for the parameter to point to, and where to save it after the launch.
    Array { array: Array, output: Option<PathBuf> },
}

impl Argument {
    /// An `out:` array starts as repeats of `blank`.
    pub fn read(
        word: &OsStr,
        &Parameter { size, kind, is_struct, declared }: &Parameter,
        blank: [u8; 4],
    ) -> Result<Self> {
        let kind = match declared {
            DeclaredType::Number(Number::Float { .. } | Number::Bfloat16) => TypeKind::Float,
            DeclaredType::Number(_) | DeclaredType::Pointer(_) => TypeKind::Unsigned,
            DeclaredType::Unknown => kind,
        };
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let word = word.as_bytes();
        let (array, output) = if let Some(file) = word.strip_prefix(b"inout:") {
            (Array::load(path(file))?, Some(path(file)))
        } else if let Some(description) = word.strip_prefix(b"out:") {
            let [shape, element, file] = description.rsplitn(3, |&byte| byte == b':').collect::<Vec<_>>()[..] else {
                bail!("an output is written out:FILE:TYPE:SHAPE, as in out:z.npy:f32:64x64");
            };
            let mut array = Array::zeroed(str::from_utf8(element)?, str::from_utf8(shape)?)?;
            array.data.chunks_mut(blank.len()).for_each(|word| word.copy_from_slice(&blank[..word.len()]));
            (array, Some(path(file)))
        } else if has_extension(path(word), "npy") {
            (Array::load(path(word))?, None)
        } else {
            ensure!(size <= 8, "the parameter is a struct of {size} bytes: give them as a .npy file");
            return number(str::from_utf8(word)?, kind, size).map(Self::Value);
        };
        if is_struct && output.is_none() {
            let given = array.data.len();
            ensure!(given == size, "the parameter is a struct of {size} bytes, and the file holds {given}");
            return Ok(Self::Value(array.data));
        }
        let is_number = size != 8 || kind == TypeKind::Float || matches!(declared, DeclaredType::Number(_));
        ensure!(!is_number, "the parameter is a number, not a pointer");
        if let DeclaredType::Pointer(Some(number)) = declared {
            check_elements(&array, number)?;
        }
        Ok(Self::Array { array, output: output.map(Path::to_owned) })
    }
}

/// Fails if the array's elements are not of the type that the kernel takes, since the kernel sees only their bytes.
fn check_elements(array: &Array, wanted: Number) -> Result<()> {
    // A structured type says that its author knows the layout.
    let Some(element) = &array.element else { return Ok(()) };
    let size = element.size_field() as usize;
    ensure!(
        wanted.is_held_by(element.type_char(), size),
        "the kernel takes {wanted}, and the array holds {}\n  \
         = help: convert it with `astype`, or save `a.view('V{size}')` to pass its bytes as they are",
        crate::array::numpy_name(element)
    );
    Ok(())
}

/// Parses a number as a parameter's bytes. An untyped (`.b`) parameter takes its type from the number's spelling.
/// Hexadecimal always gives the bits.
fn number(text: &str, kind: TypeKind, size: usize) -> Result<Vec<u8>> {
    let integer = match text.strip_prefix("0x") {
        Some(digits) => Some(i128::from_str_radix(digits, 16)?),
        None => text.parse().ok().filter(|_| kind != TypeKind::Float),
    };
    if let Some(value) = integer {
        // Compilers declare signed parameters as unsigned, so both ranges are allowed.
        let bits = 8 * size;
        ensure!((-(1 << bits) / 2..1 << bits).contains(&value), "it does not fit in {bits} bits");
        return Ok(value.to_le_bytes()[..size].to_vec());
    }
    let value: f64 = text.parse().ok().context("it is neither a number nor a .npy file")?;
    ensure!(matches!(kind, TypeKind::Float | TypeKind::Bits), "the parameter is an integer or a pointer");
    match size {
        4 if value.is_finite() && (value as f32).is_infinite() => bail!("it does not fit in a 32-bit float"),
        4 => Ok(text.parse::<f32>()?.to_le_bytes().to_vec()),
        8 => Ok(value.to_le_bytes().to_vec()),
        _ => bail!("give a {}-bit float as its bits, in hexadecimal", 8 * size),
    }
}

#[cfg(test)]
mod tests {
    use super::TypeKind::{Bits, Float, Unsigned};
    use super::*;

    #[test]
    fn numbers_take_the_type_of_their_parameter() {
        assert_eq!(number("2", Float, 4).unwrap(), 2f32.to_le_bytes());
        assert_eq!(number("2", Bits, 4).unwrap(), 2u32.to_le_bytes());
        assert_eq!(number("2.0", Bits, 8).unwrap(), 2f64.to_le_bytes());
        assert_eq!(number("-128", Unsigned, 1).unwrap(), [0x80]);
        assert_eq!(number("18446744073709551615", Unsigned, 8).unwrap(), [0xff; 8]);
        assert_eq!(number("0x3c00", Float, 2).unwrap(), [0, 0x3c]);
    }

    #[test]
    fn numbers_that_would_change_are_refused() {
        for (text, kind, size) in
            [("256", Unsigned, 1), ("-129", Bits, 1), ("2.5", Unsigned, 4), ("2,5", Float, 4), ("1e50", Float, 4)]
        {
            assert!(number(text, kind, size).is_err(), "{text}");
        }
    }
}
