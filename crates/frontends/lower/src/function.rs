//! Translates one function: its declarations, labels and guards.

use std::collections::{HashMap, HashSet};

use lanescope_ir::{self as ir, BlockId, Builder, Class, FunctionRole, Input, IntOp, Mode, Reg, Terminator, Trap};
use lanescope_ptx::{self as ptx, Contraction, Instruction, Opcode, Space, Statement, StatementKind, Type};

use crate::kernel::Linker;
use crate::local_bounds::{Depot, check_local_bounds};
use crate::module::addresses_taken;
use crate::operand::class_of;
use crate::printf::note_written_arguments;
use crate::scope::{Binding, Register, Scopes};
use crate::{Error, Failure, Result, invalid};

/// The most local memory that a GPU gives a thread.
const MAX_FRAME_SIZE: u64 = 512 * 1024;

pub(crate) struct Lowering<'a, 'm> {
    pub linker: &'a mut Linker<'m>,
    pub source: ptx::Function<'m>,
    pub b: Builder,
    pub scopes: Scopes<'m>,
    /// The carry flag.
    pub carry: Reg,
    /// The local address of the next `alloca`.
    pub stack_pointer: Reg,
    /// Whether the address of a parameter is taken, so that the parameter lives in the frame.
    pub has_spilled_parameters: bool,
    /// From the `used_bytes_mask` pragma: the bytes of the next load that the program asked for, where the compiler has
    /// widened the load.
    pub used_bytes: Option<u32>,
    /// The declaration and the binding of each of the function's results.
    pub results: Vec<(ptx::Variable<'m>, Binding<'m>)>,
    /// Known only in the modes that check the bounds of local objects.
    pub depot: Option<Depot>,
    pub contraction: Contraction,
    /// The operands of each `mul` that is fused, as they were when it ran.
    pub factors: HashMap<ptx::Span, Vec<Reg>>,
}

impl<'a, 'm> Lowering<'a, 'm> {
    pub fn translate(linker: &'a mut Linker<'m>, source: ptx::Function<'m>) -> Result<ir::Function, Error> {
        let mut b = Builder::new(source.name());
        b.position.assembly_line = linker.module.ptx.line(source.span());
        b.position.offset = source.span().range().start as u32;
        let carry = b.register(Class::Predicate);
        let stack_pointer = b.register(Class::B64);
        let scopes = Scopes::default();
        let results = Vec::new();
        let mut this = Lowering {
            linker,
            source,
            b,
            scopes,
            carry,
            stack_pointer,
            has_spilled_parameters: false,
            used_bytes: None,
            results,
            depot: None,
            contraction: Contraction::of(source),
            factors: HashMap::new(),
        };
        this.signature().map_err(|failure| this.error(source.span(), failure))?;

        let prologue = this.b.current();
        let start = this.b.position;
        let body = this.b.new_block();
        this.b.switch_to(body);
        let mut labels = labels_by_scope(source).into_iter();
        this.open_scope(labels.next());
        for statement in source.body() {
            match statement.kind() {
                StatementKind::Open => this.open_scope(labels.next()),
                _ => this.statement(statement).map_err(|failure| this.error(statement.span(), failure))?,
            }
        }
        this.return_().map_err(|failure| this.error(source.span(), failure))?;

        // Only now is the size of the frame known.
        this.b.switch_to(prologue);
        this.b.position = start;
        let base = this.b.input(Input::FrameBase, Class::B64);
        let end = this.b.int_with(IntOp::Add, base, this.b.frame_size().into());
        this.b.assign(stack_pointer, end);
        this.b.terminate(Terminator::Jump, &[], &[body]);
        let symbols = if this.linker.mode == Mode::Debug { this.scopes.symbols() } else { Vec::new() };
        let mut function = ir::Function { symbols, ..this.b.finish() };
        note_written_arguments(&mut function);
        if let Some(depot) = &this.depot {
            check_local_bounds(&mut function, depot);
        }
        if matches!(this.linker.mode, Mode::Check | Mode::Debug) {
            let role = if source.is_entry() { FunctionRole::Kernel } else { FunctionRole::Callee };
            function.guard_async_mma_fences(role);
        }
        function.guard_async_mmas();
        Ok(function)
    }

    fn error(&self, span: ptx::Span, failure: Failure) -> Error {
        let message = match failure {
            Failure::Invalid(message) => message,
            Failure::Unsupported(name) => format!("{} is not supported", name.unwrap_or_else(|| "this".to_owned())),
        };
        self.linker.module.error(span, &message)
    }

