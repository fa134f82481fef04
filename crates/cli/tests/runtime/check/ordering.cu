// The order that the host's calls give: dependent launches, launches from kernels, graphs, staged copies and threads.
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "buffer.h"

__global__ void store(int *x) {
    x[threadIdx.x] = threadIdx.x;  // no_dependency_wait:race captured_no_dependency_wait:race children_in_two_streams:race children_of_two_blocks:race fire_and_forget:race many_branches:race branches_around_a_copy:race branch_beside_a_conditional:race threads_that_never_meet:race
}

__global__ void increment(int *x) {
    x[threadIdx.x]++;  // staged_copy:race children_in_two_streams:race fire_and_forget:race threads_that_never_meet:race
}

__global__ void dependent(int *x, bool waits) {
    if (waits) cudaGridDependencySynchronize();
    x[threadIdx.x]++;  // no_dependency_wait:race captured_no_dependency_wait:race
}

static cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static void run(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, 0));
    OK(cudaDeviceSynchronize());
}

static void launch_dependent(bool waits, bool is_captured) {
    Buffer<> x;
    cudaStream_t stream = new_stream();
    if (is_captured) OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    store<<<1, 32, 0, stream>>>(x);
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{dim3(1), dim3(32), 0, stream, &early, 1};
    OK(cudaLaunchKernelEx(&config, dependent, x.data, waits));
    if (!is_captured) return;
    cudaGraph_t graph;
    OK(cudaStreamEndCapture(stream, &graph));
    run(graph);
}

SCENARIO(dependency_wait) { launch_dependent(true, false), launch_dependent(true, true); }
SCENARIO(no_dependency_wait) { launch_dependent(false, false); }
SCENARIO(captured_no_dependency_wait) { launch_dependent(false, true); }

__global__ void store_in_child(int *x) { store<<<1, 32>>>(x); }

__global__ void use_two_streams(int *x, bool has_event) {
    cudaStream_t first, second;
    cudaEvent_t event;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    store_in_child<<<1, 1, 0, first>>>(x);
    cudaEventRecord(event, first);
    if (has_event) cudaStreamWaitEvent(second, event, 0);
    increment<<<1, 32, 0, second>>>(x);
}

__global__ void forget(int *x, bool has_tails) {
    store_in_child<<<1, 1, 0, cudaStreamFireAndForget>>>(x);
    for (int i = 0; i <= has_tails; i++) increment<<<1, 32, 0, has_tails ? cudaStreamTailLaunch : cudaStreamFireAndForget>>>(x);
}

__global__ void share_null_stream(int *x) { increment<<<1, 32>>>(x); }

SCENARIO(ordered_children) {
    Buffer<> x;
    use_two_streams<<<1, 1>>>(x, true);
    forget<<<1, 1>>>(x, true);
    share_null_stream<<<1, 4>>>(x);
    EQUAL(x.at(1), 7);
}
SCENARIO(children_in_two_streams) { use_two_streams<<<1, 1>>>(Buffer<>(), false); }
SCENARIO(children_of_two_blocks) { store_in_child<<<2, 1>>>(Buffer<>()); }
SCENARIO(fire_and_forget) { forget<<<1, 1>>>(Buffer<>(), false); }

static cudaGraphNode_t add_store(cudaGraph_t graph, int *x, cudaGraphNode_t after = nullptr) {
    void *arguments[] = {&x};
    cudaKernelNodeParams parameters{(void *)store, dim3(1), dim3(32), 0, arguments};
    cudaGraphNode_t node;
    OK(cudaGraphAddKernelNode(&node, graph, &after, after != nullptr, &parameters));
    return node;
}

static void branch(int distinct_rows) {
    Buffer<> x;
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    for (int i = 0; i < 17; i++) add_store(graph, x + 32 * (i % distinct_rows));
    run(graph);
}
SCENARIO(separate_branches) { branch(17); }
SCENARIO(many_branches) { branch(16); }

SCENARIO(branches_around_a_copy) {
    Buffer<> x;
    int result;
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    cudaGraphNode_t first = add_store(graph, x), copy;
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, &first, 1, &result, x + 100, 4, cudaMemcpyDeviceToHost));
    add_store(graph, x);
    run(graph);
}

SCENARIO(branch_beside_a_conditional) {
    Buffer<> x;
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    cudaGraphNode_t first = add_store(graph, x), node;
    cudaGraphNodeParams parameters{cudaGraphNodeTypeConditional};
    OK(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    parameters.conditional.size = 1;
#if CUDART_VERSION >= 13000
    OK(cudaGraphAddNode(&node, graph, &first, nullptr, 1, &parameters));
#else
    OK(cudaGraphAddNode(&node, graph, &first, 1, &parameters));
#endif
    add_store(graph, x);
    run(graph);
}

static const int zeros[32] = {};

SCENARIO(staged_copy) {
    Buffer<> x;
    OK(cudaMemcpy(x, zeros, sizeof zeros, cudaMemcpyHostToDevice));  // staged_copy:race
    increment<<<1, 32, 0, new_stream()>>>(x);
}

SCENARIO(staged_copy_waits_for_earlier_work) {
    Buffer<> x, y;
    store<<<1, 32>>>(y);
    OK(cudaMemcpyAsync(x, zeros, 4, cudaMemcpyHostToDevice, cudaStreamPerThread));
    OK(cudaMemcpy(x, zeros, sizeof zeros, cudaMemcpyHostToDevice));
    increment<<<1, 32, 0, new_stream(cudaStreamDefault)>>>(x);
    increment<<<1, 32, 0, new_stream()>>>(y);
}

SCENARIO(overlapping_copy) {
    Buffer<> x;
    OK(cudaMemcpy(x + 1, x, 64, cudaMemcpyDeviceToDevice));  // overlapping_copy:race
}

SCENARIO(interleaved_copy) {
    Buffer<> x;
    OK(cudaMemcpy(x + 16, x, 64, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpy(x, x, 64, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpy2D(x + 4, 32, x, 32, 16, 8, cudaMemcpyDeviceToDevice));
}

// One thread stores and waits, and then calls `signal`. Another calls `await`, and then increments.
template <typename Signal, typename Await> static void hand_over(Signal signal, Await await) {
    Buffer<> x;
    cudaStream_t first = new_stream(), second = new_stream();
    // The kernels are translated now, so that the threads' timing does not include that.
    store<<<1, 32>>>(x);
    increment<<<1, 32>>>(x);
    OK(cudaDeviceSynchronize());
    std::thread consumer([&] {
        await();
        increment<<<1, 32, 0, second>>>(x);
    });
    store<<<1, 32, 0, first>>>(x);
    OK(cudaStreamSynchronize(first));
    signal();
    consumer.join();
}

SCENARIO(threads_that_never_meet) {
    hand_over([] {}, [] { usleep(30000); });
}

SCENARIO(threads_that_meet) {
    std::atomic<bool> is_ready{false};
    hand_over([&] { is_ready = true; }, [&] { while (!is_ready) usleep(100); });
    std::mutex mutex;
    std::condition_variable changed;
    bool is_done = false;
    auto signal = [&] {
        std::lock_guard<std::mutex> lock(mutex);
        is_done = true;
        changed.notify_one();
    };
    hand_over(signal, [&] {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [&] { return is_done; });
    });
}
