"""CuPy's pools round sizes up and reuse blocks, which hides overflows and uninitialised values from the checker.

These stand-ins give each array a new allocation of its exact size, and count bytes as CuPy's pools do.
"""

from __future__ import annotations

import collections
import threading
import weakref
from typing import Any

# CuPy counts in multiples of this.
GRANULE = 512


class Block:
    """Keeps an allocation alive. CuPy's own memory objects cannot have weak references."""

    def __init__(self, pointer: Any) -> None:
        self.pointer = pointer


def replace_pools(cuda: Any) -> None:
    """`cuda` is the module `cupy.cuda`, from whose classes `cupy` then makes its default pools."""

    class MemoryPool(cuda.MemoryPool):  # type: ignore[misc]
        def __init__(self, allocator: Any = None) -> None:
            super().__init__(allocator)
            self._allocate = allocator or cuda.memory._malloc
            # The garbage collector may free a block while its thread holds the lock.
            self._lock = threading.RLock()
            self._used: collections.Counter[int] = collections.Counter()
            self._captured: list[Any] = []

        def malloc(self, size: int) -> Any:
            if size == 0:
                return super().malloc(0)
            device, charge = cuda.runtime.getDevice(), -(-size // GRANULE) * GRANULE
            if 0 < self.get_limit() < self._used[device] + charge:
                raise cuda.memory.OutOfMemoryError(charge, self._used[device], self.get_limit())
            block = Block(self._allocate(size))
            self._count(device, charge)
            weakref.finalize(block, self._release, block.pointer, device, charge).atexit = False
            return cuda.MemoryPointer(cuda.UnownedMemory(block.pointer.ptr, size, block, device), 0)

        def _count(self, device: int, charge: int) -> None:
            with self._lock:
                self._used[device] += charge

        def _release(self, pointer: Any, device: int, charge: int) -> None:
            self._count(device, -charge)
            # A graph goes on using the temporaries of its capture, which a pool would keep allocated.
            stream = cuda.get_current_stream()
            if stream.ptr and stream.is_capturing():
                self._captured.append(pointer)

        def free_all_blocks(self, stream: Any = None) -> None:
            self._captured.clear()

        def used_bytes(self) -> int:
            return self._used[cuda.runtime.getDevice()]

        def total_bytes(self) -> int:
            return self.used_bytes()

    class PinnedMemoryPool(cuda.PinnedMemoryPool):  # type: ignore[misc]
        def __init__(self, allocator: Any = cuda.pinned_memory._malloc) -> None:
            super().__init__(allocator)
            self._allocate = allocator

        def malloc(self, size: int) -> Any:
            return self._allocate(size) if size else super().malloc(0)

    # The submodules keep their classes, whose layouts CuPy's compiled modules depend on.
    cuda.MemoryPool = MemoryPool
    cuda.PinnedMemoryPool = PinnedMemoryPool
