// The runtime API, used rightly and wrongly.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <vector>

#include "scenario.h"

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int scale;
__managed__ int total = 5;

__global__ void add(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
__global__ void weigh() { atomicAdd(&total, table[threadIdx.x] * scale); }
__global__ void await(volatile int *flag) { while (!*flag) {} }
__global__ void __launch_bounds__(64) reverse(int *values) {
    extern __shared__ int spare[];
    __shared__ int tile[64];
    spare[threadIdx.x] = tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = (tile[63 - threadIdx.x] + spare[63 - threadIdx.x]) / 2;
}
__global__ void allocate(void **block, size_t size) { *block = malloc(size); }
__global__ void release(void **block) { free(*block); }

static int *managed(int count) {
    int *values;
    OK(cudaMallocManaged(&values, count * sizeof(int)));
    memset(values, 0, count * sizeof(int));
    return values;
}

static int attribute(cudaDeviceAttr which) {
    int value;
    OK(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}

SCENARIO(properties) {
    struct {
        cudaDeviceProp p;
        int guard = 77;
    } s;
    memset(&s.p, 0xff, sizeof s.p);
    OK(cudaGetDeviceProperties(&s.p, 0));
    EQUAL(s.guard, 77);
    EQUAL(((char *)&s.guard)[-1], 0);
    EQUAL(s.p.major * 10 + s.p.minor, 80);
    EQUAL(s.p.maxThreadsDim[2], 64);
    EQUAL(s.p.multiProcessorCount, attribute(cudaDevAttrMultiProcessorCount));
    EQUAL(s.p.surfaceAlignment, attribute(cudaDevAttrSurfaceAlignment));
    EQUAL(s.p.maxThreadsPerMultiProcessor, attribute(cudaDevAttrMaxThreadsPerMultiProcessor));
    EQUAL(s.p.sharedMemPerBlockOptin, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    EQUAL(s.p.reservedSharedMemPerBlock, attribute(cudaDevAttrReservedSharedMemoryPerBlock));
    TRUE(s.p.managedMemory && s.p.memoryPoolsSupported && !s.p.clusterLaunch);
    int version;
    OK(cudaRuntimeGetVersion(&version));
    EQUAL(version / 1000, CUDART_VERSION / 1000);
    EQUAL(cudaSetDevice(1), cudaErrorInvalidDevice);
    EQUAL(strcmp(cudaGetErrorString(cudaGetLastError()), "invalid device ordinal"), 0);
    OK(cudaGetLastError());
}

SCENARIO(kernel_attributes) {
    cudaFuncAttributes a;
    OK(cudaFuncGetAttributes(&a, reverse));
    EQUAL(a.maxThreadsPerBlock, 64);
    EQUAL(a.sharedSizeBytes, 256);
    EQUAL(a.ptxVersion, 80);
    int blocks, grid, block, *values = managed(64);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0));
    EQUAL(blocks, 8);
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, reverse));
    EQUAL(block, 64);
    values[0] = 9;
    reverse<<<1, 64, 100 << 10>>>(values);
    EQUAL(cudaGetLastError(), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
    reverse<<<1, 64, 100 << 10>>>(values);
    OK(cudaDeviceSynchronize());
    EQUAL(values[63], 9);
}

