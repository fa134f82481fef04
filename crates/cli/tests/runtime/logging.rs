//! Log points, assertions and `--trap-nan`.

use std::fs;
use std::process::Command;

use crate::{HELLO, Outcome, PROGRAMS, lanescope, nvcc};

pub const VALUES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtime/debug/values.cu");

/// The place of the line of `values.cu` that ends in this comment.
pub fn place(label: &str) -> String {
    let index = fs::read_to_string(VALUES).unwrap().lines().position(|line| line.ends_with(&format!("// {label}")));
    format!("debug/values.cu:{}", index.unwrap() + 1)
}

fn logs(points: impl IntoIterator<Item = String>) -> Vec<String> {
    points.into_iter().map(|point| format!("--log={point}")).collect()
}

fn divide(options: &[&str]) -> Command {
    let mut command = lanescope(["launch", "logged.ptx", "divide", "--grid", "1", "--block", "4", "120000", "3"]);
    command.args(options).current_dir(PROGRAMS);
    command
}

/// `values.gdb` has what gdb shows of the same variables.
#[test]
fn variables_print_as_in_gdb_and_ptxas_accepts_the_code() {
    let cases = [
        (
            "{t=} {odd} {letter} {letter:c} {half} {colour} {box.corner}",
            "t=3 true 100 d 1.5 shapes::Colour::Green Round",
        ),
        (
            "{stack}",
            "shapes::Stack<shapes::Point, 2> {items = {shapes::Point {x = 2, y = 3}, shapes::Point {x = 0, y = 0}}, size = 1}",
        ),
        (
            "{circle.name:s} {circle.centre:.1f} {circle.filled} {circle.layer}",
            "ring shapes::Point {x = 1.0, y = 2.0} 1 9",
        ),
        ("{box.lid} {origin.y}", "shapes::Box<unsigned long, (shapes::Corner)1>::Lid {width = 5} 2"),
        (
            "{tile} {((short*)spare)[2]} {*neighbour} {neighbour[-1]} {neighbour - tile}",
            "{0, 10, 20, 30, 40, 50, 60, 70} -2 40 30 4",
        ),
        (
            "{weights} {weights[t - 1]:e} {counter + total} {blockDim}",
            "{0.5, 0.25, 0.125} 1.250000e-01 18 {x = 8, y = 1, z = 1}",
        ),
        (
            "{-t:x} {t / 2 * 2.5f} {-1 < 1u} {~t >> 1} {t:<3}| {isnan(0.0 / 0)} {half:#x}",
            "fffffffd 2.5 false -2 3  | true 0x3ff8000000000000",
        ),
        ("{colour == Colour::Green} {t > 9 && *(int*)0} {(&cell)->row}", "true false 3"),
        ("{010} {(half)0.1} {(__nv_bfloat16)0.1}", "8 0.0999755859 0.100097656"),
        ("{(unsigned long)1e19} {16777217 == 16777216.0f}", "10000000000000000000 true"),
        ("100%s \"é\" \\n {{*/}} //", "100%s \"é\" \\n {*/} //"),
    ];
    let mut points: Vec<_> =
        cases.iter().map(|(text, _)| format!("{}: {text} if threadIdx.x == 3", place("ready"))).collect();
    points.extend(["midpoint: {a} {b.x} if b.x == 3".into(), format!("{}: {{twice}} if once == 3", place("inlined"))]);
    let lines = cases.map(|(_, line)| line).join("\n");
    let outcome = Outcome::of(lanescope(["run"]).args(logs(points.clone())).arg(VALUES)).succeeds();
    let unlogged = Outcome::of(&mut lanescope(["run", "-G", VALUES])).succeeds().stdout;
    assert_eq!(outcome.stdout, format!("shapes::Point {{x = 1, y = 2}} 3\n6\n{lines}\n{unlogged}"));

    let folder = tempfile::tempdir().unwrap();
    let (plain, logged) = (folder.path().join("plain.ptx"), folder.path().join("logged.ptx"));
    Outcome::of(Command::new(nvcc()).args(["-G", "-ptx", VALUES, "-o"]).arg(&plain)).succeeds();
    let mut instrument = lanescope(["ptx", "instrument", "--trap-nan", "--assert", "factorial: n > 0", "-o"]);
    Outcome::of(instrument.arg(&logged).arg(&plain).args(logs(points))).succeeds();
    Outcome::of(Command::new(nvcc()).args(["-G", "-cubin", "-o", "/dev/null"]).arg(&logged)).succeeds();
    let (plain, logged) = (fs::read_to_string(plain).unwrap(), fs::read_to_string(logged).unwrap());
    let mut kept = logged.lines();
    assert_eq!(plain.lines().find(|line| !kept.any(|other| other == *line)), None);
}

