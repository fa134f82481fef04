//! Emits new PTX: blocks of statements with registers of their own, and the module-level declarations that they need.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use lanescope_ptx::{Editor, Module};

use crate::Result;

/// A function of the driver, with its usual declaration.
pub struct External(&'static str, &'static str);

pub const VPRINTF: External =
    External("vprintf", ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments);");
pub const ASSERTFAIL: External = External(
    "__assertfail",
    ".extern .func __assertfail(.param .b64 text, .param .b64 file, .param .b32 line, .param .b64 function, \
     .param .b64 width);",
);

pub struct Additions<'m> {
    module: &'m Module,
    pub editor: Editor<'m>,
    strings: HashMap<String, String>,
    externals: HashSet<&'static str>,
    /// The name of the function that reports a NaN, once it has been added.
    pub reporter: Option<String>,
}

impl<'m> Additions<'m> {
    pub fn new(module: &'m Module) -> Self {
        Additions { module, editor: module.edit(), strings: HashMap::new(), externals: HashSet::new(), reporter: None }
    }

    /// Declares a driver function at the top of the module, once, and returns its name. The module's own declaration
    /// may come too late, and is copied if it exists, because the two must agree.
    pub fn declare(&mut self, External(name, usual): External) -> &'static str {
        if self.externals.insert(name) {
            let own = self.module.functions().find(|function| function.name() == name && !function.has_body());
            self.editor.declare(own.map_or(usual, |own| &self.module.text()[own.span()]));
        }
        name
    }

    pub fn finish(self) -> Result<Module> {
        self.editor.finish().map_err(|overlap| overlap.to_string())
    }
}

/// One block of new statements.
pub struct Code<'a, 'm> {
    pub additions: &'a mut Additions<'m>,
    prefix: String,
    declarations: Vec<String>,
    lines: Vec<String>,
    labels: u32,
}

impl<'a, 'm> Code<'a, 'm> {
    pub fn new(additions: &'a mut Additions<'m>) -> Self {
        Code {
            prefix: additions.editor.fresh_name(),
            additions,
            declarations: Vec::new(),
            lines: Vec::new(),
            labels: 0,
        }
    }

    pub fn line(&mut self, text: String) {
        self.lines.push(text);
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("{}_label{}", self.prefix, self.labels)
    }

    /// Declares a variable and returns its name. `kind` is for example `.reg .b32`, and `dimension` is `[8]` or empty.
    pub fn variable(&mut self, kind: &str, dimension: &str) -> String {
        let name = format!("{}_{}", self.prefix, self.declarations.len());
        self.declarations.push(format!("{kind} {name}{dimension};"));
        name
    }

    pub fn register(&mut self, ty: &str) -> String {
        self.variable(&format!(".reg .{ty}"), "")
    }

    /// Adds an instruction, and gives the new register of type `ty` that holds its result.
    pub fn compute(&mut self, ty: &str, mnemonic: &str, operands: &[&dyn Display]) -> String {
        let result = self.register(ty);
        let operands: String = operands.iter().map(|operand| format!(", {operand}")).collect();
        self.line(format!("{mnemonic} {result}{operands};"));
        result
    }

    /// Adds an instruction, and returns the new 64-bit register that holds its result.
    pub fn wide(&mut self, mnemonic: &str, operands: &[&dyn Display]) -> String {
        self.compute("b64", mnemonic, operands)
    }

    /// The generic address of a variable.
    pub fn address(&mut self, space: &str, symbol: &str) -> String {
        let offset = self.wide("mov.u64", &[&symbol]);
        self.wide(&format!("cvta.{space}.u64"), &[&offset])
    }

    /// The address of a C string. Its bytes are written as numbers, so no text can break the PTX.
    pub fn string(&mut self, text: &str) -> String {
        let Additions { editor, strings, .. } = &mut *self.additions;
        let symbol = strings.entry(text.into()).or_insert_with(|| {
            let symbol = editor.fresh_name();
            let bytes = text.bytes().map(|byte| format!("{byte}, "));
            editor.declare(format!(".global .b8 {symbol}[{}] = {{{}0}};", text.len() + 1, bytes.collect::<String>()));
            symbol
        });
        let symbol = symbol.clone();
        self.address("global", &symbol)
    }

    /// Emits a call. Each argument is a type and a value. A result, if there is one, has 32 bits and is dropped.
    pub fn call(&mut self, function: &str, has_result: bool, arguments: &[(&str, &str)]) {
        let parameters: Vec<_> = arguments.iter().map(|(ty, _)| self.variable(&format!(".param .{ty}"), "")).collect();
        let result = if has_result { format!("({}), ", self.variable(".param .b32", "")) } else { String::new() };
        for (parameter, (ty, value)) in parameters.iter().zip(arguments) {
            self.line(format!("st.param.{ty} [{parameter}], {value};"));
        }
        self.line(format!("call {result}{function}, ({});", parameters.join(", ")));
    }

    /// The opening brace and the declarations, and then the statements and the closing brace.
    pub fn halves(self) -> [String; 2] {
        let indented = |lines: Vec<String>| lines.iter().map(|line| format!("\t{line}\n")).collect::<String>();
        [format!("{{\n{}", indented(self.declarations)), indented(self.lines) + "}"]
    }

    pub fn finish(self) -> String {
        self.halves().concat()
    }
}
