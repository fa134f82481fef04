//! The core shared library: the entry points of the CUDA driver and runtime, over `lanescope_device`.
//!
//! Programs reach it through a forwarder for each of NVIDIA's sonames, generated from the lists in `exports/`. To add
//! a function, write it with `entry_points!` in a module of `api`; the forwarders pick it up by its name.
#![allow(non_snake_case)]

#[macro_use]
mod entry;

mod api;
mod compilers;
mod graph;
mod handles;
mod interrupt;
mod pointers;
mod process;
mod python;
mod segfault;
mod state;
mod transfer;
mod verdict;
