#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <unistd.h>

#include <cuda/atomic>

#include "buffer.h"

__global__ void mirror(int *out, bool first_barrier, bool second_barrier) {
    __shared__ int tile[512];
    for (int round = 0; round < 2; round++) {
        tile[threadIdx.x] = round; // read_too_early:race written_too_early:race
        if (first_barrier) __syncthreads();
        out[blockIdx.x * 512 + threadIdx.x] += tile[511 - threadIdx.x]; // read_too_early:race written_too_early:race
        if (second_barrier) __syncthreads();
    }
}

SCENARIO(read_too_early) { mirror<<<2, 512>>>(Buffer<>(), false, true); }
SCENARIO(written_too_early) { mirror<<<2, 512>>>(Buffer<>(), true, false); }
SCENARIO(both_barriers) { mirror<<<2, 512>>>(Buffer<>(), true, true); }

__global__ void swap_lanes(int *out, unsigned lanes, int distance) {
    __shared__ volatile int slots[64];
    int t = threadIdx.x;
    slots[t] = t; // lockstep:race beyond_the_mask:race beyond_the_warp:race
    if (lanes) __syncwarp(lanes << (t % 32 / __popc(lanes) * __popc(lanes)));
    out[t] = slots[t ^ distance]; // lockstep:race beyond_the_mask:race beyond_the_warp:race
}

SCENARIO(lockstep) { swap_lanes<<<1, 64>>>(Buffer<>(), 0, 1); }
SCENARIO(within_the_warp) { swap_lanes<<<1, 64>>>(Buffer<>(), ~0u, 16); }
SCENARIO(beyond_the_warp) { swap_lanes<<<1, 64>>>(Buffer<>(), ~0u, 32); }
SCENARIO(within_the_mask) { swap_lanes<<<1, 64>>>(Buffer<>(), 0xff, 4); }
SCENARIO(beyond_the_mask) { swap_lanes<<<1, 64>>>(Buffer<>(), 0xff, 8); }

__global__ void bytes(char *text, int shift) {
    text[threadIdx.x] = 1;                         // neighbouring_byte:race
    text[64 + threadIdx.x] = ((volatile char *)text)[threadIdx.x ^ shift]; // neighbouring_byte:race
}

SCENARIO(own_byte) { bytes<<<1, 64>>>(Buffer<char>(), 0); }
SCENARIO(neighbouring_byte) { bytes<<<1, 64>>>(Buffer<char>(), 1); }

__global__ void count(int *total, int way) {
    __shared__ int votes;
    if (threadIdx.x == 0) votes = 0; // cleared_too_late:race
    if (way != 0) __syncthreads();
    atomicAdd(&votes, 1); // cleared_too_late:race
    __syncthreads();
    if (threadIdx.x > 0) return;
    if (way == 1) *total += votes;               // plain_sum:race
    else if (way == 2) atomicAdd_block(total, votes); // narrow_scope:race
    else atomicAdd(total, votes);
}

SCENARIO(cleared_too_late) { count<<<2, 32>>>(Buffer<>(), 0); }
SCENARIO(plain_sum) { count<<<2, 32>>>(Buffer<>(), 1); }
SCENARIO(narrow_scope) { count<<<2, 32>>>(Buffer<>(), 2); }
SCENARIO(atomic_sum) { count<<<2, 32>>>(Buffer<>(), 3); }

__global__ void maximum(int *best) {
    int old = *best, seen;
    do old = atomicCAS(best, seen = old, max(old, int(threadIdx.x + blockIdx.x)));
    while (old != seen);
}

SCENARIO(swap_loop) { maximum<<<3, 64>>>(Buffer<>()); }

// The last block to finish adds up what all have written.
__global__ void gather(int *parts, int *done, int fence) {
    __shared__ bool is_last;
    parts[blockIdx.x * 64 + threadIdx.x] = 1; // no_fence:race block_fence:race
    if (fence == 1) __threadfence_block();
    if (fence == 2) __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && fence == 3) __threadfence();
    if (threadIdx.x == 0) is_last = atomicAdd(done, 1) == gridDim.x - 1;
    __syncthreads();
    for (int block = 0; is_last && block < gridDim.x; block++)
        atomicAdd(done + 1, parts[block * 64 + 63 - threadIdx.x]); // no_fence:race block_fence:race
}

