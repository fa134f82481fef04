// The printf whose format is checked against its arguments at compile time.
#pragma once

#include "describe.h"
#include "format.h"

namespace lanescope::detail {

// What a format wants of one argument. The letter is `*` for a width or a precision, and 0 past the last.
struct Want {
    char letter;
    int bits;
};

template <int Room>
struct Wants {
    Want at[Room + 1] = {};
    int count = 0;
    bool is_malformed = false;
};

template <int Room, char... C>
LANESCOPE_FN constexpr Wants<Room> wants_of(Text<C...>) {
    const char format[] = {C..., '\0'};
    Wants<Room> wants;
    for (int at = 0; !wants.is_malformed && format[at]; at++) {
        if (format[at] != '%') continue;
        const Specifier specifier = specifier_at(format, at);
        const char letter = format[specifier.letter];
        const bool has_length = specifier.length != specifier.letter;
        wants.is_malformed = letter == '%' ? specifier.letter != at + 1
                                           : !is_in(letter, "diouxXfFeEgGaA") && (has_length || !is_in(letter, "csp"));
        for (int part = 0; letter != '%' && part <= specifier.stars; part++, wants.count++) {
            if (wants.count < Room)
                wants.at[wants.count] = part < specifier.stars ? Want{'*', 32} : Want{letter, specifier.bits};
        }
        at = specifier.letter;
    }
    return wants;
}

// The compiler's note on a failed check names the argument's number, its specifier's letter and its type.
template <int number, char letter, int bits, class T>
LANESCOPE_FN auto printf_argument([[maybe_unused]] T value) {
    constexpr bool is_whole = is_integer<T> || __is_enum(T) || (is_class<T> && !is_real<T>() && stands_for_integer<T>);
    if constexpr (is_in(letter, "diouxXc*")) {
        static_assert(is_whole, "lanescope: the format wants an integer here, and the argument is none");
        static_assert(!is_whole || bits == 64 || sizeof(T) <= 4, "lanescope: a 64-bit argument needs `ll`, as in %lld");
        static_assert(!is_whole || bits < 64 || sizeof(T) == 8,
                      "lanescope: the format wants 64 bits, and the argument has fewer");
        static_assert(!is_ascend || letter != 'o', "lanescope: Ascend cannot print %o");
        if constexpr (!is_whole || (is_ascend && letter == '*')) return text<>();
        else {
            const U64 top = static_cast<U64>(value) << (64 - bits), zero_extended = top >> (64 - bits);
            const I64 sign_extended = static_cast<I64>(top) >> (64 - bits);
            if constexpr (letter == 'c') return character<>(zero_extended);
            else if constexpr (is_in(letter, "di*") && bits == 64) return argument<>(sign_extended);
            else if constexpr (is_in(letter, "di*")) return argument<>(static_cast<int>(sign_extended));
            else if constexpr (bits == 64) return argument<>(zero_extended);
            else return argument<>(static_cast<unsigned>(zero_extended));
        }
    } else if constexpr (letter == 's' && is_string<T>) return argument<>(String(value));
    else if constexpr (letter == 'p' && is_pointer<T>)
        return argument<>(reinterpret_cast<Pointer>(reinterpret_cast<U64>(value)));
    else if constexpr (is_in(letter, "fFeEgGaA") && is_real<T>()) return argument<>(to_real(value));
    else {
        static_assert(letter != 's', "lanescope: %s wants a string, and the argument is none");
        static_assert(letter != 'p', "lanescope: %p wants a pointer, and the argument is none");
        static_assert(!is_in(letter, "fFeEgGaA"),
                      "lanescope: the format wants a floating-point number here, and the argument is none");
        return text<>();
    }
}

template <class Format>
struct Checked {
    template <class... T>
    LANESCOPE_FN auto operator()(T... values) const {
        return apply(indices<sizeof...(T)>(), values...);
    }

    template <int... I, class... T>
    LANESCOPE_FN static auto apply(Indices<I...>, T... values) {
        constexpr int count = sizeof...(T);
        constexpr auto wants = wants_of<count>(Format());
        static_assert(!wants.is_malformed, "lanescope: the format has a specifier that is malformed or not portable");
        static_assert(wants.is_malformed || wants.count <= count, "lanescope: the format wants more arguments");
        static_assert(wants.is_malformed || wants.count >= count,
                      "lanescope: there are more arguments than the format wants");
        if constexpr (wants.is_malformed || wants.count != count) return text<>();
        else return (Message<Format>() + ... + printf_argument<I + 1, wants.at[I].letter, wants.at[I].bits>(values));
    }
};

template <class Format>
LANESCOPE_FN Checked<Format> checked(Message<Format>) {
    return {};
}

} // namespace lanescope::detail
