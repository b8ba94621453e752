// The command's quantised operands, seen as [batch, rows, K].
#pragma once

#include <cstdint>
#include <vector>

#include "gemm/groups.hpp"

namespace plumb::cli {

/// The type of the codes, or of the plain values, for an index of kKindNames.
plumb_dtype element_type(int kind);

/// Without addresses, and laid out as the fastest kernels read them. NVFP4 has a global scale for each matrix,
/// and INT4 groups of 128 if they divide K, or else whole rows.
/// `k_groups` is the number of groups that split K, or -1.
plumb_scaling describe_scales(plumb_format format, const plumb_matrix& codes, std::int64_t k_groups = -1);

/// The bytes of a batch whose strides are not negative.
std::size_t bytes_in(const plumb_matrix& matrix);

/// The format into which the library quantises a 16-bit operand beside `other`, if it does.
plumb_format format_in_call(std::int32_t other);

/// Writes the codes and scales of `values`, which are FP32, and replaces those by what the codes stand for.
/// `short_scales` have four significant bits, so that a kernel which rounds those values to 16 bits changes none.
void round_to_codes(const plumb_matrix& values, const plumb_matrix& codes, const plumb_scaling& scaling,
                    const Division& division, bool short_scales = false);

/// The same, for codes that nobody needs.
void round_to_fp8(plumb_matrix values, plumb_format format, const Division& division);

}  // namespace plumb::cli