    fn signature(&mut self) -> Result {
        if self.source.is_entry() {
            let mut passed = self.linker.entry.parameters.iter();
            for variable in self.source.params() {
                let parameter = if variable.is_hidden() { None } else { passed.next() };
                let binding = parameter.map_or(Binding::Hidden, |passed| Binding::KernelParameter {
                    offset: passed.offset,
                    size: passed.size,
                });
                self.scopes.declare_variable(variable, binding);
            }
            return Ok(());
        }
        let taken: HashSet<&str> = addresses_taken(self.source).collect();
        for variable in self.source.returns() {
            let binding = self.declare_parameter(variable, taken.contains(variable.name()))?;
            self.results.push((variable, binding));
        }
        for variable in self.source.params() {
            let binding = self.declare_parameter(variable, taken.contains(variable.name()))?;
            self.receive_parameter(variable, &binding)?;
        }
        Ok(())
    }

    fn declare_parameter(&mut self, variable: ptx::Variable<'m>, is_taken: bool) -> Result<Binding<'m>> {
        let is_spilled = is_taken && variable.space() == Space::Param;
        self.has_spilled_parameters |= is_spilled;
        // Whole pieces are copied to and from the frame, so they need room and alignment.
        let binding = if is_spilled {
            self.local(variable.size().saturating_add(3) & !3, variable.align().max(8))?
        } else {
            self.binding(variable)?
        };
        self.scopes.declare_variable(variable, binding.clone());
        Ok(binding)
    }

    /// Opens a scope and declares all its labels, since a branch can precede its label.
    fn open_scope(&mut self, labels: Option<Vec<&'m str>>) {
        self.scopes.open();
        for label in labels.unwrap_or_default() {
            self.scopes.declare(label, Binding::Label(self.b.new_block()));
        }
    }

    fn statement(&mut self, statement: Statement<'m>) -> Result {
        match statement.kind() {
            StatementKind::Instruction(instruction) => {
                self.b.position.offset = statement.span().range().start as u32;
                let line = self.b.position.source;
                self.b.position.source = line.map(|line| self.linker.with_callers(line, self.b.position.offset));
                self.guarded(instruction)?;
                self.b.position.source = line;
                self.note_object_address(instruction);
                self.used_bytes = None;
            }
            StatementKind::Pragma(mut strings) => self.used_bytes = strings.find_map(used_bytes).or(self.used_bytes),
            StatementKind::Label(name) => {
                let block = self.label(name)?;
                self.b.terminate(Terminator::Jump, &[], &[block]);
                self.b.switch_to(block);
            }
            StatementKind::Close => self.scopes.close(),
            StatementKind::Variables(variables) => {
                variables.into_iter().try_for_each(|variable| self.declare(variable))?
            }
            StatementKind::Loc(loc) => self.b.position.source = self.linker.source_line(loc).or(self.b.position.source),
            StatementKind::BranchTargets { label, targets } => {
                self.scopes.declare(label, Binding::BranchTargets(targets))
            }
            StatementKind::CallPrototype(prototype) => {
                self.scopes.declare(prototype.name(), Binding::Prototype(prototype))
            }
            StatementKind::CallTargets { label, targets } => {
                let first = targets.into_iter().next().and_then(|name| self.linker.module.symbol(name));
                first.into_iter().for_each(|symbol| self.scopes.declare(label, Binding::Symbol(symbol)));
            }
            _ => {}
        }
        Ok(())
    }

    fn declare(&mut self, variable: ptx::Variable<'m>) -> Result {
        match (variable.space(), variable.range()) {
            (Space::Reg, Some(count)) => {
                self.scopes.declare_family(variable.name(), count, variable.ty(), variable.vector_len())
            }
            (_, Some(_)) => {
                return Err(Failure::Unsupported(Some("a numbered family of anything but registers".to_owned())));
            }
            (_, None) => {
                let binding = self.binding(variable)?;
                if let (&Binding::Local(start), Mode::Check | Mode::Debug) = (&binding, self.linker.mode) {
                    self.depot = self.depot.take().or_else(|| Depot::of(variable, start));
                }
                if let Binding::Pieces(pieces) = &binding {
                    // A store to part of a piece reads the rest, which would otherwise be live from the function's start.
                    for &piece in pieces.iter() {
                        let zero = self.b.constant(0, self.b.class(piece));
                        self.b.assign(piece, zero);
                    }
                }
                self.scopes.declare_variable(variable, binding);
            }
        }
        Ok(())
    }

    fn binding(&mut self, variable: ptx::Variable<'m>) -> Result<Binding<'m>> {
        match variable.space() {
            Space::Reg if variable.dimensions().is_empty() => {
                Ok(Binding::Register(new_register(&mut self.b, variable.ty(), variable.vector_len())))
            }
            Space::Reg => Err(Failure::Unsupported(Some("an array of registers".to_owned()))),
            Space::Param => Ok(Binding::Pieces(self.new_pieces(variable.size())?.into())),
            Space::Local => self.local(variable.size(), variable.align()),
            _ => Ok(Binding::Symbol(self.linker.module.declared(variable))),
        }
    }

    fn local(&mut self, size: u64, alignment: u32) -> Result<Binding<'m>> {
        let fits =
            size.saturating_add(self.b.frame_size().into()) <= MAX_FRAME_SIZE && u64::from(alignment) <= MAX_FRAME_SIZE;
        match fits.then(|| self.b.reserve_frame(size as u32, alignment.max(1))).flatten() {
            Some(offset) => Ok(Binding::Local(offset)),
            None => invalid(format!("the function has over {MAX_FRAME_SIZE} bytes of local memory")),
        }
    }

    pub fn find(&mut self, name: &str) -> Option<Binding<'m>> {
        let declared = self.scopes.find(name, |ty, vector_len| new_register(&mut self.b, ty, vector_len));
        declared.or_else(|| self.linker.module.symbol(name).map(Binding::Symbol))
    }