SCENARIO(no_fence) { gather<<<16, 64>>>(Buffer<>(), Buffer<>(), 0); }
SCENARIO(block_fence) { gather<<<16, 64>>>(Buffer<>(), Buffer<>(), 1); }
SCENARIO(fence_in_each_thread) { gather<<<16, 64>>>(Buffer<>(), Buffer<>(), 2); }
SCENARIO(fence_in_one_thread) { gather<<<16, 64>>>(Buffer<>(), Buffer<>(), 3); }

// Each block waits for the one before, so the first one's data must be ordered through all of them.
__global__ void relay(int *data, int *flags, cuda::memory_order store, cuda::memory_order load, int offset) {
    using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
    int block = blockIdx.x + offset;
    if (threadIdx.x == 0 && block > 0)
        while (!Flag(flags[block - 1]).load(load)) {
        }
    __syncthreads();
    data[threadIdx.x ^ block] += 1; // relaxed_store:race relaxed_load:race
    __syncthreads();
    if (threadIdx.x == 0) Flag(flags[block]).store(1, store);
}

static const auto RELEASE = cuda::memory_order_release, ACQUIRE = cuda::memory_order_acquire;
SCENARIO(release_and_acquire) { relay<<<40, 64>>>(Buffer<>(), Buffer<>(), RELEASE, ACQUIRE, 0); }
SCENARIO(relaxed_store) { relay<<<4, 64>>>(Buffer<>(), Buffer<>(), cuda::memory_order_relaxed, ACQUIRE, 0); }
SCENARIO(relaxed_load) { relay<<<4, 64>>>(Buffer<>(), Buffer<>(), RELEASE, cuda::memory_order_relaxed, 0); }

__global__ void locked(int *state, bool fences) {
    while (atomicCAS(state, 0, 1)) {
    }
    if (fences) __threadfence();
    state[1] += 1; // lock_without_fences:race
    if (fences) __threadfence();
    atomicExch(state, 0);
}

SCENARIO(lock) { locked<<<20, 70>>>(Buffer<>(), true); }
SCENARIO(lock_without_fences) { locked<<<2, 2>>>(Buffer<>(), false); }

__global__ void hand_over(int *out, bool is_late) {
    __shared__ int slots[32];
    if (threadIdx.x < 32) {
        if (!is_late) slots[threadIdx.x] = 1;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
        if (is_late) slots[threadIdx.x] = 2; // written_after_arriving:race
    } else if (threadIdx.x < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[threadIdx.x] = slots[63 - threadIdx.x]; // written_after_arriving:race
    }
}

SCENARIO(named_barrier) { hand_over<<<1, 96>>>(Buffer<>(), false); }
SCENARIO(written_after_arriving) { hand_over<<<1, 96>>>(Buffer<>(), true); }

__global__ void stage(const int *in, int *out, int pending, int distance) {
    __shared__ int tiles[2][64];
    for (int tile = 0; tile < 2; tile++) {
        __pipeline_memcpy_async(&tiles[tile][threadIdx.x], in + threadIdx.x, 4); // in_flight:race others_copy:race
        __pipeline_commit();
    }
    if (pending) __pipeline_wait_prior(1);
    else __pipeline_wait_prior(0);
    out[blockIdx.x * 64 + threadIdx.x] = tiles[1][threadIdx.x ^ distance]; // in_flight:race others_copy:race
}

SCENARIO(in_flight) { stage<<<2, 64>>>(Buffer<>(), Buffer<>(), 1, 0); }
SCENARIO(own_copy) { stage<<<2, 64>>>(Buffer<>(), Buffer<>(), 0, 0); }
SCENARIO(others_copy) { stage<<<2, 64>>>(Buffer<>(), Buffer<>(), 0, 1); }

__global__ void produce(int *values) {
    values[threadIdx.x] = 1; // two_streams:race copy_in_other_stream:race non_blocking:race
}

__global__ void consume(const int *values, int *out) {
    out[threadIdx.x] = values[threadIdx.x]; // two_streams:race non_blocking:race
}

struct Streams {
    Buffer<> values, out;
    cudaStream_t first, second;
    cudaEvent_t event;
    explicit Streams(unsigned flags = 0) {
        cudaStreamCreateWithFlags(&first, flags), cudaStreamCreateWithFlags(&second, flags), cudaEventCreate(&event);
        produce<<<1, 32, 0, first>>>(values);
        cudaEventRecord(event, first);
    }
    void use(cudaStream_t stream) { consume<<<1, 32, 0, stream>>>(values, out); }
};

