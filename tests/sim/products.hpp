// Seeded products that are small, but in which a block meets several tiles, ragged ones among them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rig/grouped_case.hpp"
#include "rig/scaled_case.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {

struct Product {
  std::string kernel;  ///< As the plan names it.
  bool is_exact;       ///< Its inputs are small integers, and its activation is none or ReLU.
  std::function<std::unique_ptr<Trial>()> lay_out;
};

/// As the plan names it.
std::string kernel_of(const Trial& trial);

/// The planner is asked about many shapes, and up to `each` are kept for each kernel that it names.
std::vector<Product> plain_products(Dice& dice, int each);
std::vector<Product> scaled_products(Dice& dice, int each);
std::vector<Product> grouped_products(Dice& dice, int each);

/// All three.
std::vector<Product> all_products(Dice& dice, int each);

/// With a status the offsets are clamped, and without one the result is NaN.
GroupedCase with_decreasing_offsets(bool has_status);

/// A warpgroup stages a tile of which it has no part. The next has no K, and so passes no barrier of the main loop.
GroupedCase with_an_empty_sum_after_a_narrow_tile();

}  // namespace plumb::rig
