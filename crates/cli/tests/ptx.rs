//! `lanescope ptx`, run as a user would.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const MODULE: &str = ".version 8.0
.target sm_80
.address_size 64
.extern .shared .b8 extra[];
.visible .entry _Z5scalePfi(
    .param .u64 data,
    .param .u32 count
)
{
    .reg .b32 %r<3>;
    .shared .f32 tile[8];
    mov.u32 %r0, extra;
    ret;
}
";

/// The exit status, standard output and standard error of `lanescope ptx ARGUMENTS` in `folder`.
fn ptx(folder: &Path, arguments: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lanescope"));
    command.arg("ptx").args(arguments.split(' ')).current_dir(folder);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn piped(arguments: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    ptx(Path::new("."), arguments, input)
}

/// A fatbin with one uncompressed PTX entry.
fn fatbin(ptx: &str) -> Vec<u8> {
    let size = (ptx.len() as u64 + 1).next_multiple_of(8);
    let mut bytes = [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0][..], &(64 + size).to_le_bytes()].concat();
    bytes.extend([&[1, 0, 1, 1, 64, 0, 0, 0][..], &size.to_le_bytes(), &[0; 48], ptx.as_bytes()].concat());
    bytes.resize(80 + size as usize, 0);
    bytes
}

#[test]
fn check_reports_every_error_of_every_file() {
    assert_eq!(piped("check -", MODULE), (0, String::new(), String::new()));

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("é.ptx"), MODULE.replace("mov.u32", "mov.u33").replace("ret;", "bra end;")).unwrap();
    let (status, _, errors) = ptx(folder.path(), "check absent.ptx é.ptx", "");
    let expected = "é.ptx:12:8: error: `mov` has no qualifier `.u33`
   |
12 |     mov.u33 %r0, extra;
   |        ^^^^ did you mean .u32?
é.ptx:13:9: error: `end` is not declared
   |
13 |     bra end;
   |         ^^^
";
    assert_eq!(status, 1);
    assert!(errors.starts_with("lanescope: error: cannot read absent.ptx") && errors.ends_with(expected), "{errors}");
}

#[test]
fn a_binary_is_not_taken_for_text() {
    let (status, _, error) = piped("check -", fatbin(MODULE));
    assert!(status == 1 && error.contains("<stdin>:1: this is not UTF-8"), "{error}");
}

#[test]
fn fmt_prints_checks_and_writes() {
    assert_eq!(piped("fmt -", "add .s32 a,b,c;ret;").1, "add.s32 a, b, c;\nret;\n");

    let folder = tempfile::tempdir().unwrap();
    let (path, untidy) = (folder.path().join("k.ptx"), MODULE.replace("%r0, ", "%r0 ,"));
    fs::write(&path, &untidy).unwrap();
    assert_eq!(ptx(folder.path(), "fmt --check k.ptx", ""), (1, String::new(), "k.ptx:12: not formatted\n".into()));
    assert_eq!(fs::read_to_string(&path).unwrap(), untidy);
    assert_eq!(ptx(folder.path(), "fmt --write k.ptx", ""), (0, String::new(), String::new()));
    assert_eq!(fs::read_to_string(&path).unwrap(), MODULE);
    assert_eq!(ptx(folder.path(), "fmt --check k.ptx", "").0, 0);

    fs::write(&path, "add a  b;").unwrap();
    assert_eq!(ptx(folder.path(), "fmt --write k.ptx", "").0, 1);
    assert_eq!(fs::read_to_string(&path).unwrap(), "add a  b;");
}

#[test]
fn info_describes_kernels() {
    let expected = "PTX 8.0 for sm_80, 64-bit addresses, 1 kernel

scale(float*, int)
  symbol     _Z5scalePfi (line 5)
  registers  3 .b32
  shared     32 bytes, plus dynamic
";
    assert_eq!(piped("info -", MODULE).1, expected);

    let json: serde_json::Value = serde_json::from_str(&piped("info --json -", MODULE).1).unwrap();
    assert_eq!(json["version"], 1);
    assert_eq!(json["kernels"][0]["parameters"][1], serde_json::json!({"name": "count", "type": "u32", "bytes": 4}));
    assert_eq!(json["kernels"][0]["shared_bytes"], 32);
}

#[test]
fn info_names_what_the_engine_cannot_run() {
    let module = MODULE.replace("ret;", "mov.u32 %r1, %pm0;");
    assert!(piped("info -", &module).1.ends_with("(line 13)\n"));
    let json: serde_json::Value = serde_json::from_str(&piped("info --json -", &module).1).unwrap();
    assert!(json["kernels"][0]["unsupported"][0]["name"].as_str().unwrap().contains("%pm0"), "{json}");

    let narrow = piped("info -", MODULE.replace("size 64", "size 32")).1;
    assert!(narrow.contains("cannot load") && narrow.contains("`.address_size 32` cannot run"), "{narrow}");
}

#[test]
fn extract_finds_fatbins_anywhere() {
    let newer = MODULE.replace("sm_80", "sm_90a");
    let program = [b"\x7fELF and code".to_vec(), fatbin(MODULE), vec![0; 13], fatbin(&newer)].concat();
    assert_eq!(piped("extract --target sm_90a -", &program), (0, newer.clone(), String::new()));

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libk.so"), &program).unwrap();
    assert_eq!(ptx(folder.path(), "extract -o out libk.so", "").1, "out/libk.1.sm_80.ptx\nout/libk.2.sm_90a.ptx\n");
    assert_eq!(fs::read_to_string(folder.path().join("out/libk.2.sm_90a.ptx")).unwrap(), newer);

    for (input, complaint) in [(&program[..9], "holds no PTX"), (&program[..99], "the fatbin is corrupt")] {
        let (status, _, error) = piped("extract -", input);
        assert!(status == 1 && error.contains(complaint), "{error}");
    }
}
