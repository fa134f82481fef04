//! A parsed module: its kernels, and the variables that whoever loads it must allocate.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use lanescope_debuginfo::InlinedCalls;
use lanescope_ir::{self as ir, Entry, Mode, Parameter, address};
use lanescope_ptx::{self as ptx, Directive, FunctionId, Linkage, Opcode, Operand, Space, Span};

use crate::Error;
use crate::kernel::Linker;

/// What messages call the module's text.
const FILE_NAME: &str = "<ptx>";
const ERRORS_SHOWN: usize = 5;
/// The most bytes of parameters that a kernel can have.
const MAX_PARAMETER_SIZE: u64 = 32764;
/// The addresses of each module's functions lie in a range of this size.
const CODE_SIZE: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Global,
    Managed,
    Constant,
}

/// A variable that lives as long as the module is loaded. It starts as zeros, apart from its initial data.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    pub storage: Storage,
}

/// Something that a kernel can reach and the engine cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub line: u32,
    pub name: String,
}

/// What a name at module level stands for.
#[derive(Clone, Copy)]
pub(crate) enum Symbol {
    Function {
        id: FunctionId,
        address: u64,
    },
    /// An index into the module's variables.
    Variable(usize),
    Shared(SharedDeclaration),
    /// A variable that another module defines, or a texture or the like.
    Unavailable,
}

#[derive(Clone, Copy)]
pub(crate) struct SharedDeclaration {
    /// Identifies the declaration, since several can have the same name.
    pub span: Span,
    pub size: u64,
    pub alignment: u32,
    pub is_dynamic: bool,
}

pub struct Module {
    pub(crate) ptx: ptx::Module,
    /// The number and the path of each source file.
    pub(crate) files: Vec<(u32, String)>,
    entries: Vec<Entry>,
    entry_indices: HashMap<String, usize>,
    variables: Vec<Variable>,
    /// From each variable's declaration to its index.
    declarations: HashMap<Span, usize>,
    symbols: HashMap<String, Symbol>,
    element_sizes: HashMap<String, u32>,
    pointer_targets: OnceLock<Vec<FunctionId>>,
    inlined_calls: OnceLock<InlinedCalls>,
}

pub(crate) fn parse_ptx(text: String) -> Result<ptx::Module, Error> {
    let ptx = ptx::Module::parse(text);
    if ptx.has_errors() {
        let errors = ptx.errors().take(ERRORS_SHOWN).map(|error| error.render(FILE_NAME, ptx.text()).to_string());
        return Err(Error(errors.collect::<Vec<_>>().join("\n")));
    }
    if ptx.address_size() != 64 {
        return Err(Error("error: a module with `.address_size 32` cannot run".to_owned()));
    }
    Ok(ptx)
}

impl Module {
    pub fn parse(text: String) -> Result<Module, Error> {
        let ptx = parse_ptx(text)?;
        let mut module = Module {
            files: ptx.files().map(|file| (file.index, file.path())).collect(),
            element_sizes: ptx
                .variables()
                .map(|variable| (variable.name().to_owned(), variable.ty().bytes()))
                .collect(),
            ptx,
            entries: Vec::new(),
            entry_indices: HashMap::new(),
            variables: Vec::new(),
            declarations: HashMap::new(),
            symbols: HashMap::new(),
            pointer_targets: OnceLock::new(),
            inlined_calls: OnceLock::new(),
        };
        let kernels = module.ptx.functions().filter(|function| function.is_entry() && function.has_body());
        module.entries = kernels.map(|kernel| module.entry(kernel)).collect::<Result<_, _>>()?;
        module.entry_indices =
            module.entries.iter().enumerate().map(|(index, entry)| (entry.name.clone(), index)).collect();
        (module.declarations, module.variables) = module
            .allocated()
            .enumerate()
            .map(|(index, (variable, storage))| {
                (
                    (variable.span(), index),
                    Variable { name: variable.name().to_owned(), size: variable.size(), storage },
                )
            })
            .unzip();
        module.symbols = module.collect_symbols();
        Ok(module)
    }

    pub fn ptx(&self) -> &ptx::Module {
        &self.ptx
    }

    pub(crate) fn inlined_calls(&self) -> &InlinedCalls {
        self.inlined_calls.get_or_init(|| InlinedCalls::read(&self.ptx))
    }

    pub fn text(&self) -> &str {
        self.ptx.text()
    }

    pub fn target(&self) -> Option<ptx::Target> {
        self.ptx.target()
    }

    pub fn kernels(&self) -> &[Entry] {
        &self.entries
    }

