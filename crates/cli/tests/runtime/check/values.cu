#include "buffer.h"

__global__ void add(int *out, const int *in) {
    out[threadIdx.x] = 3 * in[threadIdx.x] + 1; // result:uninitialized relayed:uninitialized managed_source:uninitialized
}

__global__ void use(const int *values, int *out, int way) {
    int value = values[threadIdx.x]; // branch:uninitialized address:uninitialized output:uninitialized
    if (way == 0 && value > 5) // branch:uninitialized through_a_kernel:uninitialized half_copied:uninitialized
        atomicAdd(out, 1);
    if (way == 1) atomicAdd(out + (value & 7), 1); // address:uninitialized
    if (way == 2) printf("%d\n", value);           // output:uninitialized
    if (way == 3) atomicAdd(out + (value & out[9]), 1);
}

SCENARIO(branch) { use<<<1, 32>>>(Unset<>(), Buffer<>(), 0); }
SCENARIO(address) { use<<<1, 32>>>(Unset<>(), Buffer<>(), 1); }
SCENARIO(output) { use<<<1, 1>>>(Unset<>(), Buffer<>(), 2); }
SCENARIO(masked_off) { use<<<1, 32>>>(Unset<>(), Buffer<>(), 3); }

SCENARIO(through_a_kernel) {
    Buffer<> middle;
    add<<<1, 32>>>(middle, Unset<>());
    use<<<1, 32>>>(middle, Buffer<>(), 0);
}

static void copy_half(int threads) {
    Unset<> source;
    Buffer<> target;
    add<<<1, 16>>>(source, Buffer<>());
    cudaMemcpy(target, source, 128, cudaMemcpyDeviceToDevice);
    use<<<1, threads>>>(target, Buffer<>(), 0);
}

SCENARIO(half_copied) { copy_half(17); }
SCENARIO(defined_half) { copy_half(16); }

__global__ void histogram(int *out, int cleared) {
    __shared__ int bins[64];
    if (threadIdx.x < cleared) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], 1); // shared:uninitialized
    __syncthreads();
    if (bins[threadIdx.x] == 1) atomicAdd(out, 1);
}

SCENARIO(shared) { histogram<<<2, 64>>>(Buffer<>(), 63); }
SCENARIO(shared_cleared) { histogram<<<2, 64>>>(Buffer<>(), 64); }

__device__ __noinline__ int pick(int filled, int index) {
    int scratch[16];
    for (int i = 0; i < filled; i++) scratch[i] = i;
    return scratch[index]; // local:uninitialized
}

__global__ void call_twice(int *out, int filled, int index) {
    out[0] = pick(out[1] + 16, index);
    if (pick(filled, index) == 7) printf("seven\n"); // local:uninitialized
}

SCENARIO(local) { call_twice<<<1, 1>>>(Buffer<>(), 8, 8); }
SCENARIO(local_filled) { call_twice<<<1, 1>>>(Buffer<>(), 9, 8); }

__global__ void heap(int *out) {
    volatile int *block = (int *)malloc(8);
    block[0] = 1;
    if (block[0] + block[1]) atomicAdd(out, 1); // from_malloc:uninitialized
    free((void *)block);
}

SCENARIO(from_malloc) { heap<<<1, 1>>>(Buffer<>()); }

struct alignas(16) Record {
    char tag;
    unsigned low : 3, unused : 9, high : 4;
    short number;
    double weight;
};

__global__ void make(Record *record) { record->tag = 'a', record->low = 5, record->high = 2, record->weight = 0.5; }

__global__ void inspect(const Record *in, Record *out, bool wants_unused) {
    Record record = *out = *in;
    if (record.low == 5 && record.high > 1) printf("%c %d %.1f\n", record.tag, record.high, record.weight);
    if (wants_unused) printf("%d\n", record.unused); // unset_field:uninitialized
}

static void pass_record(bool wants_unused) {
    Unset<Record> first, second;
    make<<<1, 1>>>(first);
    inspect<<<1, 1>>>(first, second, wants_unused);
    EQUAL(second.at(0).tag, 'a');
}

SCENARIO(padding_and_bit_fields) { pass_record(false); }
SCENARIO(unset_field) { pass_record(true); }

