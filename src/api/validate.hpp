// Turns the C interface's arguments into a Problem, or throws an Error that names the argument, the value and the rule.
// Success allocates nothing, except for a host list. Operands without elements get address 0 and strides 0.
#pragma once

#include <cstddef>

#include "plumb/plumb.h"
#include "problem/conversion.hpp"
#include "problem/groups.hpp"
#include "problem/problem.hpp"

namespace plumb::detail {

/// For a size query or an explanation, where only an address's alignment counts: null and overlapping ones pass.
Problem validate_query(const plumb_matmul_args* args);

/// For a call that will read and write the operands and the workspace.
Problem validate_call(const plumb_matmul_args* args, const void* workspace, std::size_t workspace_bytes);

KeptProduct validate_call(const plumb_matmul_args* args, const plumb_matrix* pre_activation, const void* workspace,
                          std::size_t workspace_bytes);

/// Reads nothing at `groups->data`.
Problem validate_query(const plumb_matmul_args* args, const plumb_groups* groups);

/// Checks each group of a host list like a dense call, once `require_readable` has let the list pass.
Problem validate_call(const plumb_matmul_args* args, const plumb_groups* groups, const void* workspace,
                      std::size_t workspace_bytes, void (*require_readable)(const Problem&));

/// For plumb_quantize_workspace_size.
Conversion validate_query(const plumb_quantize_args* args);
Conversion validate_quantize(const plumb_quantize_args* args, const void* workspace, std::size_t workspace_bytes);
Conversion validate_dequantize(const plumb_quantize_args* args);

BothForms validate_query(const plumb_quantize_args* args, const plumb_quantize_args* transposed);
BothForms validate_quantize(const plumb_quantize_args* args, const plumb_quantize_args* transposed,
                            const void* workspace, std::size_t workspace_bytes);

}  // namespace plumb::detail
