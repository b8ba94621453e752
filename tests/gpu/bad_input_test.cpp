// The refusals that need CUDA to notice. tests/host has the others.
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

class BadInput : public RigTest {
 protected:
  /// The refusal names `culprit`, nothing is written, and the unspoilt call works afterwards.
  static void expect_refused(const std::string& culprit, const std::function<void(plumb_matmul_args&, void*&)>& spoil) {
    SCOPED_TRACE(culprit);
    const Trial trial(with_every_input({.m = 16, .n = 136, .k = 4097}));
    plumb_matmul_args args = trial.args;
    void* workspace = trial.workspace;
    spoil(args, workspace);
    trial.prepare();
    const std::size_t bytes = workspace == trial.workspace ? trial.workspace_bytes : kHostBytes;
    EXPECT_EQ(plumb_matmul(&args, workspace, bytes, backend::main_stream()), PLUMB_INVALID_ARGUMENT);
    const std::string message = plumb_last_error();
    EXPECT_EQ(message.substr(0, message.find_first_of(" .")), culprit) << message;
    EXPECT_TRUE(trial.output_is_untouched());
    expect_right(trial);
  }

  static constexpr std::size_t kHostBytes = 16 << 20;
  std::vector<char> host_ = std::vector<char>(kHostBytes);
};

TEST_F(BadInput, HostPointerWhereDeviceMemoryIsNeeded) {
  expect_refused("a", [&](auto& args, auto&) { args.a.data = host_.data(); });
  expect_refused("b", [&](auto& args, auto&) { args.b.data = host_.data(); });
  expect_refused("c", [&](auto& args, auto&) { args.c.data = host_.data(); });
  expect_refused("d", [&](auto& args, auto&) { args.d.data = host_.data(); });
  expect_refused("bias", [&](auto& args, auto&) { args.bias.data = host_.data(); });
  expect_refused("alpha", [&](auto& args, auto&) { args.alpha.data = host_.data(); });
  expect_refused("beta", [&](auto& args, auto&) { args.beta.data = host_.data(); });
  expect_refused("workspace", [&](auto&, auto& workspace) { workspace = host_.data(); });
}

TEST_F(BadInput, DevicePointerWhereHostMemoryIsNeeded) {
  expect_refused("a", [](auto& args, auto&) { args.device = PLUMB_HOST; });
}

TEST_F(BadInput, DeviceThatDoesNotExist) {
  expect_refused("device", [](auto& args, auto&) { args.device = plumb_device_count(); });
}

TEST_F(BadInput, NullOverlappingAndMismatchedOperands) {
  expect_refused("b", [](auto& args, auto&) { args.b.data = nullptr; });
  expect_refused("d", [](auto& args, auto&) { args.a.data = args.d.data; });
  expect_refused("b", [](auto& args, auto&) { --args.b.rows; });
}

}  // namespace
}  // namespace plumb::rig
