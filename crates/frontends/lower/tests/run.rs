//! PTX through the translator and the engine: how kernels stop, and how blocks share the workers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lanescope_engine::{
    Activity, Channel, Control, Engine, Fault, FaultKind, Host, Kind, Launch, Memory, Problem, Simd, Stepper, Thread,
    ThreadId,
};
use lanescope_ir::Mode;
use lanescope_ir::{Space, Storage};
use lanescope_lower::Module;

const WORDS: usize = 1024;

/// A module whose kernel `k` starts with `p` pointing to `WORDS` words, `t` its thread and `q` pointing to word `t`.
fn module(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n{declarations}\n.entry k(.param .u64 out) {{\
         .reg .b64 p, q, d<4>; .reg .b32 t, r<8>; .reg .pred c;\
         ld.param.u64 p, [out]; mov.u32 t, %tid.x; mad.wide.u32 q, t, 4, p;\n{body}\n}}"
    )
}

/// `say(n)` emits `n` on a line, padded to 1,000 bytes.
#[derive(Default)]
struct Console(Mutex<Vec<u64>>);

impl Host for Console {
    fn call(&self, function: &str, arguments: &[u64], thread: &mut Thread) -> Result<u64, FaultKind> {
        assert_eq!(function, "say");
        thread.emit(Channel::Output, format!("{:999}\n", arguments[0]).as_bytes());
        Ok(0)
    }

    fn write(&self, _: Channel, bytes: &[u8]) {
        let numbers = str::from_utf8(bytes).unwrap().lines().map(|line| line.trim().parse::<u64>().unwrap());
        self.0.lock().unwrap().extend(numbers);
    }
}

struct Outcome {
    fault: Option<Box<Fault>>,
    words: Vec<u32>,
    said: Vec<u64>,
}

fn prepare(
    engine: &Engine,
    text: &str,
    (blocks, threads): (u32, u32),
    mode: Mode,
) -> (Launch, impl FnOnce(Option<Box<Fault>>) -> Outcome + use<>) {
    let module = Module::parse(text.to_owned()).unwrap_or_else(|error| panic!("{error}"));
    let memory = Arc::new(Memory::new(1 << 20));
    let kind = |storage| if storage == lanescope_lower::Storage::Constant { Kind::Constant } else { Kind::Variable };
    let allocate = |size, kind| memory.allocate(size, kind, None).unwrap();
    let addresses: Vec<u64> = module.variables().iter().map(|v| allocate(v.size, kind(v.storage)).address()).collect();
    let console = Arc::new(Console::default());
    let out = allocate(4 * WORDS as u64, Kind::Device);
    let launch = Launch {
        program: engine
            .compile(module.lower("k", &addresses, mode, 80).unwrap_or_else(|error| panic!("{error}")))
            .unwrap(),
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        cluster: None,
        workspace: 0,
        dynamic_shared: 0,
        parameters: out.address().to_le_bytes().to_vec(),
        stack_limit: 1024,
        memory,
        host: console.clone(),
        control: Arc::default(),
        observer: None,
        seed: None,
    };
    (launch, move |fault| {
        let mut bytes = [0; 4 * WORDS];
        out.read(0, &mut bytes).unwrap();
        let said = console.0.lock().unwrap().clone();
        Outcome { fault, words: bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect(), said }
    })
}

fn run_with(text: &str, shape: (u32, u32), workers: usize, simd: Simd, control: Arc<Control>) -> Outcome {
    let engine = Engine::new(workers.try_into().unwrap(), simd);
    let (launch, outcome) = prepare(&engine, text, shape, Mode::Run);
    outcome(engine.run(Launch { control, ..launch }).err())
}

fn engine() -> Engine {
    Engine::new(1.try_into().unwrap(), Simd::best())
}

fn step_through(text: &str, shape: (u32, u32)) -> Outcome {
    let (launch, outcome) = prepare(&engine(), text, shape, Mode::Debug);
    let mut stepper = Stepper::new(launch).unwrap();
    stepper.advance_until(|_| false);
    outcome(stepper.fault().cloned().map(Box::new))
}

/// Runs at every vector width and on several numbers of workers, and step by step, which must all agree.
fn run(declarations: &str, body: &str, shape: (u32, u32)) -> Outcome {
    let text = module(declarations, body);
    let first = run_with(&text, shape, 1, Simd::best(), Arc::default());
    for (simd, workers) in Simd::available().into_iter().rev().zip([2, 3, 8]) {
        let other = run_with(&text, shape, workers, simd, Arc::default());
        assert_eq!((&other.fault, &other.said), (&first.fault, &first.said), "{simd} on {workers} workers");
    }
    let culprit = |outcome: &Outcome| outcome.fault.clone().map(|fault| (fault.block, fault.thread, fault.backtrace));
    assert_eq!(culprit(&step_through(&text, shape)), culprit(&first), "step by step");
    first
}

