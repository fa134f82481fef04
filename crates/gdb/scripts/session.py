"""Runs inside gdb: connects it to the stub beside this file, and adds the `cuda` commands."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
from typing import Any

import gdb

FOLDER = os.path.dirname(__file__)
SETTINGS = [
    "osabi none",
    "architecture i386:x86-64",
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
# Commands about one thread, which the stub could not otherwise tell from `continue`.
PERSONAL_COMMANDS = ["advance", "until", "stepi", "nexti", "reverse-finish"]
HOST_ADVICE = "To stop in host code, use `lanescope debug --host`."


def ask(command: str, **fields: object) -> Any:
    with socket.socket(socket.AF_UNIX) as stub, stub.makefile("rb") as answers:
        stub.connect(os.path.join(FOLDER, "script"))
        stub.sendall(json.dumps({"command": command, **fields}).encode() + b"\n")
        answer = json.loads(answers.readline())
    if "Err" in answer:
        raise gdb.GdbError(answer["Err"])
    return answer["Ok"]


def quietly(command: str) -> None:
    gdb.execute(command, to_string=True)


def seat() -> int:
    thread = gdb.selected_thread()
    if thread is None:
        raise gdb.GdbError("The program is not being run.")
    return max(thread.ptid[1:]) - 1


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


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
    return program


def on_new_symbols(event: gdb.NewObjFileEvent) -> None:
    """`file PROGRAM` is how an editor names the program. It loads host symbols, which are of no use here."""
    path = event.new_objfile.filename
    if path == gdb.current_progspace().filename:
        gdb.post_event(lambda: open_program(path))


class Errands(gdb.Breakpoint):
    """The stub stops here to have the program started, and before a launch that gdb is not ready for."""

    def stop(self) -> bool:
        directory = os.path.abspath(os.path.expanduser(str(gdb.parameter("cwd"))))
        terminal = gdb.parameter("inferior-tty") or None
        try:
            load_symbols(ask("errand", arguments=gdb.parameter("args"), directory=directory, terminal=terminal))
        except gdb.GdbError as error:
            print(f"lanescope: error: {error}")
            return True
        for point in gdb.breakpoints():
            if point.expression and point.enabled:
                read_again(point, point.expression)
        return False


def read_again(watchpoint: gdb.Breakpoint, expression: str) -> None:
    """Device memory can be read only during a launch, and the host may have changed it since the last."""
    with contextlib.suppress(gdb.error):
        if not expression.startswith("-location "):
            gdb.parse_and_eval(expression).fetch_lazy()
        watchpoint.enabled = False
        watchpoint.enabled = True


def on_stop(event: gdb.StopEvent) -> None:
    hit = [point for point in getattr(event, "breakpoints", []) if not point.is_valid() or point.location]
    ask("stopped", skips_warp=bool(hit) and not any(point.is_valid() and point.condition for point in hit))


def is_on_host_line(location: str) -> bool:
    """gdb moves a breakpoint down to the next line with code, even if that is in another function."""
    wanted = re.fullmatch(r"(?:.*:|.*-line )?(\d+)", location)
    if not wanted:
        return False
    blocks = (gdb.block_for_pc(place.pc) for place in gdb.decode_line(location)[1] or () if place.pc)
    starts = [first_line(block) for block in blocks]
    return all(start > int(wanted[1]) for start in starts)


def first_line(block: gdb.Block | None) -> int:
    while block and not block.function:
        block = block.superblock
    return block.function.line if block and block.function else 0


def on_breakpoint(point: gdb.Breakpoint) -> None:
    if not point.visible or not point.location or point.pending or point.number in checked:
        return
    checked.add(point.number)
    with contextlib.suppress(gdb.error):
        if is_on_host_line(point.location):
            print(f"{point.location} has no device code, so breakpoint {point.number} is disabled. {HOST_ADVICE}")
            point.enabled = False


def on_new_breakpoint(point: gdb.Breakpoint) -> None:
    if point.visible and point.location and point.pending:
        print(f"No device code that is loaded so far has {point.location}. {HOST_ADVICE}")
    on_breakpoint(point)


class Command(gdb.Command):
    def __init__(self, name: str, doc: str, **options: Any) -> None:
        self.name, self.__doc__ = name, doc
        super().__init__(name, gdb.COMMAND_USER, **options)

    def invoke(self, argument: str, from_tty: bool) -> None:
        gdb.execute(f"help {self.name}")


class Switch(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        place = ask("switch", seat=seat(), coordinates=f"{self.name.split()[-1]} {argument}")
        print(place)
        if place.startswith("["):
            quietly("maintenance flush register-cache")
            gdb.selected_inferior().threads()
            gdb.execute("frame 0")


class Listing(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument:
            raise gdb.GdbError(f"`{self.name}` takes no filter.")
        print_table(ask("list", seat=seat(), topic=self.name.split()[-1]))


def frames_from(frame: gdb.Frame | None) -> list[gdb.Frame]:
    """A frame and its callers, the kernel first."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.older()
    return frames[::-1]


