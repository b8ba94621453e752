#pragma once

#include <cstddef>
#include <cstdint>

#include "rig/backend.hpp"

namespace plumb::rig {

/// EDGE: `first` starts where mapped memory starts, and `last` ends where it ends.
enum class Place { inside, first, last };

/// Room for one buffer, with margins of canaries on each side that is not an edge.
class Window {
 public:
  /// Placed inside, the buffer starts `offset` bytes after a multiple of 1024.
  explicit Window(std::size_t bytes, Place place = Place::inside, std::size_t offset = 0, std::size_t margin = 0);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  [[nodiscard]] std::uintptr_t address() const { return address_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  template <typename T = void>
  [[nodiscard]] T* pointer() const {
    return reinterpret_cast<T*>(address_);
  }

  /// The buffer and its margins.
  void poison(backend::Stream stream) const { backend::set_bytes(begin_, kPoisonByte, end_ - begin_, stream); }
  /// LATE: moves the contents to `spare`, and launches a kernel that is slow to bring them back.
  void restore_late(const Window& spare, backend::Stream stream) const;
  [[nodiscard]] Scan scan(std::uintptr_t origin, Strays* strays) const { return {begin_, end_, origin, strays}; }

 private:
  std::size_t bytes_, mapped_bytes_ = 0;
  std::uintptr_t mapped_ = 0, begin_ = 0, address_ = 0, end_ = 0;
};

}  // namespace plumb::rig
