#pragma once

#include <vector>

#include "plumb/plumb.hpp"
#include "rig/window.hpp"

namespace plumb::rig {

/// An array in the back end's memory, which ends where that memory does.
template <typename T>
class Array : public Window {
 public:
  explicit Array(const std::vector<T>& values) : Window(values.size() * sizeof(T), Place::last) {
    backend::upload(address(), values.data(), bytes(), backend::main_stream());
  }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(bytes() / sizeof(T));
    backend::download(values.data(), address(), bytes(), backend::main_stream());
    return values;
  }
  [[nodiscard]] MatrixRef matrix(plumb_dtype dtype, std::int64_t rows, std::int64_t cols) const {
    return MatrixRef::strided(pointer(), dtype, rows, cols, dtype == PLUMB_E2M1 ? cols / 2 : cols, 1);
  }
};

}  // namespace plumb::rig