#[test]
fn a_point_that_cannot_be_placed_says_why() {
    let points = [
        format!("{}: {{tt}}", place("ready")),
        format!("{}: x", place("between")),
        "other.cu:1: x".into(),
        "shew: x".into(),
    ];
    let outcome = Outcome::of(lanescope(["run"]).args(logs(points)).arg(VALUES)).fails().says(&[
        "is left out: `show` has no variable `tt` there",
        "in scope are",
        "letter, odd",
        "has no device code",
        "the nearest lines that have are",
        "no device code comes from `other.cu`",
        "values.cu",
        "no function fits `shew`",
        "show",
    ]);
    assert!(outcome.stdout.starts_with("result"));
    Outcome::of(&mut divide(&["--log", "a.cu:1: x"])).fails().says(&["no line information", "-G"]);
    Outcome::of(&mut divide(&["--log", "divide: {x}"])).fails().says(&["does not describe its variables", "-G"]);
    Outcome::of(&mut lanescope(["run", "--log", "k: x", "true"])).fails().says(&["never matched"]);
}

#[test]
fn an_assertion_fails_like_the_devices_own() {
    let holds = Outcome::of(&mut lanescope(["run", "--assert", "*: threadIdx.x < 3", HELLO])).succeeds();
    assert_eq!(holds.stderr, "");
    Outcome::of(&mut divide(&["--assert", "ptx:22: %y > 30000"])).succeeds();
    Outcome::of(&mut divide(&["--assert", "ptx:22: %y > 40000"]))
        .fails()
        .says(&["ptx:22: divide: block: [0,0,0], thread: [3,0,0] Assertion `%y > 40000` failed.", "CUDA_ERROR_ASSERT"]);
}

#[test]
fn ptx_alone_has_registers_and_parameters_and_long_lines_stay_whole() {
    let options =
        ["--log", "divide: {top} {rounds} if !%tid.x", "--log", "ptx:23: {%i} {%bits:g} {%bits:#x} {%p} if %i == 2"];
    assert_eq!(Outcome::of(&mut divide(&options)).succeeds().stdout, "120000 3\n2 60000 0x476a6000 false\n");
    let lines = Outcome::of(&mut divide(&["--log", &format!("ptx:20: {}", "{%i}".repeat(70))])).succeeds();
    assert_eq!(
        (lines.stdout, &*lines.stderr),
        (["0", "1", "2", "3"].map(|digit| digit.repeat(70) + "\n").concat(), "")
    );
}

#[test]
fn each_thread_reports_its_first_nan_or_infinity() {
    let report =
        |line, thread, what| format!("PTX line {line} in `divide`: block (0,0,0), thread ({thread},0,0): {what}\n");
    let expected = [
        report(21, 0, "inf from div.rn.f32 of 120000, 0"),
        report(24, 1, "inf from cvt.rn.f16x2.f32 of 120000"),
        report(27, 2, "nan from sqrt.rn.f64 of -10000"),
    ];
    assert_eq!(Outcome::of(&mut divide(&["--trap-nan"])).succeeds().stdout.replace("-nan", "nan"), expected.concat());
}

