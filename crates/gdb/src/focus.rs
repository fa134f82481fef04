//! Which kernel thread each of gdb's threads stands for.
//!
//! gdb slows down with the number of threads, so it has only those of one warp, in 32 seats. When the focus moves, the new
//! thread takes the current seat. gdb then sees no switch, and a watchpoint that it ties to one thread holds for all.

use lanescope_debug_protocol::{Thread, WARP_SIZE};

/// One less than the id of a thread in gdb's packets.
pub type Seat = u32;

#[derive(Clone, Copy, Default)]
pub struct Focus {
    /// The warp's first thread.
    first: Thread,
    /// These two lanes sit in each other's seats, and the rest in their own.
    swapped: (u32, u32),
    pub seat: Seat,
}

impl Focus {
    pub fn thread(&self) -> Thread {
        self.thread_in(self.seat)
    }

    pub fn thread_in(&self, seat: Seat) -> Thread {
        Thread { rank: self.first.rank + self.swap(seat), ..self.first }
    }

    pub fn seat_of(&self, rank: u32) -> Seat {
        self.swap(rank % WARP_SIZE)
    }

    pub fn warp(&self) -> std::ops::Range<u32> {
        self.first.rank..self.first.rank + WARP_SIZE
    }

    pub fn move_to(&mut self, thread: Thread) {
        if thread != self.thread() {
            let lane = thread.rank % WARP_SIZE;
            self.first = Thread { rank: thread.rank - lane, ..thread };
            self.swapped = (lane, self.seat);
        }
    }

    fn swap(&self, number: u32) -> u32 {
        match self.swapped {
            (a, b) | (b, a) if a == number => b,
            _ => number,
        }
    }
}
