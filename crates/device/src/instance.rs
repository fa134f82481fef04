//! A library as one context has loaded it: its variables in memory, and the kernels compiled so far.

use std::collections::HashMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use lanescope_check::{Counter, Origin, Plan};
use lanescope_engine::{Allocation, Kind, Program};
use lanescope_lower::{Mode, Storage, Variable};
use lanescope_ptx::Directive;

use crate::amd::{self, AmdCode};
use crate::library::{Image, invalid_ptx};
use crate::{Card, Clusters, Code, Context, Kernel, Library, Region, Resources, Result, card};

pub struct Instance {
    /// In the order of the module's variables. An AMD code object is one, which holds all of its own.
    variables: Vec<Arc<Allocation>>,
    kernels: HashMap<String, (Compiled, Resources)>,
}

#[derive(Clone)]
pub struct Compiled {
    pub program: Arc<Program>,
    /// What its probes stand for, if it is checked.
    pub plan: Option<Arc<Plan>>,
    pub tally: Option<Arc<Tally>>,
    pub needs_whole_warps: bool,
}

/// What is counted of one kernel.
pub struct Tally {
    pub symbol: String,
    pub launches: AtomicU64,
    pub counter: Arc<Counter>,
}

fn addresses(variables: &[Arc<Allocation>]) -> Vec<u64> {
    variables.iter().map(|variable| variable.address()).collect()
}

impl Context {
    /// Where one of a library's variables is in this context.
    pub fn variable(&self, library: &Library, name: &str) -> Result<Region> {
        if let Some(code) = library.amd() {
            let place = code.object.variable(name).ok_or(Code::NotFound)?;
            let image = self.with_instance(library, |instance| Ok(instance.variables[0].extent()))?;
            return Ok(Region { address: image.address + place.start, size: place.end - place.start, ..image });
        }
        let variables = library.module()?.variables();
        let index = variables.iter().position(|variable| variable.name == name).ok_or(Code::NotFound)?;
        self.with_instance(library, |instance| Ok(instance.variables[index].extent()))
    }

    pub fn resources(&self, kernel: &Kernel) -> Result<Resources> {
        self.compile(kernel).map(|(_, resources)| resources)
    }

    /// Compiles `kernel` unless this context has already.
    pub(crate) fn compile(&self, kernel: &Kernel) -> Result<(Compiled, Resources)> {
        let (program, resources) = self.with_instance(kernel.library(), |instance| {
            if let Some(compiled) = instance.kernels.get(kernel.name()) {
                return Ok(compiled.clone());
            }
            let compiled = self.compile_against(kernel, &instance.variables)?;
            instance.kernels.insert(kernel.name().into(), compiled.clone());
            Ok(compiled)
        })?;
        Ok((program, kernel.adjust(self.ordinal(), resources)))
    }

    pub(crate) fn forget(&self, library: &Library) {
        let instance = self.instances.lock().remove(&library.id);
        let variables = instance.iter().flat_map(|instance| addresses(&instance.variables));
        variables.for_each(|address| self.device.free(address, Origin::System, None));
    }

    fn with_instance<T>(&self, library: &Library, action: impl FnOnce(&mut Instance) -> Result<T>) -> Result<T> {
        match self.instances.lock().entry(library.id) {
            Entry::Occupied(entry) => action(entry.into_mut()),
            Entry::Vacant(entry) => action(entry.insert(self.instantiate(library)?)),
        }
    }

    fn instantiate(&self, library: &Library) -> Result<Instance> {
        if let Some(AmdCode { object, .. }) = library.amd() {
            if crate::logging::is_requested() {
                self.device.output.report("lanescope: warning: log points and --trap-nan do not apply to AMD's code\n");
            }
            let image = self.device.allocate(
                (self.id(), Origin::System),
                object.size(),
                Kind::Variable,
                Some("code object"),
            )?;
            object.load(image.address(), |offset, bytes| _ = image.write(offset, bytes));
            return Ok(Instance { variables: vec![image], kernels: HashMap::new() });
        }
        let module = library.module()?;
        let mut managed = library.managed.lock();
        let allocate = |(index, variable): (usize, &Variable)| {
            let (owner, kind) = match variable.storage {
                Storage::Global => (self.id(), Kind::Variable),
                Storage::Constant => (self.id(), Kind::Constant),
                Storage::Managed => (library.id, Kind::Managed),
            };
            let fresh = || self.device.allocate((owner, Origin::System), variable.size, kind, Some(&variable.name));
            managed.get(&index).cloned().map_or_else(fresh, Ok)
        };
        let variables = module.variables().iter().enumerate().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut fits = true;
        let write = |index, offset, bytes: &[u8]| {
            fits &= managed.contains_key(&index) || variables[index].write(offset, bytes).is_ok();
        };
        module.initialize(&addresses(&variables), write).map_err(invalid_ptx)?;
        if !fits {
            return Err(Code::InvalidPtx.because("an initialiser is larger than its variable"));
        }
        managed.extend(variables.iter().cloned().enumerate().filter(|(_, variable)| variable.kind() == Kind::Managed));
        Ok(Instance { variables, kernels: HashMap::new() })
    }

