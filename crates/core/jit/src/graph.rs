//! The body of a loop over chunks: a data-flow graph of vector instructions, with value numbering. A chunk is the lanes
//! that fill one vector; see the [crate's terms](crate).

use lanescope_ir::Rounding;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::frame::{FrameOffset, Location};
use crate::primitive::{Primitive, Shape};

pub type NodeId = u32;

/// A chunk's lanes of one register. 64-bit lanes take a second vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    pub low: NodeId,
    pub high: Option<NodeId>,
}

impl From<NodeId> for Vector {
    fn from(low: NodeId) -> Vector {
        Vector { low, high: None }
    }
}

impl Vector {
    pub fn is_wide(self) -> bool {
        self.high.is_some()
    }

    pub fn parts(self) -> impl Iterator<Item = NodeId> {
        [self.low].into_iter().chain(self.high)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Frame,
    /// The constant pool.
    Pool,
    /// The thread block's shared memory.
    Shared,
    /// The host address that is stored at this offset in the frame.
    Pointer(FrameOffset),
}

/// What the chunk's number adds to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChunkStride {
    /// The size of this many vectors for each chunk: 0, 1, 2, 4 or 8.
    Vectors(u8),
    /// The word for the chunk in the table at this offset in the constant pool.
    Table(i32),
}

/// An address for each chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChunkAddress {
    pub base: Base,
    pub stride: ChunkStride,
    pub offset: i32,
}

impl ChunkAddress {
    /// An address that starts at `location`, and advances by `vectors` vectors for each chunk.
    pub fn new(location: Location, vectors: u8) -> ChunkAddress {
        let (base, offset) = match location {
            Location::Frame(cell) => (Base::Frame, cell),
            Location::Pool(offset) => (Base::Pool, offset),
        };
        ChunkAddress { base, stride: ChunkStride::Vectors(vectors), offset }
    }

    pub fn plus(self, bytes: i32) -> ChunkAddress {
        ChunkAddress { offset: self.offset + bytes, ..self }
    }
}

/// What a node does. Sizes are those of one lane in memory. A vector mask, where it is optional, is the last argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Op {
        primitive: Primitive,
        immediate: Option<u8>,
        rounding: Rounding,
    },
    /// Loads contiguous elements, optionally under a vector mask.
    Load {
        chunk_address: ChunkAddress,
        size: u8,
    },
    /// Broadcasts one element to all lanes.
    Splat {
        chunk_address: ChunkAddress,
        size: u8,
    },
    /// A vector mask from the chunk's bits of a group's mask.
    LoadMask(Location),
    /// Loads the elements at a vector of offsets, from lane `first` on. If the node has a vector mask, its code first
    /// tests whether the offsets are contiguous.
    Gather {
        chunk_address: ChunkAddress,
        size: u8,
        first: u8,
    },
    /// Stores a value to contiguous elements, optionally under a vector mask.
    Store {
        chunk_address: ChunkAddress,
        size: u8,
    },
    /// Takes offsets, a vector mask and a value's parts. Stores the value to memory, or adds it, lane by lane.
    Scatter {
        chunk_address: ChunkAddress,
        size: u8,
        adds: bool,
    },
    /// Stores a vector mask as the chunk's bits of a group's mask.
    StoreMask(FrameOffset),
    Prefetch(ChunkAddress),
}

