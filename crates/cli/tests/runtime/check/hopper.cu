// Tensor copies, mbarriers, warpgroup products and clusters.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cuda/barrier>
#include <cuda/ptx>
#include <vector>

#include "buffer.h"

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;

template <typename T>
CUtensorMap describe(T *data, CUtensorMapDataType type, uint2 size, uint2 box, CUtensorMapSwizzle swizzle, int error = 0) {
    decltype(&cuTensorMapEncodeTiled) encode;
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault));
    CUtensorMap map;
    cuuint64_t sizes[] = {size.x, size.y}, stride = size.x * sizeof(T);
    cuuint32_t boxes[] = {box.x, box.y}, steps[] = {1, 1};
    EQUAL(encode(&map, type, 2, data, sizes, &stride, boxes, steps, {}, swizzle, {}, {}), error);
    return map;
}

template <typename T, typename Value> void fill(Buffer<T> &buffer, int count, Value value) {
    std::vector<T> values;
    for (int index = 0; index < count; index++) values.push_back(value(index));
    OK(cudaMemcpy(buffer.data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
}

__device__ void await(uint64_t *barrier, int parity) {
    while (!ptx::mbarrier_try_wait_parity(barrier, parity)) { // too_many_bytes:barrier too_many_arrivals:barrier
    }
}

__device__ uint64_t descriptor(const void *tile) { return __cvta_generic_to_shared(tile) >> 4 | 64ull << 32 | 1ull << 62; }

enum Bug { NONE, NO_COPY_WAIT, NO_PRODUCT_WAIT, EARLY_RELEASE, TOO_MANY_BYTES, TOO_MANY_ARRIVALS };
// The last tile hangs over the end.
constexpr int K = 232, TILES = 4, ROWS = 64 + 8;

// Minus the first 64 rows times the last 8. One warp fetches, two stages ahead of the four that multiply.
template <Bug bug> __global__ void multiply(const __grid_constant__ CUtensorMap map, float *out) {
    __shared__ alignas(1024) half tiles[2][ROWS][64];
    __shared__ uint64_t full[2], empty[2];
    if (threadIdx.x < 2) {
        ptx::mbarrier_init(&full[threadIdx.x], 1);
        ptx::mbarrier_init(&empty[threadIdx.x], bug == TOO_MANY_ARRIVALS ? 128 : 1);
    }
    __syncthreads();
    for (int tile = 0; threadIdx.x == 128 && tile < TILES; tile++) {
        await(&empty[tile % 2], tile / 2 % 2 ^ 1); // too_many_arrivals:barrier
        uint32_t bytes = sizeof tiles[0] + 16 * (bug == TOO_MANY_BYTES);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full[tile % 2], bytes);
        int corner[] = {64 * tile, 0};
        ptx::cp_async_bulk_tensor( // no_copy_wait:race early_release:race
            ptx::space_cluster, ptx::space_global, tiles[tile % 2], &map, corner, &full[tile % 2]);
    }
    if (threadIdx.x >= 128) return;
    float d0, d1, d2, d3;
    for (int tile = 0; tile < TILES; tile++) {
        if (bug != NO_COPY_WAIT || tile < TILES - 1) await(&full[tile % 2], tile / 2 % 2); // too_many_bytes:barrier
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        for (int k = 0; k < 64; k += 16) {
            uint64_t a = descriptor(&tiles[tile % 2][0][k]), b = descriptor(&tiles[tile % 2][64][k]);
            asm volatile("{.reg .pred p; setp.ne.b32 p, %6, 0;"
                         "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, p, 1, 1, 0, 0;}"
                         : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
                         : "l"(a), "l"(b), "r"(tile + k) : "memory"); // no_copy_wait:race early_release:race
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (bug == NO_PRODUCT_WAIT && tile == TILES - 1) break;
        if (bug != EARLY_RELEASE) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        if (threadIdx.x == 0) ptx::mbarrier_arrive(&empty[tile % 2]);
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    }
    int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    float *corner = out + row * 8 + column;
    corner[0] = -d0, corner[1] = -d1, corner[64] = -d2, corner[65] = -d3; // no_product_wait:race
}

// How many elements of the product are wrong.
template <Bug bug> int mistakes() {
    Buffer<half> in(ROWS * K);
    Unset<float> out(512);
    auto value = [](int index) { return index * 7919 % 11 - 5; };
    fill(in, ROWS * K, value);
    auto map = describe(in.data, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, {K, ROWS}, {64, ROWS}, CU_TENSOR_MAP_SWIZZLE_128B);
    multiply<bug><<<1, 160>>>(map, out);
    int wrong = 0;
    for (int index = 0; index < 512 && cudaDeviceSynchronize() == cudaSuccess; index++) {
        int sum = 0;
        for (int k = 0; k < K; k++) sum += value(index / 8 * K + k) * value((64 + index % 8) * K + k);
        wrong += out.at(index) != -sum;
    }
    return wrong;
}

SCENARIO(pipeline) { EQUAL(mistakes<NONE>(), 0); }
SCENARIO(no_copy_wait) { TRUE(mistakes<NO_COPY_WAIT>()); }
SCENARIO(no_product_wait) { TRUE(mistakes<NO_PRODUCT_WAIT>()); }
SCENARIO(early_release) { mistakes<EARLY_RELEASE>(); }
SCENARIO(too_many_bytes) { mistakes<TOO_MANY_BYTES>(); }
SCENARIO(too_many_arrivals) { mistakes<TOO_MANY_ARRIVALS>(); }

// Every block adds a tile to the tensor, over its corner, and then all its threads store it in one row.
__global__ void scatter(const __grid_constant__ CUtensorMap map, int *rows, bool waits) {
    __shared__ alignas(128) int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    ptx::fence_proxy_async();
    __syncthreads();
    int corner[] = {4, 1};
    if (threadIdx.x == 0)
        ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &map, corner, tile); // reused:race
    __syncwarp();
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, rows + 32 * blockIdx.x, tile, 128); // reused:race
    ptx::cp_async_bulk_commit_group();
    if (waits) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    __syncthreads();
    *(volatile int *)&tile[threadIdx.x] = -1; // reused:race
}