    fn compile_against(&self, kernel: &Kernel, variables: &[Arc<Allocation>]) -> Result<(Compiled, Resources)> {
        let entry = kernel.library().kernel(kernel.name())?;
        let mode = match (&self.device.agent, &self.device.checking) {
            (Some(_), _) => Mode::Debug,
            (None, Some(_)) => Mode::Check,
            (None, None) if self.device.settings().counts => Mode::Count,
            (None, None) => Mode::Run,
        };
        let Lowered { mut code, needs_whole_warps, target, card, shared_limit } = lower(kernel, variables, mode)?;
        let plan = self.device.checking.as_ref().map(|checking| checking.instrument(kernel, &mut code));
        if mode == Mode::Debug {
            lanescope_debug::instrument(&mut code);
        }
        let tally = (mode == Mode::Count).then(|| Counter::instrument(&mut code).into());
        let tally = tally.map(|counter| Arc::new(Tally { symbol: entry.name.clone(), launches: 0.into(), counter }));
        self.device.tallies.lock().extend(tally.clone());
        let program = self.device.engine.compile(code);
        let required = entry.required_block.map(lanescope_ir::volume);
        let constants = variables.iter().filter(|variable| variable.kind() == Kind::Constant);
        let (usage, function) = match kernel.library().image()? {
            Image::Ptx(module, usage) => (usage.get(kernel.name()), module.ptx().function(kernel.name())),
            Image::Amd(_) => (None, None),
        };
        let directive = |directive| function.and_then(|function| function.directive(directive));
        let register_limit = directive(Directive::Maxnreg).and_then(<[u32]>::first).copied().unwrap_or(u32::MAX);
        let shared = usage.map_or(program.shared_size(), |usage| usage.shared);
        let resources = Resources {
            registers: usage.map_or(card::ASSUMED_REGISTERS.min(register_limit), |usage| usage.registers),
            barriers: usage.map_or(1, |usage| usage.barriers),
            launch_bound: entry.max_threads.or(required).unwrap_or(u32::MAX).min(card::THREADS_PER_BLOCK),
            required_block: entry.required_block,
            shared,
            max_dynamic_shared: shared_limit.saturating_sub(shared),
            carveout: None,
            constant: constants.map(|constant| constant.size()).sum::<u64>() as u32,
            local: usage.and_then(|usage| usage.local).unwrap_or(program.frame_size()),
            target,
            card,
            clusters: Clusters {
                required: entry.required_cluster,
                are_needed: entry.needs_clusters,
                make_up_grid: directive(Directive::Blocksareclusters).is_some(),
                limit: entry.max_cluster.unwrap_or(u32::MAX),
                may_be_large: false,
            },
        };
        Ok((Compiled { program, plan, tally, needs_whole_warps }, resources))
    }
}

struct Lowered {
    code: lanescope_ir::Kernel,
    needs_whole_warps: bool,
    target: u32,
    card: Card,
    /// For a block of a kernel that does not ask for more.
    shared_limit: u32,
}

fn lower(kernel: &Kernel, variables: &[Arc<Allocation>], mode: Mode) -> Result<Lowered> {
    let module = match kernel.library().image()? {
        Image::Ptx(module, _) => module,
        Image::Amd(_) if mode == Mode::Debug => {
            return Err(Code::NotSupported.because("AMD kernels cannot be debugged"));
        }
        Image::Amd(amd) => {
            let lowered = amd.object.lower(amd.kernel(kernel.name())?, variables[0].address(), mode == Mode::Count);
            let card = Card::AMD;
            let code = lowered.kernel;
            let needs_whole_warps = lowered.is_lockstep;
            return Ok(Lowered {
                code,
                needs_whole_warps,
                target: card.architecture,
                card,
                shared_limit: amd::SHARED_PER_BLOCK,
            });
        }
    };
    let target = module.target().map_or(Card::current().architecture, |target| target.sm);
    let card = Card::for_code(target);
    if let Some(target) = module.target().filter(|it| Card::chosen().is_some() && !it.runs_on(card.architecture)) {
        let reason = format!("`{kernel}` was compiled for {target}, and the device is {card}");
        return Err(crate::Error { is_limitation: false, ..Code::NoKernelImage.because(reason) });
    }
    let code = module.lower(kernel.name(), &addresses(variables), mode, card.architecture).map_err(invalid_ptx)?;
    Ok(Lowered { code, needs_whole_warps: false, target, card, shared_limit: card::SHARED_PER_BLOCK })
}
