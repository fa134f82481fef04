//! The passes that prepare a function for the engine, in the order in which they run.

use crate::{Function, layout, simplify};

/// A transformation of one function, which keeps its meaning and the verifier's invariants.
pub struct Pass {
    pub name: &'static str,
    run: fn(&mut Function),
    /// The pass removes instructions or registers that a debugger should show.
    hinders_debugging: bool,
}

pub const PASSES: [Pass; 7] = [
    Pass { name: "merge_blocks", run: layout::merge_blocks, hinders_debugging: false },
    Pass { name: "order_blocks", run: layout::order_blocks, hinders_debugging: false },
    Pass { name: "coalesce_copies", run: simplify::coalesce_copies, hinders_debugging: true },
    Pass { name: "propagate_copies", run: simplify::propagate_copies, hinders_debugging: true },
    Pass { name: "remove_unused", run: simplify::remove_unused, hinders_debugging: true },
    Pass { name: "fuse_wide_products", run: simplify::fuse_wide_products, hinders_debugging: true },
    Pass { name: "remove_unused", run: simplify::remove_unused, hinders_debugging: true },
];

impl Pass {
    pub fn run(&self, function: &mut Function) {
        if function.symbols.is_empty() || !self.hinders_debugging {
            (self.run)(function);
        }
    }
}

impl Function {
    /// Runs all the [passes](PASSES). They remove copies and dead code, and order the blocks so that running the lowest
    /// one first reconverges lanes.
    pub fn optimize(&mut self) {
        PASSES.iter().for_each(|pass| pass.run(self));
    }
}
