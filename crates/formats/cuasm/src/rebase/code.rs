//! Rebases the immediates that are code offsets: return addresses, branch targets, and the bases of indirect jumps.

use foldhash::{HashMap, HashSet};
use lanescope_cubin::elf::Relocation;
use lanescope_sass::{Kind, SIZE, Table, Value};

use super::{Moves, Rebase};
use crate::build::code::Assembled;
use crate::diagnostic::Problem;

/// How many instructions before its call a return address may be loaded, into a register that no `RET` names.
const MAX_LOAD_DISTANCE: usize = 256;
const LABEL_ADVICE: &str = "write the address as a label, such as `(back)";

impl Assembled<'_> {
    /// Replaces the instruction's last hexadecimal operand. Returns whether `number` fits.
    fn set_last_number(&mut self, number: i128) -> bool {
        let Some((_, field)) = self.last_number() else { return false };
        field
            .write(Value::Hex(number), self.line.offset)
            .inspect(|bits| self.word = self.word & !field.mask() | bits)
            .is_some()
    }

    /// If the instruction moves an immediate into a register, the register and the immediate.
    fn loaded_constant(&self) -> Option<(u64, u64)> {
        let is_move = self.syntax.mnemonic == "MOV" && self.syntax.shape == b"R,#"
            || self.syntax.mnemonic == "IMAD"
                && self.syntax.shape == b"R,R,R,#"
                && self.syntax.registers().count() == 1;
        Some((self.syntax.registers().next().filter(|_| is_move)?.0, self.last_number()?.0 as u64))
    }
}

fn is_indirect(inst: &Assembled) -> bool {
    inst.syntax.mnemonic == "CALL"
        && inst.syntax.has(".REL")
        && inst.syntax.atoms.iter().any(|atom| matches!(atom.value, Value::Register(_)))
}

impl<'t> Rebase<'t> {
    /// Records the sections that make indirect calls. It sees every instruction, whether or not its section has
    /// changed.
    pub fn note_call(&mut self, section: usize, instruction: &Assembled) {
        if is_indirect(instruction) && self.indirect_callers.last() != Some(&section) {
            self.indirect_callers.push(section);
        }
    }

