// The functions that plumb/_ops/grouped.py calls.
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/optional.h>

#include "call.hpp"
#include "groups.hpp"
#include "overlap.hpp"

namespace plumb::detail::python {
namespace {

/// The arrays that follow the products.
enum GroupValue { kOffs, kCounts, kStatus, kGroupValues };

std::int32_t* read_status(ffi::AnyView value, const Array& first) {
  const auto status = read_optional_array("status", value);
  if (!status) return nullptr;
  if (status->type != DLDataType{kDLInt, 32, 1})
    fail(kTypeError, "status is ", status->type_name(), "; it must be int32");
  if (!status->single()) fail(kValueError, "status has shape ", to_text(status->shape), "; it must hold one element");
  require_same_device(*status, first);
  return static_cast<std::int32_t*>(status->element());
}

class GroupedCall {
 public:
  GroupedCall(ffi::PackedArgs values, bool list)
      : values_(values),
        own_(values.Slice(values.size() - kOptions - kGroupValues)),
        first_(read_operand("a", product_values(values)[kA])),
        workspace_(read_workspace(product_values(values)[kWorkspace], first_)),
        args_(read_options(values, first_.device)) {
    list ? read_list() : read_arrays();
    groups_.status = read_status(own_[kStatus], first_);
    check(query_workspace(args_, workspace_bytes_, batched() ? nullptr : &groups_));
  }

  [[nodiscard]] std::int64_t run() const {
    const auto launch = [&](void* workspace, std::size_t bytes, void* stream) {
      if (!batched() && bytes < workspace_bytes_) {
        fail(kValueError, "workspace has ", bytes, " bytes; this call needs ", workspace_bytes_);
      }
      check(batched() ? plumb_matmul(&args_, workspace, bytes, stream)
                      : plumb_grouped_mm(&args_, &groups_, workspace, bytes, stream));
    };
    return with_workspace_and_stream(values_, args_.device, workspace_, workspace_bytes_, launch);
  }

  [[nodiscard]] ffi::Array<ffi::Any> explain() const {
    plumb_plan_info info{sizeof(plumb_plan_info)};
    check(batched() ? plumb_matmul_explain(&args_, workspace_ ? workspace_->shape[0] : workspace_bytes_, &info)
                    : plumb_grouped_mm_explain(&args_, &groups_, &info));
    return plan_fields(info, batched() && workspace_ ? info.workspace_bytes : workspace_bytes_, 1);
  }

 private:
  [[nodiscard]] bool batched() const { return groups_.grouping == 0; }

  void read_arrays() {
    const Operands operands = read_operands(product_values(values_));
    const auto offs = read_optional_array("offs", own_[kOffs]);
    const auto counts = read_optional_array("counts", own_[kCounts]);
    const auto shape_of = [](const std::optional<Array>& array) {
      return array ? std::optional<Shape>(array->shape) : std::nullopt;
    };
    const GroupedShape shape = grouped_shape(operands.a.shape, operands.b.shape, shape_of(offs), shape_of(counts));
    describe(operands, shape, args_);
    read_scalars(product_values(values_), first_, args_);
    if (const auto& sizes = offs ? offs : counts; sizes && shape.grouping)
      groups_ = as_groups(*sizes, *shape.grouping, first_);
    if (shape.grouping == PLUMB_SPLIT_K) {
      std::tie(groups_.a_offsets, groups_.a_index_bytes) = own_offsets(operands.a, shape.count);
      std::tie(groups_.b_offsets, groups_.b_index_bytes) = own_offsets(operands.b, shape.count);
    }
    if (batched() && own_[kStatus] != nullptr) require_status_apart(operands);
  }

  /// Python clears the status of a plain batch, so the library does not see it.
  void require_status_apart(const Operands& operands) const {
    read_status(own_[kStatus], first_);
    std::vector arrays{read_array("status", own_[kStatus]), operands.out};
    std::ranges::copy(stored_parts(operands.a, DepthAxis::last), std::back_inserter(arrays));
    std::ranges::copy(stored_parts(operands.b, DepthAxis::second_last), std::back_inserter(arrays));
    for (const auto& array : {operands.c, operands.bias, workspace_}) {
      if (array) arrays.push_back(*array);
    }
    if (args_.alpha.data != nullptr) arrays.push_back(read_array("alpha", product_values(values_)[kAlpha]));
    if (args_.beta.data != nullptr) arrays.push_back(read_array("beta", product_values(values_)[kBeta]));
    if (const auto found = find_overlap(arrays, 1)) {
      fail(kValueError, "status overlaps ", arrays[found->second].name,
           "; the status word must share no memory with another argument");
    }
  }

