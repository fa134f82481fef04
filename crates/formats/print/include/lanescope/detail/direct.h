// The default transport: one call of the vendor's printf, or of the C library's.
#pragma once

#include "format.h"

namespace lanescope::detail {

// Ascend's own printf starts each call with the block.
LANESCOPE_FN inline auto prefix() {
#if defined(LANESCOPE_DETAIL_ASCEND)
    return text<>();
#elif defined(LANESCOPE_DETAIL_DEVICE)
    const auto triple = [](unsigned x, unsigned y, unsigned z) {
        return argument<'(', '%', 'u'>(x) + argument<',', '%', 'u'>(y) + argument<',', '%', 'u', ')'>(z);
    };
    return LANESCOPE_DETAIL_TEXT("[block ") + triple(blockIdx.x, blockIdx.y, blockIdx.z) +
           LANESCOPE_DETAIL_TEXT(" thread ") + triple(threadIdx.x, threadIdx.y, threadIdx.z) + text<']', ' '>();
#else
    return LANESCOPE_DETAIL_TEXT("[host] ");
#endif
}

// The format has been checked, and the compiler's own check would only repeat an error or distrust the array.
#if defined(__GNUC__) && !defined(__NVCC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat"
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
#pragma GCC diagnostic ignored "-Wformat-security"
#endif

template <Purpose purpose, char... C, class... Types, int... I, class Format>
LANESCOPE_FN void call_printf(Text<C...>, [[maybe_unused]] const Message<Format, Types...> &message, Indices<I...>) {
    static_assert(sizeof...(Types) <= max_arguments,
                  "lanescope: NVIDIA's printf takes 32 arguments; print less in one call, or use the ring");
    // HIP reads the format while it compiles, so it must be a constant of its own.
    static constexpr LANESCOPE_DETAIL_GLOBAL char format[] = {C..., '\0'};
#if defined(LANESCOPE_DETAIL_ASCEND)
    AscendC::printf(format, value_in<Types>(message.slots[I])...);
#elif defined(LANESCOPE_DETAIL_DEVICE)
    ::printf(format, value_in<Types>(message.slots[I])...);
#else
    std::fprintf(purpose == Purpose::print ? stdout : stderr, format, value_in<Types>(message.slots[I])...);
#endif
}

#if defined(__GNUC__) && !defined(__NVCC__)
#pragma GCC diagnostic pop
#endif

template <Purpose purpose, class Format, class... Types>
LANESCOPE_FN void print_directly([[maybe_unused]] const Message<Format, Types...> &message) {
    if constexpr (!is_same<Format, Text<>>) {
        call_printf<purpose>(Respelled<purpose, Format>(), message, indices<sizeof...(Types)>());
    }
}

} // namespace lanescope::detail
