#include "input/fatbin.hpp"

#include <elf.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>

namespace plumb::check {
namespace {

struct Header {
  std::array<char, 4> magic;
  uint16_t version, size;
  uint64_t entry_bytes;
};

struct Entry {
  static constexpr uint16_t kPtx = 1, kCubin = 2;

  uint16_t kind, version;
  uint32_t size;
  uint64_t code_bytes;
  std::array<uint32_t, 3> others;
  uint32_t arch;
};

// Zeros past the end.
template <class T>
T read_at(std::ifstream& file, uint64_t offset) {
  T value{};
  file.clear();
  return file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&value), sizeof(T)) ? value : T{};
}

// Fatbins follow each other, each at a multiple of 8.
void scan(std::ifstream& file, uint64_t at, uint64_t end, std::set<int>& unread) {
  while (at < end) {
    const auto header = read_at<Header>(file, at);
    if (!std::ranges::equal(header.magic, kFatbinMagic) || header.size < sizeof(Header) ||
        header.entry_bytes > end - at)
      return;
    const uint64_t stop = at + header.size + header.entry_bytes;
    std::set<int> readable, other;
    for (at += header.size; at < stop;) {
      const auto entry = read_at<Entry>(file, at);
      if (entry.size < sizeof(Entry) || entry.code_bytes > stop - at) break;
      if (entry.arch != 0)
        (entry.kind == Entry::kPtx || entry.kind == Entry::kCubin ? readable : other)
            .insert(static_cast<int>(entry.arch));
      at += entry.size + entry.code_bytes;
    }
    std::ranges::set_difference(other, readable, std::inserter(unread, unread.end()));
    at = (stop + 7) / 8 * 8;
  }
}

}  // namespace

std::set<int> unread_archs(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const uint64_t size = std::filesystem::file_size(path);
  std::set<int> unread;
  scan(file, 0, size, unread);
  const auto elf = read_at<Elf64_Ehdr>(file, 0);
  if (!std::equal(elf.e_ident, elf.e_ident + SELFMAG, ELFMAG) || elf.e_ident[EI_CLASS] != ELFCLASS64 ||
      elf.e_shoff == 0)
    return unread;
  const uint64_t count = elf.e_shnum ? elf.e_shnum : read_at<Elf64_Shdr>(file, elf.e_shoff).sh_size;
  for (uint64_t i = 0; i < std::min(count, size / sizeof(Elf64_Shdr)); ++i) {
    const auto section = read_at<Elf64_Shdr>(file, elf.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type == SHT_PROGBITS)
      scan(file, section.sh_offset, std::min(section.sh_offset + section.sh_size, size), unread);
  }
  return unread;
}

}  // namespace plumb::check
