//! `lanescope launch`, with no toolkit in sight.

use std::fs;

use tempfile::TempDir;

use crate::{Outcome, PROGRAMS, lanescope};

struct Bench(TempDir);

impl Bench {
    /// A folder with `k.ptx`, and `x.npy` holding 1, 2, 3 and 4.
    fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::copy(format!("{PROGRAMS}/kernels.ptx"), bench.0.path().join("k.ptx")).unwrap();
        bench.write_array("x.npy", "'<f4', 'fortran_order': False, 'shape': (4,)", &[1.0, 2.0, 3.0, 4.0]);
        bench
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn write_array(&self, name: &str, fields: &str, values: &[f32]) {
        let header = format!("{:117}\n", format!("{{'descr': {fields}, }}"));
        let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.write(name, [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &data].concat());
    }

    fn read_array(&self, name: &str) -> (Vec<u64>, Vec<f32>) {
        let file = npyz::NpyFile::new(fs::File::open(self.0.path().join(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    fn launch(&self, words: &str) -> Outcome {
        Outcome::of(lanescope(["launch"]).args(words.split(' ')).current_dir(&self.0).env("PATH", ""))
    }
}

#[test]
fn arrays_go_in_and_come_out() {
    let bench = Bench::new();
    bench.launch("k.ptx saxpy --grid 1 --block 32 4 2 x.npy out:y:1.npy:f32:2x2").succeeds();
    assert_eq!(bench.read_array("y:1.npy"), (vec![2, 2], vec![2.0, 4.0, 6.0, 8.0]));
    bench.launch("k.ptx _Z5saxpyifPKfPf 3 -0.5 x.npy inout:y:1.npy --grid 1,1 --block 4 --simd portable").succeeds();
    assert_eq!(bench.read_array("y:1.npy"), (vec![2, 2], vec![1.5, 3.0, 4.5, 8.0]));
}

#[test]
fn poison_shows_what_a_kernel_has_not_written() {
    let bench = Bench::new();
    bench.launch("k.ptx saxpy --grid 1 --block 32 --poison 2 2 x.npy out:y.npy:f32:4").succeeds();
    assert!(bench.read_array("y.npy").1.iter().all(|value| value.is_nan()));
}

#[test]
fn a_struct_is_passed_by_value_from_a_file_saved_with_crlf() {
    let bench = Bench::new();
    bench.write(
        "k.ptx",
        fs::read_to_string(format!("{PROGRAMS}/kernels.ptx")).unwrap().trim_end().replace('\n', "\r\n"),
    );
    bench.write_array("pair.npy", "'<f4', 'fortran_order': True, 'shape': (2,)", &[5.0, 6.0]);
    bench.launch("k.ptx second --grid 1 --block 1 pair.npy out:z.npy:float32:1").succeeds();
    assert_eq!(bench.read_array("z.npy"), (vec![1], vec![6.0]));
}

#[test]
fn a_signature_decides_what_a_number_means_and_a_file_name_may_be_in_capitals() {
    let bench = Bench::new();
    let ptx = fs::read_to_string(format!("{PROGRAMS}/kernels.ptx")).unwrap();
    assert!(ptx.contains(".param .f32"));
    bench.write("k.ptx", ptx.replace(".param .f32", ".param .b32"));
    bench.write_array("X.NPY", "'|V4', 'fortran_order': False, 'shape': (2,)", &[1.0, 2.0]);
    bench.launch("k.ptx saxpy --grid 1 --block 2 2 3 X.NPY out:y.npy:f32:2").succeeds();
    assert_eq!(bench.read_array("y.npy").1, [3.0, 6.0]);
}

#[test]
fn a_fault_is_explained_and_writes_no_output() {
    let bench = Bench::new();
    bench.launch("k.ptx saxpy --grid 1 --block 8 5 2 x.npy out:y.npy:f32:8").fails().says(&[
        "out-of-bounds read of 4 bytes",
        "PTX line 21",
        "ld.global.f32 %x, [%from];",
        "thread (4,0,0)",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    ]);
    assert!(!bench.0.path().join("y.npy").exists());
}

#[test]
fn bad_input_is_named() {
    let bench = Bench::new();
    bench.write("broken.ptx", ".version 8.0\n.target sm_80\n.entry k() {\n  retrun;\n}\n");
    bench.write("text.npy", "1, 2, 3");
    bench.write_array("short.npy", "'<f4', 'fortran_order': False, 'shape': (400000000000,)", &[0.0]);
    bench.write_array("fortran.npy", "'<f4', 'fortran_order': True, 'shape': (2, 2)", &[0.0; 4]);
    bench.write_array("big.npy", "'>f4', 'fortran_order': False, 'shape': (1,)", &[0.0]);
    bench.write_array("f8.npy", "'<f8', 'fortran_order': False, 'shape': (1,)", &[0.0; 2]);
    bench.write_array("i8.npy", "'<i8', 'fortran_order': False, 'shape': (1,)", &[0.0; 2]);
    for (words, message) in [
        ("k.ptx saxpy 1 2 f8.npy x.npy", "takes float32, and the array holds float64"),
        ("k.ptx saxpy 1 2 x.npy inout:i8.npy", "takes float32, and the array holds int64"),
        ("k.ptx saxpy 1 2 x.npy out:y.npy:i32:4", "takes float32, and the array holds int32"),
        ("absent.ptx k", "cannot read absent.ptx"),
        ("broken.ptx k", "broken.ptx:4:"),
        ("k.ptx sexpy", "saxpy(int, float, float const*, float*)"),
        ("k.ptx saxpy 1 2", "takes 4 arguments, not 2"),
        ("k.ptx saxpy 1.5 2 x.npy x.npy", "argument 1"),
        ("k.ptx saxpy x.npy 2 x.npy x.npy", "not a pointer"),
        ("k.ptx saxpy 1 2 text.npy x.npy", "not a .npy file"),
        ("k.ptx saxpy 1 2 short.npy x.npy", "and 4 follow"),
        ("k.ptx saxpy 1 2 fortran.npy x.npy", "Fortran order"),
        ("k.ptx saxpy 1 2 big.npy x.npy", "big-endian"),
        ("k.ptx saxpy 1 2 x.npy out:y.npy", "out:FILE:TYPE:SHAPE"),
        ("k.ptx saxpy 1 2 x.npy out:y.npy:f32:99999999999x99999999999", "not enough memory"),
        ("k.ptx second x.npy x.npy", "a struct of 8 bytes, and the file holds 16"),
        ("k.ptx saxpy --shared 999999 1 2 x.npy x.npy", "dynamic shared memory"),
    ] {
        bench.launch(&format!("{words} --grid 1 --block 1")).fails().says(&[message]);
    }
    bench.launch("k.ptx saxpy --grid 1 --block 2048 1 2 x.npy x.npy").fails().says(&["block (2048,1,1) is not within"]);
}

#[test]
fn a_launch_can_be_checked() {
    let (bench, own) = (Bench::new(), env!("CARGO_BIN_EXE_lanescope"));
    bench.write("scale.ptx", include_str!("../../../../examples/scale.ptx"));
    let mut command = lanescope(["check", own, "launch", "scale.ptx", "scale", "--grid=1", "--block=4", "x.npy", "2"]);
    Outcome::of(command.current_dir(&bench.0)).succeeds().says(&["1 kernel: no findings"]);
}

#[test]
fn a_compiled_loop_that_waits_gives_way() {
    let bench = Bench::new();
    let text = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) {
        .reg .b32 i, j; .reg .b64 a, b; .reg .pred c;
        ld.param.u64 a, [p]; mov.u32 i, %ctaid.x; setp.eq.u32 c, i, 0; @c bra WAIT; st.global.u32 [a], 1; ret;
        WAIT: mov.u32 i, %tid.x; mad.wide.u32 b, i, 4, a; ld.global.u32 i, [b+64];
        AGAIN: and.b32 j, i, 3; mad.wide.s32 b, j, 4, a; ld.global.u32 j, [b]; add.u32 i, i, 1;
        setp.eq.u32 c, j, 0; @c bra AGAIN; }";
    bench.write("wait.ptx", text);
    let mut command = lanescope("launch --threads=1 wait.ptx k --grid=2 --block=2 out:w.npy:f32:64".split(' '));
    Outcome::of(command.current_dir(&bench.0).env("LANESCOPE_JIT", "always")).succeeds();
}
