"""Prints the PTX that NVRTC makes of a file. Usage: nvrtc.py LIBRARY_FOLDER FILE [OPTION]..."""

import ctypes
import os
import sys
from pathlib import Path

libraries, file = Path(sys.argv[1]), Path(sys.argv[2])
nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.13"))
program = ctypes.c_void_p()


def fetch(what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


options = [os.fsencode(word) for word in ["-std=c++17", "-arch=compute_80", f"-I{file.parent}", *sys.argv[3:]]]
nvrtc.nvrtcCreateProgram(ctypes.byref(program), file.read_bytes(), os.fsencode(file.name), 0, None, None)
status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
if status or fetch("ProgramLog"):
    sys.exit(fetch("ProgramLog"))
print(fetch("PTX"))
