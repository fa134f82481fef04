//! Turns an expression into code, by C's rules.

use lanescope_debuginfo::{Function, Member, Program, TypeId};
use lanescope_ptx::{self as ptx, Visible};

use crate::Result;
use crate::code::Code;
use crate::expression::Expression;
use crate::object::{Object, Storage};
use crate::site::{Site, list};
use crate::types::{Basic, Catalogue, Shape};

/// How many bases and unnamed members are searched for a field.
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
    pub types: &'a mut Catalogue,
    pub program: &'a Program,
    pub visible: &'a Visible<'m>,
    pub function: &'a Function,
    pub site: &'a Site<'a>,
}

/// A fetched number or pointer.
pub struct Number {
    pub register: String,
    pub basic: Basic,
    pub target: Option<TypeId>,
}

impl Evaluator<'_, '_> {
    /// A predicate register.
    pub fn truth(&mut self, expression: &Expression) -> Result<String> {
        let number = self.number(expression)?;
        Ok(self.is_true(&number))
    }

    fn is_true(&mut self, number: &Number) -> String {
        let (mnemonic, zero) = if number.basic.is_float() { ("setp.neu.f64", "0.0") } else { ("setp.ne.s64", "0") };
        self.code.compute("pred", mnemonic, &[&number.register, &zero])
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Result<Object> {
        let object = match expression {
            &Expression::Literal(bits, basic) => Object::new(self.types.basic(basic), Storage::Constant(bits)),
            Expression::Name(name) => self.lookup(name)?,
            Expression::Field(record, name) => self.evaluate(record).and_then(|record| self.field(record, name))?,
            Expression::Index(operands) => self.index(&operands[0], &operands[1])?,
            Expression::Unary(operator, operand) => self.unary(operator, operand)?,
            Expression::Binary(operator @ ("&&" | "||"), operands) => {
                let result = self.truth(&operands[0])?;
                let end = self.code.label();
                self.code.line(format!("@{}{result} bra {end};", if *operator == "&&" { "!" } else { "" }));
                let second = self.truth(&operands[1])?;
                self.code.line(format!("mov.pred {result}, {second};"));
                self.code.line(format!("{end}:"));
                self.flag(result)
            }
            Expression::Binary(operator, operands) => {
                let left = self.number(&operands[0])?;
                let right = self.number(&operands[1])?;
                self.binary(operator, left, right)?
            }
            &Expression::Cast { to, is_pointer, ref value } => {
                let number = self.number(value)?;
                let target = is_pointer.then(|| self.types.basic(to));
                let to = if is_pointer { Basic::ADDRESS } else { to };
                let register = self.convert(&number, to);
                let basic = if to.is_float() { to.common(to) } else { to };
                self.keep(Number { register, basic, target })
            }
        };
        match self.types.shape(object.ty) {
            Shape::Reference(target) => self.follow(&object, target),
            _ => Ok(object),
        }
    }

    fn follow(&mut self, pointer: &Object, target: TypeId) -> Result<Object> {
        Ok(Object::new(target, Storage::Memory(self.code.integer(pointer, Basic::ADDRESS)?)))
    }

    pub fn field(&mut self, mut record: Object, name: &str) -> Result<Object> {
        if let Shape::Pointer(target) = self.types.shape(record.ty) {
            record = self.follow(&record, target)?;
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
                array = self.follow(&array, target)?;
                target
            }
            _ => {
                return Err(
                    "only an array or a pointer has elements\n  = help: cast it, as in ((float*)%rd1)[i]".into()
                );
            }
        };
        let size = self.stride(element)?;
        if let &Expression::Literal(index, Basic::Integer { .. }) = index {
            return Ok(array.part(element, index.wrapping_mul(size)));
        }
        let index = self.number(index)?;
        if index.basic.is_float() {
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
        let (basic, target) = match self.types.shape(object.ty) {
            Shape::Number(basic) | Shape::Enum(basic, _) => (basic, None),
            Shape::Pointer(target) | Shape::Reference(target) => (Basic::ADDRESS, Some(target)),
            Shape::Array { element, .. } => {
                return Ok(Number { register: self.address(object)?, basic: Basic::ADDRESS, target: Some(element) });
            }
            _ => return Err(format!("a value of type `{}` is not a number", self.types.name(object.ty))),
        };
        let bits = self.code.integer(object, basic)?;
        Ok(Number { register: if basic.is_float() { self.code.real(&bits, basic) } else { bits }, basic, target })
    }

    /// Makes an object of a result, which is cut or rounded to its type.
    fn keep(&mut self, Number { register, basic, target }: Number) -> Object {
        let storage = match basic {
            Basic::Float(4) => {
                Storage::Register(self.code.compute("b32", "cvt.rn.f32.f64", &[&register]), ptx::Type::B32)
            }
            _ => Storage::Register(register, ptx::Type::B64),
        };
        let ty = match target {
            Some(target) => self.types.pointer(target),
            None => self.types.basic(basic),
        };
        Object::new(ty, storage)
    }

    fn flag(&mut self, predicate: String) -> Object {
        Object::new(self.types.basic(Basic::Bool), Storage::Register(predicate, ptx::Type::Pred))
    }

    pub fn convert(&mut self, number: &Number, to: Basic) -> String {
        let Number { register, basic, .. } = number;
        match (basic.is_float(), to.is_float()) {
            _ if to == Basic::Bool => {
                let is_true = self.is_true(number);
                self.code.wide("selp.b64", &[&1, &0, &is_true])
            }
            (true, true) if *basic == to => register.clone(),
            (true, true) => self.code.round(register, to),
            (true, false) if to.size() == 8 && !to.is_signed() => self.code.wide("cvt.rzi.u64.f64", &[register]),
            (true, false) => self.code.wide("cvt.rzi.s64.f64", &[register]),
            (false, true) => {
                let real = self.code.real(register, *basic);
                self.code.round(&real, to)
            }
            (false, false) => self.code.extend(register, 0, 8 * to.size(), to.is_signed()),
        }
    }

    fn unary(&mut self, operator: &str, operand: &Expression) -> Result<Object> {
        let object = self.evaluate(operand)?;
        if operator == "&" {
            let register = self.address(&object)?;
            return Ok(self.keep(Number { register, basic: Basic::ADDRESS, target: Some(object.ty) }));
        }
        let number = self.fetch(&object)?;
        let basic = number.basic.common(number.basic);
        let mnemonic = match (operator, basic.is_float()) {
            ("*", _) => {
                let target = number.target.ok_or("only a pointer can follow `*`")?;
                return Ok(Object::new(target, Storage::Memory(number.register)));
            }
            ("!", _) => {
                let is_true = self.is_true(&number);
                let is_false = self.code.compute("pred", "not.pred", &[&is_true]);
                return Ok(self.flag(is_false));
            }
            ("isnan", _) => return Ok(self.classify("testp.notanumber.f64", &number)),
            ("isinf", _) => return Ok(self.classify("testp.infinite.f64", &number)),
            ("isfinite", _) => return Ok(self.classify("testp.finite.f64", &number)),
            ("-", true) => "neg.f64",
            ("-", false) => "neg.s64",
            ("abs", true) => "abs.f64",
            ("abs", false) if basic.is_signed() => "abs.s64",
            ("~", true) => return Err("`~` takes an integer".into()),
            ("~", false) => "not.b64",
            _ => "mov.b64",
        };
        let register = self.code.wide(mnemonic, &[&number.register]);
        Ok(self.keep(Number { register, basic, target: None }))
    }

    fn classify(&mut self, test: &str, number: &Number) -> Object {
        let real = match number.basic {
            Basic::Bits(size @ 2..) => self.code.real(&number.register, Basic::Float(size)),
            _ => self.convert(number, Basic::Float(8)),
        };
        let result = self.code.compute("pred", test, &[&real]);
        self.flag(result)
    }

    fn binary(&mut self, operator: &str, left: Number, right: Number) -> Result<Object> {
        let is_shift = matches!(operator, "<<" | ">>");
        let basic = left.basic.common(if is_shift && !right.basic.is_float() { left.basic } else { right.basic });
        let column = if basic.is_float() { 0 } else { 2 - usize::from(basic.is_signed()) };
        let row = INSTRUCTIONS.iter().find(|(known, row)| *known == operator && !row[column].is_empty());
        let mnemonic = row.ok_or_else(|| format!("`{operator}` takes integers"))?.1[column];
        let [a, mut b] = [&left, &right].map(|number| self.convert(number, basic));
        if mnemonic.starts_with("setp") {
            let result = self.code.compute("pred", mnemonic, &[&a, &b]);
            return Ok(self.flag(result));
        }
        let (register, basic, target) = match (operator, left.target, right.target) {
            ("+", None, Some(_)) => return self.binary(operator, right, left),
            ("-", Some(element), Some(_)) => {
                let bytes = self.code.wide(mnemonic, &[&a, &b]);
                let size = self.stride(element)?;
                (self.code.wide("div.s64", &[&bytes, &size.max(1)]), Basic::LONG, None)
            }
            ("+" | "-", Some(element), None) if !basic.is_float() => {
                b = self.code.wide("mul.lo.s64", &[&b, &self.stride(element)?]);
                (self.code.wide(mnemonic, &[&a, &b]), basic, Some(element))
            }
            _ => {
                b = if is_shift { self.code.compute("b32", "cvt.u32.u64", &[&b]) } else { b };
                (self.code.wide(mnemonic, &[&a, &b]), basic, None)
            }
        };
        Ok(self.keep(Number { register, basic, target }))
    }
}
