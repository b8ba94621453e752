#pragma once

#include <cstddef>

#include "plumb/core/ptr.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pending.hpp"

namespace plumb {

/// A block's way through a schedule that the host knows. Every role works its items out for itself.
class DenseScheduler {
 public:
  using Schedule = DenseSchedule;
  using Work = WorkItem;
  static constexpr int kSharedBytes = 0;

  PLUMB_DEVICE DenseScheduler(const Schedule& schedule, Ptr<std::byte, Space::shared, 16> /*shared*/,
                              int /*worker_threads*/)
      : schedule_(schedule) {}

  [[nodiscard]] PLUMB_DEVICE int blocks_along_k() const { return schedule_.tiling().cluster.k; }

  PLUMB_DEVICE static void serve(const GridToken& /*waited*/) {}

  template <class Body>
  PLUMB_DEVICE void for_each(Body body) const {
    for (int index = ptx::cluster_index(); index < schedule_.items(); index += ptx::cluster_count()) {
      body(schedule_.at(index, ptx::cluster_rank()));
    }
  }

 private:
  const Schedule& schedule_;
};

}  // namespace plumb
