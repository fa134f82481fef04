//! Seeded random kernels, races and faults included, must leave the same bytes compiled as interpreted.
//!
//! `SEEDS=1000..50000` runs others.

mod generator;
mod operations;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use generator::{ARRAY_SIZE, RESULTS_SIZE};
use lanescope_engine::{Channel, Engine, Fault, FaultKind, Host, Jit, Kind, Launch, Memory, Simd, Thread};

struct Silent;

impl Host for Silent {
    fn call(&self, _: &str, _: &[u64], _: &mut Thread) -> Result<u64, FaultKind> {
        Ok(7)
    }

    fn write(&self, _: Channel, _: &[u8]) {}
}

fn run(seed: u64, engine: &Engine) -> (Option<Box<Fault>>, [Vec<u8>; 2]) {
    let mut random = fastrand::Rng::with_seed(seed);
    let blocks =
        [[256, 1, 1], [256, 1, 1], [16, 16, 1], [32, 4, 1], [64, 1, 1], [100, 1, 1], [7, 5, 3], [1, 1, 1], [600, 1, 1]];
    let block = blocks[random.usize(..blocks.len())];
    let memory = Arc::new(Memory::new(1 << 30));
    let [array, results] = [ARRAY_SIZE, RESULTS_SIZE].map(|size| memory.allocate(size, Kind::Device, None).unwrap());
    let words = (0..ARRAY_SIZE / 8).flat_map(|_| operations::interesting(&mut random).to_le_bytes());
    array.write(0, &words.collect::<Vec<_>>()).unwrap();
    let launch = Launch {
        parameters: [array.address(), results.address(), random.u64(..300)].map(u64::to_le_bytes).concat(),
        program: engine.compile(generator::kernel(random)).unwrap(),
        grid: [3, 1, 1],
        block,
        cluster: None,
        workspace: 0,
        dynamic_shared: 0,
        stack_limit: 1024,
        memory,
        host: Arc::new(Silent),
        control: Arc::default(),
        observer: None,
        seed: None,
    };
    let fault = engine.run(launch).err();
    let contents = [array, results].map(|allocation| {
        let mut bytes = vec![0; allocation.size() as usize];
        allocation.read(0, &mut bytes).map(|()| bytes).unwrap()
    });
    (fault, contents)
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SEEDS").ok();
    let ends = chosen.as_deref().and_then(|range| range.split_once(".."));
    ends.map_or(0..300, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

/// How many blocks have finished as machine code, and how many have gone back to the interpreter.
fn jit_counts(engine: &Engine) -> [u64; 2] {
    let counts = engine.jit_counts();
    [&counts.finished, &counts.deoptimised].map(|count| count.load(Relaxed))
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the code generator is for x86-64")]
fn compiled_kernels_agree_with_the_interpreter() {
    let engine = |simd, jit| Engine::new(NonZeroUsize::MIN, simd).with_jit(jit);
    let interpreter = engine(Simd::best(), Jit::Never);
    let targets = Simd::available().into_iter().filter(|simd| simd.to_string() != "portable");
    let compilers: Vec<_> = targets.map(|simd| (simd, engine(simd, Jit::Always))).collect();
    assert!(!compilers.is_empty(), "this test needs a processor with AVX2");
    let mut faults = 0;
    let mut wrong = Vec::new();
    for seed in seeds() {
        let (fault, contents) = run(seed, &interpreter);
        assert!(
            !matches!(fault.as_deref(), Some(Fault { kind: FaultKind::Internal(_), .. })),
            "seed {seed}: {fault:?}"
        );
        faults += u64::from(fault.is_some());
        for (simd, compiler) in &compilers {
            let counts_before = jit_counts(compiler);
            let (other_fault, others) = run(seed, compiler);
            let differs = |(ours, theirs): (&Vec<u8>, &Vec<u8>)| ours.iter().zip(theirs).position(|(a, b)| a != b);
            if jit_counts(compiler) == counts_before {
                wrong.push(format!("seed {seed} with {simd}: it was not compiled"));
            } else if other_fault != fault {
                wrong.push(format!("seed {seed} with {simd}: {other_fault:?}, not {fault:?}"));
            } else if others != contents {
                let offsets: Vec<_> = others.iter().zip(&contents).map(differs).collect();
                wrong.push(format!("seed {seed} with {simd}: at {offsets:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(20)].join("\n"));
    assert_eq!(jit_counts(&interpreter), [0, 0]);

    // A handful of chosen seeds says nothing about proportions.
    let kernels = seeds().count() as u64;
    if kernels >= 100 {
        assert!((kernels / 50..kernels / 2).contains(&faults), "{faults} of {kernels} kernels fault");
        for (simd, compiler) in &compilers {
            let [finished, deoptimised] = jit_counts(compiler);
            assert!(finished > deoptimised && deoptimised >= faults / 2, "{simd}: {finished} and {deoptimised}");
        }
    }
}