  void read_list() {
    const int count = (values_.size() - kOptions - kGroupValues) / kProductValues;
    list_.reserve(count);
    for (int index = 0; index < count; ++index) {
      try {
        list_.push_back(read_group(product_values(values_, index)));
      } catch (const ffi::Error& error) {
        fail(error.kind().c_str(), "group ", index, ": ", error.message());
      }
    }
    groups_ = {sizeof(plumb_groups), PLUMB_HOST_LIST, 0, count, list_.data()};
    if (first_.scaling) groups_.scales = list_scales_.data();
  }

  plumb_group read_group(ffi::PackedArgs product) {
    const Operands operands = read_operands(product);
    if (operands.a.device != first_.device) {
      fail(kValueError, "a is on ", device_name(operands.a.device), "; all groups must be on ",
           device_name(first_.device));
    }
    const auto share_type = [](const Array& array, plumb_matrix& shared) {
      if (shared.dtype != PLUMB_NO_DTYPE && shared.dtype != array.dtype()) {
        fail(kTypeError, array.name, " is ", array.type_name(), "; it must have one type in all groups");
      }
      shared.dtype = array.dtype();
    };
    share_type(operands.a, args_.a);
    share_type(operands.b, args_.b);
    share_type(operands.out, args_.d);
    if (operands.c) share_type(*operands.c, args_.c);
    if (operands.bias) share_type(*operands.bias, args_.bias);
    if (operands.quantized() || first_.scaling) {
      share_format(operands.a, args_.a_scaling);
      share_format(operands.b, args_.b_scaling);
    }
    plumb_matmul_args args = plumb_matmul_defaults();
    read_scalars(product, operands.a, args);
    const plumb_group group = as_group(operands, args);
    if (operands.quantized()) list_scales_.push_back(as_group_scales(operands));
    return group;
  }

  void share_format(const Operand& operand, plumb_scaling& shared) const {
    const plumb_scaling own = as_scaling(operand);
    if (!list_.empty() && (own.format != shared.format || own.scales.dtype != shared.scales.dtype)) {
      fail(kTypeError, operand.name, " must have one format, and one type of scales, in all groups");
    }
    shared.format = own.format;
    shared.scales.dtype = own.scales.dtype;
  }

  ffi::PackedArgs values_, own_;
  Operand first_;
  std::optional<Array> workspace_;
  plumb_matmul_args args_;
  plumb_groups groups_{};
  std::vector<plumb_group> list_;
  std::vector<plumb_group_scales> list_scales_;
  std::size_t workspace_bytes_ = 0;
};

template <bool List>
void run(ffi::PackedArgs values, ffi::Any* result) {
  *result = GroupedCall(values, List).run();
}

template <bool List>
void explain(ffi::PackedArgs values, ffi::Any* result) {
  *result = GroupedCall(values, List).explain();
}

ffi::Shape result_of(const ffi::Shape& a, const ffi::Shape& b, const ffi::Optional<ffi::Shape>& offs,
                     const ffi::Optional<ffi::Shape>& counts) {
  const auto view = [](const ffi::Optional<ffi::Shape>& shape) {
    return shape ? std::optional(Shape(shape.value().data(), shape.value().size())) : std::nullopt;
  };
  return grouped_shape({a.data(), a.size()}, {b.data(), b.size()}, view(offs), view(counts)).result;
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.grouped", ffi::Function::FromPacked(run<false>));
  ffi::Function::SetGlobal("plumb.explain_grouped", ffi::Function::FromPacked(explain<false>));
  ffi::Function::SetGlobal("plumb.list", ffi::Function::FromPacked(run<true>));
  ffi::Function::SetGlobal("plumb.explain_list", ffi::Function::FromPacked(explain<true>));
  ffi::Function::SetGlobal("plumb.grouped_shape", ffi::Function::FromTyped(result_of));
}

}  // namespace
}  // namespace plumb::detail::python
