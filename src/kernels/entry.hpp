// A kernel, as the runtime sees it: a function and the type of its one parameter.
#pragma once

#include <cstddef>

#include "plumb/tile/dependent_parameter.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

/// Every entry is a global, and joins one list as the library is loaded.
class AnyEntry {
 public:
  AnyEntry(const AnyEntry&) = delete;
  AnyEntry& operator=(const AnyEntry&) = delete;

  inline static constinit const AnyEntry* last = nullptr;

  const void* const function;
  const int threads;
  const std::size_t shared_bytes;
  const Set archs;
  const AnyEntry* const previous = last;
  const int index = last == nullptr ? 0 : last->index + 1;

 protected:
  AnyEntry(const void* kernel, int most_threads, std::size_t most_bytes, Set runs_on) noexcept
      : function(kernel), threads(most_threads), shared_bytes(most_bytes), archs(runs_on) {
    last = this;
  }
  ~AnyEntry() = default;
};

template <DependentParameter Params>
struct Entry : AnyEntry {
  Entry(void (*kernel)(Params), int most_threads, std::size_t most_bytes = 0, Set runs_on = kEveryGpu) noexcept
      : AnyEntry(__builtin_bit_cast(const void*, kernel), most_threads, most_bytes, runs_on) {}
};

/// The parameter of a kernel that needs nothing but its step.
template <class Step>
struct StepParams {
  Pending<Step> step;
  bool release_early;  ///< Whether the next kernel may start its set-up at once.
};

template <class Step>
using StepEntry = Entry<StepParams<Step>>;

}  // namespace plumb::detail
