// The device's side of the ring.
#pragma once

#include "format.h"
#include "ring_layout.h"

#if defined(LANESCOPE_DETAIL_DEVICE)
namespace lanescope::detail {

// Null unless a `Ring` is open.
[[maybe_unused]] __device__ static RingState *ring() { return lanescope_ring; }

__device__ inline U64 fresh(const U64 &word) { return *static_cast<const volatile U64 *>(&word); }

__device__ inline U64 length_of(String text) {
    U64 length = 0;
    while (text[length]) length++;
    return length;
}

// Of a length and then so many bytes.
__device__ constexpr U64 counted_words(U64 bytes) { return 1 + (bytes + 7) / 8; }

constexpr U64 origin_words = 3;

struct Writer {
    volatile U64 *words;
    U64 mask, position;

    __device__ void word(U64 value) { words[position++ & mask] = value; }
    __device__ void pair(unsigned low, unsigned high) { word(low | static_cast<U64>(high) << 32); }

    __device__ void bytes(const void *start, U64 count) {
        const auto *from = static_cast<const unsigned char *>(start);
        for (U64 at = 0; at < count; at += 8) {
            U64 value = 0;
            for (U64 byte = 0; byte < 8 && at + byte < count; byte++)
                value |= static_cast<U64>(from[at + byte]) << 8 * byte;
            word(value);
        }
    }

    __device__ void counted(String text, U64 length) { word(length), bytes(text, length); }

