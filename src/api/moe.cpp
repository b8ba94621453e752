// The C interface of the mixture-of-experts layer.
#include "plumb/moe.h"

#include "api/guarded.hpp"
#include "cpu/moe.hpp"
#include "plan/validate_moe.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/moe.hpp"

namespace plumb::detail {
namespace {

std::size_t workspace_size(const moe::Call& call) {
  const moe::Layer& layer = call.layer();
  return layer.device == PLUMB_HOST ? moe::workspace_size(layer, cpu::moe_backend()) : gpu::workspace_size(layer);
}

void run(moe::Call call, void* workspace, std::size_t workspace_bytes, void* stream) {
  const std::span<const Region> memory = call.checked_regions(workspace, workspace_bytes);
  if (call.layer().device == PLUMB_HOST) {
    for (const Region& region : memory) gpu::require_memory(region.name, region.bytes.lowest, PLUMB_HOST);
    moe::run(call.layer(), cpu::moe_backend(), workspace, workspace_bytes);
  } else {
    gpu::run(call.layer(), memory, workspace, workspace_bytes, stream);
  }
}

}  // namespace
}  // namespace plumb::detail

namespace detail = plumb::detail;

plumb_status plumb_moe(const plumb_moe_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return detail::guarded([&] { detail::run(detail::moe::Call(args), workspace, workspace_bytes, stream); });
}

plumb_status plumb_moe_workspace_size(const plumb_moe_args* args, size_t* bytes) {
  return detail::guarded([&] {
    detail::check_result(bytes);
    *bytes = detail::workspace_size(detail::moe::Call(args));
  });
}

plumb_status plumb_moe_backward(const plumb_moe_args* args, const plumb_moe_gradients* gradients, void* workspace,
                                size_t workspace_bytes, void* stream) {
  return detail::guarded([&] { detail::run(detail::moe::Call(args, gradients), workspace, workspace_bytes, stream); });
}

plumb_status plumb_moe_backward_workspace_size(const plumb_moe_args* args, const plumb_moe_gradients* gradients,
                                               size_t* bytes) {
  return detail::guarded([&] {
    detail::check_result(bytes);
    *bytes = detail::workspace_size(detail::moe::Call(args, gradients));
  });
}
