// Virtual memory, and memory and events that processes share.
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