    // Begins a record that names its thread.
    __device__ void begin(Record kind, U64 words_after_origin) {
        word(record_head(kind, origin_words + words_after_origin));
        pair(blockIdx.x, blockIdx.y), pair(blockIdx.z, threadIdx.x), pair(threadIdx.y, threadIdx.z);
    }
};

// Has `write` fill a frame with `size` words of records, or counts it as dropped and returns false.
template <class Write>
__device__ bool send_frame(RingState &ring, U64 size, bool may_drop, Write write) {
    const U64 words = 1 + size;
    if (size >= ring.capacity) return atomicAdd(&ring.counters->dropped[1], U64(1)), false;
    if (ring.drops) {
        // Where the tail has passed this promise already, the difference is negative.
        const U64 end = atomicAdd(&ring.promised, words) + words;
        if (may_drop && static_cast<I64>(end - fresh(ring.counters->tail)) > static_cast<I64>(ring.capacity)) {
            atomicAdd(&ring.promised, 0 - words);
            return atomicAdd(&ring.counters->dropped[0], U64(1)), false;
        }
    }
    const U64 position = atomicAdd(&ring.head, words);
    // The writing stays inside the loop. Where lanes run in lockstep, one that left it would wait for the others, who
    // wait for its frame.
    for (bool is_waiting = true;;) {
        if (is_waiting && position + words - fresh(ring.counters->tail) <= ring.capacity) {
            __threadfence_system();
            Writer writer = {ring.words, ring.capacity - 1, position + 1};
            write(writer);
            __threadfence_system();
            writer.position = position;
            writer.word(frame_head(position, words));
            is_waiting = false;
        }
#if defined(LANESCOPE_DETAIL_HIP)
        if (!__any(is_waiting)) return true;
        __builtin_amdgcn_s_sleep(16);
#else
        if (!is_waiting) return true;
#if __CUDA_ARCH__ >= 700
        asm volatile("nanosleep.u32 1000;");
#endif
#endif
    }
}

template <class T>
constexpr char type_letter = is_same<T, String>       ? 's'
                             : is_same<T, Pointer>    ? 'p'
                             : is_same<T, Real>       ? 'f'
                             : is_one_of<T, int, I64> ? 'i'
                                                      : 'u';

// FNV-1a.
template <char... C>
LANESCOPE_FN constexpr U64 hash() {
    const char bytes[] = {C...};
    U64 sum = 0xcbf29ce484222325;
    for (char byte : bytes) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
    return sum;
}

struct Definition {
    U64 id;
    String types, format;
    unsigned count, length;
};

// One copy of this serves all calls.
__device__ inline __attribute__((noinline)) void send_call(RingState &ring, Record kind, Definition call,
                                                           const Slot *slots) {
    // Room is reserved for the strings as they are now. Other threads may change them meanwhile.
    U64 size = 1 + call.count, spare_words = 0;
    for (unsigned i = 0; i < call.count; i++) {
        if (call.types[i] == 's') spare_words += counted_words(length_of(slots[i].string)) - 1;
    }
    size += spare_words;
    U64 &sent = ring.sent[call.id % RingState::remembered_formats];
    const U64 definition = fresh(sent) == call.id ? 0 : 2 + counted_words(call.count) + counted_words(call.length);
    __threadfence();
    const bool is_sent =
        send_frame(ring, definition + 1 + origin_words + size, kind == Record::print, [&](Writer &out) {
            if (definition) {
                out.word(record_head(Record::format, definition - 1)), out.word(call.id);
                out.counted(call.types, call.count), out.counted(call.format, call.length);
            }
            out.begin(kind, size), out.word(call.id);
            for (unsigned i = 0; i < call.count; i++) {
                if (call.types[i] == 's') {
                    const U64 length = length_of(slots[i].string),
                              kept = length < 8 * spare_words ? length : 8 * spare_words;
                    out.counted(slots[i].string, kept);
                    spare_words -= counted_words(kept) - 1;
                } else {
                    out.word(slots[i].bits);
                }
            }
        });
    if (is_sent && definition) __threadfence(), *static_cast<volatile U64 *>(&sent) = call.id;
}

template <char... C, class Format, class... Types>
__device__ void send_as(RingState &ring, Record kind, Text<C...>, const Message<Format, Types...> &message) {
    static_assert(sizeof...(Types) <= 4096, "lanescope: one call takes up to 4,096 arguments");
    static constexpr char types[] = {type_letter<Types>..., '\0'}, format[] = {C..., '\0'};
    constexpr U64 id = hash<type_letter<Types>..., '\0', C...>();
    send_call(ring, kind, {id, types, format, sizeof...(Types), sizeof...(C)}, message.slots);
}

template <Purpose purpose, class Format, class... Types>
__device__ void send(RingState &ring, const Message<Format, Types...> &message) {
    send_as(ring, purpose == Purpose::print ? Record::print : Record::assertion, Respelled<purpose, Format>(), message);
}

template <class T>
__device__ constexpr char element_letter() {
    if constexpr (is_same<T, bool>) return '?';
    else if constexpr (is_integer<T>) return static_cast<T>(-1) < static_cast<T>(1) ? 'i' : 'u';
    else if constexpr (is_bfloat16<T>) return 'b';
    else return is_half<T> || is_one_of<T, float, double> ? 'f' : '\0';
}

template <class T, int rank>
__device__ void send_tensor(RingState &ring, String name, const T *data, const U64 (&shape)[rank], U64 count) {
    constexpr char letter = element_letter<Bare<T>>();
    static_assert(letter != '\0', "lanescope: the ring dumps integers, bool, half, bfloat16, float and double");
    const U64 length = length_of(name), bytes = count * sizeof(T),
              size = counted_words(length) + counted_words(bytes) + rank;
    send_frame(ring, 1 + origin_words + size, true, [&](Writer &out) {
        out.begin(Record::tensor, size), out.counted(name, length), out.pair(letter << 8 | sizeof(T), rank);
        for (U64 extent : shape) out.word(extent);
        out.bytes(const_cast<const Bare<T> *>(data), bytes);
    });
}

__device__ inline void send_timestamp(RingState &ring, String label, U64 now) {
    const U64 length = length_of(label), size = counted_words(length) + 1;
    send_frame(ring, 1 + origin_words + size, true,
               [&](Writer &out) { out.begin(Record::timestamp, size), out.counted(label, length), out.word(now); });
}

} // namespace lanescope::detail
#endif