SCENARIO(two_streams) { Streams s; s.use(s.second); }
SCENARIO(default_stream) { Streams s; s.use(0); }
SCENARIO(non_blocking) { Streams s(cudaStreamNonBlocking); s.use(0); }
SCENARIO(event_wait) { Streams s; cudaStreamWaitEvent(s.second, s.event), s.use(s.second); }
SCENARIO(host_wait) { Streams s; cudaStreamSynchronize(s.first), s.use(s.second); }

SCENARIO(host_polls) {
    Streams s;
    while (cudaEventQuery(s.event)) {
    }
    s.use(s.second);
}

SCENARIO(copy_in_other_stream) {
    Streams s;
    cudaMemcpyAsync(s.out, s.values, 128, cudaMemcpyDeviceToDevice, s.second); // copy_in_other_stream:race
}

SCENARIO(flags_between_streams) {
    Streams s;
    Buffer<> data, flags;
    relay<<<1, 64, 0, s.second>>>(data, flags, RELEASE, ACQUIRE, 1);
    relay<<<1, 64, 0, s.first>>>(data, flags, RELEASE, ACQUIRE, 0);
}

__global__ void agree(int *out, int spread) {
    __shared__ int verdict;
    verdict = threadIdx.x * spread; // lanes_disagree:race warps_agree:race
    asm volatile("" ::: "memory");
    out[threadIdx.x] = verdict;
}

SCENARIO(lanes_agree) { agree<<<1, 32>>>(Buffer<>(), 0); }
SCENARIO(lanes_disagree) { agree<<<1, 32>>>(Buffer<>(), 1); }
SCENARIO(warps_agree) { agree<<<1, 64>>>(Buffer<>(), 0); }

__global__ void vote_between(int *out, bool is_ordered) {
    __shared__ volatile int slots[32];
    int t = threadIdx.x;
    slots[t] = t; // write_vote_read:race
    if (is_ordered) __syncwarp();
    out[t] = __any_sync(~0u, t);
    int other = slots[t ^ 1]; // write_vote_read:race
    slots[t] = __shfl_sync(~0u, other, 3);
}

SCENARIO(write_vote_read) { vote_between<<<1, 32>>>(Buffer<>(), false); }
SCENARIO(read_vote_write) { vote_between<<<1, 32>>>(Buffer<>(), true); }

// An optimised build loads four words at once.
__global__ void three_of_four(int *out, bool has_writer) {
    extern __shared__ __align__(16) int words[];
    if (threadIdx.x < 3) words[threadIdx.x] = 1;
    __syncthreads();
    if (has_writer && threadIdx.x == 40) words[3] = 2;
    out[threadIdx.x] = words[0] + words[1] + words[2];
}

SCENARIO(widened_over_a_write) { three_of_four<<<1, 64, 16>>>(Buffer<>(), true); }
SCENARIO(widened_past_the_end) { three_of_four<<<1, 64, 12>>>(Buffer<>(), false); }

// The writes of warps 2 and 3 must not push that of warp 1 out of their word.
__global__ void byte_flags(char *out, bool has_barrier) {
    __shared__ char flags[4];
    if (threadIdx.x % 32 == 0) flags[threadIdx.x / 32] = threadIdx.x; // one_of_four_bytes:race
    if (has_barrier) __syncthreads();
    else __syncwarp();
    if (threadIdx.x == 96) *out = flags[1]; // one_of_four_bytes:race
}

SCENARIO(one_of_four_bytes) { byte_flags<<<1, 128>>>(Buffer<char>(), false); }
SCENARIO(all_four_bytes) { byte_flags<<<1, 128>>>(Buffer<char>(), true); }

// Every block reads a value and says so. The last overwrites it, though block `silent` has not fenced.
__global__ void many_readers(int *state, int *out, int silent) {
    out[blockIdx.x] = state[1]; // third_of_many_readers:race
    if (blockIdx.x != silent) __threadfence();
    if (atomicAdd(state, 1) == gridDim.x - 1) state[1] = blockIdx.x; // third_of_many_readers:race
}

SCENARIO(third_of_many_readers) { many_readers<<<40, 1>>>(Buffer<>(), Buffer<>(), 2); }
SCENARIO(all_of_many_readers) { many_readers<<<40, 1>>>(Buffer<>(), Buffer<>(), -1); }

