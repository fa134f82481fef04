// Graphs, stream capture, memory pools and cooperative launches.
#include <cooperative_groups.h>

#include <thread>

#include "scenario.h"

// Appends a decimal digit, so the result tells what ran and in which order.
__global__ void append(int *number, int digit) { *number = 10 * *number + digit; }
__global__ void add(int *sum, const int *a, const int *b) { *sum = *a + *b; }

int *numbers() {
    int *all;
    OK(cudaMallocManaged(&all, 4 * sizeof(int)));
    OK(cudaMemset(all, 0, 4 * sizeof(int)));
    return all;
}

cudaStream_t stream() {
    cudaStream_t made;
    OK(cudaStreamCreate(&made));
    return made;
}

cudaEvent_t event() {
    cudaEvent_t made;
    OK(cudaEventCreate(&made));
    return made;
}

template <typename Work> cudaGraph_t captured(Work work) {
    cudaGraph_t graph;
    cudaStream_t origin = stream();
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    work(origin);
    OK(cudaStreamEndCapture(origin, &graph));
    return graph;
}

cudaGraphExec_t executable(cudaGraph_t graph) {
    cudaGraphExec_t made;
    OK(cudaGraphInstantiate(&made, graph));
    return made;
}

void run(cudaGraphExec_t graph) {
    OK(cudaGraphLaunch(graph, 0));
    OK(cudaStreamSynchronize(0));
}

struct Append {
    int *number, digit;
    void *arguments[2] = {&number, &digit};
    cudaKernelNodeParams node = {(void *)append, 1, 1, 0, arguments};
};

SCENARIO(capture) {
    int *n = numbers(), pageable = 0, calls = 0;
    cudaStream_t side = stream();
    cudaEvent_t baton = event();
    cudaGraph_t graph = captured([&](cudaStream_t origin) {
        OK(cudaMemcpyAsync(n, &pageable, sizeof pageable, cudaMemcpyDefault, origin));
        OK(cudaEventRecord(baton, origin));
        OK(cudaStreamWaitEvent(side, baton));
        append<<<1, 1, 0, origin>>>(n, 1);
        append<<<1, 1, 0, side>>>(n + 1, 2);
        OK(cudaEventRecord(baton, side));
        OK(cudaStreamWaitEvent(origin, baton));
        add<<<1, 1, 0, origin>>>(n + 2, n, n + 1);
        OK(cudaLaunchHostFunc(origin, [](void *count) { ++*(int *)count; }, &calls));
        cudaStreamCaptureStatus status;
        OK(cudaStreamIsCapturing(side, &status));
        EQUAL(status, cudaStreamCaptureStatusActive);
    });
    size_t count = 0;
    OK(cudaGraphGetNodes(graph, nullptr, &count));
    EQUAL(count, 5);
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count));
    EQUAL(count, 5);
    cudaGraphExec_t ready = executable(graph);
    OK(cudaGraphDestroy(graph));
    EQUAL(n[1], 0);
    for (pageable = 3; pageable < 5; pageable++) run(ready);
    EQUAL(n[2], 41 + 22);
    EQUAL(calls, 2);
}

