// Tiles to and from registers, and from one to another, by the widest accesses that their types prove legal.
// All the threads of a map make each call together, because it may be a warp's ldmatrix or stmatrix.
#pragma once

#include <type_traits>

#include "plumb/ptx/async_copy.cuh"
#include "plumb/ptx/matrix_copy.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/partition.hpp"
#include "plumb/tile/register_tile.cuh"

namespace plumb {
namespace detail {

template <class Tile>
using ValueOf = std::remove_const_t<typename Tile::Element>;

/// Calls `move.operator()<N>(i)` for the ith run of N values: runs of `Count` inside the edge, single values across it.
template <int Count, class Part, class Tile, class Move>
PLUMB_DEVICE void for_each_run(const Part& part, const Tile& tile, Move move) {
  constexpr int kRuns = Part::kValues / Count;
  if (kAlwaysWhole<Tile> || contains(tile, {Tile::kRows - 1, Tile::kCols - 1})) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) move.template operator()<Count>(run);
  } else if constexpr (!kAlwaysWhole<Tile>) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int valid = part.template valid<Count>(run);
      if (valid == Count) {
        move.template operator()<Count>(run);
      } else if constexpr (Part::kEdgeFactor % Count != 0) {
#pragma unroll
        for (int i = 0; i < Count - 1; ++i) {
          if (i < valid) move.template operator()<1>(run * Count + i);
        }
      }
    }
  }
}

/// Calls `move.operator()<N>(i, row)` for the ith group of up to four 8x8 matrices, which hold N values of each thread.
template <ThreadMap Map, MatrixPlan Plan, class Tile, class Move>
PLUMB_DEVICE void for_each_matrix_group(const Tile& tile, Move move) {
  constexpr int kBits = bits_of<typename Tile::Element>;
  constexpr int kWords = Map.values() * kBits / 32;
  constexpr int kMatrices = gcd(kWords, 4);
  const int thread = thread_index();
#pragma unroll
  for (int group = 0; group < kWords / kMatrices; ++group) {
    const int word = group * kMatrices + ((thread >> 3) & (kMatrices - 1));
    move.template operator()<kMatrices * 32 / kBits>(
        group, at_multiples<Plan.factors>(tile, matrix_row<Map, Plan.transposed, kBits>(thread, word)));
  }
}

/// A run that the edge cuts goes through registers. cp.async could fill its end with zeros, but only by whole bytes,
/// and compute-sanitizer would still report all of it as read.
template <int Count, class Source, class Target>
PLUMB_DEVICE void copy_run_async(const Source& source, const Target& target, int run) {
  const int valid = source.template valid<Count>(run);
  const auto to = target.template at<Count>(run);
  if (Source::kEdgeFactor % Count == 0 || valid == 0 || valid == Count) {
    load_async<Count>(to, source.template at<Count>(run), valid);
    return;
  }
  Fragment<typename decltype(to)::Element, Count> part{};
#pragma unroll
  for (int i = 0; i < Count - 1; ++i) {
    if (i < valid) part.set(i, load(source.at(run * Count + i)));
  }
  store(to, part);
}

template <class From, class To>
PLUMB_DEVICE constexpr bool require_copyable() {
  if constexpr (require_tile<From>() && require_tile<To>()) {
    constexpr bool kSameShape = From::kRows == To::kRows && From::kCols == To::kCols;
    static_assert(kSameShape, "plumb: a copy needs two tiles of one shape; cut the larger with tile_of()");
    return kSameShape;
  } else {
    return false;
  }
}

}  // namespace detail

