// Long, crowded and abruptly ended runs.
#include <cuda.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

#include "scenario.h"

__global__ void add(int *sum, int amount) { atomicAdd(sum, amount); }
__global__ void say() { printf("said\n"); }

static int *counter() {
    int *made;
    OK(cudaMallocManaged(&made, sizeof(int)));
    *made = 0;
    return made;
}

static void use_a_module() {
    const char *ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.global .u32 g[9999];\n.entry k() { st.u32 [g], 1; }";
    CUmodule module;
    CUfunction kernel;
    OK(cuModuleLoadData(&module, ptx));
    OK(cuModuleGetFunction(&kernel, module, "k"));
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    OK(cuModuleUnload(module));
}

static void use_a_stream(int *sum) {
    cudaStream_t stream;
    cudaEvent_t event;
    int *own, back = 0;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaEventCreate(&event));
    OK(cudaMallocAsync(&own, sizeof(int), stream));
    OK(cudaMemsetAsync(own, 0, sizeof(int), stream));
    add<<<2, 32, 0, stream>>>(own, 1);
    add<<<1, 1, 0, stream>>>(sum, 1);
    OK(cudaMemcpyAsync(&back, own, sizeof back, cudaMemcpyDeviceToHost, stream));
    OK(cudaFreeAsync(own, stream));
    OK(cudaEventRecord(event, stream));
    OK(cudaEventSynchronize(event));
    EQUAL(back, 64);
    OK(cudaEventDestroy(event));
    OK(cudaStreamDestroy(stream));
}

template <typename Work> static std::vector<std::thread> crowd(Work work) {
    std::vector<std::thread> threads;
    for (int i = 0; i < 16; i++) threads.emplace_back(work);
    return threads;
}

static long resident_kib() {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    EQUAL(fscanf(file, "%*d %ld", &pages), 1);
    fclose(file);
    return pages * getpagesize() >> 10;
}

// The first `warm_up` rounds fill the queues, the caches and the list of freed allocations.
template <typename Work> static void stays_level(int warm_up, int rounds, Work work) {
    auto after = [&](int count) {
        for (int i = 0; i < count; i++) work(i);
        OK(cudaDeviceSynchronize());
        return resident_kib();
    };
    long before = after(warm_up), growth = after(rounds) - before;
    printf("%d rounds added %ld KiB to %ld\n", rounds, growth, before);
    TRUE(growth < 8192);
}

SCENARIO(many_threads) {
    int *sum = counter();
    auto work = [=] {
        OK(cudaSetDevice(0));
        for (int i = 0; i < 200; i++) {
            use_a_stream(sum);
            if (i % 20 == 0) use_a_module();
        }
    };
    for (auto &thread : crowd(work)) thread.join();
    EQUAL(*sum, 16 * 200);
}

SCENARIO(many_launches) {
    int *sum = counter();
    stays_level(20000, 100000, [=](int i) { add<<<1, 32, i % 1000>>>(sum, i); });
}

SCENARIO(many_modules) {
    OK(cudaFree(nullptr));
    stays_level(100, 1000, [](int) { use_a_module(); });
}

SCENARIO(many_streams) {
    int *sum = counter();
    stays_level(17000, 20000, [=](int) { use_a_stream(sum); });
}

SCENARIO(forks_in_a_crowd) {
    int *sum = counter(), status;
    std::atomic<bool> is_over{false};
    auto threads = crowd([&] { while (!is_over) use_a_stream(sum); });
    for (int i = 0; i < 100; i++) {
        if (fork() == 0) alarm(60), exit(0);
        wait(&status);
        EQUAL(status, 0);
    }
    is_over = true;
    for (auto &thread : threads) thread.join();
}

SCENARIO(exit_with_a_queue) {
    OK(cudaLaunchHostFunc(0, [](void *) { sleep(3); }, nullptr));
    say<<<1, 1>>>();
}

SCENARIO(endless_output) {
    for (;;) {
        say<<<64, 64>>>();
        OK(cudaDeviceSynchronize());
    }
}

static int recurse(volatile int *depth) { return *depth < 0 ? 0 : recurse(depth) + ++*depth; }

SCENARIO(own_signal_stack) {
    static char room[1 << 16];
    stack_t stack = {room, 0, sizeof room};
    struct sigaction action = {};
    action.sa_handler = [](int) { _exit(7); };
    action.sa_flags = SA_ONSTACK;
    OK(sigaltstack(&stack, nullptr));
    OK(sigaction(SIGSEGV, &action, nullptr));
    OK(cudaFree(nullptr));
    volatile int depth = 0;
    recurse(&depth);
}

SCENARIO(two_leaks) {
    int *leaked;
    cudaMalloc(&leaked, 4), cudaMalloc(&leaked, 1000);
}
