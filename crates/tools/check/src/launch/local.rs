//! The undefined bits of each thread's local memory.

use lanescope_engine::MAX_STACK;

use crate::memory::definedness::gather;

/// A shadow byte for each byte of each thread's stack. What lies past the end of a thread's shadow is undefined.
#[derive(Default)]
pub struct LocalShadow(Vec<Vec<u8>>);

impl LocalShadow {
    pub fn load(&self, thread: usize, offset: usize, size: usize) -> u128 {
        let known = self.0.get(thread).and_then(|stack| stack.get(offset..)).unwrap_or_default();
        match known.get(..size) {
            Some(bytes) => gather(bytes),
            None => (gather(known) | u128::MAX << (8 * known.len())) & u128::MAX >> (128 - 8 * size),
        }
    }

    pub fn store(&mut self, thread: usize, offset: usize, size: usize, undefined: u128) {
        if offset + size <= MAX_STACK as usize {
            self.0.resize_with(self.0.len().max(thread + 1), Vec::new);
            let stack = &mut self.0[thread];
            stack.resize(stack.len().max(offset + size), u8::MAX);
            stack[offset..][..size].copy_from_slice(&undefined.to_le_bytes()[..size]);
        }
    }

    /// Makes a thread's stack undefined from `offset` on, for a new frame.
    pub fn forget_from(&mut self, thread: usize, offset: usize) {
        self.0.get_mut(thread).into_iter().for_each(|stack| stack.truncate(offset));
    }
}
