// The host's side of the ring: a thread that drains it into a stream.
#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <memory>
#include <thread>
#include <unordered_set>
#include <vector>

#include "ring_layout.h"

#if defined(LANESCOPE_DETAIL_HIP)
#define LANESCOPE_DETAIL_API(name) hip##name
#else
#define LANESCOPE_DETAIL_API(name) cuda##name
#endif

namespace lanescope {
namespace detail {

using Status = LANESCOPE_DETAIL_API(Error_t);

// For each file that includes this, a function that tells its device code of the ring.
inline std::vector<Status (*)(RingState *)> &ring_users() {
    static std::vector<Status (*)(RingState *)> users;
    return users;
}

static Status tell_this_file(RingState *state) {
    return LANESCOPE_DETAIL_API(MemcpyToSymbol)(lanescope_ring, &state, sizeof state);
}

[[maybe_unused]] static const bool is_this_file_listed = (ring_users().push_back(tell_this_file), true);

// Moves frames from a ring to a file.
class Drain {
public:
    Drain(std::FILE *file, RingCounters *counters, U64 capacity)
        : file_(file), counters_(counters), words_(reinterpret_cast<U64 *>(counters + 1)), capacity_(capacity) {
        const U64 header[] = {0x0a1a0a0d50534c89, 1};
        write(header, 2);
        thread_ = std::thread([this] { run(); });
    }

    // Takes what is left and ends the stream. Returns the `errno` of the first write that failed, or 0.
    int finish() {
        is_stopping_ = true;
        thread_.join();
        // A thread that was stopped in the middle of a frame leaves a gap, and an assert's record may lie behind it.
        for (const U64 end = tail_ + capacity_; tail_ < end;) {
            if (!take_frame()) tail_++;
        }
        report_drops();
        const U64 end = record_head(Record::end, 0);
        write(&end, 1);
        flush();
        return error_;
    }

private:
    void run() {
        using namespace std::chrono;
        auto next_report = steady_clock::now();
        for (microseconds nap(0); !is_stopping_;) {
            const U64 start = tail_;
            while (tail_ - start < capacity_ && take_frame())
                __atomic_store_n(&counters_->tail, tail_, __ATOMIC_RELEASE);
            if (steady_clock::now() >= next_report) {
                report_drops();
                next_report = steady_clock::now() + milliseconds(100);
            }
            flush();
            nap = tail_ != start ? microseconds(0) : std::min(2 * nap + microseconds(10), microseconds(1000));
            std::this_thread::sleep_for(nap);
        }
    }

    bool take_frame() {
        const U64 mask = capacity_ - 1, head = __atomic_load_n(&words_[tail_ & mask], __ATOMIC_ACQUIRE);
        const U64 size = head & 0xffffffff;
        if (head != frame_head(tail_, size) || size < 3 || size > capacity_) return false;
        frame_.resize(size);
        for (U64 &word : frame_) word = words_[tail_ & mask], words_[tail_++ & mask] = 0;
        const bool is_repeat = static_cast<Record>(frame_[1]) == Record::format && !formats_.insert(frame_[2]).second;
        const U64 first = std::min(is_repeat ? 2 + (frame_[1] >> 35) : 1, size);
        write(frame_.data() + first, size - first);
        return true;
    }

    void report_drops() {
        for (U64 reason = 0; reason < 2; reason++) {
            const U64 total = __atomic_load_n(&counters_->dropped[reason], __ATOMIC_RELAXED);
            const U64 record[] = {record_head(Record::dropped, 2), total - reported_[reason], reason};
            if (total != reported_[reason]) write(record, 3);
            reported_[reason] = total;
        }
    }

    // After a failure the ring is still emptied, so that no kernel waits for ever.
    void write(const U64 *words, U64 count) {
        if (!error_ && std::fwrite(words, sizeof *words, count, file_) != count) error_ = errno;
    }

    void flush() {
        if (!error_ && std::fflush(file_) != 0) error_ = errno;
    }

    std::FILE *file_;
    RingCounters *counters_;
    U64 *words_;
    U64 capacity_, tail_ = 0, reported_[2] = {};
    int error_ = 0;
    std::vector<U64> frame_;
    std::unordered_set<U64> formats_;
    std::atomic<bool> is_stopping_{false};
    std::thread thread_;
};

} // namespace detail

// What a thread does when the ring has no room. A failed assert always waits.
enum class WhenFull { wait, drop };

// While one exists, what the current device prints goes through it to a stream, which `lanescope decode` reads. If it
// cannot be opened it says why on stderr and tests false, and calls go to the vendor's printf.
class Ring {
public:
    // `bytes` is rounded up to a power of two, from 1 KiB to 256 MiB.
    explicit Ring(const char *path, std::size_t bytes = 1 << 20, WhenFull when_full = WhenFull::wait) {
        if (!is_first()) return;
        if ((own_file_ = std::fopen(path, "wb"))) open(own_file_, bytes, when_full);
        else std::fprintf(stderr, "lanescope: cannot open %s for the ring: %s\n", path, std::strerror(errno));
    }

