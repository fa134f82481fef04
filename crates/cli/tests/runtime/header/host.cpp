#include <array>
#include <string>

#include "values.h"

int main(int count, char **) {
    if (count == 1) return print_values(count), 0;
    lanescope::println(lanescope::here(), std::string("string"), ' ', std::array<bool, 2>{true, false}, ' ', 2.5L);
    LANESCOPE_ASSERT_EQ(0.1 + 0.2, 0.3, "with ", count, " words");
}