void expect_scattered(bool waits) {
    Buffer<> tensor;
    Unset<> rows;
    scatter<<<3, 32>>>(describe(tensor.data, CU_TENSOR_MAP_DATA_TYPE_INT32, {8, 3}, {8, 4}, {}), rows, waits);
    for (int index = 0; index < 40; index++) {
        int x = index % 8 - 4, y = index / 8 - 1;
        EQUAL(tensor.at(index), x < 0 || y < 0 || y > 1 ? 0 : 3 * (waits ? 8 * y + x : -1));
    }
    EQUAL(rows.at(70), waits ? 6 : -1);
}

SCENARIO(stores) { expect_scattered(true); }
SCENARIO(reused) { expect_scattered(false); }
SCENARIO(bad_map) { describe(Buffer<>().data, CU_TENSOR_MAP_DATA_TYPE_INT32, {8, 3}, {3, 4}, {}, CUDA_ERROR_INVALID_VALUE); }

// What pixel (2,1) of a 3 by 3 filter sees, from the filter's second place on.
__global__ void gather(const __grid_constant__ CUtensorMap map, int *out) {
    __shared__ alignas(128) int column[16][4];
    __shared__ uint64_t barrier;
    ptx::mbarrier_init(&barrier, 1);
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier, sizeof column);
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {4, 1, -1, 0}], [%2], {2, 1};"
                 :: "l"(__cvta_generic_to_shared(column)), "l"(&map), "l"(__cvta_generic_to_shared(&barrier)) : "memory");
    await(&barrier, 0);
    for (int pixel = 0; pixel < 16; pixel++) out[pixel] = column[pixel][1];
}

// Two images of 5 by 4 pixels with 8 channels, padded by 1, for a convolution with a stride of 2.
SCENARIO(im2col) {
    Buffer<> images, out;
    fill(images, 320, [](int index) { return index; });
    CUtensorMap map;
    cuuint64_t sizes[] = {8, 5, 4, 2}, strides[] = {32, 160, 640};
    cuuint32_t steps[] = {1, 2, 2, 1};
    int corner[] = {-1, -1};
    OK(cuTensorMapEncodeIm2col(
        &map, CU_TENSOR_MAP_DATA_TYPE_INT32, 4, images, sizes, strides, corner, corner, 4, 16, steps, {}, {}, {}, {}));
    gather<<<1, 1>>>(map, out);
    for (int place = 1; place <= 16; place++) {
        int x = place % 3 * 2 - 1 + 2, y = place / 3 % 2 * 2 - 1 + 1, image = place / 6;
        EQUAL(out.at(place - 1), x < 5 && image < 2 ? ((image * 4 + y) * 5 + x) * 8 + 5 : 0);
    }
}

