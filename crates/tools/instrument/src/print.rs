//! Turns a message into calls of `vprintf`, and a failed assertion into one of `__assertfail`.

use lanescope_debuginfo::demangle;

use crate::Result;
use crate::code::{ASSERTFAIL, Code, VPRINTF};
use crate::evaluate::Evaluator;
use crate::object::{Object, Storage};
use crate::point::{Piece, Style};
use crate::types::{Scalar, Shape};

/// The most elements and members of one value that are printed, as in gdb. The rest shows as `...`.
const MAX_PARTS: usize = 200;
const MAX_DEPTH: usize = 20;
/// A GPU's limit on the arguments of one `printf` call.
const MAX_ARGUMENTS: usize = 32;

/// The calls that print one message.
#[derive(Default)]
struct Message {
    done: Vec<Call>,
    current: Call,
    /// How many more parts of the current value may be printed.
    parts_left: usize,
}

#[derive(Default)]
struct Call {
    format: String,
    /// Each argument's register, and how many of its bytes are passed.
    arguments: Vec<(String, usize)>,
}

pub fn escape(text: &str) -> String {
    text.replace('%', "%%")
}

impl Message {
    fn text(&mut self, text: &str) {
        self.current.format += &escape(text);
    }

    fn value(&mut self, flags: &str, precision: Option<u32>, conversion: &str, register: String) {
        if self.current.arguments.len() == MAX_ARGUMENTS {
            self.done.push(std::mem::take(&mut self.current));
        }
        let precision = precision.map(|digits| format!(".{digits}")).unwrap_or_default();
        self.current.format += &format!("%{flags}{precision}{conversion}");
        self.current.arguments.push((register, if conversion == "c" { 4 } else { 8 }));
    }
}

impl Evaluator<'_, '_> {
    pub fn print(&mut self, pieces: &[Piece]) -> Result<()> {
        let mut message = Message::default();
        for piece in pieces {
            match piece {
                Piece::Text(text) => message.text(text),
                Piece::Value(expression, style) => {
                    message.parts_left = MAX_PARTS;
                    self.evaluate(expression).and_then(|object| self.show(&object, style, 0, &mut message))?;
                }
            }
        }
        message.text("\n");
        if message.done.is_empty() {
            self.code.printf(&message.current);
        } else {
            self.code.one_thread_at_a_time(|code| {
                message.done.iter().chain([&message.current]).for_each(|call| code.printf(call))
            });
        }
        Ok(())
    }

    pub fn fail(&mut self, condition: &str) {
        let symbol = &self.function.subroutine_at(self.site.offset).symbol;
        let (file, line) = &self.site.line;
        let [condition, file, function] = [condition, file, &demangle(symbol)].map(|text| self.code.string(text));
        let arguments =
            [("b64", &*condition), ("b64", &file), ("b32", &line.to_string()), ("b64", &function), ("b64", "1")];
        let name = self.code.additions.declare(ASSERTFAIL);
        self.code.call(name, false, &arguments);
    }

    fn show(&mut self, object: &Object, style: &Style, depth: usize, message: &mut Message) -> Result<()> {
        let is_address = matches!(style.letter, Some('p' | 's')) && depth == 0;
        let parts: Vec<(String, Object)> = match self.types.shape(object.ty) {
            Shape::Array { element, count: count @ 1.. } if !is_address => {
                let size = self.types.all.size(element).unwrap_or(0);
                let indices = (0..count).take(MAX_PARTS + 1);
                indices.map(|index| (String::new(), object.part(element, index.wrapping_mul(size)))).collect()
            }
            Shape::Record(members) => {
                let name = self.types.name(object.ty);
                message.text(&if name.is_empty() { name } else { name + " " });
                let label =
                    |name: &str, is_base| if is_base || name.is_empty() { String::new() } else { format!("{name} = ") };
                members
                    .iter()
                    .map(|member| (label(&member.name, member.is_base), object.member(member, self.types)))
                    .collect()
            }
            Shape::Opaque if depth > 0 => {
                message.text("?");
                return Ok(());
            }
            shape => {
                message.parts_left = message.parts_left.saturating_sub(1);
                let outcome = self.show_scalar(object, shape, style, depth == 0, message);
                // The other members of a value are still worth seeing.
                let is_known = depth > 0 && !matches!(object.storage, Storage::Missing(_));
                if is_known && outcome.is_err() {
                    message.text("<optimised out>");
                    return Ok(());
                }
                return outcome;
            }
        };
        message.parts_left = message.parts_left.saturating_sub(usize::from(parts.is_empty() || depth == MAX_DEPTH));
        message.text("{");
        for (index, (label, part)) in parts.iter().enumerate() {
            message.text(if index == 0 { "" } else { ", " });
            if message.parts_left == 0 || depth == MAX_DEPTH {
                message.text("...");
                break;
            }
            message.text(label);
            self.show(part, style, depth + 1, message)?;
        }
        message.text("}");
        Ok(())
    }

