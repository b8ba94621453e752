#pragma once

#include <cstdint>
#include <utility>

#include "plumb/tile/tile.hpp"

namespace plumb {
namespace detail {

/// What a view needs for accesses of `Bits`.
template <int Bits, class Original, class Dims = std::make_index_sequence<Original::kRank>>
struct Proof;

template <int Bits, class Original, std::size_t... Dim>
struct Proof<Bits, Original, std::index_sequence<Dim...>> {
  static constexpr int kRun = Bits / bits_of<typename Original::Element>;
  /// With no contiguous dimension, no alignment would widen an access.
  static constexpr bool kNeeded = kRun > 1 && (kIsContiguous<Original, Dim> || ...);

  static bool holds(const Original& view) {
    if constexpr (kNeeded) {
      return view.data.template aligned<Bits / 8>() && (stride_holds<Dim>(view) && ...);
    } else {
      return true;
    }
  }

  static auto apply(const Original& view) {
    if constexpr (kNeeded) {
      return View{view.data.template align_down<Bits / 8>(), view.extents, Tuple{proven_stride<Dim>(view)...}};
    } else {
      return view;
    }
  }

 private:
  /// The stride of a dimension of one index is never used.
  template <std::size_t D>
  static bool stride_holds(const Original& view) {
    return kIsContiguous<Original, D> || value_of(extent<D>(view)) <= 1 || value_of(stride<D>(view)) % kRun == 0;
  }

  template <std::size_t D>
  static auto proven_stride(const Original& view) {
    if constexpr (kIsConstant<decltype(stride<D>(view))>) {
      return stride<D>(view);
    } else {
      return value_of(stride<D>(view)) / kRun * Constant<kRun>{};
    }
  }
};

template <int Bits, class Launch, class... Views>
decltype(auto) dispatch_from(Launch& launch, const Views&... views) {
  if constexpr ((Proof<Bits, Views>::kNeeded || ...)) {
    if ((Proof<Bits, Views>::holds(views) && ...)) return launch(Proof<Bits, Views>::apply(views)...);
    return dispatch_from<Bits / 2>(launch, views...);
  } else {
    return launch(views...);
  }
}

}  // namespace detail

/// Looks at the views' real pointers and strides, and calls `launch` with the same views, in types that prove the
/// widest access, up to 16 bytes, that all of them allow. `launch` is instantiated once for each width.
template <class Launch, class... Views>
decltype(auto) dispatch_alignment(Launch launch, const Views&... views) {
  return detail::dispatch_from<128>(launch, views...);
}

}  // namespace plumb