SCENARIO(building) {
    int *n = numbers();
    cudaGraph_t graph, clone, outer;
    cudaGraphNode_t first, second, copy, found;
    OK(cudaGraphCreate(&graph, 0));
    Append one{n, 1}, two{n, 2};
    OK(cudaGraphAddKernelNode(&second, graph, nullptr, 0, &two.node));
    OK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &one.node));
    OK(cudaGraphAddDependencies(graph, &first, &second, nullptr, 1));
    EQUAL(cudaGraphAddDependencies(graph, &first, &second, nullptr, 1), cudaErrorInvalidValue);
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, &second, 1, n + 1, n, sizeof(int), cudaMemcpyDefault));
    cudaGraphExec_t ready = executable(graph);
    run(ready);
    EQUAL(n[1], 12);

    Append three{n, 3}, four{n, 4};
    OK(cudaGraphExecKernelNodeSetParams(ready, first, &three.node));
    EQUAL(cudaGraphExecKernelNodeSetParams(ready, copy, &three.node), cudaErrorInvalidValue);
    OK(cudaGraphNodeSetEnabled(ready, second, 0));
    run(ready);
    EQUAL(n[1], 123);

    OK(cudaGraphClone(&clone, graph));
    OK(cudaGraphNodeFindInClone(&found, first, clone));
    OK(cudaGraphKernelNodeSetParams(found, &four.node));
    cudaGraphExecUpdateResultInfo outcome;
    OK(cudaGraphExecUpdate(ready, clone, &outcome));
    run(ready);
    EQUAL(n[1], 1234);
    OK(cudaGraphDestroyNode(found));
    EQUAL(cudaGraphExecUpdate(ready, clone, &outcome), cudaErrorGraphExecUpdateFailure);
    EQUAL(outcome.result, cudaGraphExecUpdateErrorTopologyChanged);

    cudaMemsetParams fill = {n, 0, 7, 4, 1, 1};
    OK(cudaGraphCreate(&outer, 0));
    EQUAL(cudaGraphAddEmptyNode(&found, outer, &first, 1), cudaErrorInvalidValue);
    OK(cudaGraphAddMemsetNode(&found, outer, nullptr, 0, &fill));
    OK(cudaGraphAddChildGraphNode(&found, outer, &found, 1, graph));
    run(executable(outer));
    EQUAL(n[1], 712);

    OK(cudaGraphAddDependencies(graph, &copy, &first, nullptr, 1));
    EQUAL(cudaGraphInstantiate(&ready, graph), cudaErrorInvalidValue);
}

SCENARIO(many_branches) {
    int *n;
    OK(cudaMallocManaged(&n, 20 * sizeof(int)));
    OK(cudaMemset(n, 0, 20 * sizeof(int)));
    cudaGraph_t graph;
    cudaGraphNode_t nodes[3][20];
    OK(cudaGraphCreate(&graph, 0));
    for (int layer = 0; layer < 3; layer++)
        for (int index = 0; index < 20; index++) {
            Append work{n + (index + layer) % 20, layer + 1};
            auto *before = layer ? &nodes[layer - 1][(index + 1) % 20] : nullptr;
            OK(cudaGraphAddKernelNode(&nodes[layer][index], graph, before, layer > 0, &work.node));
        }
    cudaGraphExec_t ready = executable(graph);
    OK(cudaGraphLaunch(ready, stream()));
    OK(cudaGraphLaunch(ready, stream()));
    OK(cudaDeviceSynchronize());
    for (int index = 0; index < 20; index++) EQUAL(n[index], 123123);
}

SCENARIO(missing_edge) {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    Append work{numbers(), 1};
    OK(cudaGraphCreate(&graph, 0));
    for (int count = 0; count < 2; count++) OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &work.node));
    run(executable(graph));
}