    /// Rebases the instructions of section `index`. `relocations` are those that its operands need.
    pub fn code(
        &mut self,
        index: usize,
        code: &mut [Assembled<'t>],
        table: Option<&Table>,
        relocations: &[(Relocation, &str)],
    ) {
        let Some(moves) = &self.moves[index] else { return };
        if moves.has_no_origins() {
            let problem = Problem::new(
                self.headings[index],
                "this code has changed size, and no instruction has an origin such as /*0010*/",
            );
            return self.unproven.push(problem.help("those say what has moved, so edit a text that has them"));
        }
        let relocated: HashSet<_> = relocations.iter().map(|(relocation, _)| relocation.offset).collect();
        let starts: HashSet<_> =
            self.functions.get(&index).into_iter().flatten().filter_map(|&old| moves.target(old)).collect();
        let needs_return = |inst: &Assembled| {
            // A call to a label that starts no function is just a long branch.
            let enters = inst.last_number().is_some_and(|(target, _)| starts.contains(&(target as u64)));
            inst.syntax.mnemonic == "CALL" && inst.syntax.has(".REL") && (is_indirect(inst) || enters)
        };
        let calls: Vec<_> = (0..code.len()).filter(|&at| needs_return(&code[at])).collect();
        self.unproven.extend(return_addresses(code, moves, &calls, &relocated));
        self.unproven.extend(program_counter_sums(code));
        for (at, instruction) in code.iter_mut().enumerate() {
            let text = instruction.line.text;
            let origin = moves.origin(at);
            let next = i128::from(instruction.line.offset + SIZE);
            let number = instruction.last_number().filter(|_| !instruction.has_expression);
            let problem = match (instruction.syntax.mnemonic, number) {
                _ if instruction.form.is_none() => {
                    let may_jump =
                        origin.is_some() && table.is_none_or(|table| table.may_be_relative(instruction.word));
                    may_jump.then(|| {
                        Problem::new(text, "code has moved, and this unknown instruction may hold a distance in it")
                    })
                }
                // The offset cancels the program counter, so that the jump table can hold offsets in the section.
                ("BRX" | "BRXU", number) => {
                    self.jumps.entry(index).or_default().push((instruction.line.origin, text));
                    let old_base = instruction.line.origin.map(|origin| -i128::from(origin) - i128::from(SIZE));
                    let was_base = |base| base == -next || Some(base) == old_base;
                    let is_right = number.is_none_or(|(base, _)| was_base(base) && instruction.set_last_number(-next));
                    (!is_right).then(|| {
                        Problem::new(text, "code has moved, and this jump's base is not the start of the section")
                    })
                }
                (_, Some((target, field))) if field.kind == Kind::Relative && origin.is_some() => {
                    let is_moved =
                        moves.target(target as u64).is_some_and(|new| instruction.set_last_number(new.into()));
                    (!is_moved).then(|| {
                        Problem::new(text, "code has moved, and this target is a plain number").help(LABEL_ADVICE)
                    })
                }
                _ => None,
            };
            self.unproven.extend(problem);
        }
    }
}

/// Rebases return addresses. Before a relative call, a move loads the offset of the instruction after the call.
fn return_addresses<'t>(
    code: &mut [Assembled<'t>],
    moves: &Moves,
    calls: &[usize],
    relocated: &HashSet<u64>,
) -> Vec<Problem<'t>> {
    let returns = code.iter().filter(|instruction| instruction.syntax.mnemonic == "RET");
    let linked: HashSet<_> = returns.filter_map(|instruction| Some(instruction.syntax.registers().next()?.0)).collect();
    // `old` maps a value to the original moves that load it, each with its register. `new` has the values that new
    // instructions, expressions and `LEPC` load.
    let mut old = HashMap::<u64, Vec<(usize, u64)>>::default();
    let mut new = HashSet::default();
    for (at, instruction) in code.iter().enumerate().filter(|(_, inst)| !relocated.contains(&inst.line.offset)) {
        match instruction.loaded_constant() {
            Some((_, value)) if instruction.has_expression || moves.origin(at).is_none() => _ = new.insert(value),
            Some((register, value)) => old.entry(value).or_default().push((at, register)),
            None if instruction.syntax.mnemonic == "LEPC" => {
                new.extend(instruction.last_number().map(|(value, _)| value as u64))
            }
            None => {}
        }
    }
    let mut problems = Vec::new();
    for &call in calls {
        let back = code[call].line.offset + SIZE;
        let is_near = |at: usize| (call.saturating_sub(MAX_LOAD_DISTANCE)..call).contains(&at);
        let candidates = |value| {
            old.get(&value).into_iter().flatten().filter(|(at, register)| is_near(*at) || linked.contains(register))
        };
        let was = moves.origin(call).map(|origin| origin + SIZE).into_iter().flat_map(candidates);
        // An unrelated constant may have the same value, so take the nearest load, and any others into the same
        // register.
        let nearest = was
            .clone()
            .min_by_key(|(at, register)| (!is_near(*at), !linked.contains(register), call.wrapping_sub(*at)));
        match nearest {
            Some((_, register)) => was
                .filter(|(_, other)| other == register)
                .for_each(|&(at, _)| _ = code[at].set_last_number(back.into())),
            None if new.contains(&back) || candidates(back).next().is_some() => {}
            None => {
                let message = "code has moved, and no move is seen to give this call its return address";
                problems.push(Problem::new(code[call].line.text, message).help(LABEL_ADVICE));
            }
        }
    }
    problems
}

/// Rebases the return addresses of targets before sm_90, which are `LEPC`'s result, minus the offset of the `LEPC`,
/// plus the offset after the call.
fn program_counter_sums<'t>(code: &mut [Assembled<'t>]) -> Vec<Problem<'t>> {
    let mut problems = Vec::new();
    let mut open = None;
    for at in 0..code.len() {
        match code[at].syntax.mnemonic {
            "LEPC" if code[at].last_number().is_none() => open = Some(at),
            "CALL" => {
                let Some(start) = open.take() else { continue };
                let ends = [(start, 0), (at, SIZE)]
                    .map(|(at, past)| (code[at].line.origin.map(|origin| origin + past), code[at].line.offset + past));
                let loads = |value: Option<u64>, is_plain: bool| {
                    (start..at).rfind(|&index| {
                        code[index].loaded_constant().is_some_and(|(_, loaded)| Some(loaded) == value)
                            && !(is_plain && code[index].has_expression)
                    })
                };
                match ends.map(|(old, new)| loads(old, true).or(loads(Some(new), false))) {
                    [Some(first), Some(second)] => [first, second]
                        .into_iter()
                        .zip(ends)
                        .for_each(|(load, (_, new))| _ = code[load].set_last_number(new.into())),
                    _ => problems.push(
                        Problem::new(
                            code[start].line.text,
                            "code has moved, and the offsets that go with this are not seen",
                        )
                        .help(LABEL_ADVICE),
                    ),
                }
            }
            _ => {}
        }
    }
    problems
}
