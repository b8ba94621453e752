#include "cpu/offsets.hpp"

#include "cpu/elements.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail::cpu {

void require_valid_offsets(const Offsets& offsets, std::int64_t extent) {
  constexpr const char* kRule = "; offsets are the groups' running ends, which is the cumulative sum of their sizes";
  std::int64_t begin = 0;
  for (std::int64_t group = 0; group < offsets.count; ++group) {
    const std::int64_t end = read_index(offsets.address, offsets.index_bytes, group);
    if (end < begin) refuse("offset ", group, " is ", end, ", but its group begins at ", begin, kRule);
    if (end > extent) refuse("offset ", group, " is ", end, ", but the extent that is split is only ", extent, kRule);
    begin = end;
  }
}

}  // namespace plumb::detail::cpu
