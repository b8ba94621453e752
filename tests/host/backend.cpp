// The rig on the CPU back end.
#include "rig/backend.hpp"

#include <sys/mman.h>

#include <cstring>
#include <stdexcept>

namespace plumb::rig::backend {

bool available() { return true; }
bool lost() { return false; }
int device() { return PLUMB_HOST; }
Stream main_stream() { return nullptr; }
double affordable_work() { return 3e6; }

std::uintptr_t map_pages(std::size_t bytes) {
  void* reserved = mmap(nullptr, bytes + 2 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(reserved) + kPageBytes;
  if (reserved == MAP_FAILED || mprotect(reinterpret_cast<void*>(begin), bytes, PROT_READ | PROT_WRITE) != 0) {
    throw std::runtime_error("out of memory");
  }
  return begin;
}

void unmap_pages(std::uintptr_t begin, std::size_t bytes) noexcept {
  munmap(reinterpret_cast<void*>(begin - kPageBytes), bytes + 2 * kPageBytes);
}

void set_bytes(std::uintptr_t begin, int value, std::size_t bytes, Stream /*stream*/) {
  std::memset(reinterpret_cast<void*>(begin), value, bytes);
}

void run(const Job& job, Stream /*stream*/) {
  std::visit(
      [](const auto& work) {
        for (std::int64_t i = 0, count = work.count(); i < count; ++i) work(i);
      },
      job);
}

void run_late(const Job& job, int /*sleep_microseconds*/, Stream stream) { run(job, stream); }

void wait(Stream /*stream*/) {}

void upload(std::uintptr_t to, const void* from, std::size_t bytes, Stream /*stream*/) {
  if (bytes != 0) std::memcpy(reinterpret_cast<void*>(to), from, bytes);
}

void download(void* to, std::uintptr_t from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, reinterpret_cast<const void*>(from), bytes);
}

}  // namespace plumb::rig::backend
