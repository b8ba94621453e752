#include "rig/window.hpp"

#include <bit>
#include <map>
#include <mutex>

namespace plumb::rig {
namespace {

// Mapping takes longer than most problems, so all but the largest mappings are kept for reuse.
constexpr std::size_t kLargestKept = std::size_t{512} << 20;
std::mutex spare_mutex;
std::multimap<std::size_t, std::uintptr_t> spare;

std::size_t round_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

std::uintptr_t take_pages(std::size_t bytes) {
  const std::scoped_lock lock(spare_mutex);
  const auto kept = spare.extract(bytes);
  return kept ? kept.mapped() : backend::map_pages(bytes);
}

}  // namespace

Window::Window(std::size_t bytes, Place place, std::size_t offset, std::size_t margin) : bytes_(bytes) {
  margin = round_up(margin + 4096, 1024);
  const std::size_t before = place == Place::first ? 0 : margin + offset;
  const std::size_t after = place == Place::last ? 0 : margin;
  const std::size_t length = round_up(before + bytes + after, 1024);
  mapped_bytes_ = round_up(length > kLargestKept ? length : std::bit_ceil(length), backend::kPageBytes);
  mapped_ = take_pages(mapped_bytes_);
  begin_ = place == Place::last ? mapped_ + mapped_bytes_ - length : mapped_;
  end_ = begin_ + length;
  address_ = place == Place::last ? end_ - bytes : begin_ + before;
}

Window::~Window() {
  const std::scoped_lock lock(spare_mutex);
  if (mapped_bytes_ > kLargestKept) {
    backend::unmap_pages(mapped_, mapped_bytes_);
  } else {
    spare.emplace(mapped_bytes_, mapped_);
  }
}

void Window::restore_late(const Window& spare, backend::Stream stream) const {
  const auto count = static_cast<std::int64_t>(bytes_);
  backend::run(CopyBytes{spare.address(), address_, count}, stream);
  poison(stream);
  backend::wait(stream);
  backend::run_late(CopyBytes{address_, spare.address(), count}, 1000, stream);
}

}  // namespace plumb::rig
