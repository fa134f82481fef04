"""Finds the parts of a breakpoint's condition that the engine can test. gdb tests the whole for threads that pass.

gdb could send conditions to the stub itself. But it sends nothing if one term has a float variable, and the wrong
code for a float literal or a reference.
"""

import functools
import os
import re

import gdb

from .stub import quietly

TOKEN = re.compile(r"""'(?:\\.|.)*?'|"(?:\\.|.)*?"|[\w$.]+|&&|\|\||<<|>>|\+\+|--|->|::|[<>=!]=|\S""")
HARMLESS = re.compile(
    r"(threadIdx|blockIdx|blockDim|gridDim)\.[xyz]|(0[xX][0-9a-fA-F]+|\d+)[uUlL]*|&&|\|\||<<|>>|[<>=!]=|[-+*/%&|^~!<>?:()\[\]]"
)
INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_ENUM)


def terms(condition: str) -> list[list[str]]:
    """The tokens of each operand of the outermost `&&`. There are none if the condition has side effects."""
    tokens = TOKEN.findall(condition)
    depth = 0
    if {"=", "++", "--"}.intersection(tokens):
        return []
    found: list[list[str]] = [[]]
    for token in tokens:
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth == 0 and token in ("||", "?", ","):
            return [tokens]
        if depth == 0 and token == "&&":
            found.append([])
        else:
            found[-1].append(token)
    return found


def holds_integers(name: str, block: gdb.Block) -> bool:
    symbol = gdb.lookup_symbol(name, block)[0] if name.isidentifier() else None
    if not symbol or not symbol.type:
        return False
    core = symbol.type.strip_typedefs()
    while core.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY):
        core = core.target().strip_typedefs()
    return core.code in INTEGERS


def compile_at(line: tuple[str, int], term: str) -> dict[int, str]:
    """The listing of an agent expression, for each address that the line has. Empty if gdb cannot compile the term."""
    command = f'maintenance agent-eval -at "{os.path.basename(line[0])}":{line[1]}, {term}'
    if re.search(r'["\n]', line[0]):
        return {}
    # If a command fails while the program runs, gdb no longer waits for it to stop. This prefix swallows the error.
    thread = gdb.selected_thread()
    try:
        text = quietly(f"thread apply {thread.num} -q -s {command}" if thread else command)
    except gdb.error:
        return {}
    return {int(listing.split()[0], 16): listing for listing in text.split("Scope:")[1:]}


def filters(point: gdb.Breakpoint) -> list[tuple[int, list[str]]]:
    """For each of a breakpoint's addresses, the listings of the terms that are about integers alone."""
    compiled = functools.cache(compile_at)
    found = []
    for place in point.locations:
        block = gdb.block_for_pc(place.address)
        listings = []
        for term in terms(point.condition or "") if place.source else []:
            names = [token for token in term if not HARMLESS.fullmatch(token)]
            if block and all(holds_integers(name, block) for name in names):
                by_address = compiled(place.source, " ".join(term))
                # A term without variables means the same at any address.
                listings += [text for at, text in by_address.items() if at == place.address or not names][:1]
        found.append((place.address, listings))
    return found
