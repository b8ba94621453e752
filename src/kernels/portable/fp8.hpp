// The portable kernel for two FP8 operands, as the runtime sees it.
#pragma once

#include "kernels/portable/items.hpp"

namespace plumb::detail {

/// `Items` is DenseItems or GroupTable.
template <class Items>
struct PortableFp8Params {
  Pending<Items> items;
  GateParams gate;  ///< Only for groups.
  bool release_early;
};

template <class Items>
Entry<PortableFp8Params<Items>> portable_fp8_entry();

}  // namespace plumb::detail
