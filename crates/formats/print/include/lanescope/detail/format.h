// Reads printf's formats at compile time, and respells them for the vendor.
#pragma once

#include "message.h"

namespace lanescope::detail {

enum class Purpose { print, assertion };

LANESCOPE_FN constexpr bool is_in(char c, String choices) {
    while (*choices && *choices != c) choices++;
    return *choices != '\0';
}

// One conversion: `%`, then flags, width and precision up to `length`, then a length, then its letter.
struct Specifier {
    int length, letter;
    int stars;
    // Of an integer.
    int bits;
    bool has_precision;
};

LANESCOPE_FN constexpr Specifier specifier_at(const char *format, int percent) {
    Specifier found = {};
    int at = percent + 1;
    while (is_in(format[at], "-+ #0")) at++;
    for (int part = 0; part < 2; part++) {
        if (part == 1 && !(found.has_precision = format[at] == '.')) break;
        at += part;
        if (format[at] == '*') found.stars++, at++;
        else
            while (is_in(format[at], "0123456789")) at++;
    }
    found.length = at;
    const char length = is_in(format[at], "hlLjzt") ? format[at++] : '\0';
    const bool is_doubled = is_in(length, "hl") && format[at] == length;
    found.letter = at + is_doubled;
    found.bits = length == 'h'                  ? (is_doubled ? 8 : 16)
                 : length == 'l' && !is_doubled ? 8 * sizeof(long)
                 : length                       ? 64
                                                : 32;
    return found;
}

// Integers get no length but `ll`, since they are narrowed beforehand. Ascend's reader knows only bare letters, and
// few. A failed assertion gets enough digits to tell any two floats, `%g`, or doubles, `%lg`, apart.
template <Purpose purpose, char... C>
LANESCOPE_FN constexpr auto respell(Text<C...>) {
    const char format[] = {C..., '\0'};
    Chars<2 * sizeof...(C)> out;
    for (int at = 0; format[at]; at++) {
        out.push(format[at]);
        if (format[at] != '%') continue;
        const Specifier specifier = specifier_at(format, at);
        const char letter = format[specifier.letter];
        while (!is_ascend && ++at < specifier.length) out.push(format[at]);
        if (purpose == Purpose::assertion && letter == 'g' && !is_ascend) {
            for (String digits = specifier.bits == 32 ? String(".9") : String(".17"); *digits;) out.push(*digits++);
        } else if (specifier.bits == 64 && is_in(letter, "diouxX")) {
            out.push('l'), out.push('l');
        }
        out.push(!is_ascend ? letter : letter == 'c' ? 's' : is_in(letter, "eEgGaA") ? 'f' : letter);
        at = specifier.letter;
    }
    return out;
}

template <Purpose purpose, class Format, int... I>
LANESCOPE_FN constexpr auto respelled(Indices<I...>) {
    [[maybe_unused]] constexpr auto chars = respell<purpose>(Format());
    return Text<chars.at[I]...>();
}

// The format that the vendor is given.
template <Purpose purpose, class Format>
using Respelled = decltype(respelled<purpose, Format>(indices<respell<purpose>(Format()).size>()));

} // namespace lanescope::detail
