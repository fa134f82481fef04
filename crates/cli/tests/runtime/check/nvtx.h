// Calls the tool that NVTX_INJECTION64_PATH names, as NVTX's headers do. Not every toolkit has those.
#pragma once
#include <dlfcn.h>

#include "buffer.h"

struct NvtxPool {
    struct Range {
        size_t size;
        void *start;
    };
    enum Slot { RegisterHeap, UnregisterHeap, ResetHeap, RegisterRegions, ResizeRegions, UnregisterRegions };

    Buffer<char> memory{8192};
    void *slots[63] = {};
    void *heap;

    template <typename T> void *call(Slot slot, T *argument) { return ((void *(*)(void *, T *))slots[slot])(nullptr, argument); }

    NvtxPool() {
        struct { size_t id, count; void **slots; } segment{1, 63, slots};
        struct { short version, size, module, compatibility; size_t count; void *segments; } module{3, 40, 1, 0x102, 1, &segment};
        void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
        TRUE(((int (*)(void *))dlsym(tool, "InitializeInjectionNvtxExtension"))(&module));
        Range whole{8192, memory.data};
        struct { int header[2], usage, type; size_t size; Range *range; } description{{}, 1, 1, sizeof whole, &whole};
        heap = call(RegisterHeap, &description);
    }

    ~NvtxPool() { call(UnregisterHeap, heap); }

    int *allocate(size_t offset, size_t size) {
        Range range{size, memory.data + offset};
        struct { int header, type; void *heap; size_t count, size; Range *ranges; void *handles; } batch{0, 1, heap, 1, sizeof range, &range, nullptr};
        call(RegisterRegions, &batch);
        return (int *)range.start;
    }

    template <typename T> void change(Slot slot, T element) {
        struct { int header, type; size_t count, size; T *elements; } batch{0, 1, 1, sizeof element, &element};
        call(slot, &batch);
    }

    void resize(int *piece, size_t size) { change(ResizeRegions, Range{size, piece}); }
    void free(int *piece) { change(UnregisterRegions, piece); }
};
