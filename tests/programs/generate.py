"""Prints a CUDA program of random integer functions, which compares their results on the device and on the host.

The functions mix values that are the same in all threads, linear in the thread's index, and arbitrary. All arithmetic
is unsigned or guarded, so the program has no undefined behaviour.
"""

import argparse
from random import Random

PRELUDE = """#include "check.h"

struct Thread { u32 x, y, z, block, size, t; };
constexpr u32 TABLE = 1024, OWN = 4;

template <class T> BOTH T quotient(T a, T b) { return b == 0 || b == T(-1) ? a : a / b; }
template <class T> BOTH T modulo(T a, T b) { return b == 0 || b == T(-1) ? a : a % b; }

// `table` is shared by all threads and only read. `own[k * size]` belong to this thread.
#define PARAMETERS Thread my, const u32* table, u32* own, u32 a, u32 b, u64 w
using Function = u64 (*)(PARAMETERS);

template <Function function>
__global__ void __launch_bounds__(1024)
run(const u32* global_table, u32* global_own, bool in_shared, u32 seed, u64* out) {
  __shared__ u32 table[TABLE], own[OWN * 1024];
  Thread my = {threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, volume(blockDim), in_block()};
  for (u32 k = my.t; k < TABLE; k += my.size) table[k] = global_table[k];
  for (u32 k = 0; k < OWN; k++) own[k * my.size + my.t] = 0;
  __syncthreads();
  global_own += my.block * my.size * OWN;
  out[in_grid()] = in_shared ? function(my, table, own + my.t, in_grid(), seed, my.x)
                             : function(my, global_table, global_own + my.t, my.x, seed, seed);
}

template <Function function>
void check(const char* name) {
  static u32 *table = managed<u32>(TABLE), *own = managed<u32>(2 * OWN * 1024), host_own[OWN * 1024];
  static u64* out = managed<u64>(2 * 1024);
  for (u32 k = 0; k < TABLE; k++) table[k] = mix(k) >> k % 32;
  for (dim3 shape : SHAPES) {
    for (bool in_shared : {false, true}) {
      u32 size = volume(shape), seed = in_shared ? mix(size) : 3;
      for (u32 k = 0; k < 2 * OWN * size; k++) own[k] = 0;
      run<function><<<2, shape>>>(table, own, in_shared, seed, out);
      expect(name, out, 2 * size, [&](u32 i) {
        u32 t = i % size;
        Thread my = {t % shape.x, t / shape.x % shape.y, t / shape.x / shape.y, i / size, size, t};
        for (u32 k = 0; k < OWN; k++) host_own[k * size] = 0;
        return function(my, table, host_own, in_shared ? i : my.x, seed, in_shared ? my.x : seed);
      });
    }
  }
}
"""
CONSTANTS = [
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    15,
    16,
    31,
    32,
    33,
    64,
    255,
    256,
    1000,
    2**26,
    2**31 - 9,
    2**31,
    2**32 - 40,
    2**32 - 1,
]
INDICES = ["my.x", "my.x", "my.t", "my.t", "my.y", "my.z", "my.block", "my.size"]
WORDS, WIDES = ["a", "b", "c", "d"], ["w", "v"]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.callable: list[str] = []
        self.counters: list[str] = []

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def fill(self, depth: int, *templates: str) -> str:
        """One of the templates, with $ for a word, # for a wide value, ? for a condition and @ for a constant."""
        holes = {"$": self.word, "#": self.wide, "?": self.condition, "@": self.constant}
        text = "".join(holes[c](depth - 1) if c in holes else c for c in self.pick(*templates))
        return text.replace("THEN", "?")

    def constant(self, _: int) -> str:
        return f"{self.random.choice(CONSTANTS)}u"

    def word(self, depth: int) -> str:
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(*WORDS, *INDICES, *self.counters, self.constant(0), self.constant(0))
        linear = [
            "($ + $)",
            "($ - $)",
            "($ + @)",
            "(@ - $)",
            "($ * @)",
            "($ & @)",
            "($ | @)",
            "($ ^ @)",
            "(~$)",
            "u32(#)",
        ]
        shifts = ["($ << @ % 32)", "($ >> @ % 32)", "u32(int($) >> @ % 32)", "($ << $ % 32)", "($ >> $ % 32)"]
        general = ["($ * $)", "($ & $)", "($ | $)", "($ ^ $)", "min($, $)", "u32(max(int($), int($)))", "u32(# >> 32)"]
        narrow = ["u32(short($))", "u32((unsigned char)$)", "u32((signed char)$)", "u32((unsigned short)$)"]
        division = [
            "quotient($, @)",
            "modulo($, @)",
            "modulo($, $)",
            "u32(quotient<int>($, $))",
            "u32(modulo<int>($, @))",
        ]
        others = [
            "(? THEN $ : $)",
            "u32(?)",
            "table[$ % TABLE]",
            "table[$ % TABLE]",
            "own[$ % OWN * my.size]",
            "local[$ % 4]",
        ]
        return self.fill(depth, *linear, *linear, *shifts, *general, *narrow, *division, *others)

    def wide(self, depth: int) -> str:
        if depth <= 0:
            return self.fill(0, *WIDES, "u64($)", "u64(int($))")
        widening = ["u64($)", "u64(int($))", "(u64($) * @)", "u64((long long)int($) * int($))", "(u64($) << 32 | $)"]
        shifts = ["(# << @ % 64)", "(# >> @ % 64)", "u64((long long)# >> $ % 64)"]
        others = ["(# + #)", "(# - #)", "(# * #)", "(# ^ #)", "(# & #)", "(# + @)", "modulo(#, #)", "(? THEN # : #)"]
        return self.fill(depth, *widening, *shifts, *others)

    def condition(self, depth: int) -> str:
        simple = [
            "($ < @)",
            "($ < $)",
            "($ >= $)",
            "($ == $)",
            "(int($) < int($))",
            "(int($) > int(@))",
            "(($ & @) == 0)",
        ]
        wide = ["(# < #)", "((long long)# <= (long long)#)"]
        return self.fill(depth, *simple, *wide, *(["(? && ?)", "(? || ?)"] if depth > 0 else []))

    def block(self, depth: int) -> str:
        return "{\n" + "\n".join(self.statement(depth - 1) for _ in range(self.random.randint(1, 3))) + "\n}"

    def loop(self, depth: int) -> str:
        counter, start, count = f"n{depth}", self.word(1), self.word(1)
        self.counters.append(counter)
        body = self.block(depth)
        self.counters.pop()
        first = self.pick("0", start)
        return f"for (u32 {counter} = {first}, left = {count} % 5; left--; {counter} += {self.constant(0)}) {body}"

    def statement(self, depth: int) -> str:
        kind = self.random.randrange(12 if depth > 0 else 7)
        if kind < 4:
            assignments = [f"{name} {self.pick('=', '=', '+=', '^=')} $;" for name in WORDS] + [
                f"{name} = #;" for name in WIDES
            ]
            return self.fill(self.random.randint(2, 4), *assignments)
        if kind == 4:
            return self.fill(3, "own[$ % OWN * my.size] = $;", "local[$ % 4] += $;")
        if kind == 5:
            exits = ["if (?) break;", "if (?) continue;"] if self.counters else ["if (? && ?) return w + c;"]
            return self.fill(2, *exits)
        if kind == 6:
            return self.fill(2, *[f"v += {name}(my, table, own, $, $, #);" for name in self.callable], "c = c * 3 + $;")
        if kind < 9:
            return f"if ({self.condition(2)}) {self.block(depth)}" + self.pick("", f" else {self.block(depth)}")
        if kind < 11:
            return self.loop(depth)
        arms = [f"case {n}: {self.block(1)} {self.pick('break;', 'break;', '')}" for n in range(5)]
        return f"switch ({self.word(2)} % 6) {{\n" + "\n".join(arms) + "\n}"

    def function(self, name: str, depth: int) -> str:
        body = "\n".join(self.statement(depth) for _ in range(2 + 2 * depth))
        return (
            f"{self.pick('BOTH', 'OUTLINED')} u64 {name}(PARAMETERS) {{\n"
            f"u32 c = my.t, d = my.y, local[4] = {{a, b, 1, 2}};\nu64 v = my.block;\n{body}\n"
            "return ((((w * 31 + v) * 31 + a) * 31 + b) * 31 + c) * 31 + d + local[a % 4] + own[b % OWN * my.size];\n}"
        )

    def program(self, count: int) -> str:
        helpers, tests = [f"helper{n}" for n in range(4)], [f"test{n}" for n in range(count)]
        functions = [self.function(name, 1) for name in helpers]
        self.callable = helpers
        functions += [self.function(name, self.random.randrange(4)) for name in tests]
        checks = "".join(f'check<{name}>("{name}");\n' for name in tests)
        return "\n\n".join([PRELUDE, *functions, f"int main() {{\n{checks}return verdict();\n}}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--functions", type=int, default=30)
    arguments = parser.parse_args()
    print(Generator(arguments.seed).program(arguments.functions))
