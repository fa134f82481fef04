// Virtual memory, which devices may use what, and memory and events that processes share.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "scenario.h"

__global__ void count_up(int *values) { values[threadIdx.x] += threadIdx.x; }

int fetch(const void *address) {
    int value;
    OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault));
    return value;
}

SCENARIO(virtual_memory) {
    size_t page;
    CUdeviceptr base;
    CUmemGenericAllocationHandle first, second;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cudaFree(nullptr));
    OK(cuMemGetAllocationGranularity(&page, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    EQUAL(cuMemCreate(&first, page + 1, &kind, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemAddressReserve(&base, 3 * page, 1 << 30, 0, 0));
    EQUAL(base % (1 << 30), 0);
    OK(cuMemCreate(&first, page, &kind, 0));
    OK(cuMemCreate(&second, page, &kind, 0));
    for (int index = 0; index < 3; index++) OK(cuMemMap(base + index * page, page, 0, index == 1 ? second : first, 0));
    EQUAL(cuMemMap(base, page, 0, first, 0), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuMemMap(base + 3 * page, page, 0, first, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemRelease(first));
    OK(cuMemRelease(second));
    EQUAL(cuMemsetD8(base, 0, 1), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemSetAccess(base, 3 * page, &access, 1));

    // Across the second page and the third, which is also the first.
    OK(cuMemsetD8(base, 0, 2 * page));
    count_up<<<1, 32>>>((int *)(base + 2 * page) - 16);
    EQUAL(fetch((int *)base), 16);
    EQUAL(cuMemAddressFree(base, 3 * page), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemUnmap(base + page, page));
    EQUAL(fetch((int *)(base + 2 * page) + 1), 17);
    count_up<<<1, 32>>>((int *)(base + page));
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    OK(cuMemUnmap(base, page));
    OK(cuMemUnmap(base + 2 * page, page));
    OK(cuMemAddressFree(base, 3 * page));
}

SCENARIO(two_processes) {
    struct { cudaIpcMemHandle_t memory; cudaIpcEventHandle_t event; } handles;
    int *values, pipe_ends[2], status;
    cudaEvent_t ready;
    OK(pipe(pipe_ends));
    if (fork() == 0) {
        close(pipe_ends[1]);
        EQUAL(read(pipe_ends[0], &handles, sizeof handles), sizeof handles);
        OK(cudaIpcOpenMemHandle((void **)&values, handles.memory, cudaIpcMemLazyEnablePeerAccess));
        OK(cudaIpcOpenEventHandle(&ready, handles.event));
        OK(cudaStreamWaitEvent(0, ready));
        count_up<<<1, 32>>>(values);
        OK(cudaIpcCloseMemHandle(values));
        exit(0);
    }
    OK(cudaMalloc(&values, 128));
    OK(cudaMemset(values, 1, 128));
    OK(cudaEventCreate(&ready, cudaEventInterprocess | cudaEventDisableTiming));
    OK(cudaIpcGetMemHandle(&handles.memory, values));
    OK(cudaIpcGetEventHandle(&handles.event, ready));
    OK(cudaLaunchHostFunc(0, [](void *) { usleep(200000); }, nullptr));
    OK(cudaMemsetAsync(values + 5, 0, 4));
    OK(cudaEventRecord(ready));
    EQUAL(write(pipe_ends[1], &handles, sizeof handles), sizeof handles);
    wait(&status);
    EQUAL(status, 0);
    EQUAL(fetch(values + 4), 0x01010105);
    EQUAL(fetch(values + 5), 5);
    EQUAL(cudaIpcOpenMemHandle((void **)&values, handles.memory, 1), cudaErrorDeviceUninitialized);
}

SCENARIO(growing_in_use) {
    const size_t page = 2 << 20, pages = 60;
    CUdeviceptr base;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cudaFree(nullptr));
    OK(cuMemAddressReserve(&base, pages * page, 0, 0, 0));
    auto map = [&](size_t index) {
        CUmemGenericAllocationHandle memory;
        OK(cuMemCreate(&memory, page, &kind, 0));
        OK(cuMemMap(base + index * page, page, 0, memory, 0));
        OK(cuMemSetAccess(base + index * page, page, &access, 1));
    };
    map(0);
    std::atomic<bool> is_grown{false};
    std::thread user([&] {
        while (!is_grown) {
            count_up<<<1, 32>>>((int *)base);
            OK(cudaDeviceSynchronize());
        }
    });
    for (size_t index = 1; index < pages; index++) map(index);
    is_grown = true;
    user.join();
}

enum Use { LOAD, STORE, ATOMIC };

__global__ void touch(Use use, int *values, int *sink) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (use == LOAD) sink[index] = values[index];
    if (use == STORE) values[index] = index;
    if (use == ATOMIC) atomicAdd(values + index, 1);
}

// Whether a kernel on `device` can use 4,096 bytes. If it cannot, the device is reset.
bool can(int device, Use use, void *values) {
    int *sink;
    OK(cudaSetDevice(device));
    OK(cudaMalloc(&sink, 4096));
    touch<<<8, 128>>>(use, (int *)values, sink);
    if (cudaDeviceSynchronize() == cudaSuccess) return cudaFree(sink) == cudaSuccess;
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    OK(cudaDeviceReset());
    OK(cudaSetDevice(device));
    return false;
}

__device__ int variable[1024];

SCENARIO(peer_access) {
    void *early, *late, *symbol, *managed, *pinned;
    OK(cudaMalloc(&early, 4096));
    OK(cudaMallocManaged(&managed, 4096));
    OK(cudaMallocHost(&pinned, 4096));
    OK(cudaGetSymbolAddress(&symbol, variable));
    for (Use use : {LOAD, STORE, ATOMIC}) TRUE(!can(1, use, early) && can(1, use, managed) && can(1, use, pinned));
    TRUE(!can(1, LOAD, symbol));
    OK(cudaMemcpy(pinned, early, 4096, cudaMemcpyDefault));

    OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(cudaSetDevice(0));
    OK(cudaMalloc(&late, 4096));
    TRUE(can(1, STORE, early) && can(1, ATOMIC, late) && can(1, LOAD, symbol) && !can(2, LOAD, late));
    OK(cudaSetDevice(1));
    OK(cudaDeviceDisablePeerAccess(0));
    TRUE(!can(1, LOAD, early));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(cudaDeviceReset());
    TRUE(!can(1, LOAD, early));
}

SCENARIO(pool_access) {
    void *block;
    cudaMemPool_t pool;
    OK(cudaMallocAsync(&block, 4096, 0));
    OK(cudaDeviceGetMemPool(&pool, 0));
    EQUAL(cudaDeviceSetMemPool(1, pool), cudaErrorInvalidValue);
    auto allow = [=](int device, cudaMemAccessFlags flags) {
        cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, device}, flags};
        return cudaMemPoolSetAccess(pool, &access, 1);
    };
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    TRUE(!can(1, LOAD, block));
    OK(allow(1, cudaMemAccessFlagsProtReadWrite));
    TRUE(can(1, STORE, block));
    OK(allow(1, cudaMemAccessFlagsProtNone));
    TRUE(!can(1, LOAD, block));
    EQUAL(allow(0, cudaMemAccessFlagsProtNone), cudaErrorInvalidValue);
}