SCENARIO(bad_captures) {
    int *n = numbers();
    cudaStream_t origin = stream(), side = stream();
    cudaEvent_t inner = event(), outer = event();
    cudaGraph_t graph;
    auto spoils = [&](cudaError_t error, auto misuse) {
        OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
        OK(cudaEventRecord(inner, origin));
        EQUAL(misuse(), error);
        EQUAL(cudaMemsetAsync(n, 1, 1, origin), cudaErrorStreamCaptureInvalidated);
        EQUAL(cudaEventRecord(inner, origin), cudaErrorStreamCaptureInvalidated);
        EQUAL(cudaStreamWaitEvent(origin, inner), cudaErrorStreamCaptureInvalidated);
        EQUAL(cudaEventQuery(inner), cudaErrorInvalidValue);
        EQUAL(cudaStreamEndCapture(origin, &graph), cudaErrorStreamCaptureInvalidated);
        TRUE(!graph);
    };
    OK(cudaEventRecord(outer, side));
    spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(origin); });
    spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaDeviceSynchronize(); });
    spoils(cudaErrorStreamCaptureUnsupported, [&] { return cudaFree(n); });
    spoils(cudaErrorStreamCaptureImplicit, [&] { return cudaMemset(n, 1, 1); });
    spoils(cudaErrorStreamCaptureIsolation, [&] { return cudaStreamWaitEvent(origin, outer); });
    spoils(cudaErrorCapturedEvent, [&] { return cudaEventQuery(inner); });
    spoils(cudaErrorStreamCaptureUnmatched, [&] { return cudaStreamWaitEvent(side, inner), cudaStreamEndCapture(side, &graph); });

    // Two refusals that leave the capture valid.
    float milliseconds;
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(inner, origin));
    EQUAL(cudaEventElapsedTime(&milliseconds, outer, inner), cudaErrorCapturedEvent);
    EQUAL(cudaStreamAddCallback(origin, [](cudaStream_t, cudaError_t, void *) {}, n, 0), cudaErrorStreamCaptureUnsupported);
    OK(cudaStreamEndCapture(origin, &graph));
    EQUAL(cudaEventElapsedTime(&milliseconds, outer, inner), cudaErrorInvalidValue);
    OK(cudaEventRecord(inner, origin));
    OK(cudaEventSynchronize(inner));

    EQUAL(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
    EQUAL(cudaStreamEndCapture(origin, &graph), cudaErrorIllegalState);
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    EQUAL(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal), cudaErrorIllegalState);
    OK(cudaEventRecord(inner, origin));
    OK(cudaStreamWaitEvent(side, inner));
    OK(cudaMemsetAsync(n, 1, 1, side));
    std::thread([&] { EQUAL(cudaStreamEndCapture(origin, &graph), cudaErrorStreamCaptureWrongThread); }).join();
    EQUAL(cudaStreamEndCapture(origin, &graph), cudaErrorStreamCaptureUnjoined);
    EQUAL(cudaGraphLaunch((cudaGraphExec_t)origin, 0), cudaErrorInvalidValue);
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    OK(cudaStreamDestroy(origin));
    OK(cudaDeviceSynchronize());
    EQUAL(*n, 0);
}

SCENARIO(graph_memory) {
    int *n = numbers(), *scratch, *kept;
    size_t before, after;
    append<<<1, 1>>>(n, 1);
    OK(cudaMemGetInfo(&before, nullptr));
    cudaGraph_t graph = captured([&](cudaStream_t origin) {
        OK(cudaMallocAsync(&scratch, 4, origin));
        OK(cudaMallocAsync(&kept, 4, origin));
        OK(cudaMemsetAsync(scratch, 1, 4, origin));
        add<<<1, 1, 0, origin>>>(kept, scratch, scratch);
        OK(cudaFreeAsync(scratch, origin));
    });
    cudaGraphExec_t ready = executable(graph);
    run(ready);
    OK(cudaFree(kept));
    run(ready);
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphExecDestroy(ready));
    OK(cudaMemcpy(n, kept, 4, cudaMemcpyDefault));
    EQUAL(*n, 0x02020202);
    OK(cudaFree(kept));
    OK(cudaMemGetInfo(&after, nullptr));
    EQUAL(after, before);
}

uint64_t graph_bytes(cudaGraphMemAttributeType which) {
    uint64_t bytes;
    OK(cudaDeviceGetGraphMemAttribute(0, which, &bytes));
    return bytes;
}

