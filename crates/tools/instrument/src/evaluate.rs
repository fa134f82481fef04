//! Turns an expression into code, by C's rules.

use lanescope_debuginfo::{Function, Member, Program, TypeId};
use lanescope_ptx::{self as ptx, Visible};

use crate::Result;
use crate::code::Code;
use crate::expression::Expression;
use crate::object::{Object, Storage};
use crate::site::{Site, list};
use crate::types::{Scalar, Shape, TypeTable};

/// The most base classes and anonymous members that are searched for a field.
const MAX_SEARCHED: usize = 1000;

/// Each operator's instruction for floats, for signed integers, and for unsigned ones.
const INSTRUCTIONS: [(&str, [&str; 3]); 16] = [
    ("+", ["add.rn.f64", "add.s64", "add.u64"]),
    ("-", ["sub.rn.f64", "sub.s64", "sub.u64"]),
    ("*", ["mul.rn.f64", "mul.lo.s64", "mul.lo.u64"]),
    ("/", ["div.rn.f64", "div.s64", "div.u64"]),
    ("%", ["", "rem.s64", "rem.u64"]),
    ("&", ["", "and.b64", "and.b64"]),
    ("|", ["", "or.b64", "or.b64"]),
    ("^", ["", "xor.b64", "xor.b64"]),
    ("<<", ["", "shl.b64", "shl.b64"]),
    (">>", ["", "shr.s64", "shr.u64"]),
    ("==", ["setp.eq.f64", "setp.eq.s64", "setp.eq.u64"]),
    ("!=", ["setp.neu.f64", "setp.ne.s64", "setp.ne.u64"]),
    ("<", ["setp.lt.f64", "setp.lt.s64", "setp.lt.u64"]),
    ("<=", ["setp.le.f64", "setp.le.s64", "setp.le.u64"]),
    (">", ["setp.gt.f64", "setp.gt.s64", "setp.gt.u64"]),
    (">=", ["setp.ge.f64", "setp.ge.s64", "setp.ge.u64"]),
];

pub struct Evaluator<'a, 'm> {
    pub code: Code<'a, 'm>,
    pub types: &'a mut TypeTable,
    pub program: &'a Program,
    pub visible: &'a Visible<'m>,
    pub function: &'a Function,
    pub site: &'a Site<'a>,
}

/// A number or pointer that has been loaded into a register. `target` is a pointer's pointee type.
pub struct Number {
    pub register: String,
    pub scalar: Scalar,
    pub target: Option<TypeId>,
}

impl Evaluator<'_, '_> {
    /// Evaluates `expression` as a condition, and returns the predicate register that holds it.
    pub fn condition(&mut self, expression: &Expression) -> Result<String> {
        let number = self.number(expression)?;
        Ok(self.is_true(&number))
    }