SCENARIO(copies) {
    char *device, host[3][5] = {"abcd", "efgh", "ijkl"}, back[3][4] = {};
    size_t pitch;
    OK(cudaMallocPitch(&device, &pitch, 4, 3));
    OK(cudaMemcpy2D(device, pitch, host, 5, 4, 3, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(device + pitch + 1, pitch, '.', 2, 2));
    OK(cudaMemcpy(device, device + 2 * pitch, 1, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpy2D(back, 4, device, pitch, 4, 3, cudaMemcpyDefault));
    EQUAL(memcmp(back, "ibcde..hi..l", 12), 0);
    EQUAL(cudaMemcpy2D(back, 3, device, pitch, 4, 3, cudaMemcpyDefault), cudaErrorInvalidPitchValue);

    int *flag = managed(1), *value, source = 7;
    OK(cudaMallocAsync(&value, 4, 0));
    await<<<1, 1>>>(flag);
    OK(cudaMemcpyAsync(value, &source, 4, cudaMemcpyHostToDevice));
    source = 8;  // pageable memory was read during the call
    *flag = 1;
    OK(cudaMemcpyAsync(&source, value, 4, cudaMemcpyDeviceToHost));
    EQUAL(source, 7);
    OK(cudaFreeAsync(value, 0));
}

// The answers here and in `odd_arguments` are those that pantheongpu/pantheonsim measured on NVIDIA's cards.
SCENARIO(pitches) {
    char *to = (char *)managed(64), *from = (char *)managed(64);
    strcpy(from, "abcdefghijklmnopqrstuvwx");
    auto copy = [=](size_t pitch, size_t rows, cudaPos place, cudaExtent extent) {
        cudaMemcpy3DParms description = {nullptr, place, {from, pitch, 8, rows}, nullptr, {}, {to, 8, 8, 4}, extent, cudaMemcpyDefault};
        return cudaMemcpy3D(&description);
    };
    OK(copy(0, 0, {5, 0, 0}, {4, 1, 1}));
    EQUAL(strcmp(to, "fghi"), 0);
    OK(copy(8, 3, {0, 1, 0}, {8, 2, 1}));
    EQUAL(strcmp(to, "ijklmnopqrstuvwx"), 0);
    OK(copy(4, 0, {}, {8, 0, 0}));
    EQUAL(copy(8, 0, {5, 0, 0}, {4, 1, 1}), cudaErrorInvalidValue);
    EQUAL(copy(8, 2, {0, 1, 0}, {4, 2, 1}), cudaErrorInvalidValue);
    EQUAL(copy(0, 0, {}, {8, 2, 1}), cudaErrorInvalidPitchValue);
    EQUAL(copy(8, 0, {}, {8, 1, 2}), cudaErrorInvalidPitchValue);
    OK(cudaMemcpy2D(to, 0, from, 0, 8, 1, cudaMemcpyDefault));
    EQUAL(cudaMemcpy2D(to, 4, from, 0, 8, 1, cudaMemcpyDefault), cudaErrorInvalidValue);
    OK(cudaMemset2D(to, 2, '.', 4, 1));
    EQUAL(cudaMemset2D(to, 4, '!', 8, 2), cudaErrorInvalidValue);
    EQUAL(strcmp(to, "....efghqrstuvwx"), 0);

    // The two halves of one image, whose last row ends at the end of its memory.
    char image[] = {'a', 'b', '.', '.', 'c', 'd', '.', '.'};
    OK(cudaMemcpy2D(image + 2, 4, image, 4, 2, 2, cudaMemcpyHostToHost));
    EQUAL(memcmp(image, "ababcdcd", 8), 0);
}

SCENARIO(odd_arguments) {
    int *values = managed(4);
    void *pointer = values;
    cudaEvent_t event;
    OK(cudaMemcpy(values, values, 0, (cudaMemcpyKind)5));
    EQUAL(cudaMemcpy2D(values, 4, values, 8, 8, 2, (cudaMemcpyKind)5), cudaErrorInvalidPitchValue);
    OK(cudaMallocManaged(&pointer, 0, 0));
    TRUE(!pointer);
    OK(cudaHostAlloc(&pointer, 0, 8));
    EQUAL(cudaHostAlloc(&pointer, 4, 8), cudaErrorInvalidValue);
    OK(cudaEventCreate(&event));
    EQUAL(cudaEventElapsedTime(nullptr, event, event), cudaErrorInvalidValue);

    size_t stack;
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 1000));
    OK(cudaDeviceGetLimit(&stack, cudaLimitStackSize));
    EQUAL(stack, 1008);
    EQUAL(cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 4096), cudaErrorInvalidValue);

    add<<<1, 1>>>(nullptr, 1);
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    EQUAL(cudaGetLastError(), cudaErrorIllegalAddress);
    OK(cudaGetLastError());
    EQUAL(cudaMalloc(&pointer, 4), cudaErrorIllegalAddress);
    EQUAL(cudaPeekAtLastError(), cudaErrorIllegalAddress);
}

