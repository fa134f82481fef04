//! Stands before NVIDIA's run-time compilers, so that a program that asks for a cubin gets PTX in its place.
//!
//! The loader binds a program's uses of these functions to ours, which call the real ones.

/// Defines functions that stand in for those of a library, and gives the module `real::NAME` for each that it lists.
macro_rules! wrappers {
    (
        library $library:literal, failure $failure:expr;
        real { $(fn $real:ident($($input:ident: $kind:ty),*);)* }
        $($(#[doc = $doc:literal])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        #[allow(unsafe_code)]
        mod real {
            use super::*;

            $(pub fn $real($($input: $kind),*) -> Status {
                let address = $crate::process::loaded_symbol($library, stringify!($real)).ok_or($failure)?;
                // SAFETY: the library's header declares it so, and the arguments are the program's or valid ones of ours.
                let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($kind),*) -> u32>(address) };
                match function($($input),*) {
                    0 => Ok(()),
                    status => Err(status),
                }
            })*
        }

        $(
            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("lanescope_", stringify!($name)))]
            extern "C" fn $name($($argument: $type),*) -> u32 {
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| -> Status { $body }));
                outcome.unwrap_or(Err($failure)).err().unwrap_or(0)
            }
        )*
    };
}

mod jit_link;
mod nvrtc;

use crate::pointers::{In, Text};

/// The error is the library's own code.
type Status<T = ()> = Result<T, u32>;

/// A list that cannot be read is left for the library to refuse.
fn options(list: In<Text>, count: u32) -> Option<Vec<Text>> {
    (0..count as usize).map(|index| list.at(index).ok()).collect()
}

fn has_option(options: &[Text], names: &[&str]) -> bool {
    options.iter().any(|option| {
        option.get().is_ok_and(|option| names.contains(&option.trim_start_matches('-').trim_end_matches("=true")))
    })
}