#[test]
fn a_bad_access_blames_the_lowest_thread_and_writes_nothing() {
    let declarations = ".shared .align 4 .b8 s[64]; .const .u32 fixed;";
    let misaligned = |alignment| Problem::Misaligned { alignment };
    for (body, problem, space, thread) in [
        ("st.global.u32 [q+4000], 1;", Problem::OutOfBounds, Space::Global, 24),
        ("st.u32 [q+-4], 1;", Problem::OutOfBounds, Space::Global, 0),
        ("mul.lo.u32 r0, t, t; mad.wide.u32 q, r0, 4, p; st.u32 [q], 1;", Problem::OutOfBounds, Space::Global, 32),
        ("mul.lo.u32 r0, t, t; mad.wide.u32 q, r0, 4, p; red.add.u32 [q], 1;", Problem::OutOfBounds, Space::Global, 32),
        (
            "setp.gt.u32 c, t, 9; selp.b64 d0, 0x100000000, 0, c; add.u64 q, q, d0; st.u32 [q], 1;",
            Problem::OutOfBounds,
            Space::Global,
            10,
        ),
        ("st.v2.u32 [q], {1, 1};", misaligned(8), Space::Global, 1),
        ("ld.u32 r0, [p+2];", misaligned(4), Space::Global, 0),
        ("st.u32 [fixed], 1;", Problem::ReadOnly, Space::Global, 0),
        ("mov.u32 r0, s; mad.lo.u32 r0, t, 4, r0; ld.shared.u32 r1, [r0];", Problem::OutOfBounds, Space::Shared, 16),
        ("cvta.shared.u64 d0, s; st.u32 [d0+64], 1;", Problem::OutOfBounds, Space::Shared, 0),
        ("cvta.shared.u64 d0, s; ld.global.u32 r0, [d0];", Problem::OutOfBounds, Space::Global, 0),
        (
            ".local .u32 l[4]; mov.u32 r0, l; mad.lo.u32 r0, t, 4, r0; st.local.u32 [r0], 1;",
            Problem::OutOfBounds,
            Space::Local,
            4,
        ),
        (".local .u32 l; cvta.local.u64 d0, l; atom.add.u32 r0, [d0], 1;", Problem::NotAtomic, Space::Local, 0),
    ] {
        let Outcome { fault, words, .. } = run(declarations, body, (1, 64));
        let fault = fault.unwrap_or_else(|| panic!("no fault in {body}"));
        let FaultKind::Access(access) = &fault.kind else { panic!("{fault:?}") };
        assert_eq!((access.problem, access.space, fault.thread[0]), (problem, space, thread), "{body}");
        assert_eq!((fault.backtrace[0].assembly_line, words), (6, vec![0; WORDS]), "{body}");
    }
}

#[test]
fn lanes_that_are_switched_off_may_point_anywhere() {
    let Outcome { fault, words, .. } = run("", "setp.ge.u32 c, t, 3; @c st.u32 [q+-12], t;", (1, 40));
    assert_eq!((fault, &words[..38]), (None, &(3..40).chain([0]).collect::<Vec<u32>>()[..]));
}

#[test]
fn other_faults_say_what_went_wrong() {
    let recursion = ".func f() { call f; ret; }";
    for (declarations, body, expected) in [
        ("", "trap;", FaultKind::Trap),
        ("", "mov.u32 r0, %pm0;", FaultKind::Unsupported("%pm0".into())),
        ("", "multimem.st.global.b32 [d0], r0;", FaultKind::Unsupported("multimem.st.global.b32".into())),
        ("", "bar.sync t;", FaultKind::BadBarrier { barrier: 16, threads: 0 }),
        ("", "ts: .branchtargets A, A; brx.idx t, ts; A: ret;", FaultKind::BadJump { index: 2 }),
        ("", "mov.u64 d0, 8; fp: .callprototype _ (); call d0, fp;", FaultKind::BadCall { address: 8 }),
        (recursion, "call f;", FaultKind::StackOverflow { depth: 1025, bytes: 16400 }),
    ] {
        assert_eq!(
            run(declarations, body, (4, 32)).fault.map(|fault| (fault.kind, fault.block)),
            Some((expected, [0; 3]))
        );
    }
}