/// Elements past the tile's edge load as zero.
template <ThreadMap Map, class Tile>
[[nodiscard]] PLUMB_DEVICE auto load(const Tile& from) {
  const auto part = partition<Map>(from, thread_index());
  RegisterTile<detail::ValueOf<Tile>, Map> values{};
  constexpr detail::MatrixPlan kPlan = detail::matrix_plan<Map, Tile>();
  if constexpr (kPlan.possible) {
    detail::for_each_matrix_group<Map, kPlan>(from, [&]<int Count>(int group, auto row) {
      values.set_run(group, load_matrices<Count, kPlan.transposed>(row));
    });
  } else {
    detail::for_each_run<access_width<Map, Tile>>(
        part, from, [&]<int Count>(int run) { values.set_run(run, load<Count>(part.template at<Count>(run))); });
  }
  return values;
}

/// Elements past the tile's edge are not stored.
template <class Tile, class T, ThreadMap Map>
  requires(!detail::kIsPending<Tile>)
PLUMB_DEVICE void store(const Tile& to, const RegisterTile<T, Map>& values) {
  const auto part = partition<Map>(to, thread_index());
  static_assert(!std::is_const_v<typename Tile::Element>, "plumb: this tile is const; store to one that is not");
  static_assert(std::is_same_v<detail::ValueOf<Tile>, T>,
                "plumb: the registers and the tile differ in element type; call convert<T>(registers) first");
  constexpr detail::MatrixPlan kPlan = detail::matrix_plan<Map, Tile>();
  if constexpr (kPlan.possible && ptx::kHasStmatrix) {
    detail::for_each_matrix_group<Map, kPlan>(to, [&]<int Count>(int group, auto row) {
      store_matrices<kPlan.transposed>(row, values.template run<Count>(group));
    });
  } else {
    detail::for_each_run<access_width<Map, Tile>>(
        part, to, [&]<int Count>(int run) { store(part.template at<Count>(run), values.template run<Count>(run)); });
  }
}

/// Through registers. Each side is moved as wide as its own type proves.
template <ThreadMap Map, class From, class To>
PLUMB_DEVICE void copy(const From& from, const To& to) {
  if constexpr (detail::require_copyable<From, To>()) store(to, load<Map>(from));
}

/// The same by `Threads` threads, with the map that coalesces the widest accesses.
template <int Threads, class From, class To>
PLUMB_DEVICE void copy(const From& from, const To& to) {
  if constexpr (detail::require_copyable<From, To>()) copy<detail::coalesced_map<Threads, From, To>()>(from, to);
}

/// Starts a copy from global to shared memory by cp.async. Where the types prove less than its 4 bytes, the copy is a
/// plain one. Either way: commit_copies(), wait_for_copies(), then a barrier.
template <ThreadMap Map, class From, class To>
PLUMB_DEVICE void copy_async(const From& from, const To& to) {
  if constexpr (detail::require_copyable<From, To>()) {
    static_assert(detail::kSpaceOf<From> == Space::global && detail::kSpaceOf<To> == Space::shared,
                  "plumb: copy_async goes from global to shared memory; use copy() for anything else");
    constexpr int kBits = bits_of<typename From::Element>;
    constexpr int kCount = detail::gcd(access_width<Map, From>, access_width<Map, To>);
    if constexpr (kCount * kBits >= 32 && detail::kAlwaysWhole<To> &&
                  std::is_same_v<detail::ValueOf<From>, typename To::Element>) {
      const auto source = partition<Map>(from, thread_index());
      const auto target = partition<Map>(to, thread_index());
#pragma unroll
      for (int run = 0; run < source.kValues / kCount; ++run) detail::copy_run_async<kCount>(source, target, run);
    } else {
      copy<Map>(from, to);
    }
  }
}

template <int Threads, class From, class To>
PLUMB_DEVICE void copy_async(const From& from, const To& to) {
  if constexpr (detail::require_copyable<From, To>()) copy_async<detail::coalesced_map<Threads, From, To>()>(from, to);
}

/// Makes one group of this thread's copy_async calls since the last group.
PLUMB_DEVICE void commit_copies() { ptx::cp_async_commit(); }

/// Waits for all but this thread's latest `InFlight` groups.
template <int InFlight = 0>
PLUMB_DEVICE void wait_for_copies() {
  ptx::cp_async_wait<InFlight>();
}

}  // namespace plumb
