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
    for (int index = ptx::cluster_index(); index < schedule_.items(); index += ptx::cluster_count()) body(at(index));
  }

  /// The same in two calls, the first of which may precede the grid wait. Every cluster has an item.
  [[nodiscard]] PLUMB_DEVICE WorkItem first() const { return at(ptx::cluster_index()); }

  template <class Body>
  PLUMB_DEVICE void for_each_from(WorkItem work, Body body) const {
    for (int index = ptx::cluster_index();; work = at(index += ptx::cluster_count())) {
      body(work);
      if (work.output.last) return;
    }
  }

 private:
  [[nodiscard]] PLUMB_DEVICE WorkItem at(int index) const {
    WorkItem work = schedule_.at(index, ptx::cluster_rank());
    work.output.last = index >= schedule_.items() - ptx::cluster_count();
    return work;
  }

  const Schedule& schedule_;
};

}  // namespace plumb
