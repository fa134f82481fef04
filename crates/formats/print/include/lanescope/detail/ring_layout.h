// What the ring's writers and its reader agree on. Positions and sizes count words of 8 bytes, and positions only grow.
//
// A writer reserves a frame by adding to `head`, waits until the host's `tail` leaves room, writes its records, and
// then writes the frame's first word, which commits it. The host takes frames in order, and zeroes them.
#pragma once

#include "platform.h"

namespace lanescope::detail {

// The stream's kinds of record.
enum class Record : unsigned { format = 1, print, assertion, tensor, timestamp, dropped, end };

// The first word of a record.
LANESCOPE_FN constexpr U64 record_head(Record kind, U64 body_words) {
    return static_cast<U64>(kind) | body_words * 8 << 32;
}

// The first word of a frame. Its mark depends on the position, so that a frame can be found again after a gap.
LANESCOPE_FN constexpr U64 frame_head(U64 position, U64 words) {
    return (position * 0x9e3779b1 | 1u << 31) << 32 | words;
}

// In mapped host memory, before the words. Each field has one side that writes it.
struct RingCounters {
    alignas(128) U64 tail;
    // When the ring was full, and when a record was larger than the ring.
    alignas(128) U64 dropped[2];
};

// In device memory, where atomics are fast.
struct RingState {
    static constexpr unsigned remembered_formats = 1024;

    RingCounters *counters;
    U64 *words;
    // A power of two.
    U64 capacity;
    bool drops;
    U64 head;
    // Like `head`, but a writer that would not fit takes its share back. So none has to wait, or to retry.
    U64 promised;
    // The ids of formats that have been committed. One that is not here is sent again, and the host leaves out repeats.
    U64 sent[remembered_formats];
};

} // namespace lanescope::detail

#if defined(LANESCOPE_DETAIL_RTC)
// Whoever loads the module sets this to `Ring::device_state()`.
extern "C" {
__device__ lanescope::detail::RingState *lanescope_ring;
}
#else
// Each file's device code has its own.
static __device__ lanescope::detail::RingState *lanescope_ring;
#endif