    pub fn label(&mut self, name: &str) -> Result<BlockId> {
        match self.find(name) {
            Some(Binding::Label(block)) => Ok(block),
            _ => invalid(format!("there is no label `{name}`")),
        }
    }

    fn guarded(&mut self, instruction: Instruction<'m>) -> Result {
        self.b.position.assembly_line = instruction.line();
        if matches!(self.linker.mode, Mode::Count | Mode::Debug) {
            self.b.split_block(Terminator::DebugStop, &[], &[]);
        }
        let Some(guard) = instruction.guard() else { return self.unguarded(instruction) };
        let condition = self.read(ptx::Operand::Name(ptx::Name { negated: false, ..guard }), Type::Pred)?;
        let is_branch = instruction.opcode() == Opcode::Bra;
        let then = if is_branch { self.branch_target(instruction)? } else { self.b.new_block() };
        let next = self.b.new_block();
        self.b.terminate(Terminator::Branch, &[condition], &if guard.negated { [next, then] } else { [then, next] });
        if !is_branch {
            self.b.switch_to(then);
            self.unguarded(instruction)?;
            self.b.terminate(Terminator::Jump, &[], &[next]);
        }
        self.b.switch_to(next);
        Ok(())
    }

    fn unguarded(&mut self, instruction: Instruction<'m>) -> Result {
        match self.instruction(instruction) {
            Err(Failure::Unsupported(name)) => {
                let name = name.unwrap_or_else(|| instruction.mnemonic().to_owned());
                self.b.terminate(Terminator::Trap(Trap::Unsupported(name)), &[], &[]);
                Ok(())
            }
            outcome => outcome,
        }
    }
}

fn new_register(b: &mut Builder, ty: Type, vector_len: u32) -> Register {
    let first = b.register(class_of(ty));
    let register = Register { first, ty, vector_len };
    for _ in register.parts().skip(1) {
        b.register(class_of(ty));
    }
    register
}

/// The labels of the body itself, then those of each pair of braces in the order that they open.
fn labels_by_scope(function: ptx::Function<'_>) -> Vec<Vec<&str>> {
    let mut labels = vec![Vec::new()];
    let mut open = Vec::new();
    for statement in function.body() {
        match statement.kind() {
            StatementKind::Open => {
                open.push(labels.len());
                labels.push(Vec::new());
            }
            StatementKind::Close => _ = open.pop(),
            StatementKind::Label(name) => labels[open.last().copied().unwrap_or(0)].push(name),
            _ => {}
        }
    }
    labels
}

/// nvcc writes the mask in decimal, and clang in hexadecimal.
fn used_bytes(pragma: &str) -> Option<u32> {
    let mask = pragma.trim_matches('"').strip_prefix("used_bytes_mask ")?;
    mask.strip_prefix("0x").map_or_else(|| mask.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}
