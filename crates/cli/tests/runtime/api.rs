//! The CUDA APIs, through programs that check themselves.

use crate::{Outcome, PROGRAMS, lanescope, scenario};

/// One test for each scenario, with what it must say on stderr.
macro_rules! scenarios {
    ($($program:literal $options:tt $name:ident $messages:tt,)*) => {$(
        #[test]
        fn $name() {
            let outcome = Outcome::of(&mut scenario(&$options, $program, stringify!($name))).succeeds();
            assert!(outcome.says(&$messages).stdout.contains("OK\n"));
        }
    )*};
}

scenarios! {
    "runtime.cu" [] properties [],
    "runtime.cu" [] kernel_attributes ["cannot launch `reverse(int*)`", "102400 bytes of dynamic shared memory"],
    "runtime.cu" [] copies [],
    "runtime.cu" [] host_memory [],
    "runtime.cu" [] symbols ["cannot reach 4 bytes", "only 3 bytes before the end of the 16-byte"],
    "runtime.cu" [] streams ["a host callback may not call CUDA"],
    "runtime.cu" ["--nvcc", "--default-stream=per-thread"] per_thread_streams [],
    "runtime.cu" [] host_threads [],
    "runtime.cu" [] heap [],
    "runtime.cu" ["--memory", "4"] small_memory ["the device has 1 of 4 MiB free"],
    "runtime.cu" ["--devices=3"] several_devices ["double free"],
    "runtime.cu" [] forking ["forked"],
    "runtime.cu" [] exit_while_running ["exited while `await(int volatile*)` was running"],
    "graphs.cu" [] capture [],
    "graphs.cu" [] building ["the graph has a cycle"],
    "graphs.cu" [] many_branches [],
    "graphs.cu" [] bad_captures ["cudaStreamSynchronize: this call is not allowed", "has not waited for one"],
    "graphs.cu" [] graph_memory [],
    "graphs.cu" [] pools [],
    "graphs.cu" [] conditions ["cannot be cloned", "0x40 is not a conditional handle"],
    "graphs.cu" [] stream_hints [],
    "graphs.cu" [] user_objects [],
    "graphs.cu" [] objects_in_flight [],
    "graphs.cu" [] pageable_source [],
    "graphs.cu" ["--devices=2"] across_devices [],
    "graphs.cu" ["--memory=4"] queued_frees ["double free"],
    "mappings.cu" [] growing_in_use [],
    "mappings.cu" [] virtual_memory ["granularity", "mapped already", "still mapped", "which has been freed"],
    "mappings.cu" [] two_processes ["cannot open its own handle"],
    "graphs.cu" [] cooperative ["it is cooperative and has 513 blocks, and only 512 fit at once"],
    "textures.cu" ["--nvcc=--extended-lambda"] addressing [],
    "textures.cu" ["--nvcc=--extended-lambda"] filtering [],
    "textures.cu" ["--nvcc=--extended-lambda"] layers [],
    "textures.cu" ["--nvcc=--extended-lambda"] formats ["linear filtering needs", "1, 2 or 4 equal channels"],
    "textures.cu" ["--nvcc=--extended-lambda"] surfaces ["trap"],
    "textures.cu" ["--nvcc=--extended-lambda"] destroyed_texture ["is not a texture object"],
    "textures.cu" ["--nvcc=--extended-lambda"] volumes ["do not fit in an array of [10, 4, 3]"],
    "driver.cu" [] modules ["it takes 16 bytes of arguments, not 8"],
    "driver.cu" [] contexts [],
    "driver.cu" [] linked_graph_with_a_texture [],
    "driver.cu" [] bad_images [":12:", "u33", "the fatbin is corrupt", "/no/such.ptx"],
    "driver.cu" [] lookup ["cuGLInit is not supported"],
}