    fn is_true(&mut self, number: &Number) -> String {
        let (mnemonic, zero) = if number.scalar.is_float() { ("setp.neu.f64", "0.0") } else { ("setp.ne.s64", "0") };
        self.code.compute("pred", mnemonic, &[&number.register, &zero])
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Result<Object> {
        let object = match expression {
            &Expression::Literal(bits, scalar) => Object::new(self.types.scalar(scalar), Storage::Constant(bits)),
            Expression::Name(name) => self.lookup(name)?,
            Expression::Field(record, name) => self.evaluate(record).and_then(|record| self.field(record, name))?,
            Expression::Index(operands) => self.index(&operands[0], &operands[1])?,
            Expression::Unary(operator, operand) => self.unary(operator, operand)?,
            Expression::Binary(operator @ ("&&" | "||"), operands) => {
                let result = self.condition(&operands[0])?;
                let end = self.code.label();
                self.code.line(format!("@{}{result} bra {end};", if *operator == "&&" { "!" } else { "" }));
                let second = self.condition(&operands[1])?;
                self.code.line(format!("mov.pred {result}, {second};"));
                self.code.line(format!("{end}:"));
                self.bool_object(result)
            }
            Expression::Binary(operator, operands) => {
                let left = self.number(&operands[0])?;
                let right = self.number(&operands[1])?;
                self.binary(operator, left, right)?
            }
            &Expression::Cast { to, is_pointer, ref value } => {
                let number = self.number(value)?;
                let target = is_pointer.then(|| self.types.scalar(to));
                let to = if is_pointer { Scalar::ADDRESS } else { to };
                let register = self.convert(&number, to);
                let scalar = if to.is_float() { to.common(to) } else { to };
                self.result_object(Number { register, scalar, target })
            }
        };
        match self.types.shape(object.ty) {
            Shape::Reference(target) => self.dereference(&object, target),
            _ => Ok(object),
        }
    }

    fn dereference(&mut self, pointer: &Object, target: TypeId) -> Result<Object> {
        Ok(Object::new(target, Storage::Memory(self.code.integer(pointer, Scalar::ADDRESS)?)))
    }

    pub fn field(&mut self, mut record: Object, name: &str) -> Result<Object> {
        if let Shape::Pointer(target) = self.types.shape(record.ty) {
            record = self.dereference(&record, target)?;
        }
        let mut records = vec![record];
        let mut names = Vec::new();
        for next in 0..MAX_SEARCHED {
            let Some(record) = records.get(next).cloned() else { break };
            let Shape::Record(members) = self.types.shape(record.ty) else { continue };
            for member @ Member { name: own, is_base, .. } in &members {
                if *is_base || own.is_empty() {
                    records.push(record.member(member, self.types));
                } else if own == name {
                    return Ok(record.member(member, self.types));
                } else {
                    names.push(own.clone());
                }
            }
        }
        Err(format!("there is no field `{name}`\n  = help: the fields are {}", list(names)))
    }

    fn index(&mut self, array: &Expression, index: &Expression) -> Result<Object> {
        let mut array = self.evaluate(array)?;
        let element = match self.types.shape(array.ty) {
            Shape::Array { element, .. } => element,
            Shape::Pointer(target) => {
                array = self.dereference(&array, target)?;
                target
            }
            _ => {
                return Err(
                    "only an array or a pointer has elements\n  = help: cast it, as in ((float*)%rd1)[i]".into()
                );
            }
        };
        let size = self.stride(element)?;
        if let &Expression::Literal(index, Scalar::Integer { .. }) = index {
            return Ok(array.part(element, index.wrapping_mul(size)));
        }
        let index = self.number(index)?;
        if index.scalar.is_float() {
            return Err("an index must be an integer".into());
        }
        let is_kernel_parameter = matches!(array.storage, Storage::Parameter(_)) && self.function.is_kernel;
        let base = match &array.storage {
            Storage::Parameter(base) if is_kernel_parameter => self.code.wide("mov.u64", &[base]),
            _ => self.address(&Object { offset: 0, ..array.clone() })?,
        };
        let address = self.code.wide("mad.lo.s64", &[&index.register, &size, &base]);
        let storage = if is_kernel_parameter { Storage::Parameter(address) } else { Storage::Memory(address) };
        Ok(Object { offset: array.offset, alignment: array.alignment, ..Object::new(element, storage) })
    }

    fn stride(&self, element: TypeId) -> Result<u64> {
        self.types
            .all
            .size(element)
            .ok_or("the pointer's target has no size\n  = help: cast it, as in (float*)p".into())
    }

    pub fn address(&mut self, object: &Object) -> Result<String> {
        let base = match &object.storage {
            Storage::Memory(base) => base.clone(),
            Storage::Parameter(symbol) if !self.function.is_kernel => self.code.address("local", symbol),
            Storage::Missing(reason) => return Err(reason.clone()),
            _ => {
                return Err(
                    "a value in a register or a parameter has no address, and takes only constant indices".into()
                );
            }
        };
        Ok(self.code.wide("add.s64", &[&base, &object.offset]))
    }

    fn number(&mut self, expression: &Expression) -> Result<Number> {
        self.evaluate(expression).and_then(|object| self.fetch(&object))
    }

    pub fn fetch(&mut self, object: &Object) -> Result<Number> {
        let (scalar, target) = match self.types.shape(object.ty) {
            Shape::Number(scalar) | Shape::Enum(scalar, _) => (scalar, None),
            Shape::Pointer(target) | Shape::Reference(target) => (Scalar::ADDRESS, Some(target)),
            Shape::Array { element, .. } => {
                return Ok(Number { register: self.address(object)?, scalar: Scalar::ADDRESS, target: Some(element) });
            }
            _ => return Err(format!("a value of type `{}` is not a number", self.types.name(object.ty))),
        };
        let bits = self.code.integer(object, scalar)?;
        Ok(Number {
            register: if scalar.is_float() { self.code.convert_to_double(&bits, scalar) } else { bits },
            scalar,
            target,
        })
    }

    /// Makes an object of a result, which is truncated or rounded to its type.
    fn result_object(&mut self, Number { register, scalar, target }: Number) -> Object {
        let storage = match scalar {
            Scalar::Float(4) => {
                Storage::Register(self.code.compute("b32", "cvt.rn.f32.f64", &[&register]), ptx::Type::B32)
            }
            _ => Storage::Register(register, ptx::Type::B64),
        };
        let ty = match target {
            Some(target) => self.types.pointer(target),
            None => self.types.scalar(scalar),
        };
        Object::new(ty, storage)
    }

    fn bool_object(&mut self, predicate: String) -> Object {
        Object::new(self.types.scalar(Scalar::Bool), Storage::Register(predicate, ptx::Type::Pred))
    }

    pub fn convert(&mut self, number: &Number, to: Scalar) -> String {
        let Number { register, scalar, .. } = number;
        match (scalar.is_float(), to.is_float()) {
            _ if to == Scalar::Bool => {
                let is_true = self.is_true(number);
                self.code.wide("selp.b64", &[&1, &0, &is_true])
            }
            (true, true) if *scalar == to => register.clone(),
            (true, true) => self.code.round(register, to),
            (true, false) if to.size() == 8 && !to.is_signed() => self.code.wide("cvt.rzi.u64.f64", &[register]),
            (true, false) => self.code.wide("cvt.rzi.s64.f64", &[register]),
            (false, true) => {
                let double = self.code.convert_to_double(register, *scalar);
                self.code.round(&double, to)
            }
            (false, false) => self.code.extend(register, 0, 8 * to.size(), to.is_signed()),
        }
    }

    fn unary(&mut self, operator: &str, operand: &Expression) -> Result<Object> {
        let object = self.evaluate(operand)?;
        if operator == "&" {
            let register = self.address(&object)?;
            return Ok(self.result_object(Number { register, scalar: Scalar::ADDRESS, target: Some(object.ty) }));
        }
        let number = self.fetch(&object)?;
        let scalar = number.scalar.common(number.scalar);
        let mnemonic = match (operator, scalar.is_float()) {
            ("*", _) => {
                let target = number.target.ok_or("only a pointer can follow `*`")?;
                return Ok(Object::new(target, Storage::Memory(number.register)));
            }
            ("!", _) => {
                let is_true = self.is_true(&number);
                let is_false = self.code.compute("pred", "not.pred", &[&is_true]);
                return Ok(self.bool_object(is_false));
            }
            ("isnan", _) => return Ok(self.classify("testp.notanumber.f64", &number)),
            ("isinf", _) => return Ok(self.classify("testp.infinite.f64", &number)),
            ("isfinite", _) => return Ok(self.classify("testp.finite.f64", &number)),
            ("-", true) => "neg.f64",
            ("-", false) => "neg.s64",
            ("abs", true) => "abs.f64",
            ("abs", false) if scalar.is_signed() => "abs.s64",
            ("~", true) => return Err("`~` takes an integer".into()),
            ("~", false) => "not.b64",
            _ => "mov.b64",
        };
        let register = self.code.wide(mnemonic, &[&number.register]);
        Ok(self.result_object(Number { register, scalar, target: None }))
    }

    fn classify(&mut self, test: &str, number: &Number) -> Object {
        let double = match number.scalar {
            Scalar::Bits(size @ 2..) => self.code.convert_to_double(&number.register, Scalar::Float(size)),
            _ => self.convert(number, Scalar::Float(8)),
        };
        let result = self.code.compute("pred", test, &[&double]);
        self.bool_object(result)
    }

    fn binary(&mut self, operator: &str, left: Number, right: Number) -> Result<Object> {
        let is_shift = matches!(operator, "<<" | ">>");
        let scalar = left.scalar.common(if is_shift && !right.scalar.is_float() { left.scalar } else { right.scalar });
        let column = if scalar.is_float() { 0 } else { 2 - usize::from(scalar.is_signed()) };
        let row = INSTRUCTIONS.iter().find(|(known, row)| *known == operator && !row[column].is_empty());
        let mnemonic = row.ok_or_else(|| format!("`{operator}` takes integers"))?.1[column];
        let [a, mut b] = [&left, &right].map(|number| self.convert(number, scalar));
        if mnemonic.starts_with("setp") {
            let result = self.code.compute("pred", mnemonic, &[&a, &b]);
            return Ok(self.bool_object(result));
        }
        let (register, scalar, target) = match (operator, left.target, right.target) {
            ("+", None, Some(_)) => return self.binary(operator, right, left),
            ("-", Some(element), Some(_)) => {
                let bytes = self.code.wide(mnemonic, &[&a, &b]);
                let size = self.stride(element)?;
                (self.code.wide("div.s64", &[&bytes, &size.max(1)]), Scalar::LONG, None)
            }
            ("+" | "-", Some(element), None) if !scalar.is_float() => {
                b = self.code.wide("mul.lo.s64", &[&b, &self.stride(element)?]);
                (self.code.wide(mnemonic, &[&a, &b]), scalar, Some(element))
            }
            _ => {
                b = if is_shift { self.code.compute("b32", "cvt.u32.u64", &[&b]) } else { b };
                (self.code.wide(mnemonic, &[&a, &b]), scalar, None)
            }
        };
        Ok(self.result_object(Number { register, scalar, target }))
    }
}