SCENARIO(invalid_hints) {
    int *values = managed(4), blocks;
    cudaMemLocation host = {cudaMemLocationTypeHost}, absent = {cudaMemLocationTypeDevice, 1};
    OK(cudaMemPrefetchAsync(values, 16, host, 0));
    EQUAL(cudaMemPrefetchAsync(values, 16, host, 1), cudaErrorInvalidValue);
    EQUAL(cudaMemPrefetchAsync(values, 16, absent, 0), cudaErrorInvalidDevice);
    OK(cudaMemAdvise(values, 16, cudaMemAdviseSetReadMostly, absent));
    EQUAL(cudaMemAdvise(values, 16, cudaMemAdviseSetAccessedBy, absent), cudaErrorInvalidDevice);
    OK(cudaStreamAttachMemAsync(cudaStreamPerThread, values));
    EQUAL(cudaStreamAttachMemAsync(cudaStreamLegacy, values), cudaErrorInvalidValue);
    EQUAL(cudaStreamAttachMemAsync(cudaStreamPerThread, values, 4), cudaErrorInvalidValue);
    EQUAL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, add, 32, 0, 2), cudaErrorInvalidValue);
}

SCENARIO(host_to_host) {
    int *pinned, pageable = 8;
    OK(cudaMallocHost(&pinned, 12));
    pinned[0] = 7;
    for (int index : {1, 2}) {
        OK(cudaLaunchHostFunc(0, [](void *) { usleep(50000); }, nullptr));
        OK(cudaMemcpyAsync(pinned + index, index == 1 ? pinned : &pageable, 4, cudaMemcpyDefault));
        EQUAL(pinned[index], 6 + index);
    }
}

SCENARIO(read_only_host_memory) {
    int *page = (int *)mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *value = managed(1);
    TRUE(attribute(cudaDevAttrHostRegisterReadOnlySupported));
    EQUAL(cudaHostRegister(page, 4096, 0), cudaErrorInvalidValue);
    OK(cudaHostRegister(page, 4096, cudaHostRegisterReadOnly));
    OK(cudaMemcpy(value, page, 4, cudaMemcpyDefault));
    EQUAL(cudaMemcpy(page, value, 4, cudaMemcpyDefault), cudaErrorInvalidValue);
    add<<<1, 1>>>(page, 1);
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(buses) {
    int count = -1;
    printf("%d:", cudaGetDeviceCount(&count));
    TRUE(count >= 0);
    for (int device = 0; device < count; device++) {
        cudaDeviceProp p;
        char id[16];
        int found;
        OK(cudaGetDeviceProperties(&p, device));
        OK(cudaDeviceGetPCIBusId(id, sizeof id, device));
        OK(cudaDeviceGetByPCIBusId(&found, id));
        TRUE(found == device && p.uuid.bytes[15] == '0' + p.pciBusID);
        printf(" %d", p.pciBusID);
    }
    printf(" ");
}

SCENARIO(host_memory) {
    static int own[32];
    int *pinned, *mapped, *device;
    OK(cudaHostAlloc(&pinned, 4, cudaHostAllocMapped));
    OK(cudaMalloc(&device, 4));
    OK(cudaHostRegister(own, sizeof own, 0));
    EQUAL(cudaHostRegister(own + 1, 4, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaHostGetDevicePointer(&mapped, own, 0));
    add<<<1, 32>>>(mapped, 3);
    OK(cudaHostUnregister(own));
    EQUAL(own[31], 3);
    cudaPointerAttributes a;
    int *pointers[] = {own, pinned, device, managed(1)};
    for (int type = cudaMemoryTypeUnregistered; type <= cudaMemoryTypeManaged; type++) {
        OK(cudaPointerGetAttributes(&a, pointers[type]));
        EQUAL(a.type, type);
    }
    OK(cudaFreeHost(pinned));
}

SCENARIO(symbols) {
    int ten = 10, last;
    EQUAL(total, 5);
    OK(cudaMemcpyToSymbol(scale, &ten, 4));
    OK(cudaMemcpyToSymbol(table, &ten, 4, 12));
    weigh<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(&last, total, 4));
    EQUAL(last, 165);
    EQUAL(cudaMemcpyToSymbol(table, &ten, 4, 13), cudaErrorInvalidValue);
    EQUAL(cudaMemcpyToSymbol(ten, &ten, 4), cudaErrorInvalidSymbol);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&last, table, 4, 12));
    EQUAL(last, 4);
}