#[test]
fn a_nan_that_is_made_of_infinities_is_reported_where_it_is_made() {
    let source = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    let body = "add.f32 x, x, 1.0;\nsub.f32 y, x, x;\nadd.f32 y, y, 1.0;";
    let text = format!(".version 8.0 .target sm_80 .entry k() {{ .reg .f32 x, y; mov.f32 x, 0fFF800000;\n{body} }}");
    fs::write(&source, text).unwrap();
    let mut launch = lanescope(["launch", "--trap-nan", "--grid", "1", "--block", "1"]);
    let report = Outcome::of(launch.arg(source.path()).arg("k")).succeeds().stdout;
    assert_eq!(report, "PTX line 3 in `k`: block (0,0,0), thread (0,0,0): nan from sub.f32 of -inf, -inf\n");
}

#[test]
fn watching_a_kernel_does_not_change_what_is_fused() {
    let folder = tempfile::tempdir().unwrap();
    // 0.1f squared rounds up, so the fused difference is negative, where the unfused one is 0.
    let text = ".version 8.0 .target sm_80 .entry k(.param .f32 in) { .reg .f32 x, rounded, exact; .reg .b32 h, pair;
        ld.param.f32 x, [in]; mul.rn.f32 rounded, x, x; mov.b32 h, 0x5c005c00; mul.f16x2 pair, h, h; sub.f16x2 pair, pair, h;
        mul.f32 exact, x, x;
        sub.f32 x, exact, rounded;
        sqrt.rn.f32 x, x;
        ret; }";
    fs::write(folder.path().join("k.ptx"), text).unwrap();
    let launch = |options: &[&str]| {
        let mut launch = lanescope(["launch", "k.ptx", "k", "--grid", "1", "--block", "1", "0.1"]);
        Outcome::of(launch.args(options).current_dir(&folder)).succeeds().stdout.replace("-nan", "nan")
    };
    // The halves are 256, whose square alone would overflow.
    assert!(launch(&["--trap-nan"]).ends_with("thread (0,0,0): nan from sqrt.rn.f32 of -4.09781931e-10\n"));
    let logged = launch(&["--log", "k.ptx:4: {exact}", "--log", "k.ptx:6: {x}"]);
    assert_eq!(logged, "0.0100000007\nnan\n");
    Outcome::of(lanescope(["ptx", "instrument", "--trap-nan", "k.ptx", "-o", "out.ptx"]).current_dir(&folder))
        .succeeds();
    Outcome::of(Command::new(nvcc()).args(["-cubin", "-arch=sm_80", "out.ptx"]).current_dir(&folder)).succeeds();
}

#[test]
fn a_launch_on_a_gpu_takes_whichever_driver_is_installed() {
    let doctor = Outcome::of(&mut lanescope(["doctor"])).stdout;
    let ours = doctor.lines().find_map(|line| line.strip_prefix("libraries")).unwrap().trim();
    let on_driver_in =
        |folder| Outcome::of(divide(&["--gpu", "--log", "*: {top} if !%tid.x"]).env("LD_LIBRARY_PATH", folder));
    assert_eq!(on_driver_in(ours).succeeds().stdout, "120000\n");
    let broken = tempfile::tempdir().unwrap();
    fs::write(broken.path().join("libcuda.so.1"), "").unwrap();
    on_driver_in(broken.path().to_str().unwrap())
        .fails()
        .says(&["--gpu takes an NVIDIA GPU and its driver", "libcuda.so.1"]);
}

#[test]
fn a_member_of_a_packed_struct_is_read_where_it_lies() {
    let source = tempfile::NamedTempFile::with_suffix(".cu").unwrap();
    let text = "struct __attribute__((packed)) P { int x; char c; };\n__device__ P both[2] = {{1, 2}, {300, 4}};\n\
                __global__ void k(P *p, int i) { p[i].c++; }\n\
                int main() { P *p; cudaGetSymbolAddress((void **)&p, both); k<<<1, 1>>>(p, 1); }\n";
    fs::write(&source, text).unwrap();
    let run = |point| Outcome::of(lanescope(["run", "--log", point]).arg(source.path()));
    assert_eq!(run("k: {p[i].x} {p[i]}").succeeds().stdout, "300 P {x = 300, c = 4}\n");
    assert_eq!(run("k: odd if isodd(i)").says(&["isodd"]).status.code(), Some(2));
}
