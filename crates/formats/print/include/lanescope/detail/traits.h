// The few type traits that are needed, since run-time compilers have no <type_traits>.
#pragma once

#include "platform.h"

// Named here so that using them does not take their vendors' headers.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __hip_bfloat16;
struct hip_bfloat16;

namespace lanescope::detail {

template <class T> struct Tag {
    using Type = T;
};
template <class T> struct Strip : Tag<T> {};
template <class T> struct Strip<T &> : Strip<T> {};
template <class T> struct Strip<const T> : Tag<T> {};
template <class T> struct Strip<volatile T> : Tag<T> {};
template <class T> struct Strip<const volatile T> : Tag<T> {};
template <class T> using Bare = typename Strip<T>::Type;

template <bool> struct EnableIf {};
template <> struct EnableIf<true> : Tag<int> {};
template <bool condition> using Enable = typename EnableIf<condition>::Type;

template <class T> LANESCOPE_FN const T &any();
template <class...> using Void = void;
template <class> constexpr bool never = false;
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Choices> constexpr bool is_one_of = (is_same<T, Choices> || ...);

template <class T> constexpr bool is_pointer = is_same<T, decltype(nullptr)>;
template <class T> constexpr bool is_pointer<T *> = true;
template <class T> constexpr bool is_array = false;
template <class T, auto N> constexpr bool is_array<T[N]> = true;
template <class T> constexpr bool is_class = __is_class(T) || __is_union(T);

#if defined(__cpp_char8_t)
using Char8 = char8_t;
#else
using Char8 = unsigned char;
#endif
// Of up to 64 bits.
template <class T>
constexpr bool is_integer = is_one_of<T, bool, char, signed char, unsigned char, Char8, wchar_t, char16_t, char32_t,
                                      short, unsigned short, int, unsigned, long, unsigned long, I64, U64>;

#if defined(__SIZEOF_INT128__) && !defined(LANESCOPE_DETAIL_ASCEND) &&                                                 \
    (!defined(__CUDACC_RTC__) || defined(__CUDACC_RTC_INT128__))
#define LANESCOPE_DETAIL_INT128
template <class T> constexpr bool is_int128 = is_one_of<T, __int128_t, __uint128_t>;
#else
template <class T> constexpr bool is_int128 = false;
#endif

// Defines whether an expression in `T` is valid.
#define LANESCOPE_DETAIL_TRAIT(name, ...)                                                                              \
    template <class T, class = void> constexpr bool name = false;                                                      \
    template <class T> constexpr bool name<T, Void<decltype(__VA_ARGS__)>> = true

LANESCOPE_FN void take_string(String);
LANESCOPE_DETAIL_TRAIT(converts_to_string, take_string(any<T>()));
LANESCOPE_DETAIL_TRAIT(converts_to_float, static_cast<float>(any<T>()));
LANESCOPE_DETAIL_TRAIT(is_described, lanescope_describe(any<T>()));
LANESCOPE_DETAIL_TRAIT(has_c_str, take_string(any<T>().c_str()));
LANESCOPE_DETAIL_TRAIT(has_subscript, any<T>()[0]);
LANESCOPE_DETAIL_TRAIT(has_x, any<T>().x);
LANESCOPE_DETAIL_TRAIT(has_y, any<T>().y);
LANESCOPE_DETAIL_TRAIT(has_z, any<T>().z);
LANESCOPE_DETAIL_TRAIT(has_w, any<T>().w);
// Such as an atomic, or HIP's `threadIdx.x`.
LANESCOPE_DETAIL_TRAIT(stands_for_integer, Enable<is_integer<decltype(+any<T>())>>());
#undef LANESCOPE_DETAIL_TRAIT

template <class T> constexpr bool is_string = converts_to_string<T> && !is_class<T> && !is_same<T, decltype(nullptr)>;
template <class T> constexpr bool is_half = is_same<T, ::__half>;
#if defined(LANESCOPE_DETAIL_ASCEND)
template <class T> constexpr bool is_bfloat16 = is_same<T, bfloat16_t>;
#else
template <class T> constexpr bool is_bfloat16 = is_one_of<T, ::__nv_bfloat16, ::__hip_bfloat16, ::hip_bfloat16>;
#endif

// A number with a fraction: a built-in one, or a class of at most two bytes that converts to float.
template <class T>
LANESCOPE_FN constexpr bool is_real() {
    if constexpr (is_half<T> || is_bfloat16<T>) return true;
    else if constexpr (is_class<T>) return sizeof(T) <= 2 && !__is_empty(T) && converts_to_float<T>;
    else return converts_to_float<T> && !is_integer<T> && !is_int128<T> && !__is_enum(T);
}

// Some versions of HIP declare the members of a `__half2` as integers.
template <class T> struct Component : Tag<decltype(any<T>().x)> {};
template <> struct Component<::__half2> : Tag<::__half> {};

// The length of a class that is like `std::array`, or 0.
template <class T, class = void> constexpr int std_array_length = 0;
template <template <class, decltype(sizeof 0)> class Array, class T, decltype(sizeof 0) N>
constexpr int std_array_length<Array<T, N>, Void<typename Array<T, N>::const_iterator>> =
    sizeof(Array<T, N>) == N * sizeof(T) ? static_cast<int>(N) : 0;

// How many of x, y, z and w a class has, if it has nothing else.
template <class T>
LANESCOPE_FN constexpr int vector_length() {
    constexpr int length = !has_x<T> ? 0 : !has_y<T> ? 1 : !has_z<T> ? 2 : !has_w<T> ? 3 : 4;
    if constexpr (length == 0) return 0;
    else return __is_empty(T) || sizeof(T) == length * sizeof(any<T>().x) ? length : 0;
}

template <class... T> constexpr bool needs_reference = ((is_class<T> || (is_array<T> && !is_string<T>)) || ...);

template <int... I> struct Indices {};

template <int... A, int... B>
LANESCOPE_FN constexpr Indices<A..., (static_cast<int>(sizeof...(A)) + B)...> follow(Indices<A...>, Indices<B...>) {
    return {};
}

// 0 to N - 1.
template <int N>
LANESCOPE_FN constexpr auto indices() {
    if constexpr (N == 0) return Indices<>();
    else if constexpr (N == 1) return Indices<0>();
    else return follow(indices<N / 2>(), indices<N - N / 2>());
}

} // namespace lanescope::detail
