//! An editor's side of gdb's machine interface, in the order that VS Code's C++ extension speaks it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::tempdir;

use super::{FOLDER, file, with_line_numbers};
use crate::{Outcome, nvcc};

pub struct Editor {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Editor {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Editor { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Reads up to a line that starts with `start`, and checks that it has these pieces.
    #[track_caller]
    pub fn expect(&mut self, start: &str, pieces: &[&str]) -> String {
        let mut lines = self.lines.by_ref().map(Result::unwrap).inspect(|line| println!("{line}"));
        let line = lines
            .find(|line| line.starts_with(start) || ["^error", "*stopped"].iter().any(|end| line.starts_with(end)))
            .expect(start);
        assert!(line.starts_with(start) && pieces.iter().all(|piece| line.contains(piece)), "{pieces:?} in {line}");
        line
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str, start: &str, pieces: &[&str]) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.expect(start, pieces)
    }

    /// Returns once no process is left that has the output.
    pub fn wait(mut self) {
        self.lines.for_each(drop);
        self.child.wait().unwrap();
    }
}

#[test]
fn an_editor_can_take_lanescope_for_gdb() {
    let folder = tempdir().unwrap();
    let program = folder.path().join("two words é");
    Outcome::of(Command::new(nvcc()).args(["-G", "-g"]).arg(file("values.cu")).arg("-o").arg(&program)).succeeds();
    let mut command = Command::new("timeout");
    command
        .args(["--signal=KILL", "300", env!("CARGO_BIN_EXE_lanescope"), "--interpreter=mi", "-nx"])
        .env("LC_ALL", "C")
        .current_dir(FOLDER);
    let mut editor = Editor::start(command);
    let [ready, next] = with_line_numbers("@ready", "values.cu").parse::<u32>().map(|line| [line, line + 1]).unwrap();

    editor.ask("-gdb-set mi-async on", "^done", &[]);
    editor.ask("-enable-pretty-printing", "^done", &[]);
    editor.ask("-interpreter-exec console \"source printers.py\"", "^done", &[]);
    editor.ask(&format!("-file-exec-and-symbols \"{}\"", program.display()), "^done", &[]);
    editor.ask("-break-insert -f main", "^done", &[]);
    let insert = format!("-break-insert -f -c \"threadIdx.x == 3\" values.cu:{ready}");
    editor.ask(&insert, "^done", &[&format!("line=\"{ready}\"")]);
    editor.ask("-exec-run", "*stopped", &["breakpoint-hit", "func=\"show\"", "thread-id=\"1\""]);
    editor.ask("-thread-info", "^done", &["block (0,0,0) thread (3,0,0)", "block (0,0,0) thread (7,0,0)"]);
    editor.ask("-stack-list-variables --simple-values", "^done", &["{name=\"t\",type=\"int\",value=\"3\"}"]);
    editor.ask("-data-evaluate-expression --thread 6 --frame 0 t", "^done", &["value=\"5\""]);
    editor.ask(
        "-var-create --thread 1 --frame 0 top * stack",
        "^done",
        &["shapes::Stack<shapes::Point, 2>", "dynamic=\"1\""],
    );
    editor.ask("-var-list-children top", "^done", &["exp=\"[0]\"", "type=\"shapes::Point\""]);
    editor.ask("-exec-next --thread 1", "*stopped", &["end-stepping-range", &format!("line=\"{next}\"")]);
    editor.ask("-exec-next --reverse", "*stopped", &[&format!("line=\"{ready}\"")]);
    editor.ask("-exec-continue", "result 3478", &[]);
    editor.expect("*stopped", &["exited-normally"]);
    editor.ask("-gdb-exit", "^exit", &[]);
    editor.wait();
}
