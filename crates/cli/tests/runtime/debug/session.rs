//! The command line, and the processes and files of a session.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::tempdir;

use super::editor::Editor;
use super::{debug, play, transcript};
use crate::Outcome;

fn signal(name: &str, process: &str) {
    Outcome::of(Command::new("sh").arg("-c").arg(format!("kill -{name} {process}"))).succeeds();
}

/// Starts a scenario that never ends, and gives gdb's process id too.
fn hanging(mut command: Command, scenario: &str) -> (Editor, String) {
    command.args(["--interpreter=mi", "threads.cu", scenario]);
    let mut editor = Editor::start(command);
    let gdb = editor.ask("python import os; print('gdb', os.getpid(), '')", "~\"gdb ", &[]);
    editor.ask("-exec-run", "spinning", &[]);
    (editor, gdb.split(' ').nth(1).unwrap().to_owned())
}

#[test]
fn ctrl_c_stops_a_kernel_and_the_user_can_free_it() {
    let (mut editor, gdb) = hanging(debug(), "hang");
    signal("INT", &gdb);
    editor.expect("*stopped", &["SIGINT", "func=\"spin\""]);
    editor.ask("-data-evaluate-expression waiting=false", "^done", &[]);
    editor.ask("-exec-continue", "*stopped", &["exited-normally"]);
    editor.ask("-gdb-exit", "^exit", &[]);
    editor.wait();
}

#[test]
fn ctrl_c_stops_host_code_and_quitting_ends_it() {
    let (mut editor, gdb) = hanging(debug(), "hang_on_host");
    signal("INT", &gdb);
    editor.expect("*stopped", &["SIGINT", "host_code"]);
    editor.ask("-gdb-exit", "^exit", &[]);
    editor.wait();
}

#[test]
fn the_sockets_are_private_and_nothing_outlives_a_killed_gdb() {
    let parent = tempdir().unwrap();
    let temporary = parent.path().join("a long name ".repeat(12));
    fs::create_dir(&temporary).unwrap();
    let mut command = debug();
    // The program is built first, as nvcc uses the same variable.
    Outcome::of(debug().args(["--batch", "threads.cu"])).succeeds();
    command.env("TMPDIR", &temporary);
    let (editor, gdb) = hanging(command, "hang");
    let modes =
        || fs::read_dir(&temporary).unwrap().map(|it| it.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes().collect::<Vec<_>>(), [0o700]);
    signal("KILL", &gdb);
    editor.wait();
    assert_eq!(modes().count(), 0);
}

#[test]
fn arguments_stay_text_and_gdbs_settings_reach_the_program() {
    let folder = tempdir().unwrap();
    let program = folder.path().join("it's $(a) program.py");
    fs::write(&program, "import os, sys\nprint(sys.argv[1:], os.environ.get('WORD'), os.getcwd())\nsys.exit(3)")
        .unwrap();
    let script = "run
        #= ['-ex', 'a b', '', '$(x)\\n\\'\"', '--batch'] None
        #= exited with code 03
        set environment WORD = two words
        set cwd /
        run 'c d' > /dev/null
        #! c d']
        run 'c d'
        #= ['c d'] two words /";
    play(script, "values.cu", [program.to_str().unwrap(), "-ex", "a b", "", "$(x)\n'\"", "--batch"]);
}

#[test]
fn files_and_commands_run_in_order_and_an_error_fails_the_batch() {
    let folder = tempdir().unwrap();
    let script = folder.path().join("é script.gdb");
    fs::write(&script, "echo 2\r\necho 3").unwrap();
    let mut command = debug();
    command.args(["-batch", "-ex", "echo 1", "-x"]).arg(script).args(["-ex", "echo 4", "true"]);
    assert_eq!(transcript(command), "1234");
    Outcome::of(debug().args(["--batch", "-ex", "print nothing", "true"])).fails().says(&["No symbol"]);
}

#[test]
fn host_code_is_debugged_with_the_runtime_loaded() {
    let script = "break @launch
        run
        #= Breakpoint 1, main ()
        next 2
        print result
        #= = 3478";
    play(script, "values.cu", ["--host", "values.cu"]);
}

#[test]
fn what_is_missing_is_named() {
    Outcome::of(debug().arg("true").env("LANESCOPE_GDB", "no-such-gdb"))
        .fails()
        .says(&["none was found", "apt install gdb"]);
    Outcome::of(debug().arg("./no-such-program")).fails().says(&["cannot read ./no-such-program"]);
}
