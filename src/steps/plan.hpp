// A plan is all that a call will do: its steps in order, each with its kernel, its grid and its operands.
#pragma once

#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "steps/conversions.hpp"
#include "steps/decode_fp4.hpp"
#include "steps/gemm.hpp"
#include "steps/grouped.hpp"
#include "steps/light.hpp"
#include "steps/moe.hpp"
#include "steps/stream.hpp"

namespace plumb::detail {

/// The CPU takes a whole product or conversion as one step.
struct HostStep {};
struct HostProduct : HostStep {
  Problem problem;
};
struct HostConversion : HostStep {
  Conversion conversion;
};

using Step =
    std::variant<Repack, Permute, DecodeFp4, Gemm, Reduce, stream::Gemm, stream::Reduce, Upload, SetUpGroups,
                 GroupedGemm, light::Gemm, convert::Relayout, convert::Clear, convert::Quantize, convert::QuantizeBoth,
                 convert::QuantizeRows, convert::QuantizeInt4, convert::Dequantize, convert::ScaleAlphas,
                 moe::SortBySpans, moe::ByWarps<moe::Gather>, moe::ByWarps<moe::ApplyGate>,
                 moe::ByWarps<moe::GateBackward>, moe::ByWarps<moe::Combine>, HostProduct, HostConversion>;

/// A list that allocates nothing while it is short.
class Steps {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }
  const Step& operator[](std::size_t index) const {
    return index < kInPlace ? first_[index].step : rest_[index - kInPlace];
  }
  Step& operator[](std::size_t index) { return index < kInPlace ? first_[index].step : rest_[index - kInPlace]; }

  template <class Kind>
  void add(const Kind& step) {
    if (size_ < kInPlace) std::construct_at(&first_[size_].step, step);
    if (size_ >= kInPlace) rest_.emplace_back(step);
    ++size_;
  }

  void truncate(std::size_t size) {
    for (; size_ > size; --size_) {
      if (size_ > kInPlace) rest_.pop_back();
    }
  }

  /// Calls `visit` with each step, as its own type.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::size_t index = 0; index < size_; ++index) std::visit(visit, (*this)[index]);
  }

 private:
  static constexpr std::size_t kInPlace = 16;
  static_assert(std::is_trivially_copyable_v<Step>);

  union Slot {
    Slot() {}  // NOLINT(*-use-equals-default): it leaves the step unmade.
    Step step;
  };

  Slot first_[kInPlace];
  std::vector<Step> rest_;
  std::size_t size_ = 0;
};

struct Plan {
  Steps steps;
  std::size_t workspace_bytes = 0;
  bool short_of_workspace = false;  ///< More would allow a faster plan.
};

}  // namespace plumb::detail