// Device 1 holds two pages. Device 0 may write the first and read the second, and device 1 only read the second.
SCENARIO(protections) {
    const size_t page = 2 << 20;
    size_t before, after;
    char *base, bytes[8];
    int descriptor, ordinal;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
    auto allow = [&](int index, int device, CUmemAccess_flags flags) {
        CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
        OK(cuMemSetAccess((CUdeviceptr)base + index * page, page, &access, 1));
    };
    OK(cudaMemGetInfo(&before, nullptr));
    OK(cuMemAddressReserve((CUdeviceptr *)&base, 2 * page, 0, 0, 0));
    for (int index : {0, 1}) {
        OK(cuMemCreate(&memory, page, &kind, 0));
        OK(cuMemMap((CUdeviceptr)base + index * page, page, 0, memory, 0));
    }
    OK(cudaMemGetInfo(&after, nullptr));
    EQUAL(before - after, 2 * page);
    EQUAL(cuMemExportToShareableHandle(&descriptor, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0), CUDA_ERROR_INVALID_VALUE);
    TRUE(!can(1, LOAD, base));
    allow(0, 0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    for (int device : {0, 1}) allow(1, device, CU_MEM_ACCESS_FLAGS_PROT_READ);
    OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)base));
    EQUAL(ordinal, 1);

    char *border = base + page - 2000;
    TRUE(can(0, STORE, base) && can(0, LOAD, border) && !can(0, STORE, border) && !can(0, ATOMIC, border));
    TRUE(can(1, LOAD, base + page) && !can(1, LOAD, border) && !can(1, STORE, base + page));
    OK(cudaMemcpy(bytes, base + page - 4, 8, cudaMemcpyDefault));
    EQUAL(cudaMemcpy(base + page - 4, bytes, 8, cudaMemcpyDefault), cudaErrorInvalidValue);
    EQUAL(cudaMemset(base + page, 1, 4), cudaErrorInvalidValue);
    EQUAL(fetch(base + page), 0);
}