    pub fn kernel(&self, name: &str) -> Option<&Entry> {
        self.entry_indices.get(name).map(|&index| &self.entries[index])
    }

    /// The kernel that a pointer in this module's code stands for.
    pub fn kernel_at(&self, pointer: u64) -> Option<&Entry> {
        let is_at = |name| matches!(self.symbol(name), Some(Symbol::Function { address, .. }) if address == pointer);
        self.entries.iter().find(|entry| is_at(&entry.name))
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Calls `write` with a variable's index, an offset and bytes, for all initial data. `addresses` has the address of
    /// each of the [variables](Self::variables).
    pub fn initialize(&self, addresses: &[u64], mut write: impl FnMut(usize, u64, &[u8])) -> Result<(), Error> {
        for (index, (variable, _)) in self.allocated().enumerate() {
            let Some(data) = variable.initializer() else { continue };
            data.chunks().for_each(|(offset, bytes)| write(index, offset, bytes));
            for relocation in data.relocations() {
                let address = match self.symbol(relocation.symbol) {
                    Some(Symbol::Function { address, .. }) => address,
                    Some(Symbol::Variable(target)) => addresses[target],
                    _ => {
                        return Err(
                            self.error(variable.span(), &format!("`{}` has no address here", relocation.symbol))
                        );
                    }
                };
                let address = address.wrapping_add_signed(relocation.addend);
                let value = relocation.byte.map_or(address, |byte| address.unbounded_shr(8 * u32::from(byte)) & 0xff);
                write(index, relocation.offset, &value.to_le_bytes()[..usize::from(relocation.size).min(8)]);
            }
        }
        Ok(())
    }

    /// Translates a kernel and all that it can call. `addresses` has the address of each of the variables. MMA follows
    /// the tensor cores of the compute capability `architecture`, such as 90 for `sm_90`.
    pub fn lower(&self, kernel: &str, addresses: &[u64], mode: Mode, architecture: u32) -> Result<ir::Kernel, Error> {
        match (self.kernel(kernel), self.symbol(kernel)) {
            (Some(entry), Some(Symbol::Function { id, .. })) => {
                Linker::new(self, entry, addresses, mode, architecture).link(id)
            }
            _ => Err(Error(format!("error: the module has no kernel `{kernel}`"))),
        }
    }

    /// The unsupported features that `kernel` can reach, in order of line.
    pub fn unsupported(&self, kernel: &str) -> Result<Vec<Unsupported>, Error> {
        let lowered =
            self.lower(kernel, &vec![0; self.variables.len()], Mode::Run, self.target().map_or(0, |it| it.sm))?;
        let terminators =
            lowered.functions.into_iter().flat_map(|function| function.blocks).map(|block| block.terminator);
        let mut found: Vec<Unsupported> = terminators
            .filter_map(|terminator| match terminator.kind {
                ir::Terminator::Trap(ir::Trap::Unsupported(name)) => {
                    Some(Unsupported { line: terminator.position.assembly_line, name })
                }
                _ => None,
            })
            .collect();
        found.sort_by_key(|unsupported| unsupported.line);
        Ok(found)
    }

    pub(crate) fn symbol(&self, name: &str) -> Option<Symbol> {
        self.symbols.get(name).copied()
    }

    /// What the declaration of a global, constant or shared variable stands for.
    pub(crate) fn declared(&self, variable: ptx::Variable) -> Symbol {
        match self.declarations.get(&variable.span()) {
            Some(&index) => Symbol::Variable(index),
            None if variable.space() == Space::Shared => Symbol::Shared(SharedDeclaration {
                span: variable.span(),
                size: variable.size(),
                alignment: variable.align(),
                is_dynamic: variable.linkage() == Linkage::Extern,
            }),
            None => Symbol::Unavailable,
        }
    }

    /// The functions whose address is taken anywhere.
    pub(crate) fn pointer_targets(&self) -> &[FunctionId] {
        self.pointer_targets.get_or_init(|| {
            let data = self.allocated().filter_map(|(variable, _)| variable.initializer());
            let in_data = data.flat_map(|data| data.relocations()).map(|relocation| relocation.symbol);
            let in_code = self.ptx.functions().flat_map(addresses_taken);
            let as_target = |name| match self.symbol(name)? {
                Symbol::Function { id, .. } => {
                    Some(self.ptx.function_by_id(id)).filter(|f| f.has_body() && !f.is_entry())
                }
                _ => None,
            };
            in_data.chain(in_code).filter_map(as_target).map(|function| function.id()).collect()
        })
    }

    /// The bytes in each scalar of the module's variable of this name.
    pub(crate) fn element_size(&self, name: &str) -> Option<u32> {
        self.element_sizes.get(name).copied()
    }

    /// What the first address in a variable's initial data points to.
    pub(crate) fn first_target(&self, variable: usize) -> Option<Symbol> {
        self.symbol(self.allocated().nth(variable)?.0.initializer()?.relocations().next()?.symbol)
    }

    pub(crate) fn error(&self, span: Span, message: &str) -> Error {
        let column = self.text()[..span.range().start].chars().rev().take_while(|&c| c != '\n').count() as u32 + 1;
        let severity = ptx::Severity::Error;
        let kind = ptx::DiagnosticKind::Semantic;
        let line = self.ptx.line(span);
        let diagnostic =
            ptx::Diagnostic { severity, kind, span, line, column, message: message.to_owned(), help: None };
        Error(diagnostic.render(FILE_NAME, self.text()).to_string())
    }

    /// The variables that need memory, those inside functions included.
    fn allocated(&self) -> impl Iterator<Item = (ptx::Variable<'_>, Storage)> {
        let statements = self.ptx.functions().flat_map(|function| function.body());
        let all = self.ptx.variables().chain(statements.filter_map(|statement| statement.variables()).flatten());
        all.filter(|variable| variable.linkage() != Linkage::Extern && variable.ty().kind() != ptx::TypeKind::Opaque)
            .filter_map(|variable| match variable.space() {
                Space::Global if variable.is_managed() => Some((variable, Storage::Managed)),
                Space::Global => Some((variable, Storage::Global)),
                Space::Const => Some((variable, Storage::Constant)),
                _ => None,
            })
    }

    fn collect_symbols(&self) -> HashMap<String, Symbol> {
        static MODULES: AtomicU64 = AtomicU64::new(0);
        let code = MODULES.fetch_add(1, Ordering::Relaxed) * CODE_SIZE % (address::CODE.end - address::CODE.start);
        let functions =
            (address::CODE.start + code..).step_by(16).zip(self.ptx.functions()).map(|(address, function)| {
                (function.name(), Symbol::Function { id: function.id(), address }, function.has_body())
            });
        let variables = self
            .ptx
            .variables()
            .map(|variable| (variable.name(), self.declared(variable), variable.linkage() != Linkage::Extern));
        let mut symbols = HashMap::new();
        for (name, symbol, is_definition) in functions.chain(variables) {
            if is_definition || !symbols.contains_key(name) {
                symbols.insert(name.to_owned(), symbol);
            }
        }
        for (alias, target) in self.ptx.aliases() {
            if let Some(&symbol) = symbols.get(target) {
                symbols.insert(alias.to_owned(), symbol);
            }
        }
        symbols
    }

    fn entry(&self, kernel: ptx::Function) -> Result<Entry, Error> {
        let mut parameters = Vec::new();
        let mut end = 0u64;
        for parameter in kernel.params() {
            let offset = end.next_multiple_of(parameter.align().max(1).into());
            end = offset.saturating_add(parameter.size());
            if end > MAX_PARAMETER_SIZE {
                return Err(
                    self.error(parameter.span(), &format!("the parameters take more than {MAX_PARAMETER_SIZE} bytes"))
                );
            }
            if parameter.is_hidden() {
                continue;
            }
            parameters.push(Parameter {
                name: parameter.name().to_owned(),
                offset: offset as u32,
                size: parameter.size() as u32,
            });
        }
        let shape = |directive| {
            kernel.directive(directive).map(|dimensions| [0, 1, 2].map(|axis| *dimensions.get(axis).unwrap_or(&1)))
        };
        Ok(Entry {
            name: kernel.name().to_owned(),
            parameters,
            parameter_size: end as u32,
            max_threads: shape(Directive::Maxntid).map(lanescope_ir::volume),
            required_block: shape(Directive::Reqntid),
            required_cluster: shape(Directive::Reqnctapercluster),
            needs_clusters: kernel.directive(Directive::Explicitcluster).is_some(),
            max_cluster: shape(Directive::Maxclusterrank).map(|[rank, ..]| rank),
        })
    }
}

/// The names that are sources of a function's `mov` and `cvta`. A name that is not a register has its address taken.
pub(crate) fn addresses_taken(function: ptx::Function<'_>) -> impl Iterator<Item = &str> {
    function.instructions().filter(|instruction| matches!(instruction.opcode(), Opcode::Mov | Opcode::Cvta)).filter_map(
        |instruction| match instruction.operands().get(1)? {
            Operand::Name(name) => Some(name.text),
            Operand::Element(element) => Some(element.array),
            _ => None,
        },
    )
}