    // For a file or a pipe that stays open for longer than the ring.
    explicit Ring(std::FILE *file, std::size_t bytes = 1 << 20, WhenFull when_full = WhenFull::wait) {
        if (!file) complain("it was given no file");
        else if (is_first()) open(file, bytes, when_full);
    }

    Ring(const Ring &) = delete;
    Ring &operator=(const Ring &) = delete;
    ~Ring() { close(); }

    explicit operator bool() const { return drain_ != nullptr; }

    // How many records have been dropped so far.
    unsigned long long dropped() const {
        const auto count = [this](int reason) {
            return __atomic_load_n(&counters_->dropped[reason], __ATOMIC_RELAXED);
        };
        return counters_ ? count(0) + count(1) : dropped_;
    }

    // For a module from a run-time compiler: the value to give its variable `lanescope_ring`.
    void *device_state() const { return state_; }

    // Waits for the device, and ends the stream.
    void close() {
        // After a failed kernel these calls fail too, and what it printed is still wanted.
        if (state_) (void)LANESCOPE_DETAIL_API(DeviceSynchronize)();
        finish();
        // A reset of the device has freed its memory already, and the address may be another's by now.
        if (counters_ && LANESCOPE_DETAIL_API(HostUnregister)(counters_) == success) {
            for (auto tell : detail::ring_users()) (void)tell(nullptr);
            (void)LANESCOPE_DETAIL_API(Free)(state_);
        } else if (counters_) {
            (void)LANESCOPE_DETAIL_API(GetLastError)();
        }
        dropped_ = dropped();
        std::free(counters_);
        if (own_file_ && std::fclose(own_file_) != 0) complain(std::strerror(errno));
        counters_ = nullptr, state_ = nullptr, own_file_ = nullptr;
    }

private:
    static constexpr detail::Status success = LANESCOPE_DETAIL_API(Success);
    static inline Ring *current_ = nullptr;

    static void complain(const char *reason) { std::fprintf(stderr, "lanescope: the ring failed: %s\n", reason); }

    static bool is_first() {
        if (current_) complain("another is open");
        return !current_;
    }

    void open(std::FILE *file, std::size_t bytes, WhenFull when_full) {
        detail::RingState state = {};
        state.drops = when_full == WhenFull::drop;
        for (state.capacity = 128; state.capacity * 8 < bytes && state.capacity < 1 << 25;) state.capacity *= 2;
        // The memory is ours and only registered, so that it outlives a reset of the device.
        const std::size_t page = 4096, size = (sizeof *counters_ + state.capacity * 8 + page - 1) / page * page;
        if (!(counters_ = static_cast<detail::RingCounters *>(std::aligned_alloc(page, size))))
            return complain("out of memory");
        std::memset(counters_, 0, size);

        detail::Status status =
            LANESCOPE_DETAIL_API(HostRegister)(counters_, size, LANESCOPE_DETAIL_API(HostRegisterMapped));
        void *mapped = nullptr;
        if (status == success) status = LANESCOPE_DETAIL_API(HostGetDevicePointer)(&mapped, counters_, 0);
        if (status == success) status = LANESCOPE_DETAIL_API(Malloc)(&state_, sizeof state);
        if (status == success) {
            state.counters = static_cast<detail::RingCounters *>(mapped);
            state.words = reinterpret_cast<detail::U64 *>(state.counters + 1);
            status =
                LANESCOPE_DETAIL_API(Memcpy)(state_, &state, sizeof state, LANESCOPE_DETAIL_API(MemcpyHostToDevice));
        }
        for (auto tell : detail::ring_users()) status = status == success ? tell(state_) : status;
        if (status != success) return complain(LANESCOPE_DETAIL_API(GetErrorString)(status)), close();

        drain_ = std::make_unique<detail::Drain>(file, counters_, state.capacity);
        current_ = this;
        // Programs often call exit() when a kernel has failed, which is when its last words matter.
        [[maybe_unused]] static const int at_exit = std::atexit([] { current_ ? current_->finish() : void(); });
    }

    void finish() {
        if (!drain_) return;
        if (const int error = drain_->finish()) complain(std::strerror(error));
        drain_ = nullptr, current_ = nullptr;
    }

    std::FILE *own_file_ = nullptr;
    detail::RingCounters *counters_ = nullptr;
    detail::RingState *state_ = nullptr;
    std::unique_ptr<detail::Drain> drain_;
    unsigned long long dropped_ = 0;
};

} // namespace lanescope

#undef LANESCOPE_DETAIL_API