// The owner is the last to exit here, and nothing makes it so.
__global__ void __cluster_dims__(2) peek(int *out) {
    __shared__ int value;
    value = 1;
    cg::this_cluster().sync();
    if (blockIdx.x == 0) *out = *cg::this_cluster().map_shared_rank(&value, 1); // may_depart:invalid-address
}

SCENARIO(may_depart) { peek<<<2, 1>>>(Buffer<>()); }

__global__ void __cluster_dims__(2, 2) rotate(int *out, bool syncs_before, bool syncs_after) {
    __shared__ int values[64];
    auto cluster = cg::this_cluster();
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    cluster.sync();
    values[threadIdx.x] = block; // unwritten_neighbour:race
    if (syncs_before) cluster.sync();
    int *next = cluster.map_shared_rank(values, (cluster.block_rank() + 1) % cluster.num_blocks());
    out[block * 64 + threadIdx.x] = next[63 - threadIdx.x]; // unwritten_neighbour:race departed:invalid-address
    if (syncs_after) cluster.sync();
}

SCENARIO(neighbours) {
    Unset<> out;
    rotate<<<dim3(4, 2), 64>>>(out, true, true);
    int expected[] = {1, 4, 3, 6, 5, 0, 7, 2};
    for (int block = 0; block < 8; block++) EQUAL(out.at(block * 64), expected[block]);
}
SCENARIO(unwritten_neighbour) { rotate<<<dim3(2, 2), 64>>>(Buffer<>(), false, true); }
SCENARIO(departed) { rotate<<<dim3(2, 2), 64>>>(Buffer<>(), true, false); }

// One block fetches for all, and each then passes its rank to the next.
__global__ void broadcast(const int *in, int *out) {
    __shared__ alignas(16) int values[33];
    __shared__ uint64_t barrier;
    auto cluster = cg::this_cluster();
    int rank = cluster.block_rank(), next = (rank + 1) % cluster.num_blocks();
    if (threadIdx.x == 0) {
        ptx::mbarrier_init(&barrier, 1);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier, sizeof values);
    }
    cluster.sync();
    if (threadIdx.x == 0) {
        if (rank == 1) ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, values, in, 128, &barrier, uint16_t(7));
        ptx::st_async(cluster.map_shared_rank(values + 32, next), rank, cluster.map_shared_rank(&barrier, next));
    }
    await(&barrier, 0);
    out[blockIdx.x * 32 + threadIdx.x] = values[threadIdx.x] + 100 * values[32];
    cluster.sync();
}

SCENARIO(multicast) {
    Buffer<> in, out;
    fill(in, 32, [](int index) { return index; });
    cudaLaunchAttribute three = {cudaLaunchAttributeClusterDimension};
    three.val.clusterDim = {3, 1, 1};
    cudaLaunchConfig_t launch = {6, 32, 0, 0, &three, 1};
    OK(cudaLaunchKernelEx(&launch, broadcast, in.data, out.data));
    for (int index = 0; index < 192; index++) EQUAL(out.at(index), index % 32 + (index / 32 + 2) % 3 * 100);
}

// The library's own barrier, with a bulk copy and with a copy that is too small for one.
__global__ void fetch(const int *in, int *out, int absent = 0) {
    __shared__ alignas(16) int values[301];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, block.size() + absent);
    block.sync();
    cuda::memcpy_async(block, values, in, cuda::aligned_size_t<16>(1200), barrier);
    cuda::memcpy_async(block, values + 300, in + 7, cuda::aligned_size_t<4>(4), barrier);
    barrier.arrive_and_wait(); // one_short:barrier
    out[threadIdx.x] = values[299 - threadIdx.x] + values[300];
}

SCENARIO(library_barrier) {
    Buffer<> in, out;
    fill(in, 300, [](int index) { return index; });
    fetch<<<1, 300>>>(in, out);
    for (int index = 0; index < 300; index++) EQUAL(out.at(index), 306 - index);
}

