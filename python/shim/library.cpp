// The functions that concern the library as a whole.
#include <tvm/ffi/function.h>

#include "errors.hpp"

namespace plumb::detail::python {
namespace {

void load_kernels(std::int32_t device) { check(plumb_load_kernels(device)); }

TVM_FFI_STATIC_INIT_BLOCK() { ffi::Function::SetGlobal("plumb.load_kernels", ffi::Function::FromTyped(load_kernels)); }

}  // namespace
}  // namespace plumb::detail::python
