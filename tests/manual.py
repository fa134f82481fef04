#!/usr/bin/env python3
"""Runs the `console` blocks of Markdown pages with the `lanescope` on PATH. See docs/internals/testing.md."""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
UNMARKED_COMMAND = re.compile(r"^(\$ |lanescope (?!.*\[OPTIONS\]))", re.MULTILINE)


@dataclass
class Command:
    line: str
    gdb_commands: list[str] = field(default_factory=list)
    output: str = ""

    def script(self) -> str:
        options = "".join(f" -ex {shlex.quote(command)}" for command in self.gdb_commands)
        return self.line.replace("lanescope debug", f"lanescope debug --batch{options}") if options else self.line

    def accepts(self, status: int, output: str) -> bool:
        if status != 0 and not re.search("error:|failed", self.output):
            return False
        pieces = (re.escape(" ".join(piece.split())) for piece in self.output.split("..."))
        return not self.output or bool(re.fullmatch(".*".join(pieces), " ".join(output.split())))


def commands_in(block: str) -> list[Command]:
    commands: list[Command] = []
    for line in block.splitlines():
        if line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ ")))
        elif line.startswith("(gdb) "):
            commands[-1].gdb_commands.append(line.removeprefix("(gdb) "))
        else:
            commands[-1].output += line + "\n"
    return commands


def outcomes(page: Path, folder: Path) -> Iterator[str | None]:
    """For each command, what is wrong with it."""
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not language and UNMARKED_COMMAND.search(block):
            yield f"{page}: mark this block as `console`, or as `sh` if it cannot run here:\n{block}"
        for command in commands_in(block) if language == "console" else []:
            words = ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command.script()}"]
            ran = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=600)
            output = ran.stdout.decode().replace(str(folder), "/src")
            complaint = f"{page}: $ {command.line}\nended with {ran.returncode}, and printed:\n{output}"
            yield None if command.accepts(ran.returncode, output) else complaint


def try_page(page: Path) -> list[str | None]:
    """The examples get an awkward path, CRLF and no final newline, none of which may change what is printed."""
    with tempfile.TemporaryDirectory(prefix="Zoë's work ") as name:
        for example in filter(Path.is_file, EXAMPLES.iterdir()):
            Path(name, example.name).write_bytes(example.read_bytes().rstrip().replace(b"\n", b"\r\n"))
        return list(outcomes(page, Path(name).resolve()))


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        results = [result for page in pool.map(try_page, map(Path, sys.argv[1:])) for result in page]
    failures = [result for result in results if result]
    print(*failures, f"{len(results) - len(failures)} of {len(results)} commands did what the manual says", sep="\n")
    sys.exit(bool(failures) or not results)


if __name__ == "__main__":
    main()