SCENARIO(graph_memory_rules) {
    int *n = numbers(), *scratch, *kept;
    cudaGraph_t other;
    cudaGraphNode_t node;
    cudaGraphExec_t ready, second;
    cudaGraph_t graph = captured([&](cudaStream_t origin) {
        OK(cudaMallocAsync(&scratch, 600, origin));
        OK(cudaMallocAsync(&kept, 400, origin));
        OK(cudaFreeAsync(scratch, origin));
        EQUAL(cudaFreeAsync(scratch, origin), cudaErrorInvalidValue);
        EQUAL(cudaFreeAsync(n, origin), cudaErrorInvalidValue);
    });
    EQUAL(cudaGraphClone(&other, graph), cudaErrorNotSupported);
    OK(cudaGraphCreate(&other, 0));
    EQUAL(cudaGraphAddChildGraphNode(&node, other, nullptr, 0, graph), cudaErrorNotSupported);
    ready = executable(graph);
    EQUAL(cudaGraphInstantiate(&second, graph), cudaErrorNotSupported);
    EQUAL(cudaMemset(kept, 0, 4), cudaErrorInvalidValue);
    EQUAL(graph_bytes(cudaGraphMemAttrUsedMemHigh), 0);
    run(ready);
    EQUAL(cudaGraphLaunch(ready, 0), cudaErrorInvalidValue);
    EQUAL(cudaMemset(scratch, 0, 4), cudaErrorInvalidValue);
    EQUAL(cudaFree(scratch), cudaErrorInvalidValue);

    uint64_t zero = 0;
    OK(cudaDeviceGraphMemTrim(0));
    EQUAL(graph_bytes(cudaGraphMemAttrReservedMemCurrent), 400);
    EQUAL(graph_bytes(cudaGraphMemAttrUsedMemHigh), 1000);
    OK(cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &zero));
    EQUAL(graph_bytes(cudaGraphMemAttrUsedMemHigh), 400);

    OK(cudaGraphExecDestroy(ready));
    OK(cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
    for (int launch = 0; launch < 3; launch++) OK(cudaGraphLaunch(ready, 0));
    add<<<1, 1>>>(kept, n, n);
    OK(cudaDeviceSynchronize());
    add<<<1, 1>>>(scratch, n, n);
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

// Each launch is queued before the one before it has allocated or freed anything.
SCENARIO(graph_memory_in_flight) {
    int *n = numbers(), *scratch;
    cudaGraphExec_t ready = executable(captured([&](cudaStream_t origin) {
        OK(cudaMallocAsync(&scratch, 4, origin));
        OK(cudaMemcpyAsync(scratch, n, 4, cudaMemcpyDefault, origin));
        append<<<1, 1, 0, origin>>>(scratch, 1);
        OK(cudaMemcpyAsync(n, scratch, 4, cudaMemcpyDefault, origin));
        OK(cudaFreeAsync(scratch, origin));
    }));
    OK(cudaLaunchHostFunc(0, [](void *) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }, nullptr));
    for (int launch = 0; launch < 3; launch++) OK(cudaGraphLaunch(ready, 0));
    OK(cudaGraphExecDestroy(ready));
    OK(cudaDeviceSynchronize());
    EQUAL(*n, 111);
}

SCENARIO(pools) {
    cudaMemPool_t pool, usual;
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
    properties.maxSize = 1000;
    OK(cudaMemPoolCreate(&pool, &properties));
    auto attribute = [&](cudaMemPoolAttr which) {
        uint64_t value;
        OK(cudaMemPoolGetAttribute(pool, which, &value));
        return value;
    };
    uint64_t threshold = 1ull << 40;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    EQUAL(attribute(cudaMemPoolAttrReleaseThreshold), threshold);
    void *a, *b;
    OK(cudaMallocFromPoolAsync(&a, 600, pool, 0));
    OK(cudaDeviceSetMemPool(0, pool));
    EQUAL(cudaMallocAsync(&b, 600, 0), cudaErrorMemoryAllocation);
    OK(cudaMallocAsync(&b, 300, 0));
    OK(cudaFreeAsync(a, 0));
    EQUAL(attribute(cudaMemPoolAttrUsedMemCurrent), 300);
    EQUAL(attribute(cudaMemPoolAttrUsedMemHigh), 900);
    EQUAL(attribute(cudaMemPoolAttrReservedMemCurrent), 900);
    OK(cudaMemPoolTrimTo(pool, 500));
    EQUAL(attribute(cudaMemPoolAttrReservedMemCurrent), 500);
    OK(cudaMemPoolDestroy(pool));
    OK(cudaFree(b));
    OK(cudaDeviceGetMemPool(&pool, 0));
    OK(cudaDeviceGetDefaultMemPool(&usual, 0));
    TRUE(pool == usual);
    EQUAL(cudaMemPoolDestroy(usual), cudaErrorInvalidValue);
}

