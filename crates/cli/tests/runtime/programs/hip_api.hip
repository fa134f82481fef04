// Where HIP's runtime differs from CUDA's. It is built with -fgpu-default-stream=per-thread.
#include <hip/hip_runtime.h>

#include <cstring>
#include <thread>

#include "scenario.h"

__global__ void add(int *value, int amount) { *value += amount; }

SCENARIO(flags) {
    hipEvent_t event;
    void *memory;
    unsigned flags;
    static int own;
    for (unsigned scope : {unsigned(hipEventReleaseToDevice), hipEventReleaseToSystem})
        OK(hipEventCreateWithFlags(&event, scope | hipEventDisableTiming));
    EQUAL(hipEventCreateWithFlags(&event, hipEventReleaseToDevice | hipEventReleaseToSystem), hipErrorInvalidValue);
    OK(hipHostMalloc(&memory, 4, hipHostMallocNumaUser | hipHostMallocNonCoherent | hipHostMallocMapped));
    OK(hipHostAlloc(&memory, 4, hipHostMallocCoherent));
    EQUAL(hipHostMalloc(&memory, 4, hipHostMallocCoherent | hipHostMallocNonCoherent), hipErrorInvalidValue);
    EQUAL(hipHostMalloc(&memory, 4, 0x100), hipErrorInvalidValue);
    OK(hipHostRegister(&own, 4, hipExtHostRegisterCoarseGrained));
    add<<<1, 1>>>(&own, 3);
    OK(hipHostUnregister(&own));
    EQUAL(own, 3);
    OK(hipMallocManaged(&memory, 4));
    OK(hipMemAdvise(memory, 4, hipMemAdviseSetCoarseGrain, 0));
    OK(hipMemAdvise(memory, 4, hipMemAdviseSetPreferredLocation, hipCpuDeviceId));
    OK(hipSetDeviceFlags(hipDeviceLmemResizeToMax));
    OK(hipSetDeviceFlags(hipDeviceScheduleYield));
    OK(hipGetDeviceFlags(&flags));
    EQUAL(flags, hipDeviceScheduleYield);
}

SCENARIO(graphs_and_threads) {
    int *value;
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t ready;
    hipGraphNode_t guilty;
    char log[8] = "unset";
    OK(hipMallocManaged(&value, 4));
    std::thread([=] { OK(hipMemsetD32(value, 5, 1)); }).join();
    OK(hipStreamCreate(&stream));
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    add<<<1, 1, 0, stream>>>(value, 2);
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiate(&ready, graph, &guilty, log, sizeof log));
    TRUE(!guilty && !log[0]);
    OK(hipGraphLaunch(ready, stream));
    OK(hipStreamSynchronize(stream));
    EQUAL(*value, 7);
    EQUAL(hipHostFree(value), hipErrorInvalidValue);
}

SCENARIO(built_graphs) {
    int *value, amount = 2, result = 0;
    void *arguments[] = {&value, &amount};
    hipMemPool_t pool;
    hipGraph_t graph, clone;
    hipGraphNode_t fill, kernel, copy, guilty;
    hipGraphExec_t ready;
    hipGraphExecUpdateResult outcome;
    uint64_t used;
    OK(hipDeviceGetDefaultMemPool(&pool, 0));
    OK(hipMallocFromPoolAsync((void **)&value, 4, pool, 0));
    OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemCurrent, &used));
    EQUAL(used, 4);
    hipMemsetParams filling = {.dst = value, .elementSize = 4, .height = 1, .value = 5, .width = 1};
    hipKernelNodeParams launch = {.blockDim = 1, .func = (void *)add, .gridDim = 1, .kernelParams = arguments};
    OK(hipGraphCreate(&graph, 0));
    OK(hipGraphAddMemsetNode(&fill, graph, nullptr, 0, &filling));
    OK(hipGraphAddKernelNode(&kernel, graph, &fill, 1, &launch));
    OK(hipGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, &result, value, 4, hipMemcpyDeviceToHost));
    OK(hipGraphAddDependencies(graph, &kernel, &copy, 1));
    OK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    OK(hipGraphLaunch(ready, 0));
    OK(hipDeviceSynchronize());
    EQUAL(result, 7);

    amount = 10;
    OK(hipGraphKernelNodeSetParams(kernel, &launch));
    OK(hipGraphExecUpdate(ready, graph, &guilty, &outcome));
    OK(hipGraphLaunch(ready, 0));
    OK(hipMemcpyWithStream(&amount, value, 4, hipMemcpyDeviceToHost, 0));
    EQUAL(amount, 15);
    OK(hipGraphClone(&clone, graph));
    OK(hipGraphAddEmptyNode(&guilty, clone, nullptr, 0));
    EQUAL(hipGraphExecUpdate(ready, clone, &guilty, &outcome), hipErrorGraphExecUpdateFailure);
    EQUAL(outcome, hipGraphExecUpdateErrorTopologyChanged);
}