__device__ void counter_barrier(int *arrivals, int round, bool polls_by_atomic) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrivals, 1);
        int all = (round + 1) * gridDim.x;
        if (polls_by_atomic) while (atomicAdd(arrivals, 0) < all) {}
        else while (*(volatile int *)arrivals < all) {}
    }
    __syncthreads();
}

// One block in each round adds to the total, but for round `crowded`, in which two do.
__global__ void take_turns(int *state, int way, int crowded) {
    for (int round = 0; round < 12; round++) {
        int turn = (blockIdx.x + round) % gridDim.x;
        if (threadIdx.x == 0 && turn <= (round == crowded))
            state[1] += 1; // between_grid_syncs:race between_volatile_barriers:race between_atomic_barriers:race
        if (way == 0) cooperative_groups::this_grid().sync();
        else counter_barrier(state, round, way == 2);
    }
}

static void turns(int way, int crowded) {
    Buffer<> state;
    void *arguments[] = {&state.data, &way, &crowded};
    OK(cudaLaunchCooperativeKernel(take_turns, 5, 64, arguments));
}

SCENARIO(between_grid_syncs) { turns(0, 9); }
SCENARIO(between_volatile_barriers) { turns(1, 4); }
SCENARIO(between_atomic_barriers) { turns(2, 1); }
SCENARIO(one_in_each_round) { for (int way : {0, 1, 2}) turns(way, -1); }

__global__ void drain(int *state, int jobs, bool is_atomic) {
    for (int job; (job = atomicAdd(state, 1)) < jobs;) {
        if (is_atomic) atomicAdd(state + 1, job);
        else state[1] += job; // queue_of_two:race
    }
}

SCENARIO(queue_of_two) { drain<<<20, 1>>>(Buffer<>(), 2, false); }
SCENARIO(queue_of_atomics) { drain<<<20, 3>>>(Buffer<>(), 200, true); }

__global__ void volatile_tree(volatile int *values, bool has_barrier) {
    for (int distance = 64; distance > 0; distance /= 2) {
        if (threadIdx.x < distance) values[threadIdx.x] += values[threadIdx.x + distance]; // volatile_data:race
        if (has_barrier) __syncthreads();
    }
}

SCENARIO(volatile_data) { volatile_tree<<<1, 128>>>(Buffer<>(), false); }
SCENARIO(volatile_data_with_barriers) { volatile_tree<<<1, 128>>>(Buffer<>(), true); }

__global__ void raise_flag(int *flag, int value, int other) {
    if (blockIdx.x % 2) *flag = value; // two_constants:race
    __syncthreads();
    if (blockIdx.x % 4 == 0) *flag = other; // two_constants:race
}

SCENARIO(one_constant) { raise_flag<<<8, 64>>>(Buffer<>(), 7, 7); }
SCENARIO(two_constants) { raise_flag<<<8, 64>>>(Buffer<>(), 7, 8); }

__global__ void even_lanes(int *out, int period) {
    out[threadIdx.x % 2] = out[32 + threadIdx.x] + threadIdx.x % period; // distant_lanes_disagree:race
}

SCENARIO(distant_lanes_agree) { even_lanes<<<1, 32>>>(Buffer<>(), 2); }
SCENARIO(distant_lanes_disagree) { even_lanes<<<1, 32>>>(Buffer<>(), 4); }

__global__ void append(int *scratch, int *count, bool fences) {
    scratch[threadIdx.x] = threadIdx.x; // shared_counter:race shared_fenced_counter:race
    if (fences) __threadfence();
    scratch[32 + atomicAdd(count, 1)] = 1;
}

static void append_twice(bool fences) {
    Streams s;
    Buffer<> scratch, count;
    for (cudaStream_t stream : {s.first, s.second}) append<<<1, 32, 0, stream>>>(scratch, count, fences);
}

SCENARIO(shared_counter) { append_twice(false); }
SCENARIO(shared_fenced_counter) { append_twice(true); }

__global__ void await(volatile int *flag) { while (!*flag) {} }
__global__ void announce(volatile int *flag) { __threadfence(); *flag = 1; }

// The order that a flag makes reaches the work before its writer and after its reader.
SCENARIO(through_a_waiting_kernel) {
    Buffer<> flag;
    Streams s;
    await<<<1, 1, 0, s.second>>>(flag);
    s.use(s.second);
    announce<<<1, 1, 0, s.first>>>(flag);
}

__global__ void set(int *at) { *at = 1; } // long_ago:race