// In each round, every block takes the number of the next.
__global__ void rotate(int *values) {
    auto grid = cooperative_groups::this_grid();
    int value = blockIdx.x;
    for (int round = 0; round < 3; round++) {
        if (threadIdx.x == 0) values[blockIdx.x] = value;
        grid.sync();
        value = values[(blockIdx.x + 1) % gridDim.x];
        grid.sync();
    }
    if (threadIdx.x == 0) values[blockIdx.x] = value;
}

SCENARIO(cooperative) {
    int *values, multiprocessors, each;
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    OK(cudaMallocManaged(&values, 4096));
    void *arguments[] = {&values};
    for (int threads : {32, 1024}) {
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, rotate, threads, 0));
        int blocks = multiprocessors * each;
        EQUAL(cudaLaunchCooperativeKernel(rotate, blocks + 1, threads, arguments), cudaErrorCooperativeLaunchTooLarge);
        OK(cudaLaunchCooperativeKernel(rotate, blocks, threads, arguments));
        OK(cudaDeviceSynchronize());
        for (int block = 0; block < blocks; block++) EQUAL(values[block], (block + 3) % blocks);
    }
}

__global__ void count_down(int *left, cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, --*left); }

// Adds a conditional node whose bodies append 1, 2 and so on.
cudaGraph_t *decide(cudaGraph_t graph, cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType kind, int bodies,
                    int *number) {
    cudaGraphNode_t node;
    cudaGraphNodeParams description = {cudaGraphNodeTypeConditional};
    description.conditional = {handle, kind, unsigned(bodies)};
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &description));
    for (int body = 0; body < bodies; body++) {
        Append step = {number, body + 1};
        OK(cudaGraphAddKernelNode(&node, description.conditional.phGraph_out[body], nullptr, 0, &step.node));
    }
    return description.conditional.phGraph_out;
}

