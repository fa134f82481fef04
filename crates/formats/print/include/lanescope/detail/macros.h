// The macros of <lanescope/print.h>.
#pragma once

// Before C++20, -Wpedantic would otherwise warn of each call that has no optional argument.
#if defined(__GNUC__)
#pragma GCC system_header
#endif

// printf, with a literal format that is checked against the arguments at compile time.
#define LANESCOPE_PRINTF(format, ...)                                                                                  \
    LANESCOPE_DETAIL_IF_ENABLED(                                                                                       \
        ::lanescope::print(::lanescope::detail::checked(LANESCOPE_DETAIL_TEXT(format))(__VA_ARGS__)))

// Prints `expression = value` on a line, and gives the value.
#define LANESCOPE_SHOW(...) ::lanescope::detail::show(#__VA_ARGS__, (__VA_ARGS__), 0)

// Unless the condition holds, prints it with the place, the thread and any further values, and stops the kernel.
#define LANESCOPE_ASSERT(condition, ...)                                                                               \
    LANESCOPE_DETAIL_IF_ENABLED((condition) ? void()                                                                   \
                                            : LANESCOPE_DETAIL_FAIL(#condition, ::lanescope::join(), __VA_ARGS__))

// The same for a comparison, whose operands are evaluated once and printed too.
#define LANESCOPE_ASSERT_EQ(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, ==, b, #a " == " #b, __VA_ARGS__)
#define LANESCOPE_ASSERT_NE(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, !=, b, #a " != " #b, __VA_ARGS__)
#define LANESCOPE_ASSERT_LT(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, <, b, #a " < " #b, __VA_ARGS__)
#define LANESCOPE_ASSERT_LE(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, <=, b, #a " <= " #b, __VA_ARGS__)
#define LANESCOPE_ASSERT_GT(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, >, b, #a " > " #b, __VA_ARGS__)
#define LANESCOPE_ASSERT_GE(a, b, ...) LANESCOPE_DETAIL_COMPARE(a, >=, b, #a " >= " #b, __VA_ARGS__)

// Code that is turned off is still checked, and its variables still count as used.
#define LANESCOPE_DETAIL_IF_ENABLED(...) (::lanescope::detail::is_enabled ? (__VA_ARGS__) : void())

#define LANESCOPE_DETAIL_FAIL(condition, values, ...)                                                                  \
    ::lanescope::detail::fail({condition, __FILE__, __LINE__, __func__}, values, ::lanescope::join(__VA_ARGS__))

#define LANESCOPE_DETAIL_COMPARE(a, is, b, condition, ...)                                                             \
    do {                                                                                                               \
        if (::lanescope::detail::is_enabled) {                                                                         \
            const auto lanescope_a = (a);                                                                              \
            const auto lanescope_b = (b);                                                                              \
            if (!(lanescope_a is lanescope_b))                                                                         \
                LANESCOPE_DETAIL_FAIL(condition, ::lanescope::detail::versus(lanescope_a, lanescope_b), __VA_ARGS__);  \
        }                                                                                                              \
    } while (false)