SCENARIO(one_short) { fetch<<<1, 32>>>(Buffer<>(), Buffer<>(), 1); }

// A product carries undefined values along rows, and no further.
__global__ void padded(const double *a, int *out, int rows) {
    double d[2] = {};
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[0]), "+d"(d[1]) : "d"(a[threadIdx.x]), "d"(1.0));
    if (threadIdx.x / 4 < rows) out[int(d[1]) & 1] = 1; // undefined_row:uninitialized
}

void run_padded(int rows) {
    Unset<double> a;
    OK(cudaMemset(a, 0, 6 * sizeof(double)));
    padded<<<1, 32>>>(a, Buffer<>(), rows);
}

SCENARIO(defined_row) { run_padded(1); }
SCENARIO(undefined_row) { run_padded(2); }

__global__ void rounds(int *out, bool waits_twice) {
    __shared__ int values[64];
    __shared__ uint64_t barrier;
    if (threadIdx.x == 0) ptx::mbarrier_init(&barrier, 64);
    __syncthreads();
    for (int round = 0, phase = 0; round < 2; round++) {
        values[threadIdx.x] = round; // next_round:race
        ptx::mbarrier_arrive(&barrier), await(&barrier, phase++ % 2);
        out[threadIdx.x] += values[63 - threadIdx.x]; // next_round:race
        if (waits_twice) ptx::mbarrier_arrive(&barrier), await(&barrier, phase++ % 2);
    }
}

SCENARIO(every_round) { rounds<<<1, 64>>>(Buffer<>(), true); }
SCENARIO(next_round) { rounds<<<1, 64>>>(Buffer<>(), false); }

__global__ void __cluster_dims__(2) announce(const int *in) {
    __shared__ alignas(16) int values[4];
    __shared__ uint64_t barrier;
    ptx::mbarrier_init(&barrier, 1); // unprepared_barrier:race
    if (blockIdx.x == 1)
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, values, in, 16, &barrier, uint16_t(3)); // unprepared_barrier:race
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier, 16);
    await(&barrier, 0);
    cg::this_cluster().sync();
}
SCENARIO(unprepared_barrier) { announce<<<2, 1>>>(Buffer<>()); }

// Both stages of a pipeline use one buffer.
__global__ void overlap(const int *in, int *out, bool is_bulk) {
    __shared__ alignas(16) int values[4];
    __shared__ uint64_t barriers[2];
    for (int stage = 0; stage < 2; stage++) {
        ptx::mbarrier_init(&barriers[stage], 1);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barriers[stage], 16 * is_bulk);
        if (is_bulk) ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, values, in + 4 * stage, 16, &barriers[stage]);
        else __pipeline_memcpy_async(values, in + 4 * stage, 16);
        __pipeline_commit();
    }
    await(&barriers[0], 0);
    __pipeline_wait_prior(1);
    *out = values[1]; // one_buffer:race one_bulk_buffer:race
}
SCENARIO(one_buffer) { overlap<<<1, 1>>>(Buffer<>(), Buffer<>(), false); }
SCENARIO(one_bulk_buffer) { overlap<<<1, 1>>>(Buffer<>(), Buffer<>(), true); }

__global__ void load_tile(const half *in, int stride, float *out) {
    nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 16, 16, 16, half, nvcuda::wmma::row_major> tile;
    nvcuda::wmma::load_matrix_sync(tile, in, stride); // odd_stride:misaligned
    out[threadIdx.x] = tile.x[0];
}
SCENARIO(padded_stride) { load_tile<<<1, 32>>>(Buffer<half>(), 24, Buffer<float>()); }
SCENARIO(odd_stride) { load_tile<<<1, 32>>>(Buffer<half>(), 18, Buffer<float>()); }

__global__ void ship(int *out, bool fences = true) {
    __shared__ __align__(16) int tile[32];
    tile[threadIdx.x] = threadIdx.x; // no_proxy_fence:race
    if (fences) asm volatile("fence.proxy.async;");
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                     ::"l"(out), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory"); // no_proxy_fence:race
}

SCENARIO(no_proxy_fence) { ship<<<1, 32>>>(Buffer<>(), false); }

__global__ void show(const int *values) { printf("%d\n", values[5]); }

SCENARIO(shipped) {
    Unset<> values;
    ship<<<1, 32>>>(values);
    show<<<1, 1>>>(values);
}