    /// Prints a scalar. Inside a struct or an array, the format applies only to the members that it suits.
    fn show_scalar(
        &mut self,
        object: &Object,
        shape: Shape,
        style: &Style,
        is_alone: bool,
        message: &mut Message,
    ) -> Result<()> {
        let number = self.fetch(object)?;
        let scalar = number.scalar;
        let is_pointer = number.target.is_some();
        let is_untyped = matches!(scalar, Scalar::Bits(2..));
        let wants_float = style.letter.map_or(style.precision.is_some(), |letter| "eEfFgGaA".contains(letter));
        let suits = match style.letter {
            _ if wants_float => scalar.is_float() || is_untyped || is_alone && !is_pointer,
            Some('s' | 'p') => is_pointer || is_alone && scalar.size() == 8 && !scalar.is_float(),
            Some('d' | 'u' | 'c') => !scalar.is_float(),
            _ => true,
        };
        let Style { flags, precision, letter } = match style.letter {
            _ if suits => style,
            Some(letter) if is_alone => return Err(format!("the format `{letter}` does not suit the value's type")),
            _ => &Style::default(),
        };
        let mut register = number.register.clone();
        let (precision, conversion) = match (*letter, shape) {
            _ if wants_float && suits || letter.is_none() && scalar.is_float() => {
                register = match is_untyped {
                    true => self.code.convert_to_double(&register, Scalar::Float(scalar.size())),
                    false => self.convert(&number, Scalar::Float(8)),
                };
                // By default, print enough digits to tell all values of the type apart.
                let exact = [(8, 17), (4, 9), (2, 5)].into_iter().find(|&(size, _)| size == scalar.size());
                (
                    precision.or(exact.filter(|_| letter.is_none()).map(|(_, digits)| digits)),
                    letter.unwrap_or('g').to_string(),
                )
            }
            (Some(letter @ ('x' | 'X' | 'o' | 'u')), shape) => {
                if !matches!(shape, Shape::Array { .. }) {
                    register = self.code.integer(object, Scalar::Integer { size: scalar.size(), is_signed: false })?;
                }
                (*precision, format!("ll{letter}"))
            }
            (Some('s'), Shape::Array { count: count @ 1.., .. }) => {
                (precision.or(u32::try_from(count).ok()), "s".into())
            }
            (Some(letter @ ('c' | 's' | 'p')), _) => (precision.filter(|_| letter == 's'), letter.into()),
            (None, _) if is_pointer => (None, "p".into()),
            (None, Shape::Number(Scalar::Bool)) => {
                let [yes, no] = ["true", "false"].map(|text| self.code.string(text));
                let is_set = self.code.compute("pred", "setp.ne.s64", &[&register, &0]);
                register = self.code.wide("selp.b64", &[&yes, &no, &is_set]);
                (None, "s".into())
            }
            (None, Shape::Enum(_, values)) => {
                let (name, unnamed) = self.code.enumerator(&register, values);
                message.value(flags, None, "s", name);
                message.value("", Some(0), "lld", unnamed);
                return Ok(());
            }
            _ => (*precision, if scalar.is_signed() { "lld" } else { "llu" }.into()),
        };
        message.value(flags, precision, &conversion, register);
        Ok(())
    }
}

impl Code<'_, '_> {
    /// Returns registers with the enumerator name of `value` and a zero, which `%.0lld` does not print. If no
    /// enumerator matches, they hold an empty name and the value.
    fn enumerator(&mut self, value: &str, names: Vec<(String, i64)>) -> (String, String) {
        let mut text = self.string("");
        let mut number = value.to_owned();
        for (name, known) in
            names.into_iter().take(MAX_PARTS).chain([("0".into(), 0)]).collect::<Vec<_>>().into_iter().rev()
        {
            let name = self.string(&name);
            let is_match = self.compute("pred", "setp.eq.s64", &[&value, &known]);
            text = self.wide("selp.b64", &[&name, &text, &is_match]);
            number = self.wide("selp.b64", &[&0, &number, &is_match]);
        }
        (text, number)
    }

    fn printf(&mut self, Call { format, arguments }: &Call) {
        let mut values = "0".to_owned();
        if !arguments.is_empty() {
            let buffer = self.variable(".local .align 8 .b8", &format!("[{}]", 8 * arguments.len()));
            let mut end = 0usize;
            for (register, size) in arguments {
                let offset = end.next_multiple_of(*size);
                self.line(format!("st.local.b{} [{buffer}+{offset}], {register};", 8 * size));
                end = offset + size;
            }
            values = self.address("local", &buffer);
        }
        let format = self.string(format);
        let name = self.additions.declare(VPRINTF);
        self.call(name, true, &[("b64", &format), ("b64", &values)]);
    }

    /// Emits `work` in a loop that runs it for one thread of the block in each iteration. Threads in lockstep would
    /// otherwise interleave the parts of their lines.
    fn one_thread_at_a_time(&mut self, work: impl FnOnce(&mut Self)) {
        let [x, y, z, width, height] =
            ["%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y"].map(|name| self.compute("b32", "mov.u32", &[&name]));
        let row = self.compute("b32", "mad.lo.u32", &[&z, &height, &y]);
        let wait = self.compute("b32", "mad.lo.u32", &[&row, &width, &x]);
        let round = self.label();
        let next = self.label();
        self.line(format!("{round}:"));
        let waits = self.compute("pred", "setp.ne.u32", &[&wait, &0]);
        self.line(format!("@{waits} bra {next};"));
        work(self);
        self.line(format!("{next}:"));
        self.line(format!("sub.u32 {wait}, {wait}, 1;"));
        self.line(format!("@{waits} bra {round};"));
    }
}
