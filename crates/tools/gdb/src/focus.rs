//! Which kernel thread each of gdb's threads stands for.
//!
//! gdb slows down with the number of threads, so it is shown only one warp, in 32 thread slots. When the focus (the
//! current kernel thread, as in cuda-gdb) moves, the new thread takes over the current slot. gdb then sees no thread
//! switch, and a watchpoint that it ties to one thread holds for all.

use lanescope_debug_protocol::Thread;
use lanescope_engine::WARP_SIZE;

/// One of the threads that gdb sees. Its id in gdb's packets is this number plus one.
pub type ThreadSlot = u32;

#[derive(Clone, Copy, Default)]
pub struct Focus {
    /// The warp's first thread.
    first: Thread,
    /// Two lanes that occupy each other's slots. Every other lane is in the slot with its own number.
    swapped: (u32, u32),
    /// The slot of the thread in focus.
    pub slot: ThreadSlot,
}

impl Focus {
    pub fn thread(&self) -> Thread {
        self.thread_in(self.slot)
    }

    pub fn thread_in(&self, slot: ThreadSlot) -> Thread {
        Thread { rank: self.first.rank + self.swap(slot), ..self.first }
    }

    pub fn slot_of(&self, rank: u32) -> ThreadSlot {
        self.swap(rank % WARP_SIZE)
    }

    /// The ranks of the threads in the focus's warp.
    pub fn warp(&self) -> std::ops::Range<u32> {
        self.first.rank..self.first.rank + WARP_SIZE
    }

    pub fn move_to(&mut self, thread: Thread) {
        if thread != self.thread() {
            let lane = thread.rank % WARP_SIZE;
            self.first = Thread { rank: thread.rank - lane, ..thread };
            self.swapped = (lane, self.slot);
        }
    }

    /// Maps a lane to its slot, or a slot to its lane.
    fn swap(&self, number: u32) -> u32 {
        match self.swapped {
            (a, b) | (b, a) if a == number => b,
            _ => number,
        }
    }
}
