//! The body of a loop over chunks of lanes: vector instructions on virtual registers, each computed once.

use lanescope_ir::Rounding;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::frame::{Cell, Place};
use crate::primitive::{Primitive, Shape};

pub type Id = u32;

/// A chunk's lanes of one register. 64-bit lanes take a second vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    pub low: Id,
    pub high: Option<Id>,
}

impl From<Id> for Vector {
    fn from(low: Id) -> Vector {
        Vector { low, high: None }
    }
}

impl Vector {
    pub fn is_wide(self) -> bool {
        self.high.is_some()
    }

    pub fn parts(self) -> impl Iterator<Item = Id> {
        [self.low].into_iter().chain(self.high)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Frame,
    Pool,
    Shared,
    /// The host address in a cell.
    Pointer(Cell),
}

/// What the chunk's number adds to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spacing {
    /// So many vectors for each chunk: 0, 1, 2, 4 or 8.
    Vectors(u8),
    /// The word for the chunk in this table of the pool.
    Listed(i32),
}

/// An address for each chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub base: Base,
    pub spacing: Spacing,
    pub offset: i32,
}

impl Route {
    pub fn to(place: Place, vectors: u8) -> Route {
        let (base, offset) = match place {
            Place::Frame(cell) => (Base::Frame, cell),
            Place::Pool(offset) => (Base::Pool, offset),
        };
        Route { base, spacing: Spacing::Vectors(vectors), offset }
    }

    pub fn plus(self, bytes: i32) -> Route {
        Route { offset: self.offset + bytes, ..self }
    }
}

/// Sizes are those of one lane in memory. An argument in brackets may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Op {
        primitive: Primitive,
        immediate: Option<u8>,
        rounding: Rounding,
    },
    /// Neighbouring elements, of the lanes of [a gate].
    Load(Route, u8),
    /// One element for all lanes.
    Splat(Route, u8),
    /// A gate from the chunk's bits of a mask.
    Bits(Place),
    /// The elements at a vector of offsets, from lane `first` on. With [a gate], it looks for neighbours first.
    Gather {
        route: Route,
        size: u8,
        first: u8,
    },
    /// A value, to neighbouring elements, for the lanes of [a gate].
    Store(Route, u8),
    /// Takes offsets, a gate and a value's parts, and stores or adds those lane by lane.
    Scatter {
        route: Route,
        size: u8,
        adds: bool,
    },
    /// A gate, to the chunk's bits of a mask.
    SetBits(Cell),
    Prefetch(Route),
}

impl Kind {
    pub fn route(self) -> Option<Route> {
        match self {
            Kind::Load(route, _) | Kind::Splat(route, _) | Kind::Store(route, _) | Kind::Prefetch(route) => Some(route),
            Kind::Gather { route, .. } | Kind::Scatter { route, .. } => Some(route),
            Kind::Op { .. } | Kind::Bits(_) | Kind::SetBits(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    pub arguments: SmallVec<[Id; 4]>,
}

impl Node {
    pub fn has_effect(&self) -> bool {
        matches!(self.kind, Kind::Store(..) | Kind::Scatter { .. } | Kind::SetBits(_) | Kind::Prefetch(_))
    }

    pub fn is_gate(&self) -> bool {
        matches!(self.kind, Kind::Bits(_))
            || matches!(self.kind, Kind::Op { primitive, .. } if primitive.shape() == Shape::Gate)
    }

    /// Whether it only reads the frame or the pool, and so can be read wherever it is needed.
    pub fn is_leaf(&self) -> bool {
        match self.kind {
            Kind::Load(route, _) | Kind::Splat(route, _) => matches!(route.base, Base::Frame | Base::Pool),
            kind => matches!(kind, Kind::Bits(_)),
        }
    }
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    known: FxHashMap<Node, Id>,
    /// Those of them that the next store can change.
    fleeting: Vec<Node>,
    /// For each node: it is a float whose NaNs are the host's, which only other float operations may see.
    pub is_raw: Vec<bool>,
}

impl Graph {
    pub fn add(&mut self, kind: Kind, arguments: &[Id]) -> Id {
        let node = Node { kind, arguments: arguments.into() };
        if node.has_effect() {
            self.fleeting.drain(..).for_each(|other| _ = self.known.remove(&other));
        } else if let Some(&id) = self.known.get(&node) {
            return id;
        } else {
            self.known.insert(node.clone(), self.nodes.len() as Id);
            self.fleeting.extend((!node.is_leaf() && !matches!(kind, Kind::Op { .. })).then(|| node.clone()));
        }
        self.nodes.push(node);
        self.is_raw.push(false);
        self.nodes.len() as Id - 1
    }

    /// Adds a store of `value` to the frame, which happens as soon as nothing needs what it replaces.
    pub fn keep(&mut self, kind: Kind, value: Id) {
        self.nodes.push(Node { kind, arguments: [value][..].into() });
        self.is_raw.push(false);
    }

    /// The same for when every lane of a chunk is among the `active` ones, if that is any simpler.
    pub fn unmasked(&self, active: Place) -> Option<Graph> {
        let mut is_gate = vec![false; self.nodes.len()];
        let mut graph = Graph {
            nodes: self.nodes.clone(),
            known: self.known.clone(),
            fleeting: self.fleeting.clone(),
            is_raw: Vec::new(),
        };
        for (id, Node { kind, arguments }) in graph.nodes.iter_mut().enumerate() {
            let is_gated = arguments.last().is_some_and(|&last| is_gate[last as usize]);
            match kind {
                Kind::Bits(place) => is_gate[id] = *place == active,
                Kind::Load(..) | Kind::Store(..) if is_gated => _ = arguments.pop(),
                Kind::Op { primitive: primitive @ (Primitive::Blend32 | Primitive::Blend64), .. } if is_gated => {
                    *primitive = Primitive::Copy;
                    *arguments = [arguments[1]][..].into();
                }
                // The gates of the parts of 64-bit lanes.
                Kind::Op { primitive: Primitive::GateRight | Primitive::TakeHalf | Primitive::I32ToI64, .. } => {
                    is_gate[id] = is_gated
                }
                _ => {}
            }
        }
        (graph.nodes != self.nodes).then_some(graph)
    }

    /// The nodes that are needed, in the order of running, and without the leaves.
    pub fn schedule(&self) -> Vec<Id> {
        let mut last_use: Vec<Option<usize>> = vec![None; self.nodes.len()];
        let mut needed = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if !node.is_leaf() && (node.has_effect() || last_use[id].is_some()) {
                needed.push(id as Id);
                node.arguments.iter().for_each(|&argument| _ = last_use[argument as usize].get_or_insert(id));
            }
        }
        needed.reverse();
        needed.sort_by_key(|&id| {
            let Node { kind, arguments } = &self.nodes[id as usize];
            let old = match *kind {
                Kind::Store(route, size) if route.base == Base::Frame => {
                    self.known.get(&Node { kind: Kind::Load(route, size), arguments: SmallVec::new() })
                }
                Kind::SetBits(_) => None,
                _ => return id as usize,
            };
            old.and_then(|&old| last_use[old as usize]).unwrap_or(0).max(arguments[0] as usize)
        });
        needed
    }
}
