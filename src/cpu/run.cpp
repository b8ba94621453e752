#include "cpu/run.hpp"

#include "cpu/grouped.hpp"
#include "cpu/matmul.hpp"
#include "cpu/moe.hpp"
#include "cpu/quantize.hpp"
#include "plumb/core/error.hpp"

namespace plumb::detail::cpu {

void run(const Plan& plan) {
  plan.steps.for_each([]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, HostProduct>) {
      step.problem.groups.present() ? grouped_mm(step.problem) : matmul(step.problem, threads_for(step.problem));
    } else if constexpr (std::is_same_v<Kind, HostConversion>) {
      (step.conversion.to_values ? dequantize : quantize)(step.conversion);
    } else if constexpr (requires { step.access; }) {
      run(step.job);
    } else {
      throw Error(PLUMB_INTERNAL_ERROR, "a plan for a GPU has reached the CPU");
    }
  });
}

}  // namespace plumb::detail::cpu
