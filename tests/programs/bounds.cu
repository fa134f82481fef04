// An access one element past either end faults, whatever its size, pattern and mask. A GPU does not promise this.
#include "patterns.h"

template <class T>
struct Overruns {
  static bool faults(Spread spread, u32 shift, bool in_shared, bool writes) {
    size_t bytes = (spread.greatest - spread.least + 1) * sizeof(T);
    T* array = in_shared ? nullptr : (T*)managed<char>(bytes);
    exchange<<<1, spread.threads, bytes>>>(spread, shift, array, managed<T>(spread.threads), !writes, writes);
    cudaError_t error = cudaDeviceSynchronize();
    require(cudaDeviceReset(), "cudaDeviceReset");
    cudaGetLastError();
    return error == cudaErrorIllegalAddress;
  }

  static void run(const char* name) {
    u32 turn = 0;
    for_each_spread([&](Spread spread) {
      u32 dice = mix(turn++ + sizeof(T) * 1000);
      bool in_shared = dice & 1, writes = dice & 2;
      for (int error : {-1, 0, 1}) {
        if (faults(spread, error - spread.least, in_shared, writes) == (error != 0)) continue;
        printf("%s: pattern %u, mask %u, %u threads, off by %d, shared %d, writes %d\n", name, spread.pattern,
               spread.mask, spread.threads, error, in_shared, writes);
        mismatches++;
      }
    });
  }
};

int main() {
  for_each_unit<Overruns>();
  return verdict();
}