__global__ void broadcast(const int *values, int *out, int source) {
    int value = __shfl_sync(~0u, values[threadIdx.x], source); // shuffled_in:uninitialized
    if (value) atomicAdd(out, 1);                              // shuffled_in:uninitialized
}

static void shuffle_from(int source) {
    Unset<> values;
    cudaMemset(values, 0, 4);
    broadcast<<<1, 32>>>(values, Buffer<>(), source);
}

SCENARIO(shuffled_in) { shuffle_from(1); }
SCENARIO(shuffled_out) { shuffle_from(0); }

SCENARIO(managed) {
    int *values;
    cudaMallocManaged(&values, 4);
    *values = 9;
    use<<<1, 1>>>(values, Buffer<>(), 0);
    cudaFree(values);
}

__global__ void accumulate(int *sum) { atomicAdd(sum, 1); } // no_memset:uninitialized managed_sum:uninitialized

SCENARIO(no_memset) { accumulate<<<4, 64>>>(Unset<>()); }

__global__ void set_bit(int *bits, bool clears) {
    if (clears) atomicAnd(bits, ~(1 << threadIdx.x));
    atomicOr(bits, (threadIdx.x & 1) << threadIdx.x); // bits_left_unset:uninitialized
}

static int odd_bits(bool clears) {
    Unset<> bits;
    set_bit<<<1, 32>>>(bits, clears);
    return bits.at(0);
}

SCENARIO(bits_left_unset) { odd_bits(false); }
SCENARIO(each_bit_set) { EQUAL(odd_bits(true), int(0xaaaaaaaa)); }

__global__ void add_bit(int *masks) { masks[threadIdx.x] |= 1 << threadIdx.x; } // mask_not_cleared:uninitialized

SCENARIO(mask_not_cleared) {
    Unset<> masks;
    add_bit<<<1, 32>>>(masks);
    masks.at(5);
}

__global__ void move(int *out, const int *in) { out[threadIdx.x] = in[threadIdx.x]; }

SCENARIO(result) {
    Unset<> out;
    add<<<1, 32>>>(out, Unset<>());
    out.at(3);
}

// The first read is still named after a kernel and a copy have moved the result.
SCENARIO(relayed) {
    Unset<> first, second, third;
    add<<<1, 32>>>(first, Unset<>());
    move<<<1, 32>>>(second, first);
    cudaMemcpy(third + 100, second, 128, cudaMemcpyDeviceToDevice);
    third.at(103);
}

SCENARIO(result_left_behind) {
    Unset<> in, out;
    cudaMemset(in, 0, 16);
    add<<<1, 32>>>(out, in);
    EQUAL(out.at(3), 1);
}

// This is only a warning.
SCENARIO(never_written) {
    Unset<> out;
    move<<<1, 32>>>(out, Unset<>());
    out.at(3);
}

static void add_managed(int written) {
    int *in, *out;
    cudaMallocManaged(&in, 128), cudaMallocHost(&out, 128);
    for (int index = 0; index < written; index++) in[index] = -1;
    add<<<1, 32>>>(out, in);
    cudaFree(in), cudaFreeHost(out);
}

SCENARIO(managed_source) { add_managed(30); }
SCENARIO(managed_source_written) { add_managed(32); }

SCENARIO(managed_sum) {
    int *sum;
    cudaMallocManaged(&sum, 4);
    accumulate<<<1, 1>>>(sum);
    cudaFree(sum);
}

// In PTX, because an optimiser may take the only value that the variable ever gets.
__global__ void copy_if(int *out, int value, bool is_set) {
    asm("{ .reg .b32 x; .reg .pred p; setp.ne.u32 p, %1, 0; @p mov.b32 x, %0; setp.eq.u32 p, x, 7; @p bra done; "
        "red.add.u32 [%2], 1; done: }" ::"r"(value), "r"(int(is_set)), "l"(out)); // copied_or_not:uninitialized
}

SCENARIO(copied_or_not) { copy_if<<<1, 1>>>(Buffer<>(), 7, false); }
SCENARIO(copied) { copy_if<<<1, 1>>>(Buffer<>(), 7, true); }
