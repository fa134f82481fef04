#include "nvtx.h"

constexpr int POISON = 0xffff7fff;

static void expect_poison(const int *address) {
    int value;
    OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault));
    EQUAL(value, POISON);
}

__global__ void fill(int *values) {
    values[threadIdx.x] = 1; // past_piece:out-of-bounds shrunk_piece:out-of-bounds freed_piece:use-after-free
}

__global__ void copy_unset(int *out, int index) {
    __shared__ int shared[8];
    int local[8];
    shared[index + 1] = local[index + 1] = 1;
    int *block = (int *)malloc(4);
    out[0] = shared[index], out[1] = local[index], out[2] = *block;
    free(block);
}

SCENARIO(new_memory_is_poisoned) {
    int *device, *managed, *pinned;
    OK(cudaMalloc(&device, 1 << 30));
    OK(cudaMallocManaged(&managed, 2 << 20));
    OK(cudaMallocHost(&pinned, 4));
    expect_poison(device + (1 << 28) - 1);
    EQUAL(managed[1 << 18], POISON);
    EQUAL(*pinned, POISON);
    copy_unset<<<1, 1>>>(device, 0);
    for (int index = 0; index < 3; index++) expect_poison(device + index);
    cudaFree(device), cudaFree(managed), cudaFreeHost(pinned);
}

SCENARIO(graph_memory_is_poisoned_for_each_launch) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    int *values;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&values, 4, cudaStreamPerThread));
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    for (int launch = 0; launch < 2; launch++) {
        OK(cudaGraphLaunch(executable, 0));
        expect_poison(values);
        fill<<<1, 1>>>(values);
        OK(cudaFree(values));
    }
}

__global__ void poke(int4 *values, long index) {
    values[index] = {}; // wrapped_index:out-of-bounds past_managed:out-of-bounds
}

SCENARIO(wrapped_index) {
    int4 *first;
    cudaMalloc(&first, 16); // wrapped_index:out-of-bounds
    Buffer<> second;
    poke<<<1, 1>>>(first, 0u - 1);
}

SCENARIO(past_managed) {
    int4 *above, *below;
    cudaMallocManaged(&above, 4 << 20);
    cudaMallocManaged(&below, 4 << 20); // past_managed:out-of-bounds
    poke<<<1, 1>>>(below, (6 << 20) / 16);
}

__global__ void two_arrays(int *out, int count, int write, int read) {
    int low[16], high[16];
    for (int index = 0; index < count; index++) low[index] = index, high[index] = -index;
    low[write] = 7;                     // local_overflow:out-of-bounds
    out[0] = high[read] + low[count / 2]; // local_underflow:out-of-bounds
}

SCENARIO(local_overflow) { two_arrays<<<1, 1>>>(Buffer<>(), 16, 16, 0); }
SCENARIO(local_underflow) { two_arrays<<<1, 1>>>(Buffer<>(), 16, 0, -1); }
SCENARIO(local_ends) { two_arrays<<<1, 1>>>(Buffer<>(), 16, 15, 0); }

__global__ void undefined_index(int *out, const int *index, int count) {
    int low[16], high[16];
    for (int at = 0; at < count; at++) low[at] = at, high[at] = -at;
    out[0] = low[*index & 7] + high[count / 2]; // local_index_is_unset:uninitialized
}

SCENARIO(local_index_is_unset) { undefined_index<<<1, 1>>>(Buffer<>(), Unset<>(), 16); }

__device__ __noinline__ int sum_backwards(const int *first, const int *last) {
    int sum = 0;
    while (last != first) sum += *--last;
    return sum;
}

__global__ void pointers(int *out, int count) {
    struct { int before[4], size, after[4]; } record;
    int other[4];
    char bytes[5];
    for (int index = 0; index < count; index++) record.before[index] = record.after[index] = other[index] = bytes[index] = 1;
    record.size = count;
    int sum = sum_backwards(record.after, record.after + count) + sum_backwards(&record.size, &record.size + 1);
    int *from_one = other - 1, *either = out[1] ? other : record.after;
    for (int index = 1; index <= count; index++) sum += from_one[index] + either[index - 1] + bytes[index - 1];
    for (int *end = other + count; end != other;) sum += *--end;
    for (int *source = record.before; source != record.before + count; source++) other[source - record.before] += *source;
    for (int index = 0; index < 2 * count + 1; index++) sum += ((int *)&record)[index];
    { int early[10]; for (int index = 0; index < count + 6; index++) early[index] = 1; sum += early[count + 5]; }
    { int late[20]; for (int index = 0; index < count + 16; index++) late[index] = 1; sum += late[count + 15]; }
    out[0] = sum + other[count - 1];
}

SCENARIO(local_pointers) {
    Buffer<> out;
    pointers<<<1, 1>>>(out, 4);
    EQUAL(out.at(0), 40);
}

SCENARIO(past_piece) {
    NvtxPool pool;
    fill<<<1, 26>>>(pool.allocate(4000, 100));
}

SCENARIO(shrunk_piece) {
    NvtxPool pool;
    int *piece = pool.allocate(0, 100);
    pool.resize(piece, 96);
    fill<<<1, 25>>>(piece);
}

SCENARIO(freed_piece) {
    NvtxPool pool;
    int *piece = pool.allocate(0, 100);
    pool.free(piece);
    fill<<<1, 25>>>(piece);
}

SCENARIO(memset_past_piece) {
    NvtxPool pool;
    cudaMemset(pool.allocate(0, 100), 0, 101); // memset_past_piece:out-of-bounds
}

SCENARIO(pieces_in_the_order_of_calls) {
    NvtxPool pool;
    OK(cudaMemset(pool.memory, 0, 8192));
    for (int round = 0; round < 20; round++) {
        int *piece = pool.allocate(256 * round, 96);
        pool.resize(piece, 100);
        fill<<<1, 25>>>(piece);
        pool.free(piece);
    }
}

template <typename T> __global__ void fill_rows(char *rows, size_t pitch) {
    ((T *)(rows + blockIdx.x * pitch))[threadIdx.x] = {}; // past_row:out-of-bounds
}

template <typename T> void fill_pitched(int count) {
    char *rows;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 100, 20));
    OK(cudaMemset(rows, 0, pitch * 20));
    fill_rows<T><<<20, count ? count : pitch / sizeof(T)>>>(rows, pitch);
    OK(cudaFree(rows));
}

SCENARIO(past_row) { fill_pitched<int>(26); }

SCENARIO(rows_and_whole_pitches) {
    fill_pitched<int>(25);
    fill_pitched<int4>(7);
    fill_pitched<int>(0);
}
