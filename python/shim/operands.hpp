// The matrices of one product, and the rules that hold for them however it is divided.
#pragma once

#include "plumb/core/wrong_pair.hpp"
#include "quantized.hpp"

namespace plumb::detail::python {

inline void require_equal_depths(Shape a, Shape b, std::int64_t b_depth) {
  if (a.back() == b_depth) return;
  fail(kValueError, "a has shape ", to_text(a), " and b has shape ", to_text(b), "; their inner dimensions, ", a.back(),
       " and ", b_depth, ", must be equal");
}

struct Operands {
  Operand a, b;
  Array out;
  std::optional<Array> c, bias;

  [[nodiscard]] bool quantized() const { return a.scaling || b.scaling; }

  void check_types_and_devices() const {
    quantized() ? check_quantized_pair() : check_plain_pair();
    require_same_device(b, a);
    for (const Array* array : {&out, c ? &*c : nullptr, bias ? &*bias : nullptr}) {
      if (array == nullptr) continue;
      require_same_device(*array, a);
      if (quantized() ? array->holds_values() : array->type == a.type || array->dtype() == PLUMB_F32) continue;
      fail(kTypeError, array == &out ? "the output (out or out_dtype)" : array->name, " is ", array->type_name(),
           quantized() ? "; it must be bfloat16, float16 or float32"
                       : "; it must be float32 or a's type, " + a.type_name());
    }
  }

  void check_plain_pair() const {
    if (!a.holds_values()) {
      fail(kTypeError, "a is ", a.type_name(), "; it must be bfloat16, float16 or float32, or a plumb.Quantized");
    }
    if (b.type != a.type) fail(kTypeError, "b is ", b.type_name(), "; it must be a's type, ", a.type_name());
  }

  void check_quantized_pair() const {
    for (const Operand* operand : {&a, &b}) {
      if (operand->scaling || operand->is_16_bit()) continue;
      fail(kTypeError, operand->name, " is ", operand->type_name(),
           "; beside a quantised operand it must be bfloat16 or float16, or a plumb.Quantized");
    }
    if (groupings_of(a.format(), b.format()) == 0) fail(kTypeError, wrong_pair(a.format(), b.format()));
    if (a.dtype() == PLUMB_E5M2 && b.dtype() == PLUMB_E5M2) {
      fail(kTypeError, "a and b are both E5M2; one of them must be E4M3");
    }
  }

  void require_result_shape(const std::vector<std::int64_t>& shape) const {
    if (out.shape == shape) return;
    fail(kValueError, "out has shape ", to_text(out.shape), "; it must have the result's shape, ", to_text(shape));
  }

  void require_broadcast(const Array& array) const {
    const auto fits = [](std::int64_t extent, std::int64_t full) { return extent == 1 || extent == full; };
    if (array.rank() <= out.rank() && std::equal(array.shape.rbegin(), array.shape.rend(), out.shape.rbegin(), fits))
      return;
    fail(kValueError, array.name, " has shape ", to_text(array.shape), "; it must broadcast to the result's shape, ",
         to_text(out.shape));
  }
};

}  // namespace plumb::detail::python
