#include "../values.h"

int main(int count, char **) {
    print_values(count);
    lanescope::println(half(0.25f), ' ', bfloat16_t{0x3fc0});
    lanescope::timestamp("end");
    LANESCOPE_ASSERT_GT(count, 1);
    return 1;
}
