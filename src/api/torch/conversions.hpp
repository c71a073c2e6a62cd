// From PyTorch's values to Riser's, and from Riser's errors to PyTorch's.
#pragma once

#include <cstring>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "api/torch/composer.hpp"

namespace riser::pytorch {

/// Python gets a ValueError if nothing was done, and else a DistBackendError.
inline std::exception_ptr as_exception(const Error& error) {
  std::string text = std::string("riser: ") + error.what();
  constexpr std::string_view kSetting = "(RISER_TIMEOUT)";
  if (const std::size_t at = text.find(kSetting); at != std::string::npos)
    text.replace(at, kSetting.size(), "(the group's timeout)");
  const c10::SourceLocation where{__func__, __FILE__, __LINE__};
  if (error.code() == ErrorCode::invalid_argument)
    return std::make_exception_ptr(c10::ValueError(where, text));
  return std::make_exception_ptr(c10::DistBackendError(where, text));
}

template <class Body>
auto translating_errors(const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    std::rethrow_exception(as_exception(error));
  }
}

[[noreturn]] inline void refuse(const std::string& reason) {
  std::rethrow_exception(as_exception({ErrorCode::invalid_argument, reason}));
}

inline double seconds_in(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

inline std::optional<DataType> native_type(at::ScalarType type) {
  static constexpr std::pair<at::ScalarType, DataType> kTypes[] = {
      {at::kFloat, DataType::float32},
      {at::kBFloat16, DataType::bfloat16},
      {at::kHalf, DataType::float16},
      {at::kDouble, DataType::float64},
      {at::kLong, DataType::int64},
      {at::kInt, DataType::int32},
      {at::kByte, DataType::uint8},
      {at::kChar, DataType::int8},
      {at::kUInt32, DataType::uint32},
      {at::kUInt64, DataType::uint64},
      {at::kFloat8_e4m3fn, DataType::float8_e4m3},
      {at::kFloat8_e5m2, DataType::float8_e5m2}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

/// For a type that travels as bytes.
inline Content content_of(at::ScalarType type) {
  static constexpr std::pair<at::ScalarType, Content> kContents[] = {
      {at::kShort, Content::int16},
      {at::kUInt16, Content::uint16},
      {at::kFloat8_e4m3fnuz, Content::float8_e4m3_fnuz},
      {at::kFloat8_e5m2fnuz, Content::float8_e5m2_fnuz}};
  for (const auto& [theirs, ours] : kContents) {
    if (theirs == type) return ours;
  }
  return Intent::content_of_code(static_cast<std::uint64_t>(type));
}

inline ElementType element_of(at::ScalarType type) {
  using enum ElementType::Kind;
  const std::string_view name = c10::toString(type);
  const bool is_integer = c10::isIntegralType(type, false);
  if (type == at::kBool) return {name, boolean, DataType::uint8, 1, Content::boolean};
  if (const auto native = native_type(type))
    return {name, is_integer ? integer : floating, *native, 1};
  if (const auto part = native_type(c10::toRealValueType(type)))
    return {name, complex, *part, 2, Content::complex};
  return {name, is_integer ? integer16 : bytes, DataType::uint8,
          static_cast<std::uint32_t>(c10::elementSize(type)), content_of(type)};
}

inline void require_cpu(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return;
  refuse(
      "this backend serves CPU tensors, but got one on " + tensor.device().str() +
      ". For GPUs, keep the \"nccl\" backend, or \"cpu:riser,cuda:nccl\" for both, and put "
      "Riser's librccl into PyTorch for ROCm with `riser install`, from Riser's .deb or tarball");
}

inline Tensor view_of(const at::Tensor& tensor) {
  require_cpu(tensor);
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested())
    refuse("tensors must be dense and not quantized; only all_reduce takes sparse COO ones");
  if (tensor.is_conj() || tensor.is_neg())
    refuse("a tensor is a lazy view; call resolve_conj() or resolve_neg() first");
  Tensor view{static_cast<std::byte*>(tensor.data_ptr()), element_of(tensor.scalar_type()),
              static_cast<std::uint64_t>(tensor.numel())};
  if (tensor.is_contiguous()) return view;
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis)
    view.axes.push_back({tensor.size(axis), tensor.stride(axis) * tensor.element_size()});
  return view;
}

inline Reducer reducer_of(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  using Op = c10d::ReduceOp;
  static_assert(Op::AVG == static_cast<int>(Reducer::Op::avg) &&
                Op::BAND == static_cast<int>(Reducer::Op::band) &&
                Op::PREMUL_SUM == static_cast<int>(Reducer::Op::premul_sum));
  if (op.op_ > Op::PREMUL_SUM) refuse("the ReduceOp is unknown");
  Reducer reducer{static_cast<Reducer::Op>(op.op_)};
  if (op.op_ != Op::PREMUL_SUM) return reducer;

  const auto* given = static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (given == nullptr) refuse("ReduceOp.PREMUL_SUM has no factor");
  const double value =
      given->tensor_factor.defined() ? given->tensor_factor.item<double>() : given->double_factor;
  const at::Tensor factor =
      at::scalar_tensor(value, at::kDouble).to(c10::toRealValueType(tensor.scalar_type()));
  std::memcpy(&reducer.factor_bits, factor.const_data_ptr(), factor.element_size());
  return reducer;
}

}  // namespace riser::pytorch
