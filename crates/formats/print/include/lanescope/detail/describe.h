// From a value to a message: its type gives the format.
#pragma once

#include "message.h"

namespace lanescope::detail {

constexpr int max_array_length = 64;

template <class T>
LANESCOPE_FN auto describe(const T &value);

template <class... T>
LANESCOPE_FN auto all(const T &...values) {
    return (text<>() + ... + describe(values));
}

// Halves are read by their bits, since projects often turn their conversions off.
template <class T>
LANESCOPE_FN Real to_real(const T &value) {
    if constexpr (is_half<Bare<T>> || is_bfloat16<Bare<T>>) {
        const auto *bytes = reinterpret_cast<const volatile unsigned char *>(&value);
        const unsigned bits = bytes[0] | static_cast<unsigned>(bytes[1]) << 8, magnitude = bits & 0x7fff;
        union {
            unsigned bits;
            float value;
        } wide = {bits << 16};
        if constexpr (is_half<Bare<T>>) {
            wide.bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
            if (magnitude < 0x400) wide.value = static_cast<float>(static_cast<int>(magnitude)) / (1 << 24);
            wide.bits |= bits >> 15 << 31;
        }
        return static_cast<Real>(wide.value);
    } else if constexpr (sizeof(T) < 4) {
        return static_cast<Real>(static_cast<float>(value));
    } else {
        return static_cast<Real>(value);
    }
}

template <int... I>
LANESCOPE_FN String one_character(unsigned char c, Indices<I...>) {
    static constexpr LANESCOPE_DETAIL_GLOBAL char strings[][2] = {{static_cast<char>(I), '\0'}...};
    return strings[c];
}

// The argument of a `%c`, which on Ascend becomes a `%s`.
template <char... C, class T>
LANESCOPE_FN auto character(T c) {
    if constexpr (is_ascend)
        return argument<C...>(one_character(static_cast<unsigned char>(c), indices<256 * (sizeof(T) > 0)>()));
    else return argument<C...>(static_cast<int>(static_cast<unsigned char>(c)));
}

template <class T>
LANESCOPE_FN auto integer(T value) {
    constexpr bool is_signed = static_cast<T>(-1) < static_cast<T>(1);
    if constexpr (sizeof(T) <= 4 && is_signed) return argument<'%', 'd'>(static_cast<int>(value));
    else if constexpr (sizeof(T) <= 4) return argument<'%', 'u'>(static_cast<unsigned>(value));
    else if constexpr (sizeof(T) <= 8 && is_signed) return argument<'%', 'l', 'l', 'd'>(static_cast<I64>(value));
    else if constexpr (sizeof(T) <= 8) return argument<'%', 'l', 'l', 'u'>(static_cast<U64>(value));
#if defined(LANESCOPE_DETAIL_INT128)
    else {
        // Three parts of up to 19 digits. With a precision of 0, a part that is 0 prints nothing.
        const bool is_negative = value < 1 && value != 0;
        const __uint128_t bits = static_cast<__uint128_t>(value), magnitude = is_negative ? -bits : bits;
        const U64 base = 10'000'000'000'000'000'000u;
        const auto part = [](__uint128_t above, U64 digits, int least) {
            return argument<'%', '.', '*'>(above ? 19 : least) + argument<'l', 'l', 'u'>(digits);
        };
        const __uint128_t upper = magnitude / base;
        return argument<'%', 's'>(is_negative ? String("-") : String("")) + part(0, static_cast<U64>(upper / base), 0) +
               part(upper / base, static_cast<U64>(upper % base), 0) +
               part(upper, static_cast<U64>(magnitude % base), 1);
    }
#endif
}

template <char open, char close, class First, class... T>
LANESCOPE_FN auto list(const First &first, const T &...rest) {
    return ((text<open>() + describe(first)) + ... + (text<',', ' '>() + describe(rest))) + text<close>();
}

template <char open, char close, class Array, int... I>
LANESCOPE_FN auto elements(const Array &array, Indices<I...>) {
    return list<open, close>(array[I]...);
}

template <int length, class T>
LANESCOPE_FN auto array(const T *first) {
    static_assert(length <= max_array_length, "lanescope: an array of over 64 elements is for lanescope::dump");
    return elements<'[', ']'>(first, indices<(length <= max_array_length ? length : 1)>());
}

template <class T>
LANESCOPE_FN auto vector(const T &v) {
    constexpr int length = vector_length<Bare<T>>();
    if constexpr (is_same<Bare<T>, ::__half2>)
        return elements<'(', ')'>(reinterpret_cast<const volatile typename Component<Bare<T>>::Type *>(&v),
                                  Indices<0, 1>());
    else if constexpr (length == 1) return list<'(', ')'>(v.x);
    else if constexpr (length == 2) return list<'(', ')'>(v.x, v.y);
    else if constexpr (length == 3) return list<'(', ')'>(v.x, v.y, v.z);
    else return list<'(', ')'>(v.x, v.y, v.z, v.w);
}

// nvcc would warn of a host function here, even where only the host calls this.
#if defined(__NVCC__)
#pragma nv_exec_check_disable
#endif
template <class T>
LANESCOPE_FN String c_str(const T &value) {
    return value.c_str();
}

template <class T>
LANESCOPE_FN auto describe(const T &value) {
    using Type = Bare<T>;
    if constexpr (is_message<Type>) return value;
    else if constexpr (is_described<T>) return describe(lanescope_describe(value));
    else if constexpr (is_same<Type, bool>) return argument<'%', 's'>(value ? String("true") : String("false"));
    else if constexpr (is_same<Type, char>) return character<'%', 'c'>(value);
    else if constexpr (is_integer<Type> || is_int128<Type>) return integer(value);
    else if constexpr (__is_enum(Type)) return integer(static_cast<__underlying_type(Type)>(value));
    else if constexpr (is_string<T>) return argument<'%', 's'>(String(value));
    else if constexpr (is_pointer<Type>) return argument<'0', 'x', '%', 'l', 'l', 'x'>(reinterpret_cast<U64>(value));
    else if constexpr (is_array<Type>) return array<sizeof value / sizeof value[0]>(value);
    else if constexpr (is_real<Type>() && sizeof(T) <= 4) return argument<'%', 'g'>(to_real(value));
    else if constexpr (is_real<Type>()) return argument<'%', 'l', 'g'>(to_real(value));
    else if constexpr (!is_class<Type> && has_subscript<Type>)
        return elements<'(', ')'>(value, indices<sizeof value / sizeof value[0]>());
    else if constexpr (vector_length<Type>() > 0) return vector(value);
    else if constexpr (std_array_length<Type> > 0)
        return array<std_array_length<Type>>(reinterpret_cast<const typename Type::value_type *>(&value));
    else if constexpr (has_c_str<Type>) return argument<'%', 's'>(c_str(value));
    else if constexpr (stands_for_integer<Type>) return integer(+value);
    else {
        static_assert(never<T>, "lanescope: this type does not print; define lanescope_describe(const T &) beside it");
        return text<>();
    }
}

} // namespace lanescope::detail
