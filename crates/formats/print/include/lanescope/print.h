// One print and assert for CUDA, HIP, Ascend C and the host, in C++17.
//
//     lanescope::println("x = ", x, " at ", threadIdx);
//     LANESCOPE_PRINTF("%5.2f\n", x);
//     LANESCOPE_SHOW(a[i] * 2);
//     LANESCOPE_ASSERT_LT(i, count, "in row ", row);
//
// Define any of these before including it:
//
//     LANESCOPE_PRINT_PREFIX   start each call with its block and thread
//     LANESCOPE_PRINT_RING     send device output through a lanescope::Ring
//     LANESCOPE_NO_PRINT       compile all printing and all asserts away
#pragma once

#include "detail/checked.h"
#include "detail/describe.h"
#include "detail/direct.h"
#include "detail/macros.h"
#if defined(LANESCOPE_PRINT_RING) && (defined(LANESCOPE_DETAIL_CUDA) || defined(LANESCOPE_DETAIL_HIP))
#include "detail/ring_writer.h"
#if !defined(LANESCOPE_DETAIL_RTC)
#include "detail/ring_host.h"
#endif
#if defined(LANESCOPE_DETAIL_DEVICE)
#define LANESCOPE_DETAIL_WRITES_RING
#endif
#elif defined(LANESCOPE_PRINT_RING) && defined(LANESCOPE_DETAIL_ASCEND)
#error "lanescope: the ring needs CUDA or HIP"
#endif

