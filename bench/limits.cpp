// What the processor can do at best: three kernels in intrinsics, and copies of the bytes that three others move.
// The sizes are those of bench.cpp.
#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

#ifdef __AVX512F__
#define V(name) _mm512_##name
using Floats = __m512;
static Floats estimate_rsqrt(Floats x) { return _mm512_rsqrt14_ps(x); }
static unsigned at_most(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
#else
#define V(name) _mm256_##name
using Floats = __m256;
static Floats estimate_rsqrt(Floats x) { return _mm256_rsqrt_ps(x); }
static unsigned at_most(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)); }
#endif
constexpr int LANES = sizeof(Floats) / sizeof(float);

static std::vector<float> in(1 << 22), out(1 << 22);

static Floats all(float x) { return V(set1_ps)(x); }

static void nbody() {
#pragma omp parallel for
  for (int i = 0; i < 1 << 16; i += LANES) {
    Floats own[3], sum[3] = {};
    for (int axis = 0; axis < 3; axis++) own[axis] = V(loadu_ps)(&in[(axis << 16) + i]);
    for (int j = 0; j < 1024; j++) {
      Floats dx = all(in[4 * j]) - own[0], dy = all(in[4 * j + 1]) - own[1], dz = all(in[4 * j + 2]) - own[2];
      Floats square = V(fmadd_ps)(dx, dx, V(fmadd_ps)(dy, dy, V(fmadd_ps)(dz, dz, all(0.01f))));
      // One step of Newton's method gives the accuracy of rsqrtf.
      Floats r = estimate_rsqrt(square);
      r *= V(fnmadd_ps)(square * r * r, all(0.5f), all(1.5f));
      Floats pull = all(in[4 * j + 3]) * r * r * r;
      sum[0] += dx * pull, sum[1] += dy * pull, sum[2] += dz * pull;
    }
    for (int axis = 0; axis < 3; axis++) V(storeu_ps)(&out[(axis << 16) + i], sum[axis]);
  }
}

// The kernel's own method: a 16 by 16 tile of the result at a time.
static void sgemm() {
  const int n = 256;
  const float *a = in.data(), *b = a + 4096 * n;
#pragma omp parallel for
  for (int tile = 0; tile < 4096 / 16 * (n / 16); tile++)
    for (int part = 0; part < 16 / LANES * 2; part++) {
      int row = tile / (n / 16) * 16 + part % 2 * 8, column = tile % (n / 16) * 16 + part / 2 * LANES;
      Floats sums[8] = {};
      for (int k = 0; k < n; k++)
        for (int r = 0; r < 8; r++) sums[r] += all(a[(row + r) * n + k]) * V(loadu_ps)(&b[k * n + column]);
      for (int r = 0; r < 8; r++) V(storeu_ps)(&out[(row + r) * n + column], sums[r]);
    }
}

static void mandelbrot() {
  const int width = 256, height = 4096;
#pragma omp parallel for schedule(dynamic, 64)
  for (int i = 0; i < width * height; i += LANES) {
    Floats cx, cy = all(i / width * (2.5f / height) - 1.25f), x = {}, y = {}, counts = {};
    for (int lane = 0; lane < LANES; lane++) cx[lane] = (i % width + lane) * (2.5f / width) - 2;
    for (int n = 0; n < 192 && at_most(V(fmadd_ps)(x, x, y * y), all(4)); n++) {
      counts = V(fmadd_ps)(x, x, y * y) <= all(4) ? counts + all(1) : counts;
      Floats next = V(fmadd_ps)(x, x, V(fnmadd_ps)(y, y, cx));
      y = V(fmadd_ps)(x + x, y, cy), x = next;
    }
    V(storeu_ps)(&out[i], counts);
  }
}

static std::function<void()> copies(int passes, int count) {
  return [=] {
    for (int pass = 0; pass < passes; pass++) {
#pragma omp parallel for
      for (int i = 0; i < count; i += 4096) memcpy(&out[i], &in[i], 4096 * sizeof(float));
    }
  };
}

int main(int, char** arguments) {
  const std::map<std::string, std::function<void()>> jobs = {
      {"nbody", nbody},  {"sgemm", sgemm}, {"mandelbrot", mandelbrot}, {"saxpy", copies(64, 1 << 22)},
      {"stencil", copies(32, 1008 * 4096)}, {"transpose", copies(16, 1008 * 4096)}};
  for (size_t i = 0; i < in.size(); i++) in[i] = i * 2654435761u % 1000 / 1000.f;
  double best = 1e9;
  for (int round = 0; round < 4; round++) {
    double start = omp_get_wtime();
    jobs.at(arguments[1])();
    best = std::min(best, omp_get_wtime() - start);
  }
  printf("%g %f\n", out[5], best);
}
