// What hopper_gemm asks of its three parts.
#pragma once

#include <concepts>
#include <cstddef>

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/gemm/work.hpp"
#include "plumb/tile/dependent_parameter.hpp"
#include "plumb/tile/ring.cuh"

namespace plumb {

/// for_each() gives each role the block's work, one tile at a time. A spare warp may serve() it. One that knows its
/// work before the grid wait also has first() and for_each_from().
template <class S>
concept GemmScheduler = DependentParameter<typename S::Schedule> && std::derived_from<typename S::Work, WorkItem> &&
                        requires(const S scheduler, const typename S::Schedule& schedule, Scratch shared,
                                 const GridToken& waited, void (*body)(const typename S::Work&)) {
                          S(schedule, shared, int{S::kSharedBytes});
                          scheduler.serve(waited);
                          { scheduler.blocks_along_k() } -> std::same_as<int>;
                          scheduler.for_each(body);
                        };

/// Its Loader's writers wait for the grid and fill the stages. Each consumer warp empties them, with begin(), consume()
/// and finish().
template <class M, class Work>
concept GemmMainLoop =
    DependentParameter<typename M::Params> &&
    requires(M math, const typename M::Params& params, const GridToken& waited, typename M::Stages stages,
             Ring<M::kConfig.stages>& ring, typename M::Sums& sums, const Work& work, int number) {
      M::Loader::load(params, int{M::Loader::kWriters - M::Loader::kWarpWriters}, work, stages, ring);
      M(params, waited, stages, number);
      { M::rows(number) } -> std::same_as<WarpRows>;
      math.begin(sums, work);
      math.finish(ring, sums, work);
    };

/// take() is given each tile's accumulators. See WithDefaults for what else it may have.
template <class E, class Sums, class Work>
concept GemmEpilogue = DependentParameter<typename E::Params> &&
                       requires(E epilogue, const typename E::Params& params, const GridToken& waited, WarpRows rows,
                                Scratch scratch, Sums& sums, const Work& work) {
                         E(params, waited, rows, scratch);
                         epilogue.take(sums, work);
                       };

namespace detail {

/// A loader may have whole warps gather() an operand in place of a writer, and then says how many writers there are.
template <class Loader>
concept Gathering = requires { &Loader::gathers; };

/// An epilogue with all the calls that let it write one tile while the next is multiplied.
template <class E>
struct WithDefaults {
  E own;

  /// Before the grid wait, what it can work out for the first tile. begin_with() is given that after the wait.
  PLUMB_DEVICE static auto foresee([[maybe_unused]] const typename E::Params& params,
                                   [[maybe_unused]] const WorkItem& first, [[maybe_unused]] WarpRows rows) {
    if constexpr (requires { E::foresee(params, first, rows); }) {
      return E::foresee(params, first, rows);
    } else {
      return nullptr;
    }
  }
  template <class Foreseen>
  PLUMB_DEVICE void begin_with([[maybe_unused]] const Foreseen& foreseen, [[maybe_unused]] const WorkItem& first) {
    if constexpr (!std::is_null_pointer_v<Foreseen>) own.begin_with(foreseen, first);
  }

  /// While it holds, advance() is called after each step. It steers the main loop, so it must agree across a warpgroup.
  [[nodiscard]] PLUMB_DEVICE bool busy() const {
    if constexpr (requires { &E::busy; }) {
      return own.busy();
    } else {
      return false;
    }
  }
  PLUMB_DEVICE void advance() {
    if constexpr (requires { &E::busy; }) own.advance();
  }

  /// From a main loop that leaves no wgmma in flight between its steps, while one is.
  PLUMB_DEVICE void trickle([[maybe_unused]] int rows) {
    if constexpr (requires { &E::trickle; }) own.trickle(rows);
  }

  /// Before a tile's first step.
  template <class Work>
  PLUMB_DEVICE void begin([[maybe_unused]] const Work& work) {
    if constexpr (requires { own.begin(work); }) own.begin(work);
  }

  /// While a tile's last wgmmas run.
  template <class Work>
  PLUMB_DEVICE void prepare([[maybe_unused]] const Work& work) {
    if constexpr (requires { own.prepare(work); }) own.prepare(work);
  }

  /// After the last tile.
  PLUMB_DEVICE void finish() {
    if constexpr (requires { &E::finish; }) own.finish();
  }
};

}  // namespace detail
}  // namespace plumb