impl Kind {
    pub fn chunk_address(self) -> Option<ChunkAddress> {
        match self {
            Kind::Load { chunk_address, .. }
            | Kind::Splat { chunk_address, .. }
            | Kind::Store { chunk_address, .. }
            | Kind::Prefetch(chunk_address) => Some(chunk_address),
            Kind::Gather { chunk_address, .. } | Kind::Scatter { chunk_address, .. } => Some(chunk_address),
            Kind::Op { .. } | Kind::LoadMask(_) | Kind::StoreMask(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    pub arguments: SmallVec<[NodeId; 4]>,
}

impl Node {
    pub fn has_effect(&self) -> bool {
        matches!(self.kind, Kind::Store { .. } | Kind::Scatter { .. } | Kind::StoreMask(_) | Kind::Prefetch(_))
    }

    /// Whether the value is a vector mask, with one truth value for each lane of the chunk.
    pub fn is_vector_mask(&self) -> bool {
        matches!(self.kind, Kind::LoadMask(_))
            || matches!(self.kind, Kind::Op { primitive, .. } if primitive.shape() == Shape::VectorMask)
    }

    /// Whether the node only reads the frame or the pool, and so can be rematerialised wherever it is needed.
    pub fn is_rematerializable(&self) -> bool {
        match self.kind {
            Kind::Load { chunk_address, .. } | Kind::Splat { chunk_address, .. } => {
                matches!(chunk_address.base, Base::Frame | Base::Pool)
            }
            kind => matches!(kind, Kind::LoadMask(_)),
        }
    }
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    value_numbers: FxHashMap<Node, NodeId>,
    /// The entries of `value_numbers` that the next store invalidates.
    memory_reads: Vec<Node>,
    /// For each node, whether it is an `f32` that may hold x86's NaNs and not the GPU's canonical one. Only float
    /// operations may use such a value.
    pub has_host_nans: Vec<bool>,
}

impl Graph {
    /// Adds a node, or finds an equal one.
    pub fn add(&mut self, kind: Kind, arguments: &[NodeId]) -> NodeId {
        let node = Node { kind, arguments: arguments.into() };
        if node.has_effect() {
            for other in self.memory_reads.drain(..) {
                self.value_numbers.remove(&other);
            }
        } else if let Some(&id) = self.value_numbers.get(&node) {
            return id;
        } else {
            self.value_numbers.insert(node.clone(), self.nodes.len() as NodeId);
            if !node.is_rematerializable() && !matches!(kind, Kind::Op { .. }) {
                self.memory_reads.push(node.clone());
            }
        }
        self.nodes.push(node);
        self.has_host_nans.push(false);
        self.nodes.len() as NodeId - 1
    }

    /// Adds a store of `value` to the frame, which is scheduled as soon as nothing needs what it replaces.
    pub fn store_in_frame(&mut self, kind: Kind, value: NodeId) {
        self.nodes.push(Node { kind, arguments: [value][..].into() });
        self.has_host_nans.push(false);
    }

    /// A copy of the graph for chunks whose lanes are all `active`, or `None` if that is no simpler.
    pub fn unmasked(&self, active: Location) -> Option<Graph> {
        let mut is_active_mask = vec![false; self.nodes.len()];
        let mut graph = Graph {
            nodes: self.nodes.clone(),
            value_numbers: self.value_numbers.clone(),
            memory_reads: self.memory_reads.clone(),
            has_host_nans: Vec::new(),
        };
        for (id, Node { kind, arguments }) in graph.nodes.iter_mut().enumerate() {
            let is_masked = arguments.last().is_some_and(|&last| is_active_mask[last as usize]);
            match kind {
                Kind::LoadMask(location) => is_active_mask[id] = *location == active,
                Kind::Load { .. } | Kind::Store { .. } if is_masked => {
                    arguments.pop();
                }
                Kind::Op { primitive: primitive @ (Primitive::Blend32 | Primitive::Blend64), .. } if is_masked => {
                    *primitive = Primitive::Copy;
                    *arguments = [arguments[1]][..].into();
                }
                // These primitives derive the vector masks of the parts of 64-bit lanes.
                Kind::Op {
                    primitive: Primitive::MaskShiftRight | Primitive::ExtractHalf | Primitive::I32ToI64,
                    ..
                } => is_active_mask[id] = is_masked,
                _ => {}
            }
        }
        (graph.nodes != self.nodes).then_some(graph)
    }

    /// The nodes that are needed, in execution order, except those that are rematerialised at their uses.
    pub fn schedule(&self) -> Vec<NodeId> {
        let mut last_use: Vec<Option<usize>> = vec![None; self.nodes.len()];
        let mut needed = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if !node.is_rematerializable() && (node.has_effect() || last_use[id].is_some()) {
                needed.push(id as NodeId);
                for &argument in node.arguments.iter() {
                    last_use[argument as usize].get_or_insert(id);
                }
            }
        }
        needed.reverse();
        // A store to the frame waits for its value, and for the last use of the value that it replaces.
        needed.sort_by_key(|&id| {
            let Node { kind, arguments } = &self.nodes[id as usize];
            let old = match *kind {
                Kind::Store { chunk_address, size } if chunk_address.base == Base::Frame => self
                    .value_numbers
                    .get(&Node { kind: Kind::Load { chunk_address, size }, arguments: SmallVec::new() }),
                Kind::StoreMask(_) => None,
                _ => return id as usize,
            };
            old.and_then(|&old| last_use[old as usize]).unwrap_or(0).max(arguments[0] as usize)
        });
        needed
    }
}