SCENARIO(long_ago) {
    Buffer<> values(2000);
    cudaStream_t first, second;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    for (int index = 0; index < 2000; index++) set<<<1, 1, 0, first>>>(values + index);
    set<<<1, 1, 0, second>>>(values + 5);
}

__global__ void fetch(cudaTextureObject_t texture, int *out) {
    out[threadIdx.x] = tex1Dfetch<int>(texture, threadIdx.x); // texels_written:race
}

static void fetch_beside(int written) {
    Buffer<> texels, out;
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {texels, cudaCreateChannelDesc<int>(), 512};
    cudaTextureDesc sampler = {};
    cudaTextureObject_t texture;
    cudaStream_t first, second;
    OK(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    fetch<<<1, 32, 0, first>>>(texture, out);
    cudaMemsetAsync(texels + written, 0, 4, second); // texels_written:race
    OK(cudaDestroyTextureObject(texture));
}

SCENARIO(texels_written) { fetch_beside(31); }
SCENARIO(other_texels_written) { fetch_beside(32); }

__global__ void increment(int *values, int wrap) {
    values[(blockIdx.x * 256 + threadIdx.x) % wrap] += 1; // late_in_the_grid:race
}

// Nearly all of the launch runs, and is rolled back, before the race shows.
SCENARIO(late_in_the_grid) {
    Buffer<> values(1 << 17);
    increment<<<512, 256>>>(values, (1 << 17) - 1);
    EQUAL(values.at(0), 2);
    EQUAL(values.at(1), 1);
    EQUAL(values.at((1 << 17) - 2), 1);
}

__global__ void cached(int *values, int distance) {
    values[threadIdx.x] = threadIdx.x; // stale_cache:race
    __syncthreads();
    values[64 + threadIdx.x] = __ldg(values + (threadIdx.x ^ distance)); // stale_cache:race
}

SCENARIO(stale_cache) { cached<<<1, 32>>>(Buffer<>(), 1); }
SCENARIO(cache_of_unwritten_memory) { cached<<<1, 32>>>(Buffer<>(), 32); }

// An atomic that returns the last count has seen all the others, so its thread may reset the counter.
__global__ void reset(unsigned *count, int early) {
    if (atomicInc(count, ~0u) == gridDim.x * blockDim.x - 1 - early) *count = 0; // reset_too_early:race
}

SCENARIO(reset_by_the_last) { reset<<<6, 40>>>(Buffer<unsigned>(), 0); }
SCENARIO(reset_too_early) { reset<<<6, 40>>>(Buffer<unsigned>(), 1); }

__global__ void volatile_update(volatile int *best) {
    if (*best < 100) *best = blockIdx.x; // lost_update:race
}

SCENARIO(lost_update) { volatile_update<<<2, 1>>>(Buffer<>()); }

__global__ void bounded_queue(int *state, int tries, bool by_marks) {
    for (int attempt = 0; attempt < tries; attempt++) {
        if (by_marks ? atomicCAS(state + 2 + attempt, 0, 1) == 0 : atomicAdd(state, 1) < tries)
            state[1] += attempt; // counted_tickets:race marked_jobs:race
    }
}

SCENARIO(counted_tickets) { bounded_queue<<<4, 1>>>(Buffer<>(), 10, false); }
SCENARIO(marked_jobs) { bounded_queue<<<4, 1>>>(Buffer<>(), 10, true); }

__global__ void consume_if_ready(int *flag, const int *values, int *out) {
    if (atomicAdd(flag, 0)) *out = *values;
}

SCENARIO(flag_seen_without_waiting) {
    Buffer<> flag;
    Streams s;
    announce<<<1, 1, 0, s.first>>>(flag);
    usleep(50000);
    consume_if_ready<<<1, 1, 0, s.second>>>(flag, s.values, s.out);
}

__global__ void overwrite(int *value) { *value = 1; } // unrelated_call:race

// lanescope waits for the device to destroy a texture, but CUDA promises no such wait.
SCENARIO(unrelated_call) {
    Buffer<> value, texels;
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {texels, cudaCreateChannelDesc<int>(), 512};
    cudaTextureDesc sampler = {};
    cudaTextureObject_t texture;
    cudaStream_t first, second;
    OK(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreate(&second));
    overwrite<<<1, 1, 0, first>>>(value);
    OK(cudaDestroyTextureObject(texture));
    OK(cudaStreamDestroy(first));
    overwrite<<<1, 1, 0, second>>>(value);
}
