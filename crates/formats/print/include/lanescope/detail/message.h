// A message: a format that is known at compile time, and the arguments that go with it.
#pragma once

#include "traits.h"

namespace lanescope::detail {

template <char... C> struct Text {};

// Characters that a constant expression puts together.
template <int Room>
struct Chars {
    char at[Room + 1] = {};
    int size = 0;

    LANESCOPE_FN constexpr void push(char c) { at[size++] = c; }
};

// One argument, in one of the types that printf takes.
union Slot {
    U64 bits;
    Real real;
    String string;
};

template <class Format, class... Types>
struct Message {
    Slot slots[sizeof...(Types) + 1];
};

template <class T> constexpr bool is_message = false;
template <class Format, class... Types> constexpr bool is_message<Message<Format, Types...>> = true;

template <char... A, class... TypesA, char... B, class... TypesB>
LANESCOPE_FN auto operator+(const Message<Text<A...>, TypesA...> &a, const Message<Text<B...>, TypesB...> &b) {
    constexpr int count_a = sizeof...(TypesA), count_b = sizeof...(TypesB);
    Message<Text<A..., B...>, TypesA..., TypesB...> sum = {};
    for (int i = 0; i != count_a; i++) sum.slots[i] = a.slots[i];
    for (int i = 0; i != count_b; i++) sum.slots[count_a + i] = b.slots[i];
    return sum;
}

template <char... C>
LANESCOPE_FN Message<Text<C...>> text() {
    return {};
}

template <class Source, int... I>
LANESCOPE_FN auto text_from(Indices<I...>) {
    [[maybe_unused]] constexpr String literal = Source::get();
    return text<literal[I]...>();
}

// `Source::get()` returns a literal: in C++17, that is how one gets to be a constant in a function.
template <class Source>
LANESCOPE_FN auto text_from(Source) {
    constexpr int length = sizeof(Source::get()) - 1;
    return text_from<Source>(indices<length>());
}

// The lambda only makes room for a class in an expression. It cannot be the source itself: nvcc gives it the execution
// space of the function around it, and lets no function for both sides call one that is for the device alone.
#define LANESCOPE_DETAIL_TEXT(literal)                                                                                 \
    ::lanescope::detail::text_from([] {                                                                                \
        struct LanescopeText {                                                                                         \
            LANESCOPE_FN static constexpr auto &get() { return "" literal; }                                           \
        };                                                                                                             \
        return LanescopeText();                                                                                        \
    }())

// A message of one argument.
template <char... C, class T>
LANESCOPE_FN Message<Text<C...>, T> argument(T value) {
    Message<Text<C...>, T> message = {};
    if constexpr (is_same<T, Real>) message.slots[0].real = value;
    else if constexpr (is_same<T, String>) message.slots[0].string = value ? value : "(null)";
    else if constexpr (is_same<T, Pointer>) message.slots[0].bits = reinterpret_cast<U64>(value);
    else message.slots[0].bits = static_cast<U64>(value);
    return message;
}

template <class T>
LANESCOPE_FN T value_in(Slot slot) {
    if constexpr (is_same<T, Real>) return slot.real;
    else if constexpr (is_same<T, String>) return slot.string;
    else if constexpr (is_same<T, Pointer>) return reinterpret_cast<Pointer>(slot.bits);
    else return static_cast<T>(slot.bits);
}

} // namespace lanescope::detail
