#pragma once

#include <cstdint>

#include "machine/cluster.hpp"

namespace plumb::sim {

/// Runs the cluster to its end. False if a fault stopped it, which has then been reported.
bool run_cluster(Cluster& cluster, std::uint64_t seed);

}  // namespace plumb::sim
