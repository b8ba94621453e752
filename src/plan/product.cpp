// A product is the preparation of its operands, and then its multiplications.
#include <algorithm>
#include <cmath>

#include "plan/halves.hpp"
#include "plan/routes.hpp"

namespace plumb::detail {
namespace {

/// Without K no code is read, so any kernel will do.
Problem without_operands(Problem problem) {
  problem.a = problem.b = {.type = DType::bf16};
  problem.a_scaling = problem.b_scaling = {};
  return problem;
}

Problem matrix_of(const Problem& batch, std::int64_t index) {
  Problem one = batch.from(index, 0, 0);
  one.batch = 1;
  for (Operand* operand : {&one.a, &one.b, &one.output.d, &one.output.c, &one.output.bias}) operand->batch_stride = 0;
  one.output.alpha.address += 4 * index;
  return one;
}

/// Tensor cores cut their sums towards zero, so on data of one sign the error grows with K and not with its root. An
/// FP32 result can show that, and 4-bit formats promise the root. So it is summed in passes over K, which meet in D.
/// Beside FP8, Hopper's kernel itself adds each 128 of K with rounding.
std::int64_t k_of_a_pass(const Problem& given, const Problem& ready, const Target& target) {
  const bool packed = is_4_bit(given.a_scaling.format) || is_4_bit(given.b_scaling.format);
  if (!packed || (ready.w4a8() && target.has_wgmma()) || ready.output.d.type != DType::f32) return ready.k;
  const auto passes = static_cast<std::int64_t>(std::ceil(std::sqrt(static_cast<double>(ready.k)) / 32));
  return round_up<512>(ceil_div(ready.k, std::max<std::int64_t>(passes, 1))).value();  // Scales stay aligned.
}

Problem pass_of(const Problem& whole, std::int64_t first, std::int64_t length) {
  Problem pass = whole;
  pass.k = std::min(length, whole.k - first);
  const auto elements = [&](const Operand& x) { return is_4_bit(x.type) ? first / 2 : first; };
  pass.a.address = whole.a.address_of(0, 0, elements(whole.a));
  pass.b.address = whole.b.address_of(0, elements(whole.b), 0);
  for (Scaling* x : {&pass.a_scaling, &pass.b_scaling}) {
    x->scales.address += x->address_of(0, 0, x->column_of(first)) - x->address_of(0, 0, 0);
    x->zero_points.address = x->zero_points.address_of(0, 0, x->column_of(first));
  }
  Output& output = pass.output;
  if (first > 0)
    output = {
        .d = output.d, .c = output.d, .alpha = output.alpha, .beta = {.value = 1}, .activation = output.activation};
  if (first + length < whole.k) output.activation = Activation::none;
  return pass;
}

bool add_multiplication(Planner& planner, const Problem& problem) {
  if (problem.groups.present()) return add_grouped(planner, problem);
  add_dense(planner, problem);
  return true;
}

bool add_route(Planner& planner, const Problem& problem, Route route) {
  if (route.only_streamed && !problem.w4a8()) return add_streamed(planner, problem);
  const auto [ready, alpha_for_each_matrix] = add_preparation(planner, problem, route);
  if (ready.quantized() && add_streamed(planner, ready)) return true;
  if (route.only_streamed) return false;
  const std::int64_t pass_k = k_of_a_pass(problem, ready, planner.target);
  if (pass_k >= ready.k && !alpha_for_each_matrix) return add_multiplication(planner, ready);

  for (std::int64_t index = 0; index < (alpha_for_each_matrix ? ready.batch : 1); ++index) {
    const Problem part = alpha_for_each_matrix ? matrix_of(ready, index) : ready;
    for (std::int64_t first = 0; first < ready.k; first += pass_k)
      planner.with_scratch([&] { add_multiplication(planner, pass_of(part, first, pass_k)); });
  }
  return true;
}

bool add_halves(Planner& planner, const Problem& whole) {
  if (whole.gate.present()) return false;
  const bool of_a = has_halves(whole.a_scaling);
  const std::int64_t rows = (of_a ? whole.m : whole.n) / 2;
  for (const int half : {0, 1}) {
    Problem part = whole.from(0, of_a ? half * rows : 0, of_a ? 0 : half * rows);
    (of_a ? part.m : part.n) = rows;
    (of_a ? part.a_scaling : part.b_scaling) = half_of(of_a ? whole.a_scaling : whole.b_scaling, half, rows);
    planner.with_scratch([&] { add_product(planner, part); });
  }
  return true;
}

}  // namespace

bool add_product(Planner& planner, const Problem& problem) {
  if (problem.empty() && !problem.groups.present()) return true;  // Groups may still have a status word to write.
  if (has_halves(problem.a_scaling) || has_halves(problem.b_scaling)) return add_halves(planner, problem);
  if (planner.target.arch == Arch::host) {
    if (!problem.gate.present()) planner.add(HostProduct{{}, problem});
    return !problem.gate.present();
  }
  if (!problem.quantized()) return add_streamed_groups(planner, problem) || add_multiplication(planner, problem);
  require_gpu_format(problem.a_scaling.format);
  require_gpu_format(problem.b_scaling.format);
  if (!problem.groups.is_list() && (problem.empty() || problem.k == 0))
    return add_multiplication(planner, without_operands(problem));

  const Routes routes(problem, planner.target);
  for (const Route& route : routes.all()) {
    const bool last = &route == &routes.all().back();
    if (planner.try_to(
            [&] { return add_route(planner, problem, route) && (last || problem.groups.present() || planner.fits()); }))
      return true;
    if (!route.only_streamed) planner.note_short_of_workspace();
  }
  return false;
}

Plan plan(const Problem& problem, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, problem.options, workspace);
  if (!add_groups_by_estimate(planner, problem)) add_product(planner, problem);
  return result;
}

}  // namespace plumb::detail