// What depends on the macros above is static, so that the files of one program can differ in them.
namespace lanescope {
namespace detail {

#if defined(LANESCOPE_NO_PRINT)
constexpr bool is_enabled = false;
#else
constexpr bool is_enabled = true;
#endif

#if defined(LANESCOPE_PRINT_PREFIX)
constexpr bool prints_have_prefix = true;
#else
constexpr bool prints_have_prefix = false;
#endif

template <Purpose purpose, class Format, class... Types>
LANESCOPE_FN static void emit([[maybe_unused]] const Message<Format, Types...> &message) {
    if constexpr (is_enabled) {
        constexpr bool has_prefix = prints_have_prefix && purpose == Purpose::print;
#if defined(LANESCOPE_DETAIL_WRITES_RING)
        if (ring()) return send<purpose>(*ring(), message);
        constexpr bool needs_ring = sizeof...(Types) + (has_prefix ? 6 : 0) > max_arguments;
#else
        constexpr bool needs_ring = false;
#endif
        if constexpr (needs_ring)
            print_directly<purpose>(
                LANESCOPE_DETAIL_TEXT("lanescope: a call this long needs an open lanescope::Ring\n"));
        else if constexpr (has_prefix) print_directly<purpose>(prefix() + message);
        else print_directly<purpose>(message);
    }
}

template <class Values, class Remark>
LANESCOPE_FN static void fail(Site site, const Values &values, const Remark &remark) {
    const auto line = all(site.file) + text<':'>() + all(site.line) + LANESCOPE_DETAIL_TEXT(": ") + all(site.function) +
                      LANESCOPE_DETAIL_TEXT(": ") + prefix() + LANESCOPE_DETAIL_TEXT("assertion `") +
                      all(site.condition) + LANESCOPE_DETAIL_TEXT("` failed") + values;
    if constexpr (is_same<Remark, Message<Text<>>>) emit<Purpose::assertion>(line + text<'\n'>());
    else emit<Purpose::assertion>(line + text<':', ' '>() + remark + text<'\n'>());
    stop(site);
}

template <class Left, class Right>
LANESCOPE_FN auto versus(const Left &left, const Right &right) {
    return text<' ', '('>() + describe(left) + LANESCOPE_DETAIL_TEXT(" vs ") + describe(right) + text<')'>();
}

// The last argument, a 0, gives an array to the second form.
template <class T, Enable<!needs_reference<T>> = 0>
LANESCOPE_FN static T show(String expression, T value, long) {
    emit<Purpose::print>(describe(expression) + text<' ', '=', ' '>() + describe(value) + text<'\n'>());
    return value;
}

template <class T, Enable<needs_reference<Bare<T>>> = 0>
LANESCOPE_FN static T &&show(String expression, T &&value, int) {
    emit<Purpose::print>(describe(expression) + text<' ', '=', ' '>() + describe(value) + text<'\n'>());
    return static_cast<T &&>(value);
}

} // namespace detail

// Each function of values has two forms. Scalars go by value, since nvcc lets device code take no reference to a
// constant such as `constexpr int N = 4`. With an array or a class among the values, the second form takes over.

// Puts values side by side, to make one value. A user's type prints as what `lanescope_describe(value)` returns, which
// is found by argument-dependent lookup:
//
//     LANESCOPE_FN auto lanescope_describe(const Range &r) { return lanescope::join(r.first, "..", r.last); }
template <class... T, detail::Enable<!detail::needs_reference<T...>> = 0>
LANESCOPE_FN auto join(T... values) {
    return detail::all(values...);
}

template <class First, class... T, detail::Enable<detail::needs_reference<First, T...>> = 0>
LANESCOPE_FN auto join(const First &first, const T &...values) {
    return detail::all(first, values...);
}

// Prints the values side by side. The text of one call is never split.
template <class... T, detail::Enable<!detail::needs_reference<T...>> = 0>
LANESCOPE_FN static void print(T... values) {
    detail::emit<detail::Purpose::print>(detail::all(values...));
}

template <class First, class... T, detail::Enable<detail::needs_reference<First, T...>> = 0>
LANESCOPE_FN static void print(const First &first, const T &...values) {
    detail::emit<detail::Purpose::print>(detail::all(first, values...));
}

// The same, and a newline.
template <class... T, detail::Enable<!detail::needs_reference<T...>> = 0>
LANESCOPE_FN static void println(T... values) {
    lanescope::print(detail::all(values...) + detail::text<'\n'>());
}

template <class First, class... T, detail::Enable<detail::needs_reference<First, T...>> = 0>
LANESCOPE_FN static void println(const First &first, const T &...values) {
    lanescope::print(detail::all(first, values...) + detail::text<'\n'>());
}

// A value that prints as the prefix does: `[block (1,0,0) thread (7,0,0)] `.
LANESCOPE_FN inline auto here() { return detail::prefix(); }

// Dumps the array at `data`, whose shape is `lengths` in C order: as one record through a ring, or else as a line for
// each element.
template <class T, class... Lengths>
LANESCOPE_FN static void dump(detail::String name, const T *data, Lengths... lengths) {
    constexpr int rank = sizeof...(Lengths);
    static_assert(rank >= 1 && rank <= 8, "lanescope::dump takes from 1 to 8 lengths");
    if (!detail::is_enabled) return;
    const detail::U64 shape[] = {(lengths > 0 ? static_cast<detail::U64>(lengths) : 0)...};
    detail::U64 count = 1, index[rank] = {};
    for (detail::U64 length : shape) count *= length;
#if defined(LANESCOPE_DETAIL_WRITES_RING)
    if (detail::ring()) return detail::send_tensor(*detail::ring(), name, data, shape, count);
#endif
    for (detail::U64 at = 0; at < count; at++) {
        const auto element = data[at];
        lanescope::println(name, index, detail::text<' ', '=', ' '>(), element);
        for (int axis = rank - 1; axis >= 0 && ++index[axis] == shape[axis]; axis--) index[axis] = 0;
    }
}

// Records the time: in nanoseconds on NVIDIA and the host, and in the ticks of a steady counter elsewhere.
template <class = void>
LANESCOPE_FN static void timestamp(detail::String label) {
    if (!detail::is_enabled) return;
#if defined(LANESCOPE_DETAIL_WRITES_RING)
    if (detail::ring()) return detail::send_timestamp(*detail::ring(), label, detail::ticks());
#endif
    lanescope::println(label, LANESCOPE_DETAIL_TEXT(" at "), detail::ticks());
}

} // namespace lanescope
