// The host's own accesses to managed and pinned memory. The marks say what is found with userfaultfd.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <thread>

#include "buffer.h"

#ifdef WITHOUT_USERFAULTFD
// Gives up both ways to userfaultfd, as an ordinary user or a container lacks them.
__attribute__((constructor(101))) static void give_up_userfaultfd() {
    const unsigned ioctl_new = 0xaa00;
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 8),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ioctl_new, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}
#endif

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
    x[threadIdx.x] = 7;  // early_read:race one_too_far:race other_stream_waited:race system_call_on_busy_bytes:race own_signal_handlers:race system_call_reads_early:race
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

SCENARIO(user_object_tells_the_end) {
    static std::atomic<bool> has_ended;
    Managed x;
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    fill<<<1, 64, 0, cudaStreamPerThread>>>(x);
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    cudaUserObject_t object;
    OK(cudaUserObjectCreate(&object, x, [](void *) { has_ended = true; }, 1, cudaUserObjectNoDestructorSync));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphLaunch(executable, cudaStreamPerThread));
    OK(cudaGraphExecDestroy(executable));
    while (!has_ended) {}
    x[0] = 1;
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

SCENARIO(system_call_reads_early) {
    Managed x(64);
    int ends[2], received[64];
    OK(pipe(ends));
    fill<<<1, 64>>>(x);
    EQUAL(write(ends[1], x, sizeof received), sizeof received);
    EQUAL(read(ends[0], received, sizeof received), sizeof received);
    EQUAL(received[63], 7);
}

SCENARIO(next_page_read) {
    Managed x(2048);
    fill<<<1, 1024>>>(x);
    EQUAL(x[1024], 0);
}

SCENARIO(locked_pages) {
    Managed x(64);
    OK(mlock(x, 64 * sizeof(int)));
    fill<<<1, 64>>>(x);
}

SCENARIO(turns_with_the_device) {
    Managed x(64);
    Buffer<> total;
    for (int round = 0; round < 3; round++) {
        x[1] = round;
        sum<<<1, 64>>>(x, total);
        fill<<<1, 64>>>(x);
        OK(cudaMemsetAsync(x, 0, 4));
        OK(cudaStreamSynchronize(0));
        EQUAL(x[0] + x[1], 7);
    }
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
