// The functions that concern the library as a whole.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>

#include "errors.hpp"
#include "plumb/core/format.hpp"

namespace plumb::detail::python {
namespace {

using Fields = ffi::Array<ffi::Any>;

void load_kernels(std::int32_t device) { check(plumb_load_kernels(device)); }

/// The rows of one of format.hpp's tables, which Python has a copy of. A new column stops this from compiling.
Fields table(const ffi::String& name) {
  Fields rows;
  if (name == "formats") {
    for (const auto& [format, family, codes, bits, block_rows, block_k, scales, global, tiled, partner] : kFormats) {
      rows.push_back(Fields{ffi::String(format), static_cast<int>(family), codes, bits, block_rows, block_k, scales,
                            global, tiled, static_cast<int>(partner)});
    }
  } else if (name == "types") {
    for (const auto& [type, bytes, value, scalar] : kDTypes)
      rows.push_back(Fields{ffi::String(type), bytes, value, scalar});
  } else if (name == "activations") {
    for (const auto& [activation, cheap, gates] : kActivations)
      rows.push_back(Fields{ffi::String(activation), cheap, gates});
  } else if (name == "pairs") {
    for (const auto& [one, other, groupings] : kPairs) rows.push_back(Fields{one, other, groupings});
  } else {
    fail(kValueError, "there is no table of ", name);
  }
  return rows;
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.load_kernels", ffi::Function::FromTyped(load_kernels));
  ffi::Function::SetGlobal("plumb.table", ffi::Function::FromTyped(table));
}

}  // namespace
}  // namespace plumb::detail::python