#[test]
fn a_deadlock_says_who_waits_where() {
    let fault = run("", "setp.lt.u32 c, t, 16; @c bar.warp.sync -1;\nbar.sync 0;", (1, 320)).fault.unwrap();
    let FaultKind::Deadlock(standings) = fault.kind else { panic!("{fault:?}") };
    let summary: Vec<_> = standings.iter().map(|s| (s.activity, s.threads, s.backtrace[0].assembly_line)).collect();
    assert_eq!(summary, [(Activity::AtWarpOperation, 16, 6), (Activity::AtBarrier(0), 304, 7)]);
}

#[test]
fn the_lowest_faulting_block_is_reported() {
    let body = "mov.u32 r0, %ctaid.x; setp.ge.u32 c, r0, 700; @c trap;";
    assert_eq!(run("", body, (5000, 32)).fault.unwrap().block, [700, 0, 0]);
    let slow = "mov.u32 r0, %ctaid.x; setp.ne.u32 c, r0, 0; @c trap;\
                W: atom.add.u32 r1, [p], 1; setp.lt.u32 c, r1, 100000; @c bra W; trap;";
    assert_eq!(run_with(&module("", slow), (2, 1), 2, Simd::best(), Arc::default()).fault.unwrap().block, [0; 3]);
}

#[test]
fn blocks_that_wait_for_later_blocks_finish() {
    let body =
        "atom.add.u32 r0, [p], 1; W: ld.volatile.u32 r0, [p]; setp.lt.u32 c, r0, 6400; @c bra W; red.add.u32 [p+4], 1;";
    assert_eq!(run("", body, (100, 64)).words[..2], [6400, 6400]);
}

#[test]
fn output_keeps_block_order_while_a_slow_block_holds_up_more_than_fits() {
    let body = "mov.u32 r0, %ctaid.x; setp.eq.u32 c, r0, 0; selp.u32 r1, 100000, 1, c;\
                W: sub.u32 r1, r1, 1; setp.ne.u32 c, r1, 0; @c bra W; mad.lo.u32 r0, r0, 300, t; call say, (r0);";
    assert_eq!(run(".extern .func say(.reg .u32 n);", body, (40, 300)).said, (0..12000).collect::<Vec<u64>>());
}

#[test]
fn an_endless_kernel_can_be_surveyed_and_cancelled() {
    let text = module("", "setp.lt.u32 c, t, 8; @c bra L; bar.sync 0;\nL: bra L;");
    let control = Arc::new(Control::default());
    std::thread::scope(|scope| {
        let kernel = scope.spawn(|| run_with(&text, (1, 32), 2, Simd::best(), control.clone()));
        let answers =
            std::iter::repeat_with(|| control.survey(Duration::from_millis(20))).find(|answers| !answers.is_empty());
        control.cancel();
        assert_eq!(answers.unwrap().iter().map(|standing| standing.threads).sum::<u32>(), 32);
        assert_eq!(kernel.join().unwrap().fault.unwrap().kind, FaultKind::Cancelled);
    });
}

#[test]
fn invalid_code_is_located() {
    for (body, message) in [
        ("add.u32 r0, r9, 1;", "`r9` is not declared"),
        ("bra nowhere;", "there is no label `nowhere`"),
        ("add.u32 r0, c, 1;", "`c` cannot be read as `.u32`"),
        ("call f, (r0, r1);", "the call does not match"),
        (".param .b32 a; st.param.b32 [a+4], r0;", "outside the parameter"),
        (".local .b8 huge[1000000];", "bytes of local memory"),
    ] {
        let error = Module::parse(module(".func f() { ret; }", body))
            .unwrap()
            .lower("k", &[], Mode::Run, 80)
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("<ptx>:6:") && error.contains(message), "{error}");
    }
}

