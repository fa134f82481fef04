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
    "runtime.cu" [] pitches ["a row ends at byte 9, and the pitch is 8", "a slice ends at row 3, and its height is 2"],
    "runtime.cu" [] odd_arguments [],
    "runtime.cu" [] invalid_hints [],
    "runtime.cu" [] host_to_host [],
    "runtime.cu" [] host_memory [],
    "runtime.cu" [] read_only_host_memory ["the host cannot write", "no device may write", "which kernels cannot write"],
    "runtime.cu" [] symbols ["cannot reach 4 bytes", "only 3 bytes before the end of the 16-byte"],
    "runtime.cu" [] streams ["a host callback may not call CUDA"],
    "runtime.cu" ["--nvcc", "--default-stream=per-thread"] per_thread_streams [],
    "runtime.cu" [] host_threads [],
    "runtime.cu" [] heap [],
    "runtime.cu" ["--memory", "4"] small_memory ["the device has 1 of 4 MiB free"],
    "runtime.cu" ["--devices=3"] several_devices ["double free"],
    "runtime.cu" ["--devices=2"] foreign_streams ["the stream belongs to device 0", "the event belongs to device 1"],
    "runtime.cu" ["--devices=3"] attributes_of_each_device ["on each device where it is set"],
    "runtime.cu" [] events_of_launches ["needs cudaEventDisableTiming"],
    "runtime.cu" [] forking ["forked"],
    "runtime.cu" [] exit_while_running ["exited while `await(int volatile*)` was running"],
    "graphs.cu" [] capture [],
    "graphs.cu" [] building ["the graph has a cycle"],
    "graphs.cu" [] many_branches [],
    "graphs.cu" [] bad_captures ["cudaStreamSynchronize: this call is not allowed", "has not waited for one"],
    "graphs.cu" [] graph_memory [],
    "graphs.cu" [] graph_memory_rules ["double free", "two executables", "AutoFreeOnLaunch", "use-after-free write"],
    "graphs.cu" [] graph_memory_in_flight [],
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
    "mappings.cu" [] expandable_segment [],
    "mappings.cu" [] pools_outlive_a_reset [],
    "mappings.cu" ["--devices=2"] copies_between_devices [],
    "mappings.cu" ["--devices=2"] pointers_of_a_peer [],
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
    "driver.cu" ["--devices=2"] foreign_modules ["its module was loaded on device 0, and the stream is on 1"],
    "driver.cu" [] required_shapes ["it needs block (64,1,1), not (32,1,1)"],
    "driver.cu" [] node_attributes ["cluster (2,1,1) does not divide grid (7,1,1)"],
    "driver.cu" [] linked_graph_with_a_texture [],
    "driver.cu" [] bad_images [":12:", "u33", "the fatbin is corrupt", "/no/such.ptx"],
    "driver.cu" [] lookup ["cuGLInit is not supported"],
    "hip_api.hip" [PER_THREAD_HIP] flags [],
    "hip_api.hip" [PER_THREAD_HIP] built_graphs [],
    "hip_api.hip" [PER_THREAD_HIP] graphs_and_threads ["hipHostFree: invalid free"],
}

const PER_THREAD_HIP: &str = "--hipcc=-fgpu-default-stream=per-thread";

#[test]
fn an_explicit_level_with_anisotropy_is_refused() {
    let outcome = Outcome::of(&mut scenario(&["--nvcc=--extended-lambda"], "textures.cu", "anisotropy")).fails();
    assert_eq!(outcome.says(&["maxAnisotropy is above 1` is not supported"]).stdout, "OK\n");
}

#[test]
fn the_properties_of_hip_agree_with_its_attributes() {
    Outcome::of(&mut scenario(&[PER_THREAD_HIP], "hip_api.hip", "properties")).succeeds();
}

#[test]
fn a_device_uses_only_the_memory_that_it_has_been_given_access_to() {
    for jit in ["never", "always"] {
        let run =
            |name| Outcome::of(scenario(&["--devices=3"], "mappings.cu", name).env("LANESCOPE_JIT", jit)).succeeds();
        run("peer_access").says(&["invalid read", "is on device 0; device 1 needs cudaDeviceEnablePeerAccess"]);
        run("pool_access").says(&["cudaMemPoolSetAccess"]);
        run("protections").says(&["kernels cannot write", "has given device 1 no access", "no device may write"]);
    }
}

#[test]
fn registers_and_occupancy_follow_the_cubin() {
    for (code, devices) in [("75", &["75", "80", "86", "89", "120"][..]), ("90", &["90", "100", "110"])] {
        let run = |device: &str, name| {
            let options = [&*format!("--nvcc=-arch=sm_{code}"), &format!("--device=sm_{device}")];
            Outcome::of(&mut scenario(&options, "resources.cu", name)).succeeds()
        };
        run(code, "registers").says(&["has 897 threads, and at 72 registers each there is room for 896"]);
        devices.iter().for_each(|device| drop(run(device, "occupancy")));
    }
}

#[test]
fn the_environment_chooses_the_visible_devices() {
    let seen = |options: &[&str], program, variables: &[(&str, &str)]| {
        let mut command = scenario(&[options, &["--devices=3"]].concat(), program, "buses");
        Outcome::of(command.envs(variables.iter().copied())).succeeds().stdout.replace(" OK\n", "")
    };
    for (list, expected) in [("2,0", "0: 2 0"), ("1,7,2", "0: 1"), ("", "100:"), ("1,1", "101:")] {
        assert_eq!(seen(&[], "runtime.cu", &[("CUDA_VISIBLE_DEVICES", list), ("HIP_VISIBLE_DEVICES", "0")]), expected);
    }
    let hip = |variables| seen(&[PER_THREAD_HIP], "hip_api.hip", variables);
    assert_eq!(hip(&[("CUDA_VISIBLE_DEVICES", "1")]), "0: 1");
    assert_eq!(hip(&[("CUDA_VISIBLE_DEVICES", "1"), ("HIP_VISIBLE_DEVICES", "2,0")]), "0: 2 0");
    assert_eq!(hip(&[("ROCR_VISIBLE_DEVICES", "1,2"), ("HIP_VISIBLE_DEVICES", "1")]), "0: 2");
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
    for name in ["capture", "many_branches", "graph_memory", "graph_memory_in_flight"] {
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