class PrintLanes(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        expressions = [expression.strip() for expression in argument.split(";") if expression.strip()]
        if not expressions:
            raise gdb.GdbError("Name an expression to print.")
        lanes = {row[2]: row[:3] for row in ask("list", seat=seat(), topic="lanes")[1:]}
        focus, frame = gdb.selected_thread(), gdb.selected_frame()
        calls = [call.name() for call in frames_from(frame)]
        values = dict.fromkeys(lanes, ["<exited>"] * len(expressions))
        try:
            for thread in gdb.selected_inferior().threads():
                thread.switch()
                values[str(thread.name).split()[-1]] = self.evaluate(expressions, calls)
        finally:
            focus.switch()
            frame.select()
        print_table([["", "Lane", "ThreadIdx", *expressions], *(lanes[index] + values[index] for index in lanes)])

    def evaluate(self, expressions: list[str], calls: list[str | None]) -> list[str]:
        frames = frames_from(gdb.newest_frame())[: len(calls)]
        if [frame.name() for frame in frames] != calls:
            return ["<not in this call>"] * len(expressions)
        frames[-1].select()
        return [self.show(expression) for expression in expressions]

    def show(self, expression: str) -> str:
        try:
            return gdb.parse_and_eval(expression).format_string(pretty_structs=False, pretty_arrays=False, deref_refs=True)
        except gdb.error as error:
            return f"<{error}>"


class Assembly(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        count, thread = int(gdb.parse_and_eval(argument or "4")), seat()
        depth = sum(frame.type() != gdb.INLINE_FRAME for frame in frames_from(gdb.selected_frame())) - 1
        print(ask("assembly", seat=thread, depth=depth, count=max(count, 0)), end="")


class HostBacktrace(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        print(ask("host_backtrace"), end="")


class Follow(Command):
    def invoke(self, argument: str, from_tty: bool) -> None:
        ask("follow", seat=seat())


class BreakOnLaunch(gdb.Parameter):
    """With "application" or "all", each kernel stops at its first line."""

    set_doc = "Set whether to stop at the start of each kernel."
    show_doc = "Show whether to stop at the start of each kernel."

    def get_set_string(self) -> str:
        ask("break_on_launch", is_on=self.value != "none")
        return ""


def add_commands() -> None:
    for prefix in ["cuda", "info cuda", "set cuda", "show cuda"]:
        Command(prefix, "Commands for CUDA kernels.", prefix=True)
    for name, value in [("kernel", "N"), ("block", "(X,Y,Z)"), ("thread", "(X,Y,Z)"), ("warp", "N"), ("lane", "N")]:
        usage = f"Usage: cuda {name} [{value}], or several at once, as in `cuda block 2 thread (4,1,0)`"
        Switch(f"cuda {name}", f"Show or change the {name} in focus.\n{usage}")
    for topic, subject in [
        ("kernels", "the running kernel"),
        ("blocks", "the launch's blocks"),
        ("warps", "the warps of the block in focus"),
        ("threads", "the threads of the running blocks"),
        ("lanes", "the lanes of the warp in focus"),
    ]:
        Listing(f"info cuda {topic}", f"List {subject}.")
    usage = "Usage: cuda print EXPRESSION[; EXPRESSION]..."
    PrintLanes("cuda print", f"Print expressions in each lane of the warp.\n{usage}", completer_class=gdb.COMPLETE_EXPRESSION)
    Assembly("cuda ptx", "Show the PTX here, with its registers.\nUsage: cuda ptx [INSTRUCTIONS-ON-EITHER-SIDE]")
    HostBacktrace("cuda host", "Show the host's backtrace from where it launched this kernel.")
    Follow("maintenance cuda-follow", "Make the next motion ignore the breakpoints of other threads.")
    for command in PERSONAL_COMMANDS:
        quietly(f"define hook-{command}\nmaintenance cuda-follow\nend")
    BreakOnLaunch("cuda break_on_launch", gdb.COMMAND_BREAKPOINTS, gdb.PARAM_ENUM, ["none", "application", "all"])


def connect() -> None:
    quietly(f"set osabi none\nset architecture i386:x86-64\ntarget extended-remote {FOLDER}/gdb")
    for setting in SETTINGS:
        quietly(f"set {setting}")
    program = open_program(None)
    if program["arguments"]:
        quietly(f"set args {program['arguments']}")
    if program["program"] and "\n" not in program["program"]:
        # Only so that gdb can say what it is starting. A script is not an executable to gdb.
        with contextlib.suppress(gdb.error):
            quietly("exec-file " + re.sub(r"(\W)", r"\\\1", program["program"]))
    Errands(f"*{program['errand_address']}", internal=True)
    gdb.events.new_objfile.connect(on_new_symbols)
    gdb.events.stop.connect(on_stop)
    gdb.events.breakpoint_created.connect(on_new_breakpoint)
    gdb.events.breakpoint_modified.connect(on_breakpoint)


# The breakpoints that are known to be on device code, or to have been disabled.
checked: set[int] = set()
add_commands()
connect()
