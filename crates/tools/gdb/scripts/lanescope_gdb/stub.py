"""Talks to the stub, whose folder holds this package."""

import ast
import json
import re
import socket
from pathlib import Path
from typing import Any

import gdb

FOLDER = Path(__file__).parent.parent
RECORD = re.compile(r'^[~&](".*")\n', re.MULTILINE)


def ask(command: str, **fields: object) -> Any:
    with socket.socket(socket.AF_UNIX) as stub, stub.makefile("rb") as answers:
        stub.connect(str(FOLDER / "script"))
        stub.sendall(json.dumps({"command": command, **fields}).encode() + b"\n")
        answer = json.loads(answers.readline())
    if "Err" in answer:
        raise gdb.GdbError(answer["Err"])
    return answer["Ok"]


def quietly(command: str) -> str:
    """Runs a gdb command, and returns its output instead of printing it."""
    text = gdb.execute(command, to_string=True)
    # Under an editor, newer versions of gdb capture the output as records of the machine interface.
    return RECORD.sub(lambda record: ast.literal_eval("b" + record[1]).decode(errors="surrogateescape"), text)


def slot() -> int:
    """The stub's number for the selected thread: its id in gdb's packets, less one."""
    thread = gdb.selected_thread()
    if thread is None:
        raise gdb.GdbError("The program is not being run.")
    return max(thread.ptid[1:]) - 1
