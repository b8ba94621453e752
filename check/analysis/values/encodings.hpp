// Recovers what the source wrote from operands that ptxas has encoded.
#pragma once

#include "analysis/values/graph.hpp"

namespace plumb::check {

// A copy of `bytes` that ends in zeros has their count added to its address. kAbsent if the count cannot be told from
// the rest, as when it is a constant.
NodeId without_zero_count(Graph& graph, NodeId address, uint32_t bytes);

// A bulk size is passed in units, by a shift that drops any remainder. kAbsent if that shift is not in sight.
NodeId size_in_bytes(const Graph& graph, NodeId units, uint32_t unit_bytes);

}  // namespace plumb::check
