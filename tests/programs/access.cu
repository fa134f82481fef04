// Loads and stores of each size, pattern and mask, in arrays with no byte to spare at either end.
#include <cstring>
#include <vector>

#include "patterns.h"

template <class T>
struct Moves {
  static void run(const char* name) {
    for_each_spread([&](Spread spread) {
      u32 count = spread.greatest - spread.least + 1, threads = spread.threads;
      T *array = managed<T>(count), *own = managed<T>(threads);
      for (u32 i = 0; i < count * sizeof(T); i++) ((uint8_t*)array)[i] = mix(i);
      for (u32 i = 0; i < threads * sizeof(T); i++) ((uint8_t*)own)[i] = mix(~i);

      bool writes = spread.pattern < 7;
      std::vector<T> new_array(array, array + count), new_own(own, own + threads);
      for (u32 t = 0; t < threads; t++) {
        if (!is_active(spread.mask, t, threads)) continue;
        u32 at = element(spread.pattern, t, threads, -spread.least);
        new_own[t] = array[at];
        if (writes) new_array[at] = own[t];
      }

      exchange<<<1, threads>>>(spread, -spread.least, array, own, true, writes);
      finish(name);
      if (memcmp(array, new_array.data(), count * sizeof(T)) || memcmp(own, new_own.data(), threads * sizeof(T))) {
        printf("%s: pattern %u, mask %u, %u threads\n", name, spread.pattern, spread.mask, threads);
        mismatches++;
      }
    });
  }
};

int main() {
  for_each_unit<Moves>();
  return verdict();
}
