// Asks for huge pages under large arrays. Page faults would otherwise be a third of the time on a very large kernel.
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

void* operator new(std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  const bool large = size >= kHugePage / 2 && size < PTRDIFF_MAX;
  if (large) size = (size + kHugePage - 1) / kHugePage * kHugePage;
  void* memory = large ? std::aligned_alloc(kHugePage, size) : std::malloc(size);
  if (!memory) throw std::bad_alloc();
  if (large) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
