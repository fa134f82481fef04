// Local arrays, generic pointers, initialisers and the device heap.
#include <cstring>

#include "check.h"

BOTH u64 sort_local_array(u32 i) {
  short keys[19];
  u32 count = 1 + i % 19;
  for (u32 n = 0; n < count; n++) {
    short key = mix(i * 19 + n);
    u32 at = n;
    for (; at > 0 && keys[at - 1] > key; at--) keys[at] = keys[at - 1];
    keys[at] = key;
  }
  u64 hash = 0;
  for (u32 n = 0; n < count; n++) hash = hash * 31 + keys[n];
  return hash;
}

BOTH u64 bytes_and_words(u32 i) {
  alignas(16) unsigned char bytes[48];
  memset(bytes, i, sizeof bytes);
  uint4 words = {i, mix(i), ~i, 7};
  memcpy(bytes + i % 29, &words, 1 + i % 16);
  u64 unaligned;
  memcpy(&unaligned, bytes + i % 31, sizeof unaligned);
  memcpy(&words, bytes + 16, sizeof words);
  return unaligned + words.x + words.w;
}

BOTH u64 large_frame(u32 i) {
  u32 table[600];
  for (u32 n = 0; n < 600; n++) table[n] = n * 7 + i;
  u32 at = i;
  for (int n = 0; n < 9; n++) at = table[at % 600]++;
  return at;
}

__device__ u32 global_cells[2048];
__constant__ u32 primes[5] = {2, 3, 5, 7, 11};

__device__ __noinline__ u32 read(const u32* cell) { return *cell; }
__device__ __noinline__ void bump(u32* cell) { *cell += 100; }

// In one instruction, neighbouring lanes reach different spaces.
__device__ u64 mixed_spaces(u32 i) {
  __shared__ u32 shared_cells[1024];
  u32 local_cell = 1;
  shared_cells[in_block()] = 2, global_cells[i] = 3;
  u32* cells[] = {&local_cell, &shared_cells[in_block()], &global_cells[i], (u32*)&primes[3]};
  bump(cells[mix(i) % 3]);
  u32* chosen = cells[i % 4];
  return read(chosen) * 16 + __isLocal(chosen) + 2 * __isShared(chosen) + 4 * __isGlobal(chosen) +
         8 * __isConstant(chosen);
}

struct Node {
  char letter;
  const Node* next;
  const char* word;
  double weight;
};
__device__ const Node tail = {'t', nullptr, "tail", -0.25};
__device__ const Node middle = {'b', &tail, "second" + 2, 3};
__device__ const Node heads[2] = {{'a', &middle, "first", 1e10}, {'b', &tail, "go", 3}};
__device__ const u32* third_prime = &primes[2];
__device__ short sparse[4][100] = {{1}, {}, {0, -2}};
__managed__ u32 shared_with_host = 40;

__device__ u64 initialisers(u32 i) {
  static const unsigned char digits[] = "0123456789";
  u64 sum = *third_prime + sparse[i % 4][i % 2 ^ 1] + digits[i % 10] + shared_with_host;
  for (const Node* node = &heads[i % 2]; node; node = node->next)
    sum += node->letter + node->word[1] + int(node->weight < 2);
  return sum;
}

u64 initialised(u32 i) {
  return 5 - 2 * (i % 4 == 2) + '0' + i % 10 + 42 + (i % 2 ? 0 : 'a' + 'i') + 'b' + 'o' + 't' + 'a' + 1;
}

__global__ void transpose_vectors(const float4* in, float4* out, u32 width) {
  extern __shared__ float4 tile[];
  tile[threadIdx.y * (width + 1) + threadIdx.x] = __ldg(&in[in_block()]);
  __syncthreads();
  out[in_block()] = tile[threadIdx.x * (width + 1) + threadIdx.y];
}

struct Link {
  Link* next;
  u32 value;
};

__global__ void build_lists(Link** heads) {
  for (u32 i = in_grid(), n = 0; n < i % 6; n++) heads[i] = new Link{heads[i], i + n};
}

// Each thread frees what another allocated, in an earlier launch.
__global__ void consume_lists(Link** heads, u64* sums) {
  u32 i = in_grid();
  for (Link *link = heads[i ^ 65], *next; link; link = next) {
    sums[i ^ 65] += link->value + (size_t)link % 16, next = link->next;
    delete link;
  }
}

// Far more than the heap holds passes through it, and too much at once is refused.
__device__ u64 heap_is_reused(u32 i) {
  u64 sum = malloc(size_t(1) << 40) != nullptr;
  for (u32 n = 0; n < 40; n++) {
    auto* bytes = (volatile unsigned char*)malloc(20000 + i);
    bytes[19999 + i] = n;
    sum += bytes[19999 + i];
    free((void*)bytes);
  }
  free(nullptr);
  return sum;
}

int main() {
  SAME_AS_HOST(sort_local_array);
  SAME_AS_HOST(bytes_and_words);
  SAME_AS_HOST(large_frame);
  for (dim3 shape : SHAPES)
    EXPECT_EACH(mixed_spaces, 2, shape,
                ((i % 4 == 3 ? 7 : i % 4 + 1) + 100 * (mix(i) % 3 == i % 4)) * 16 + (1 << i % 4));
  shared_with_host += 2;
  EXPECT_EACH(initialisers, 2, 50, initialised(i));

  for (u32 width : {16, 23}) {
    float *in = managed<float>(4 * width * width), *out = managed<float>(4 * width * width);
    for (u32 i = 0; i < 4 * width * width; i++) in[i] = i;
    transpose_vectors<<<1, dim3(width, width), width*(width + 1) * 16>>>((float4*)in, (float4*)out, width);
    expect("transpose_vectors", out, 4 * width * width,
           [&](u32 i) { return in[(i / 4 % width * width + i / 4 / width) * 4 + i % 4]; });
  }

  Link** heads = managed<Link*>(256);
  u64* sums = managed<u64>(256);
  build_lists<<<4, 64>>>(heads);
  consume_lists<<<2, 128>>>(heads, sums);
  expect("lists", sums, 256, [](u32 i) { return i % 6 * i + i % 6 * (i % 6 - 1) / 2; });
  EXPECT_EACH(heap_is_reused, 2, 40, 39 * 40 / 2);
  return verdict();
}
