//! A type for each kind of index, so that one cannot be passed for another.

/// Defines types that wrap a `u32`, and that index any `Vec`.
#[macro_export]
macro_rules! index_types {
    ($($(#[$attribute:meta])* $visibility:vis struct $name:ident;)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub u32);

        impl $name {
            #[inline(always)]
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline(always)]
            pub fn index(self) -> usize {
                self.0 as usize
            }

            /// The first `count` indices, in order.
            #[inline(always)]
            pub fn up_to(count: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
                (0..count).map(Self::new)
            }
        }

        impl<T> std::ops::Index<$name> for Vec<T> {
            type Output = T;

            #[inline(always)]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for Vec<T> {
            #[inline(always)]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    )*};
}

index_types! {
    /// A virtual register of one function.
    pub struct Reg;
    /// A basic block of one function.
    pub struct BlockId;
    /// A function of one kernel.
    #[derive(Default)]
    pub struct FunctionId;
    /// An instruction of one basic block. Any index past the body means the terminator.
    pub struct InstId;
}

impl BlockId {
    pub const ENTRY: BlockId = BlockId(0);
}

impl FunctionId {
    /// The kernel's entry point.
    pub const ENTRY: FunctionId = FunctionId(0);
}

impl InstId {
    pub const FIRST: InstId = InstId(0);
    /// The terminator of a basic block of any length.
    pub const TERMINATOR: InstId = InstId(u32::MAX);
}
