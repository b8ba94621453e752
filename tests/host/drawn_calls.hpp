// Seeded calls of every kind, at addresses that are never read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "plumb/moe.h"

namespace plumb::drawn {

enum class Kind { dense, grouped, quantize, dequantize, layer, layer_backward };

struct Call {
  Kind kind = Kind::dense;
  plumb_matmul_args product = plumb_matmul_defaults();
  plumb_groups groups{sizeof(plumb_groups)};
  std::vector<plumb_group> list;
  plumb_quantize_args conversion{sizeof(plumb_quantize_args)};
  plumb_moe_args layer = plumb_moe_defaults();
  plumb_moe_gradients gradients{sizeof(plumb_moe_gradients)};
  std::size_t workspace_limit = SIZE_MAX;  ///< Only for a dense product.

  /// Its kind, extents and formats.
  [[nodiscard]] std::string summary() const;
};

Call call(int seed);

}  // namespace plumb::drawn