static int attribute(hipDeviceAttribute_t which) {
    int value;
    OK(hipDeviceGetAttribute(&value, which, 0));
    return value;
}

SCENARIO(properties) {
    hipDeviceProp_t p;
    OK(hipGetDeviceProperties(&p, 0));
#define SAME(field, name) TRUE(p.field > 0 && p.field == attribute(hipDeviceAttribute##name))
    SAME(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    SAME(regsPerBlock, MaxRegistersPerBlock);
    SAME(warpSize, WarpSize);
    SAME(maxThreadsPerBlock, MaxThreadsPerBlock);
    SAME(maxThreadsDim[2], MaxBlockDimZ);
    SAME(maxGridSize[0], MaxGridDimX);
    SAME(clockRate, ClockRate);
    SAME(memoryBusWidth, MemoryBusWidth);
    SAME(totalConstMem, TotalConstantMemory);
    SAME(major, ComputeCapabilityMajor);
    SAME(multiProcessorCount, MultiprocessorCount);
    SAME(l2CacheSize, L2CacheSize);
    SAME(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    SAME(clockInstructionRate, ClockInstructionRate);
    SAME(concurrentKernels, ConcurrentKernels);
    SAME(maxSharedMemoryPerMultiProcessor, MaxSharedMemoryPerMultiprocessor);
    SAME(canMapHostMemory, CanMapHostMemory);
    SAME(memPitch, MaxPitch);
    SAME(texturePitchAlignment, TexturePitchAlignment);
    SAME(managedMemory, ManagedMemory);
    SAME(concurrentManagedAccess, ConcurrentManagedAccess);
    EQUAL(attribute(hipDeviceAttributePhysicalMultiProcessorCount), p.multiProcessorCount);
    TRUE(p.arch.hasDoubles && p.arch.hasWarpShuffle && p.arch.has3dGrid && !p.arch.hasDynamicParallelism);
    EQUAL(strcmp(p.gcnArchName, "gfx1100"), 0);

    int blocks;
    OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 32, p.maxSharedMemoryPerMultiProcessor / 4));
    EQUAL(blocks, 4);
    int threads;
    OK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, add, 0, 256));
    TRUE(threads == 256 && blocks * threads == p.multiProcessorCount * p.maxThreadsPerMultiProcessor);
    auto limit = hipFuncAttributeMaxDynamicSharedMemorySize;
    EQUAL(hipFuncSetAttribute((void *)add, limit, p.sharedMemPerBlock + 1), hipErrorInvalidValue);
}

SCENARIO(buses) {
    int count;
    hipError_t error = hipGetDeviceCount(&count);
    printf("%d:", error);
    for (int device = 0; device < count; device++) {
        hipDeviceProp_t p;
        OK(hipGetDeviceProperties(&p, device));
        printf(" %d", p.pciBusID);
    }
    printf(" ");
}
