// A matrix that the host writes and reads, and its copy in the back end's memory.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "rig/case.hpp"

namespace plumb::rig {

/// Starts as POISON, gaps included.
class Image {
 public:
  Image() = default;
  Image(const Storage& storage, plumb_dtype dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols)
      : matrix{strided(storage, dtype, storage.shared ? 1 : batch, rows, cols)},
        bytes(reach_of(matrix).span, kPoisonByte),
        storage_(storage) {
    if (!bytes.empty()) matrix.data = bytes.data() + reach_of(matrix).below;
  }
  Image(Image&&) = default;
  Image& operator=(Image&&) = default;

  [[nodiscard]] std::uint8_t& byte(Position p) const { return at<std::uint8_t>(matrix.address(p)); }

  /// Adds a window for the bytes, where the storage asks, and returns the matrix as it would lie there.
  plumb_matrix place(std::deque<Window>& windows) const {
    const Window& window = windows.emplace_back(bytes.size(), storage_.place, storage_.offset * bytes_of(matrix.dtype));
    plumb_matrix placed = matrix;
    if (!bytes.empty()) placed.data = window.pointer<char>() + reach_of(matrix).below;
    return placed;
  }

  void upload(const Window& to) const {
    backend::upload(to.address(), bytes.data(), bytes.size(), backend::main_stream());
  }
  void download(const Window& from) {
    if (!bytes.empty()) backend::download(bytes.data(), from.address(), bytes.size(), backend::main_stream());
  }

  Elements matrix{};
  std::vector<std::uint8_t> bytes;

 private:
  Storage storage_;
};

}  // namespace plumb::rig
