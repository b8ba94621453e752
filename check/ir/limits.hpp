#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>

namespace plumb::check {

inline constexpr uint64_t kMaxCodeBytes = uint64_t{256} << 20;    // One PTX file or cubin.
inline constexpr uint64_t kMaxUnpackedBytes = uint64_t{8} << 30;  // Everything that one input unpacks to.
inline constexpr int kMaxArchiveDepth = 4;
inline constexpr int kMaxBraceDepth = 256;
inline constexpr uint32_t kMaxKernelSteps = 4'000'000;  // IR instructions, once calls are expanded.
inline constexpr int kOldestArch = 75;
inline constexpr int kNewestArch = 121;

// The input cannot be read. The catcher adds the file's name.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The input is fine, but some of it goes unchecked.
struct Incomplete : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct OutOfTime : Incomplete {
  OutOfTime() : Incomplete("the time limit ran out") {}
};

// The signal that asked the program to stop. Work then unwinds as if out of time, and its temporary files go.
inline std::atomic<int> stop_signal = 0;

class Deadline {
 public:
  Deadline() = default;
  explicit Deadline(double seconds)
      : end_(Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds))) {}

  void check() const {
    if (stop_signal != 0 || Clock::now() >= end_) throw OutOfTime();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point end_ = Clock::time_point::max();
};

}  // namespace plumb::check
