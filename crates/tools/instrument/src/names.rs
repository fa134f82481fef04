//! What a name means at a site: a variable of the source, a member of `this`, a built-in, or a name in the PTX.

use lanescope_debuginfo::{Detail, Kind, Location, Variable};
use lanescope_ptx::{self as ptx, Declared, Space};

use crate::Result;
use crate::evaluate::Evaluator;
use crate::object::{Object, Storage};
use crate::site::list;
use crate::types::Scalar;

const INDICES: [(&str, &str); 4] =
    [("threadIdx", "%tid"), ("blockIdx", "%ctaid"), ("blockDim", "%ntid"), ("gridDim", "%nctaid")];
const REBUILD: &str = "rebuild with -G (clang: -g -O0; Numba: debug=True, opt=False)";

/// Whether `name` refers to the qualified name `full`. Leading namespaces may be left out.
fn name_matches(full: &str, name: &str) -> bool {
    full.strip_suffix(name).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
}

impl Evaluator<'_, '_> {
    pub fn lookup(&mut self, name: &str) -> Result<Object> {
        let site = self.site;
        let globals = &self.program.globals;
        if let Some(local) = site.variables().find(|variable| variable.name == name) {
            return Ok(self.variable(local));
        }
        if let Some(this) = site.variables().find(|variable| variable.name == "this") {
            let this = self.variable(this);
            if let Ok(member) = self.field(this, name) {
                return Ok(member);
            }
        }
        let global =
            globals.iter().filter(|global| name_matches(&global.name, name)).min_by_key(|global| global.name.len());
        if let Some(global) = global {
            return Ok(self.variable(global));
        }
        self.built_in(name)
            .or_else(|| self.enumerator(name))
            .or_else(|| self.ptx_name(name))
            .ok_or_else(|| self.unknown(name))
    }

    fn unknown(&self, name: &str) -> String {
        let function = lanescope_debuginfo::short_name(&self.function.subroutine.symbol);
        if name.starts_with('%') {
            format!("`{function}` has no register `{name}` there")
        } else if self.program.detail != Detail::Variables {
            format!("the code does not describe its variables, so `{name}` is unknown\n  = help: {REBUILD}")
        } else {
            let all = self.site.variables().chain(&self.program.globals).map(|variable| variable.name.clone());
            format!("`{function}` has no variable `{name}` there\n  = help: in scope are {}", list(all))
        }
    }

    fn variable(&mut self, variable: &Variable) -> Object {
        let missing = Storage::Missing(format!(
            "`{}` has no value there: it is not set yet, or has been optimised out\n  = help: choose a later line, or {REBUILD}",
            variable.name
        ));
        let location = variable.locations.iter().find(|(code, _)| code.contains(&self.site.offset));
        let (storage, offset) =
            location.and_then(|(_, location)| self.locate(location, &missing)).unwrap_or((missing, 0));
        Object { offset, ..Object::new(variable.ty, storage) }
    }

    fn locate(&mut self, location: &Location, missing: &Storage) -> Option<(Storage, i64)> {
        Some(match location {
            Location::Constant(value) => (Storage::Constant(*value), 0),
            Location::Register(name) => (self.storage(name, self.visible.get(name)?), 0),
            Location::Memory { symbol, offset } => (self.storage(symbol, self.visible.get(symbol)?), *offset),
            Location::Indirect { register, offset } => {
                let register = self.storage(register, self.visible.get(register)?);
                (Storage::Memory(self.code.bytes(&register, 0, 8).ok()?), *offset)
            }
            Location::Pieces(pieces) => {
                let mut locate = |piece: &Option<Location>, size: u32| match self.locate(piece.as_ref()?, missing)? {
                    (storage, 0) => Some(storage),
                    (storage, offset) => {
                        let bytes = self.code.bytes(&storage, offset, Some(size.into()).filter(|&size| size <= 8)?);
                        Some(Storage::Register(bytes.ok()?, ptx::Type::B64))
                    }
                };
                let pieces =
                    pieces.iter().map(|(piece, size)| (locate(piece, *size).unwrap_or(missing.clone()), *size));
                (Storage::Pieces(pieces.collect()), 0)
            }
        })
    }

    fn storage(&mut self, name: &str, Declared { space, ty, vector_len, .. }: Declared) -> Storage {
        let component = |letter| (Storage::Register(format!("{name}.{letter}"), ty), ty.bytes());
        match space {
            Space::Reg if vector_len > 1 => {
                Storage::Pieces("xyzw".chars().take(vector_len as usize).map(component).collect())
            }
            Space::Reg => Storage::Register(name.into(), ty),
            Space::Param => Storage::Parameter(name.into()),
            space => Storage::Memory(self.code.address(space.name(), name)),
        }
    }

    fn built_in(&mut self, name: &str) -> Option<Object> {
        if name == "warpSize" {
            return Some(Object::new(self.types.scalar(Scalar::INT), Storage::Constant(32)));
        }
        let (_, register) = INDICES.into_iter().find(|(known, _)| *known == name)?;
        Some(Object { ty: self.types.vector(Scalar::UNSIGNED, 3), ..self.ptx_name(register)? })
    }

    fn enumerator(&self, name: &str) -> Option<Object> {
        self.types.all.ids().find_map(|id| {
            let ty = &self.types.all[id];
            let Kind::Enum { values, .. } = &ty.kind else { return None };
            let outer = ty.name.rsplit_once("::").map_or("", |(outer, _)| outer);
            let is_meant =
                |own: &str| [&*ty.name, outer].iter().any(|scope| name_matches(&format!("{scope}::{own}"), name));
            let &(_, value) = values.iter().find(|(own, _)| name.ends_with(own) && is_meant(own))?;
            Some(Object::new(id, Storage::Constant(value as u64)))
        })
    }

    fn ptx_name(&mut self, name: &str) -> Option<Object> {
        let declared = self.visible.get(name).filter(|it| it.ty.kind() != ptx::TypeKind::Opaque)?;
        let element = match (Scalar::of_ptx(declared.ty), declared.vector_len) {
            (Scalar::Bits(16), _) => self.types.vector(Scalar::Bits(8), 2),
            (scalar, 1) => self.types.scalar(scalar),
            (scalar, length) => self.types.vector(scalar, length),
        };
        Some(Object::new(self.types.array(element, declared.dimensions), self.storage(name, declared)))
    }
}
