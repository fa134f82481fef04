// Prints one of everything. The same source runs on the host, on the engine and on the stand-in for Ascend.
#include <lanescope/print.h>

namespace shapes {
struct Range {
    int first, last;
};
struct Box {
    Range x, y;
    float weight;
};
enum class Side : signed char { left = -1, right = 1 };
enum Colour { red, green };

LANESCOPE_FN inline auto lanescope_describe(const Range &range) {
    return lanescope::join(range.first, "..", range.last);
}
LANESCOPE_FN inline auto lanescope_describe(const Box &box) {
    return lanescope::join('{', box.x, ' ', box.y, ' ', box.weight, '}');
}
LANESCOPE_FN inline const char *lanescope_describe(Colour colour) { return colour == red ? "red" : "green"; }
} // namespace shapes

struct Pair {
    short x, y;
};

constexpr int limit = 4;

// `one` keeps the compiler from knowing the values.
LANESCOPE_FN inline void print_values(int one) {
    using lanescope::println;
    lanescope::print(one, '\n');
    lanescope::print();
    println();
    println("narrow ", (signed char)(-8 * one), ' ', (unsigned char)(200 * one), ' ', (short)(-1600 * one), ' ',
            u'\xe9');
    println("wide ", -2147483647 - one, ' ', 4000000000u * one, ' ', -6400000000000L * one, ' ', ~0ull * one);
    println("bool ", one > 0, ' ', one < 0, " limit ", limit);
    println("real ", 0.5f * one, ' ', -1e-3 * one);
    const char *nothing = one ? nullptr : "";
    char letters[8] = {'a', (char)('a' + one)};
    println("text 100% %d é ", nothing, ' ', letters, " pointer ", (float *)(0x1000L * one), ' ', nullptr);
    println("enum ", shapes::Side::left, ' ', shapes::green);
    volatile int grid[2][2] = {{one, 2}, {3, 4}};
    println("array ", grid, " vector ", Pair{(short)one, -2});
    println("own ", shapes::Box{{0, one}, {2, 3}, 1.5f});
    LANESCOPE_PRINTF("plain 100%%\n");
    LANESCOPE_PRINTF("%d %u %x %hhd %hu %zu %lld %c %s\n", -one, -one, -one, 200 * one, -one, sizeof one, -1LL * one,
                     'z', "end");
    LANESCOPE_PRINTF("[%5d|%-*.*f|%e|%p]\n", limit, 7, 2, 2.5 * one, 8.0f, (void *)(16L * one));
    const int doubled = 2 * LANESCOPE_SHOW(one + 2);
    LANESCOPE_SHOW(grid[doubled / 6]);
    LANESCOPE_SHOW(shapes::Range{1, doubled});
    const float cells[] = {1.0f * one, 2, 3, 4};
    lanescope::dump("cells", cells, 2, 2);
    int evaluations = 0;
    LANESCOPE_ASSERT(one == 1);
    LANESCOPE_ASSERT_LT(evaluations++, limit, "never printed ", evaluations++);
    LANESCOPE_SHOW(evaluations);
}
