// Checks where arguments lie in memory. Each function throws an Error that names the argument and the cause.
#pragma once

#include <cstddef>

#include "api/overlap.hpp"
#include "plumb/core/operand.hpp"
#include "problem/offsets.hpp"

namespace plumb::detail {

inline bool present(const plumb_matrix& matrix) { return matrix.dtype != PLUMB_NO_DTYPE; }

/// Checks the alignment and the span of a matrix whose type and extents are sound. 4-bit codes must come as_bytes().
Operand to_operand(const char* name, const plumb_matrix& matrix);
Scalar to_scalar(const char* name, const plumb_scalar& scalar);

/// Every element of an output needs its own address.
void require_distinct_elements(const char* name, const plumb_matrix& matrix, const Operand& operand);

/// The memory of one argument.
struct Region {
  const char* name = "";
  const void* data = nullptr;
  Footprint bytes;
};

// These refuse null, unless there is nothing to point to.
Region region(const char* name, const plumb_matrix& matrix, const Operand& operand);
Region region(const char* name, const plumb_scalar& given, const Scalar& scalar);
Region array_region(const char* name, const void* data, std::int64_t bytes, std::size_t alignment);
Region offsets_region(const char* name, const Offsets& offsets);
Region workspace_region(const void* workspace, std::size_t bytes);

/// The words of a refusal, with a space on either side.
const char* verb(Overlap found);

void require_no_overlap(const Region& written, const Region& other, const char* rule);

/// Most of a call's regions are empty, and each call of a function shows in the host's time.
inline void require_apart(const Region& written, const Region& other, const char* rule) {
  if (written.bytes.element_bytes != 0 && other.bytes.element_bytes != 0) require_no_overlap(written, other, rule);
}

inline constexpr const char* kWorkspaceRule = "the workspace must share no memory with an operand";

}  // namespace plumb::detail
