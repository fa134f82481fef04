// Programs that ignore every error and exit with 0, although a kernel did not run or did not end.
// A comment with a scenario's name marks the line that its finding must name.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "scenario.h"

__device__ int total;
__global__ void idle() {}
__global__ void __launch_bounds__(64) bounded() {}
__global__ void race() { total += threadIdx.x; }
__global__ void store(int *address) { *address = 1; }
__global__ void insist() { assert(total); }
__global__ void spin() { while (*(volatile int *)&total == 0) {} }

static const char UNSUPPORTED[] = ".version 8.0\n.target sm_80\n.address_size 64\n.extern .func elsewhere();\n"
                                  ".entry k() { call elsewhere; }";

static void launch_ptx(const char *ptx) {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    cudaFree(nullptr);
    cuModuleLoadData(&module, ptx);
    cuModuleGetFunction(&function, module, "k");
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
    cudaDeviceSynchronize();
}

static void run_race() {
    race<<<1, 64>>>();
    cudaDeviceSynchronize();
}

static void use_up_descriptors() {
    rlimit limit = {16, 16};
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    while (open("/dev/null", O_RDONLY) >= 0) {}
}

SCENARIO(clean) { idle<<<1, 1>>>(); }
SCENARIO(racy) { run_race(); }

SCENARIO(large_block) { idle<<<1, 2048>>>(); }  // large_block
SCENARIO(empty_grid) { idle<<<0, 1>>>(); }  // empty_grid
SCENARIO(much_shared) { idle<<<1, 1, 1 << 20>>>(); }  // much_shared
SCENARIO(launch_bounds) { bounded<<<1, 128>>>(); }  // launch_bounds
SCENARIO(no_kernel) { cudaLaunchKernel((void *)puts, 1, 1, nullptr); }  // no_kernel
SCENARIO(no_context) { cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr); }  // no_context

SCENARIO(destroyed_stream) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaStreamDestroy(stream);
    idle<<<1, 1, 0, stream>>>();  // destroyed_stream
}

SCENARIO(bad_node) {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaKernelNodeParams parameters = {(void *)idle, 1, 2048};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters);  // bad_node
}

SCENARIO(no_graph) { cudaGraphLaunch(nullptr, nullptr); }  // no_graph

SCENARIO(broken_capture) {
    cudaGraph_t graph;
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    idle<<<1, 1, 0, stream>>>();
    cudaStreamSynchronize(stream);
    cudaStreamEndCapture(stream, &graph);  // broken_capture
}

SCENARIO(forked) {
    cudaFree(nullptr);
    if (fork() == 0) idle<<<1, 1>>>(), _exit(0);  // forked
    wait(nullptr);
}

SCENARIO(fault) {
    store<<<1, 1>>>(nullptr);
    cudaDeviceSynchronize();
    idle<<<1, 1>>>();
}

SCENARIO(assertion) { insist<<<1, 1>>>(); }

SCENARIO(unsupported) { launch_ptx(UNSUPPORTED); }

SCENARIO(unsupported_and_quick_exit) {
    launch_ptx(UNSUPPORTED);
    _exit(0);
}

SCENARIO(unsupported_and_failing) {
    launch_ptx(UNSUPPORTED);
    exit(5);
}

SCENARIO(rejected_and_launched) { launch_ptx(".version 8.0 nonsense"); }

SCENARIO(rejected_on_purpose) {
    CUmodule module;
    cudaFree(nullptr);
    EQUAL(cuModuleLoadData(&module, ".version 8.0 nonsense"), CUDA_ERROR_INVALID_PTX);
}

SCENARIO(quick_exit_in_flight) {
    spin<<<1, 1>>>();
    idle<<<1, 1>>>();
    _exit(0);
}

SCENARIO(quick_exit_at_rest) {
    idle<<<1, 1>>>();
    cudaDeviceSynchronize();
    _exit(0);
}

SCENARIO(killed_at_rest) {
    idle<<<1, 1>>>();
    cudaDeviceSynchronize();
    raise(SIGKILL);
}

SCENARIO(aborting) {
    idle<<<1, 1>>>();
    cudaDeviceSynchronize();
    abort();
}

SCENARIO(no_descriptors_at_start) {
    use_up_descriptors();
    run_race();
}

SCENARIO(no_descriptors_later) {
    cudaFree(nullptr);
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    use_up_descriptors();
    run_race();
}

// The child starts the device only after its parent has gone.
static void become_an_orphan() {
    pid_t parent = getpid();
    if (fork() != 0) exit(0);
    setsid();
    while (getppid() == parent) usleep(1000);
    usleep(100000);
}

SCENARIO(orphan) {
    become_an_orphan();
    run_race();
}

SCENARIO(crashing_orphan) {
    become_an_orphan();
    killed_at_rest();
}

SCENARIO(stuck) {
    spin<<<1, 1>>>();
    puts("launched");
    fflush(stdout);
    alarm(120);
    cudaDeviceSynchronize();
}

static char *device_string() {
    char *text;
    OK(cudaMalloc(&text, 8));
    return text;
}

SCENARIO(printf_of_device_string) { printf("name: %s!\n", device_string()); }  // printf_of_device_string
SCENARIO(dlopen_of_device_string) { dlopen(device_string(), RTLD_NOW); }  // dlopen_of_device_string