__global__ void spin(volatile int *flag) { while (!*flag) {} }

// As a caching allocator grows a segment: page by page in a vast reservation, while a kernel runs.
SCENARIO(expandable_segment) {
    const size_t page = 2 << 20, pages = 100, reserved = 100ull << 30;
    CUdeviceptr base, start;
    size_t size;
    CUmemGenericAllocationHandle handles[pages], retained;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int *flag;
    OK(cudaMallocHost(&flag, 4));
    *flag = 0;
    spin<<<1, 1>>>(flag);
    OK(cuMemAddressReserve(&base, reserved, 0, 0, 0));
    for (size_t index = 0; index < pages; index++) {
        OK(cuMemCreate(&handles[index], page, &kind, 0));
        OK(cuMemMap(base + index * page, page, 0, handles[index], 0));
        OK(cuMemSetAccess(base + index * page, page, &access, 1));
    }
    *flag = 1;
    count_up<<<1, 32>>>((int *)(base + page));
    OK(cuMemGetAddressRange(&start, &size, base + page + 5));
    TRUE(start == base + page && size == page);
    OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, base + page));
    EQUAL(size, reserved);

    // The second page moves to the end, under the one reference that is left.
    OK(cuMemRetainAllocationHandle(&retained, (void *)(base + page + 5)));
    EQUAL(retained, handles[1]);
    for (auto handle : handles) OK(cuMemRelease(handle));
    OK(cuMemUnmap(base, pages * page));
    OK(cuMemMap(base + reserved - page, page, 0, retained, 0));
    OK(cuMemSetAccess(base + reserved - page, page, &access, 1));
    EQUAL(fetch((int *)(base + reserved - page) + 9), 9);
    OK(cuMemRelease(retained));
    EQUAL(cuMemRelease(retained), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(pools_outlive_a_reset) {
    int *values;
    OK(cudaMallocAsync(&values, 128, 0));
    OK(cudaMemsetAsync(values, 0, 128));
    OK(cudaDeviceReset());
    count_up<<<1, 32>>>(values);
    EQUAL(fetch(values + 9), 9);
    OK(cudaFree(values));
}

SCENARIO(copies_between_devices) {
    int *values[2];
    for (int device : {0, 1}) {
        OK(cudaSetDevice(device));
        OK(cudaMalloc(&values[device], 128));
    }
    for (int current : {0, 1}) {
        OK(cudaSetDevice(0));
        OK(cudaLaunchHostFunc(0, [](void *) { usleep(50000); }, nullptr));
        OK(cudaMemsetAsync(values[0], current + 1, 128));
        OK(cudaSetDevice(current));
        OK(cudaMemcpy(values[1], values[0], 128, cudaMemcpyDefault));
        OK(cudaSetDevice(1));
        EQUAL(fetch(values[1]), 0x01010101 * (current + 1));
    }
    cudaMemcpy3DPeerParms rows = {};
    rows.srcPtr = {values[0], 16, 16, 4};
    rows.dstPtr = {values[1], 32, 32, 2};
    rows.dstDevice = 1;
    rows.extent = {4, 2, 2};
    OK(cudaMemset(values[1], 0, 128));
    OK(cudaMemcpy3DPeer(&rows));
    TRUE(fetch(values[1] + 24) == 0x02020202 && fetch(values[1] + 25) == 0);
}

SCENARIO(pointers_of_a_peer) {
    void *memory, *alias;
    unsigned flags;
    cudaPointerAttributes attributes;
    OK(cudaMalloc(&memory, 128));
    OK(cudaSetDevice(1));
    for (bool is_enabled : {false, true}) {
        if (is_enabled) OK(cudaDeviceEnablePeerAccess(0, 0));
        OK(cudaPointerGetAttributes(&attributes, memory));
        TRUE(attributes.device == 0 && attributes.devicePointer == (is_enabled ? memory : nullptr));
        EQUAL(cuPointerGetAttribute(&alias, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (CUdeviceptr)memory), !is_enabled);
        OK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, (CUdeviceptr)memory));
        EQUAL(flags, is_enabled ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE);
    }
    OK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (CUdeviceptr)memory));
    EQUAL(flags, 1);
}