#[test]
fn a_stepper_shows_each_thread_and_resumes_from_a_clone() {
    let callee = ".func (.reg .b32 y) twice(.reg .b32 x) {\nadd.u32 y, x, x;\nret; }";
    let body =
        "setp.lt.u32 c, t, 2; mov.u32 r0, 7; mov.u32 r1, 1;\n@c call (r0), twice, (t);\nbar.sync 0;\nst.u32 [q], r0;";
    let text = module(callee, body);
    let (launch, outcome) = prepare(&engine(), &text, (1, 300), Mode::Debug);
    let mut stepper = Stepper::new(launch).unwrap();
    stepper.advance_until(|stepper| stepper.upcoming().unwrap().call.depth == 1);
    assert_eq!(stepper.upcoming().unwrap().lanes.count(), 2);

    let thread = |rank| ThreadId { block: 0, rank };
    let opcodes = |stepper: &Stepper, rank| -> Vec<&str> {
        let calls = stepper.thread(thread(rank)).unwrap().1;
        calls.iter().map(|call| text[call.position.offset as usize..].split(' ').next().unwrap()).collect()
    };
    assert_eq!(opcodes(&stepper, 1), ["add.u32", "@c"]);
    assert_eq!(opcodes(&stepper, 2), ["bar.sync"]);
    assert_eq!(opcodes(&stepper, 299), ["ld.param.u64"]);

    let program = stepper.launch().program.clone();
    let calls = stepper.thread(thread(1)).unwrap().1;
    let register = |depth: usize, name| {
        let symbol = program.function(calls[depth].function).1.iter().find(|symbol| symbol.name == name).unwrap();
        let Storage::Registers(registers) = &symbol.storage else { panic!("{symbol:?}") };
        registers[0]
    };
    assert_eq!(stepper.register(thread(1), &calls[1], register(1, "r1")).unwrap().0, 1, "nothing reads it");
    let mut checkpoint = stepper.clone();
    stepper.advance_until(|_| false);
    checkpoint.set_register(thread(1), &calls[0], register(0, "x"), 50).unwrap();
    checkpoint.advance_until(|_| false);
    assert_eq!(checkpoint.time(), stepper.time());
    assert_eq!(outcome(None).words[..3], [0, 100, 7]);
}

#[test]
fn a_seed_shuffles_blocks_and_warps_repeatably() {
    let body = "mov.u32 r0, %ctaid.x; mad.lo.u32 r0, r0, 128, t; atom.add.u32 r1, [p], 1;\
                mad.wide.u32 q, r1, 4, p; st.u32 [q+4], r0;";
    let order = |seed| {
        let (launch, outcome) = prepare(&engine(), &module("", body), (4, 128), Mode::Run);
        outcome(engine().run(Launch { seed, ..launch }).err()).words[1..=512].to_vec()
    };
    let mut shuffled = order(Some(1));
    assert_eq!(shuffled, order(Some(1)));
    assert_ne!(shuffled, order(Some(2)));
    assert!(shuffled.chunks(128).any(|block| !block.is_sorted()));
    shuffled.sort_unstable();
    assert_eq!(shuffled, order(None));
}

#[test]
fn an_asynchronous_copy_arrives_only_when_its_group_is_awaited() {
    let body = "st.u32 [p], 5; cp.async.ca.shared.global [s], [p], 4; cp.async.commit_group;\
                cp.async.wait_group 1; ld.shared.u32 r0, [s]; cp.async.commit_group;\
                cp.async.wait_group 1; ld.shared.u32 r1, [s]; st.v2.u32 [p+8], {r0, r1};";
    assert_eq!(run(".shared .b32 s;", body, (1, 1)).words[2..4], [0, 5]);
}

#[test]
fn neighbouring_words_of_scattered_lanes_are_read_together_and_fault_apart() {
    // Word `i` holds `i`, and each thread with bit 0 or 1 set sums four words from a scrambled index on.
    let body = |base: u32| {
        format!(
            "st.u32 [q+2048], t; bar.sync 0; and.b32 r0, t, 3; setp.eq.u32 c, r0, 0; @c ret;\n\
             mul.lo.u32 r0, t, 37; rem.u32 r0, r0, 101; mad.wide.u32 d0, r0, 4, p; add.u64 d0, d0, {base};\n\
             ld.u32 r1, [d0];\nld.u32 r2, [d0+4];\nmad.lo.u32 r1, r2, 2, r1; ld.u32 r2, [d0+8];\n\
             mad.lo.u32 r1, r2, 3, r1; ld.u32 r2, [d0+12]; mad.lo.u32 r1, r2, 4, r1; st.u32 [q], r1;"
        )
    };
    let expected: Vec<u32> = (0..200).map(|t| if t % 4 == 0 { 0 } else { t * 37 % 101 * 10 + 20 }).collect();
    assert_eq!(run("", &body(2048), (1, 200)).words[..200], expected);

    let line = |base| run("", &body(base), (1, 200)).fault.unwrap().backtrace[0].assembly_line;
    let last_word = 4 * (WORDS as u32 - 101);
    assert_eq!([line(last_word + 4), line(last_word), line(last_word - 4)], [8, 9, 10]);
}