SCENARIO(streams) {
    cudaStream_t blocking, free_running;
    cudaEvent_t start, passed;
    OK(cudaStreamCreate(&blocking));
    OK(cudaStreamCreateWithFlags(&free_running, cudaStreamNonBlocking));
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&passed));
    int *flag = managed(1), *value = managed(1);
    float milliseconds;
    OK(cudaEventRecord(start, blocking));
    await<<<1, 1, 0, blocking>>>(flag);
    add<<<1, 1, 0, cudaStreamLegacy>>>(value, 1);
    OK(cudaEventRecord(passed, cudaStreamLegacy));
    usleep(20000);
    EQUAL(cudaStreamQuery(blocking), cudaErrorNotReady);
    EQUAL(cudaEventElapsedTime(&milliseconds, start, passed), cudaErrorNotReady);
    EQUAL(*value, 0);
    OK(cudaGetLastError());

    add<<<1, 1, 0, free_running>>>(flag, 1);
    OK(cudaStreamWaitEvent(free_running, passed));
    auto call_cuda = [](void *value) { *(int *)value += cudaDeviceSynchronize(); };
    OK(cudaLaunchHostFunc(free_running, call_cuda, value));
    while (cudaStreamQuery(free_running) == cudaErrorNotReady) {}
    EQUAL(*value, 1 + cudaErrorNotPermitted);
    OK(cudaEventElapsedTime(&milliseconds, start, passed));
    TRUE(milliseconds >= 20);
    OK(cudaStreamDestroy(blocking));
    EQUAL(cudaStreamSynchronize(blocking), cudaErrorInvalidResourceHandle);
}

// Built with --default-stream per-thread.
SCENARIO(per_thread_streams) {
    int *flag = managed(1);
    await<<<1, 1>>>(flag);
    std::thread([=] { add<<<1, 1>>>(flag, 1); }).join();
    OK(cudaStreamSynchronize(0));
}

SCENARIO(host_threads) {
    int *values = managed(16);
    std::vector<std::thread> threads;
    for (int t = 0; t < 16; t++)
        threads.emplace_back([=] {
            for (int i = 0; i < 500; i++) {
                add<<<1, 1, 0, t % 2 ? cudaStreamPerThread : cudaStreamLegacy>>>(values + t, 1);
                if (i % 50 == t) OK(cudaDeviceSynchronize());
            }
        });
    for (auto &thread : threads) thread.join();
    OK(cudaDeviceSynchronize());
    for (int t = 0; t < 16; t++) EQUAL(values[t], 500);
}

SCENARIO(heap) {
    void **blocks = (void **)managed(4);
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 20));
    allocate<<<1, 1>>>(blocks, 600 << 10);
    allocate<<<1, 1>>>(blocks + 1, 600 << 10);
    OK(cudaDeviceSynchronize());
    TRUE(blocks[0] && !blocks[1]);
    release<<<1, 1>>>(blocks);
    allocate<<<1, 1>>>(blocks + 1, 600 << 10);
    EQUAL(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 2 << 20), cudaErrorInvalidValue);
    TRUE(blocks[1]);
}