#[test]
fn bad_calls_are_explained_once_each() {
    let outcome = Outcome::of(&mut scenario(&[], "runtime.cu", "bad_calls")).succeeds().says(&[
        "cannot launch `add(int*, int)`: grid (0,1,1) is not within",
        "block (64,32,1) has 2048 threads, and the limit is 1024",
        "its launch bounds allow 64",
        "was given no argument 1",
        "cudaMalloc: cannot allocate 1125899906842624 bytes",
        "only 16 bytes before the end of the 16-byte device allocation",
        "a host pointer",
        "cudaFree: invalid free",
        "4 bytes into",
        "which has been freed",
    ]);
    assert_eq!(outcome.stderr.matches("cudaGraphicsUnregisterResource is not supported").count(), 1);
}

#[test]
fn the_checker_follows_the_edges_of_graphs_and_the_barriers_of_grids() {
    let check = |name| Outcome::of(&mut lanescope(["check", "--skip=leak", &format!("{PROGRAMS}/graphs.cu"), name]));
    for name in ["capture", "many_branches", "graph_memory"] {
        check(name).succeeds().says(&["no findings"]);
    }
    check("cooperative").fails().says(&["only 512 fit at once", "1 finding (1 unchecked)"]);
    check("missing_edge").fails().says(&["data race", "in another stream"]);
}

#[test]
fn kernels_launch_kernels() {
    let check =
        |name| Outcome::of(&mut lanescope(["check", "--nvcc=-rdc=true", &format!("{PROGRAMS}/nested.cu"), name]));
    check("order").succeeds().says(&["no findings"]);
    let refusal = check("refusal").fails().says(&["`sum(int*)`: block (2000,1,1)", "nested.cu:", "(1 unchecked)"]);
    assert_eq!(refusal.stdout, "3: invalid configuration argument\nOK\n");
}

#[test]
fn static_destructors_can_still_use_the_device() {
    assert_eq!(Outcome::of(&mut scenario(&[], "runtime.cu", "static_destructor")).succeeds().stdout, "OK\nfreed: 0\n");
}

#[test]
fn the_device_decides_the_limits_and_the_code() {
    let run = |options: &[&str]| Outcome::of(&mut scenario(options, "cards.cu", ""));
    let for_hopper = |device: &[&str]| run(&[&["--nvcc=-arch=sm_90a"], device].concat());
    let turing = run(&["--device=sm_75"]).says(&["can have 65536 bytes of dynamic shared memory"]);
    assert_eq!(turing.stdout, "sm_75, 1024 threads, 64 KiB, clusters 0: cudaErrorInvalidValue, specific 0\n");
    assert_eq!(for_hopper(&[]).stdout, "sm_80, 2048 threads, 163 KiB, clusters 0: cudaSuccess, specific 1\n");
    assert_eq!(
        for_hopper(&["--device=sm_90"]).stdout,
        "sm_90, 2048 threads, 227 KiB, clusters 1: cudaSuccess, specific 1\n"
    );
    assert_eq!(
        for_hopper(&["--device=sm_100"]).stdout,
        "sm_100, 2048 threads, 227 KiB, clusters 1: cudaSuccess, specific 0\n"
    );
    let ada = for_hopper(&["--device=sm_89"]).says(&["was compiled for sm_90a, and the device is sm_89"]);
    assert_eq!(ada.stdout, "sm_89, 1536 threads, 99 KiB, clusters 0: cudaErrorNoKernelImageForDevice, specific 0\n");
    assert_eq!(run(&["--device=sm_70"]).says(&["the devices are sm_75, sm_80"]).status.code(), Some(2));
}

#[test]
fn statistics_are_exact() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = lanescope(["run", "--stats", env!("CARGO_BIN_EXE_lanescope"), "launch"]);
    command.args([&format!("{PROGRAMS}/statistics.ptx"), "counted", "--grid=1", "--block=64", "out:x.npy:u32:256"]);
    let expected = "\
lanescope: counted, 1 launch
                instructions  lane use  requests  sectors/request  bank conflicts
  all                     21     96.4%         3            12.00              14
  counted.cu:3             2    100.0%         0                -              14
  counted.cu:2             2    100.0%         2            16.00               0
  counted.cu:5             1     25.0%         1             4.00               0
  counted.cu:1            12    100.0%         0                -               0
";
    assert_eq!(Outcome::of(command.current_dir(&folder)).succeeds().stderr, expected);
}
