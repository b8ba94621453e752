// The function that plumb/_torch/overlap.py calls.
#include "overlap.hpp"

#include <tvm/ffi/function.h>

#include "api/overlap_index.hpp"

namespace plumb::detail::python {
namespace {

/// A footprint has three dimensions, so an array of more is cut along its shortest.
std::vector<Footprint> footprints_of(const Array& array) {
  if (array.empty()) return {};
  std::vector<std::pair<std::int64_t, std::int64_t>> axes(3);
  for (int axis = 0; axis < array.rank(); ++axis) {
    axes.emplace_back(array.shape[axis] - 1, std::abs(array.strides[axis]) * array.element_bytes());
  }
  std::ranges::sort(axes, std::greater{});
  Footprint first{static_cast<std::uintptr_t>(array.byte_range().first), array.element_bytes()};
  for (int i = 0; i < 3; ++i) std::tie(first.last[i], first.step[i]) = axes[i];
  std::vector pieces{first};
  for (const auto& [last, step] : std::span(axes).subspan(3)) {
    const std::size_t count = pieces.size();
    for (std::size_t piece = 0; piece < count * last; ++piece) {
      Footprint next = pieces[piece];
      next.lowest += step;
      pieces.push_back(next);
    }
  }
  return pieces;
}

/// Takes each array as the fields that from_fields() reads, and gives two places or none.
ffi::Array<std::int64_t> overlapping_places(const ffi::Array<ffi::Array<ffi::Any>>& described, std::int64_t written) {
  std::vector<Array> arrays;
  for (const auto& fields : described) arrays.push_back(from_fields("an array", fields));
  const auto found = find_overlap(arrays, written);
  if (!found) return {};
  return {static_cast<std::int64_t>(found->first), static_cast<std::int64_t>(found->second)};
}

TVM_FFI_STATIC_INIT_BLOCK() { ffi::Function::SetGlobal("plumb.overlap", ffi::Function::FromTyped(overlapping_places)); }

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Array> arrays, std::size_t written) {
  std::vector<Footprint> outputs;
  std::vector<std::size_t> owners;
  for (std::size_t place = 0; place < written; ++place) {
    std::ranges::copy(footprints_of(arrays[place]), std::back_inserter(outputs));
    owners.resize(outputs.size(), place);
  }
  const OverlapIndex index(outputs);
  for (std::size_t piece = 0; piece < outputs.size(); ++piece) {
    if (self_overlap(outputs[piece]) != Overlap::no) return std::pair(owners[piece], owners[piece]);
    if (const auto other = index.find(outputs[piece], piece)) return std::pair(owners[piece], owners[*other]);
  }
  for (std::size_t place = written; place < arrays.size(); ++place) {
    for (const Footprint& piece : footprints_of(arrays[place])) {
      if (const auto output = index.find(piece)) return std::pair(owners[*output], place);
    }
  }
  return {};
}

}  // namespace plumb::detail::python
