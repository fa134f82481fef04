//! Lists the record types of a PTX file under their restored names, and counts those that are still not readable.
//!
//! `cargo run --release --example type_names FILE.ptx`

use std::collections::HashMap;
use std::error::Error;
use std::{env, fs};

use lanescope_debuginfo::{Kind, Program, Record};
use lanescope_ptx::Module;

fn main() -> Result<(), Box<dyn Error>> {
    let module = Module::parse(fs::read_to_string(env::args_os().nth(1).ok_or("name a PTX file")?)?);
    let Program { types, .. } = Program::read(&module, lanescope_debuginfo::read_source);
    let records =
        types.ids().map(|id| &types[id]).filter(|ty| matches!(ty.kind, Kind::Record(Record { size: Some(_), .. })));
    let names: Vec<_> = records.filter(|ty| !ty.name.is_empty()).map(|ty| ty.shown_name()).collect();
    let mut counts = HashMap::<&str, usize>::new();
    names.iter().for_each(|name| *counts.entry(name).or_default() += 1);
    names.iter().for_each(|name| println!("{} {name}", counts[name.as_str()]));
    let mangled = names.iter().filter(|name| name.starts_with("_Z") || name.starts_with("__SO__")).count();
    let shared = names.iter().filter(|name| counts[name.as_str()] > 1).count();
    println!("{} records: {mangled} mangled, {shared} under a shared name", names.len());
    Ok(())
}
