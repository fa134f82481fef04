"""Runs inside gdb, and connects it to the stub."""

import codecs
import contextlib
import os
import re
from typing import Any

import gdb

if int(gdb.VERSION.split(".")[0]) < 13:
    raise gdb.GdbError(f"lanescope needs gdb 13 or later, not {gdb.VERSION}. LANESCOPE_GDB can name another.")

from . import breakpoints, commands
from .stub import FOLDER, ask, quietly

SETTINGS = [
    "breakpoint pending on",
    # The stub learns whose shared or local memory a watchpoint means when it is set.
    "breakpoint always-inserted on",
    # The stub then knows which continues are part of a step.
    "scheduler-locking step",
    # One address means something else in each thread.
    "stack-cache off",
    "trust-readonly-sections on",
    "may-call-functions off",
    "print thread-events off",
    "remote binary-download-packet off",
    "remotetimeout 120",
]


def setting(name: str) -> str:
    """The value of a gdb setting. In gdb 13, `gdb.parameter` misses what `run` and the command line have set."""
    return quietly(f"show {name}").partition('"')[2].rpartition('"')[0]


def load_symbols(changes: dict[str, list[str]]) -> None:
    for path in changes["removed"]:
        quietly(f"remove-symbol-file {path}")
    for path in changes["added"]:
        quietly(f"add-symbol-file {path}")


def open_program(path: str | None) -> Any:
    """Replaces gdb's symbols with those of the program's kernels."""
    quietly("symbol-file")
    program = ask("open", program=path)
    load_symbols(program["symbols"])
    if program["first_kernel"]:
        # With no `main`, gdb would not know which file a bare line number means.
        with contextlib.suppress(gdb.error):
            quietly(f"list *{program['first_kernel']}")
            # The user's first `list` goes on from here.
            quietly("list {0},{0}".format(max(gdb.find_pc_line(program["first_kernel"]).line - 4, 1)))
    return program


def on_new_symbols(event: gdb.NewObjFileEvent) -> None:
    """`file PROGRAM` is how an editor names the program. It loads host symbols, which are of no use here."""
    path = event.new_objfile.filename
    space = event.new_objfile.progspace
    if space and path == space.filename:
        gdb.post_event(lambda: open_program(path))


class Callback(gdb.Breakpoint):
    """The stub stops here to have the program started, and before a launch that gdb is not ready for."""

    def stop(self) -> bool:
        # gdb must list the threads before the program starts, or it may never name one in a stop.
        gdb.selected_inferior().threads()
        directory = os.path.abspath(os.path.expanduser(setting("cwd")))
        terminal = setting("inferior-tty") or None
        try:
            load_symbols(ask("callback", arguments=setting("args"), directory=directory, terminal=terminal))
        except gdb.GdbError as error:
            print(f"lanescope: error: {error}")
            return True
        breakpoints.refresh_watchpoints()
        return False


def connect() -> None:
    # In the C locale, gdb would refuse to hand Python any path that has an accent.
    if codecs.lookup(gdb.host_charset()).name == "ascii":
        quietly("set host-charset UTF-8")
    quietly(f"set osabi none\nset architecture i386:x86-64\ntarget extended-remote {FOLDER / 'gdb'}")
    for setting in SETTINGS:
        quietly(f"set {setting}")
    program = open_program(None)
    if program["arguments"]:
        quietly(f"set args {program['arguments']}")
    # gdb wants an executable, to say what it is starting. For a script, that is the shell.
    if program["program"] and "\n" not in program["program"]:
        try:
            quietly("exec-file " + re.sub(r"(\W)", r"\\\1", program["program"]))
        except gdb.error:
            quietly("exec-file /bin/sh")
    Callback(f"*{program['callback_address']}", internal=True)
    gdb.events.new_objfile.connect(on_new_symbols)
    breakpoints.install()
    commands.install()
