// The host's own accesses to managed and pinned memory. Finding these races needs userfaultfd.
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "buffer.h"

struct Managed {
    int *data;
    explicit Managed(size_t count = 1024) {
        OK(cudaMallocManaged(&data, count * sizeof(int)));
        memset(data, 0, count * sizeof(int));
    }
    ~Managed() { cudaFree(data); }
    operator int *() const { return data; }
};

struct Pinned {
    int *data;
    Pinned() {
        OK(cudaMallocHost(&data, 4096));
        memset(data, 0, 4096);
    }
    ~Pinned() { cudaFreeHost(data); }
    operator int *() const { return data; }
};

__global__ void fill(int *x) {
    x[threadIdx.x] = 7;  // early_read:race one_too_far:race other_stream_waited:race system_call_on_busy_bytes:race own_signal_handlers:race
}

__global__ void sum(const int *x, int *total) {
    atomicAdd(total, x[threadIdx.x]);  // early_total:race input_changed:race
}

__device__ __managed__ int variable[64];

SCENARIO(early_read) {
    fill<<<1, 64>>>(variable);
    printf("%d\n", variable[63]);  // early_read:race
}

SCENARIO(other_stream_waited) {
    Managed x;
    cudaStream_t streams[2];
    for (int i = 0; i < 2; i++) {
        OK(cudaStreamCreate(&streams[i]));
        fill<<<1, 64, 0, streams[i]>>>(x + 64 * i);
    }
    OK(cudaStreamSynchronize(streams[0]));
    EQUAL(x[63], 7);
    printf("%d\n", x[64]);  // other_stream_waited:race
}

static void write_beside_a_kernel(int count) {
    Managed x;
    fill<<<1, 64>>>(x + 64);
    for (int i = 0; i < count; i++) ((volatile int *)x.data)[i] = 1;  // one_too_far:race
}
SCENARIO(same_page) { write_beside_a_kernel(64); }
SCENARIO(one_too_far) { write_beside_a_kernel(65); }

SCENARIO(early_total) {
    Managed x;
    sum<<<1, 64>>>(x, x + 64);
    printf("%d\n", x[64]);  // early_total:race
}

SCENARIO(input_changed) {
    Managed x;
    Buffer<> total;
    sum<<<1, 64>>>(x, total);
    EQUAL(x[3], 0);
    x[4] = 1;  // input_changed:race
}

static void refill(bool waits) {
    Buffer<> target;
    Pinned staging;
    cudaEvent_t copied;
    OK(cudaEventCreate(&copied));
    OK(cudaMemcpyAsync(target, staging, 64, cudaMemcpyHostToDevice));  // source_refilled:race
    OK(cudaEventRecord(copied));
    while (waits && cudaEventQuery(copied) != cudaSuccess) {}
    staging[15] = 1;  // source_refilled:race
}
SCENARIO(source_refilled) { refill(false); }
SCENARIO(source_refilled_after_the_copy) { refill(true); }

SCENARIO(callback_reads_result) {
    Managed x;
    fill<<<1, 64>>>(x);
    OK(cudaLaunchHostFunc(0, [](void *x) { EQUAL(*(int *)x, 7); }, x));
    fill<<<1, 64>>>(x);
}

static void read_zeros(int *target) { EQUAL(syscall(SYS_read, open("/dev/zero", O_RDONLY), target, 64), 64); }

SCENARIO(system_call_on_the_same_page) {
    Managed x;
    fill<<<1, 64>>>(x);
    std::thread(read_zeros, x + 64).join();
}

SCENARIO(system_call_on_busy_bytes) {
    Managed x;
    fill<<<1, 64>>>(x);
    read_zeros(x);
}

SCENARIO(own_signal_handlers) {
    Managed x(2048);
    for (int number : {SIGSEGV, SIGBUS, SIGTRAP}) signal(number, [](int) { _exit(0); });
    fill<<<1, 64>>>(x);
    fill<<<1, 64>>>(x + 1024);
    x[64] = 1;
    x[1024] = 1;
}

SCENARIO(forked_child) {
    Managed x;
    x[64] = 3;
    fill<<<1, 64>>>(x);
    if (fork() == 0) _exit(x[64]);
    int status;
    wait(&status);
    EQUAL(status, 3 << 8);
}

__global__ void answer(volatile int *flags, int *data) {
    while (flags[0] == 0) {}
    data[1] = data[0] + 1;
    __threadfence();
    flags[1] = 1;
}

SCENARIO(flags_both_ways) {
    Pinned memory;
    volatile int *shared = memory;
    answer<<<1, 1>>>(memory, memory + 2);
    shared[2] = 5;
    shared[0] = 1;
    while (shared[1] == 0) {}
    usleep(20000);
    EQUAL(shared[3], 6);
}

SCENARIO(freed) {
    int *x;
    OK(cudaMallocManaged(&x, 64));
    OK(cudaFree(x));
    Managed reuse;
    *x = 1;  // freed:use-after-free
}
