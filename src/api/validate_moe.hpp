// Turns the C interface's arguments into a Layer, or throws an Error that names the argument, the value and the rule.
#pragma once

#include <array>
#include <span>

#include "api/regions.hpp"
#include "plumb/moe.h"
#include "problem/layer.hpp"

namespace plumb::detail::moe {

class Call {
 public:
  /// These check what a size query needs: null and overlapping addresses pass.
  explicit Call(const plumb_moe_args* args);
  Call(const plumb_moe_args* args, const plumb_moe_gradients* gradients);

  [[nodiscard]] const Layer& layer() const { return layer_; }

  /// Checks the addresses too, and returns all the memory that the call touches.
  std::span<const Region> checked_regions(const void* workspace, std::size_t workspace_bytes);

 private:
  void add(const Region& region, bool written);

  plumb_moe_args args_;
  plumb_moe_gradients gradients_{};
  Layer layer_;
  std::array<Region, 24> regions_;
  std::size_t region_count_ = 0;
};

}  // namespace plumb::detail::moe