SCENARIO(conditions) {
    struct Case { cudaGraphConditionalNodeType kind; int bodies, value, expected; };
    for (Case it : {Case{cudaGraphCondTypeIf, 1, 0, 0}, {cudaGraphCondTypeIf, 1, 7, 1}, {cudaGraphCondTypeIf, 2, 0, 2},
                    {cudaGraphCondTypeSwitch, 3, 2, 3}, {cudaGraphCondTypeSwitch, 3, 3, 0},
                    {cudaGraphCondTypeWhile, 1, 0, 0}, {cudaGraphCondTypeWhile, 1, 1, 111}}) {
        int *n = numbers();
        cudaGraph_t graph, clone;
        cudaGraphConditionalHandle handle;
        OK(cudaGraphCreate(&graph, 0));
        OK(cudaGraphConditionalHandleCreate(&handle, graph, it.value, cudaGraphCondAssignDefault));
        cudaGraph_t body = decide(graph, handle, it.kind, it.bodies, n)[0];
        if (it.kind == cudaGraphCondTypeWhile) {
            cudaStream_t into = stream();
            OK(cudaStreamBeginCaptureToGraph(into, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
            count_down<<<1, 1, 0, into>>>(n + 1, handle);
            OK(cudaStreamEndCapture(into, nullptr));
        }
        EQUAL(cudaGraphClone(&clone, graph), cudaErrorNotSupported);
        cudaGraphExec_t ready = executable(graph);
        OK(cudaGraphDestroy(graph));
        for (int launch = 0; launch < 2; launch++) {
            n[0] = 0, n[1] = 3;
            run(ready);
            EQUAL(n[0], it.expected);
        }
    }
    count_down<<<1, 1>>>(numbers(), 64);
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(stream_hints) {
    cudaStream_t hinted = stream();
    cudaStreamAttrValue value = {}, back;
    value.accessPolicyWindow.num_bytes = 4096;
    OK(cudaStreamSetAttribute(hinted, cudaStreamAttributeAccessPolicyWindow, &value));
    OK(cudaStreamGetAttribute(hinted, cudaStreamAttributeAccessPolicyWindow, &back));
    EQUAL(back.accessPolicyWindow.num_bytes, 4096);
    EQUAL(cudaStreamSetAttribute(hinted, cudaLaunchAttributeCooperative, &value), cudaErrorInvalidValue);
}

SCENARIO(user_objects) {
    int destructions = 0;
    cudaGraph_t graph;
    cudaUserObject_t object;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaUserObjectCreate(&object, &destructions, [](void *count) { ++*(int *)count; }, 2, cudaUserObjectNoDestructorSync));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    EQUAL(cudaUserObjectRelease(object, 2), cudaErrorInvalidValue);
    OK(cudaUserObjectRelease(object));
    cudaGraphExec_t ready = executable(graph);
    OK(cudaGraphDestroy(graph));
    EQUAL(destructions, 0);
    OK(cudaGraphExecDestroy(ready));
    EQUAL(destructions, 1);
}

// Holds up a stream until the host sets the flag.
__global__ void await(volatile int *flag) { while (!*flag); }

SCENARIO(objects_in_flight) {
    int *flags = numbers();
    cudaUserObject_t object;
    cudaGraph_t graph = captured([=](cudaStream_t origin) { await<<<1, 1, 0, origin>>>(flags); });
    OK(cudaUserObjectCreate(&object, flags + 1, [](void *flag) { *(int *)flag = 1; }, 1, cudaUserObjectNoDestructorSync));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    cudaGraphExec_t ready = executable(graph);
    OK(cudaGraphLaunch(ready, 0));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphExecDestroy(ready));
    EQUAL(flags[1], 0);
    flags[0] = 1;
    OK(cudaDeviceSynchronize());
    EQUAL(flags[1], 1);
}

SCENARIO(pageable_source) {
    int source = 1, *target = numbers();
    run(executable(captured([&](cudaStream_t origin) {
        OK(cudaLaunchHostFunc(origin, [](void *number) { *(int *)number = 42; }, &source));
        OK(cudaMemcpyAsync(target, &source, sizeof source, cudaMemcpyDefault, origin));
    })));
    EQUAL(*target, 42);
}

__device__ int digits;
__global__ void append_here(int digit) { digits = 10 * digits + digit; }

SCENARIO(across_devices) {
    cudaEvent_t fork = event();
    OK(cudaSetDevice(1));
    cudaStream_t abroad = stream();
    cudaEvent_t join = event();
    OK(cudaSetDevice(0));
    cudaGraphExec_t ready = executable(captured([=](cudaStream_t origin) {
        append_here<<<1, 1, 0, origin>>>(1);
        OK(cudaEventRecord(fork, origin));
        OK(cudaStreamWaitEvent(abroad, fork));
        OK(cudaSetDevice(1));
        append_here<<<1, 1, 0, abroad>>>(2);
        OK(cudaSetDevice(0));
        OK(cudaEventRecord(join, abroad));
        OK(cudaStreamWaitEvent(origin, join));
    }));
    run(ready);
    OK(cudaGraphLaunch(ready, abroad));
    OK(cudaStreamSynchronize(abroad));
    for (int device : {0, 1}) {
        int value;
        OK(cudaSetDevice(device));
        OK(cudaMemcpyFromSymbol(&value, digits, sizeof value));
        EQUAL(value, 11 * (device + 1));
    }
}

SCENARIO(queued_frees) {
    int *flag = numbers(), *block;
    await<<<1, 1>>>(flag);
    OK(cudaMallocAsync(&block, 3 << 20, 0));
    OK(cudaFreeAsync(block, 0));
    EQUAL(cudaFreeAsync(block, 0), cudaErrorInvalidValue);
    std::thread late([=] { std::this_thread::sleep_for(std::chrono::milliseconds(100)), *flag = 1; });
    OK(cudaMallocAsync(&block, 3 << 20, 0));
    late.join();

    uint64_t used;
    cudaMemPool_t pool;
    OK(cudaDeviceReset());
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EQUAL(used, 3 << 20);
    OK(cudaFree(block));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EQUAL(used, 0);
}
