// A stand-in for Ascend C. Its printf fills one core's block of a debug area, in the vendor's layout.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <type_traits>

#define __aicore__
#define __gm__

using half = _Float16;
struct bfloat16_t {
    uint16_t bits;
};

namespace stand_in {

inline std::string ring;

template <class... T>
std::string bytes(T... values) {
    return (std::string(reinterpret_cast<const char *>(&values), sizeof values) + ...);
}

template <class... Arguments>
void record(const std::string &format, Arguments... arguments) {
    std::string slots, strings = format + '\0';
    const auto add = [&](auto value) {
        using T = decltype(value);
        static_assert(!std::is_same_v<T, double>, "the device has no double");
        if constexpr (std::is_same_v<T, const char *>) {
            slots += bytes(uint64_t(8 * sizeof...(arguments) - slots.size() + strings.size()));
            strings += std::string(value) + '\0';
        } else if constexpr (std::is_same_v<T, float>) slots += bytes(value, 0);
        else slots += bytes(uint64_t(value));
    };
    (add(arguments), ...);
    std::string body = bytes(0, 0, uint64_t(8 + slots.size())) + slots + strings;
    body.resize((body.size() + 7) / 8 * 8 + 8);
    ring += bytes(1, int(body.size())) + body;
}

// Writes the block to standard output, and exits.
[[noreturn]] inline void finish() {
    const int size = 32 << 10;
    const uint64_t zero = 0, written = ring.size();
    ring.resize(size - 104);
    const std::string head = bytes(size, 0, 1, size - 104, uint16_t(0xae86), uint16_t(1)) + std::string(36, '\0');
    const std::string block = head + bytes(9, 16, zero, zero) + ring + bytes(8, 16, written, zero);
    std::fwrite(block.data(), 1, block.size(), stdout);
    std::exit(0);
}

} // namespace stand_in

namespace AscendC {

template <class... Arguments>
void printf(const char *format, Arguments... arguments) {
    stand_in::record(std::string("[AIV Block %u/%u] ") + format, 0, 1, arguments...);
}

inline int64_t GetSystemCycle() { return 1000; }
inline void Trap() { stand_in::finish(); }

} // namespace AscendC