SCENARIO(bad_calls) {
    int *device, *huge, host[8];
    OK(cudaMalloc(&device, 16));
    add<<<0, 1>>>(device, 1);
    EQUAL(cudaGetLastError(), cudaErrorInvalidConfiguration);
    add<<<1, dim3(64, 32)>>>(device, 1);
    EQUAL(cudaGetLastError(), cudaErrorInvalidConfiguration);
    reverse<<<1, 128>>>(device);
    EQUAL(cudaGetLastError(), cudaErrorInvalidValue);
    EQUAL(cudaLaunchKernel((void *)add, 1, 1, nullptr), cudaErrorInvalidValue);
    EQUAL(cudaLaunchKernel((void *)puts, 1, 1, nullptr), cudaErrorInvalidDeviceFunction);
    EQUAL(cudaMalloc(&huge, 1ull << 50), cudaErrorMemoryAllocation);
    EQUAL(cudaMalloc((void **)nullptr, 4), cudaErrorInvalidValue);
    EQUAL(cudaMemcpy(host, device, 32, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    EQUAL(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    EQUAL(cudaMemcpy(nullptr, device, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    EQUAL(cudaMemcpy(host, device, 4, (cudaMemcpyKind)9), cudaErrorInvalidMemcpyDirection);
    EQUAL(cudaFree(device + 1), cudaErrorInvalidValue);
    EQUAL(cudaEventSynchronize((cudaEvent_t)host), cudaErrorInvalidResourceHandle);
    for (int i = 0; i < 3; i++) EQUAL(cudaGraphicsUnregisterResource(nullptr), cudaErrorNotSupported);
    EQUAL(cudaGetLastError(), cudaErrorNotSupported);
    OK(cudaFree(device));
    EQUAL(cudaFree(device), cudaErrorInvalidValue);
    OK(cudaDeviceSynchronize());
}

SCENARIO(small_memory) {
    void *first, *second;
    OK(cudaMalloc(&first, 3 << 20));
    EQUAL(cudaMalloc(&second, 3 << 20), cudaErrorMemoryAllocation);
    OK(cudaDeviceReset());
    OK(cudaMalloc(&second, 3 << 20));
}

SCENARIO(forking) {
    int *flag = managed(1), status;
    await<<<1, 1>>>(flag);
    if (fork() == 0) exit(cudaDeviceSynchronize());
    wait(&status);
    EQUAL(WEXITSTATUS(status), cudaErrorInitializationError);
    *flag = 1;
    OK(cudaDeviceSynchronize());
}

SCENARIO(exit_while_running) { await<<<1, 1>>>(managed(1)); }

SCENARIO(static_destructor) {
    static struct Owner {
        int *values;
        ~Owner() {
            add<<<1, 1>>>(values, 1);
            printf("freed: %d\n", cudaFree(values));
        }
    } owner;
    owner.values = managed(1);
}

__device__ int per_device = 5;
__global__ void swap_in(int *value) { *value = atomicExch(&per_device, *value); }

SCENARIO(several_devices) {
    int count, current, can, *values[2], seen = 7;
    OK(cudaGetDeviceCount(&count));
    EQUAL(count, 3);
    EQUAL(cudaSetDevice(3), cudaErrorInvalidDevice);
    for (int device : {0, 1}) {
        OK(cudaSetDevice(device));
        OK(cudaMalloc(&values[device], 4));
    }
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, values[1]));
    OK(cudaGetDevice(&current));
    OK(cudaDeviceCanAccessPeer(&can, 1, 0));
    TRUE(attributes.device == 1 && current == 1 && can);
    EQUAL(cudaDeviceDisablePeerAccess(0), cudaErrorPeerAccessNotEnabled);
    EQUAL(cudaDeviceEnablePeerAccess(1, 0), cudaErrorInvalidDevice);
    OK(cudaDeviceEnablePeerAccess(0, 0));
    EQUAL(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);

    OK(cudaMemcpy(values[0], &seen, 4, cudaMemcpyDefault));
    swap_in<<<1, 1>>>(values[0]);
    OK(cudaSetDevice(2));
    OK(cudaMemcpyPeer(values[1], 1, values[0], 0, 4));
    OK(cudaMemcpy(&seen, values[1], 4, cudaMemcpyDefault));
    EQUAL(seen, 5);
    for (int device : {0, 1}) {
        OK(cudaSetDevice(device));
        OK(cudaMemcpyFromSymbol(&seen, per_device, 4));
        EQUAL(seen, device ? 7 : 5);
    }
    OK(cudaDeviceReset());
    EQUAL(cudaFree(values[1]), cudaErrorInvalidValue);
    OK(cudaFree(values[0]));
}

SCENARIO(attributes_of_each_device) {
    const int bytes = 60000;
    int *values = managed(64);
    cudaKernel_t kernel;
    OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    OK(cudaGetKernel(&kernel, reverse));
    OK(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes, 2));
    for (int device : {0, 1, 2}) {
        OK(cudaSetDevice(device));
        reverse<<<1, 64, bytes>>>(values);
        EQUAL(cudaGetLastError(), device == 1 ? cudaErrorInvalidValue : cudaSuccess);
        OK(cudaDeviceSynchronize());
    }
    // A launch can override the attribute, for itself only.
    cudaLaunchAttribute mode = {cudaLaunchAttributeSharedMemoryMode};
    mode.val.sharedMemoryMode = cudaSharedMemoryModeAllowNonPortable;
    cudaLaunchConfig_t configuration = {1, 64, 2 * bytes, nullptr, &mode, 1};
    OK(cudaLaunchKernelEx(&configuration, reverse, values));
    configuration.numAttrs = 0;
    EQUAL(cudaLaunchKernelEx(&configuration, reverse, values), cudaErrorInvalidValue);
    OK(cudaDeviceSynchronize());
}

SCENARIO(events_of_launches) {
    int *value = managed(1);
    cudaLaunchAttribute attribute = {cudaLaunchAttributeLaunchCompletionEvent};
    cudaEvent_t &event = attribute.val.launchCompletionEvent.event;
    cudaLaunchConfig_t configuration = {1, 1, 0, nullptr, &attribute, 1};
    OK(cudaEventCreate(&event));
    EQUAL(cudaLaunchKernelEx(&configuration, add, value, 1), cudaErrorInvalidValue);
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaLaunchHostFunc(0, [](void *) { usleep(50000); }, nullptr));
    OK(cudaLaunchKernelEx(&configuration, add, value, 2));
    OK(cudaEventSynchronize(event));
    EQUAL(*value, 2);
}

SCENARIO(foreign_streams) {
    cudaStream_t first;
    cudaEvent_t events[2];
    int *value = managed(1);
    float milliseconds;
    OK(cudaStreamCreate(&first));
    for (int device : {0, 1}) {
        OK(cudaSetDevice(device));
        OK(cudaEventCreate(&events[device]));
        OK(cudaEventRecord(events[device]));
        OK(cudaEventSynchronize(events[device]));
    }
    add<<<1, 1, 0, first>>>(value, 1);
    EQUAL(cudaGetLastError(), cudaErrorInvalidResourceHandle);
    EQUAL(cudaEventRecord(events[1], first), cudaErrorInvalidResourceHandle);
    EQUAL(cudaEventElapsedTime(&milliseconds, events[0], events[1]), cudaErrorInvalidResourceHandle);
    OK(cudaStreamWaitEvent(first, events[1]));
    OK(cudaMemcpyAsync(&milliseconds, value, 4, cudaMemcpyDefault, first));
    EQUAL(*value, 0);
}
