#include "api/mpi/datatypes.hpp"

#include <vector>

#include "api/mpi/library.hpp"
#include "api/mpi/type_contents.hpp"

namespace riser::mpi {
namespace {

enum class Family : std::uint8_t { integer, natural, real, complex, boolean, bytes };

struct Predefined {
  MPI_Datatype type;
  Family family;
  int size = 0;
};

/// The commonest first. Sizes are asked for, since Fortran's depend on how MPI was built.
std::vector<Predefined> list_predefined() {
  using enum Family;
  std::vector<Predefined> types{{MPI_DOUBLE, real},
                                {MPI_FLOAT, real},
                                {MPI_INT, integer},
                                {MPI_BYTE, bytes},
                                {MPI_CHAR, bytes},
                                {MPI_LONG, integer},
                                {MPI_LONG_LONG, integer},
                                {MPI_SIGNED_CHAR, integer},
                                {MPI_UNSIGNED, natural},
                                {MPI_UNSIGNED_LONG, natural},
                                {MPI_UNSIGNED_LONG_LONG, natural},
                                {MPI_UNSIGNED_CHAR, natural},
                                {MPI_SHORT, integer},
                                {MPI_UNSIGNED_SHORT, natural},
                                {MPI_INT16_T, integer},
                                {MPI_UINT16_T, natural},
                                {MPI_INT8_T, integer},
                                {MPI_INT32_T, integer},
                                {MPI_INT64_T, integer},
                                {MPI_UINT8_T, natural},
                                {MPI_UINT32_T, natural},
                                {MPI_UINT64_T, natural},
                                {MPI_AINT, integer},
                                {MPI_OFFSET, integer},
                                {MPI_COUNT, integer},
                                {MPI_C_BOOL, boolean},
                                {MPI_CXX_BOOL, boolean},
                                {MPI_C_FLOAT_COMPLEX, complex},
                                {MPI_C_DOUBLE_COMPLEX, complex},
                                {MPI_CXX_FLOAT_COMPLEX, complex},
                                {MPI_CXX_DOUBLE_COMPLEX, complex},
                                {MPI_INTEGER, integer},
                                {MPI_REAL, real},
                                {MPI_DOUBLE_PRECISION, real},
                                {MPI_COMPLEX, complex},
                                {MPI_DOUBLE_COMPLEX, complex}};
  std::erase_if(types, [](const Predefined& each) { return each.type == MPI_DATATYPE_NULL; });
  for (Predefined& each : types) check(PMPI_Type_size(each.type, &each.size));
  return types;
}

const Predefined* find_predefined(MPI_Datatype type) {
  // Never destroyed, since programs make calls from their own destructors.
  static const auto& types = *new std::vector(list_predefined());
  for (const Predefined& each : types) {
    if (each.type == type) return &each;
  }
  return nullptr;
}

std::optional<DataType> element_of(Family family, int size) {
  using enum DataType;
  const bool is_signed = family == Family::integer;
  if (family == Family::real || family == Family::complex) {
    const int part = family == Family::complex ? size / 2 : size;
    if (part == 4) return float32;
    if (part == 8) return float64;
    return std::nullopt;
  }
  if (size == 1) return is_signed ? int8 : uint8;
  if (size == 4) return is_signed ? int32 : uint32;
  if (size == 8) return is_signed ? int64 : uint64;
  return std::nullopt;
}

std::optional<ReduceOp> operation_of(Family family, MPI_Op op) {
  if (family == Family::bytes) return std::nullopt;
  if (family == Family::boolean) {
    if (op == MPI_LAND) return ReduceOp::min;
    if (op == MPI_LOR) return ReduceOp::max;
    return std::nullopt;
  }
  if (op == MPI_SUM) return ReduceOp::sum;
  if (family == Family::complex) return std::nullopt;
  if (op == MPI_MAX) return ReduceOp::max;
  if (op == MPI_MIN) return ReduceOp::min;
  if (op == MPI_PROD) return ReduceOp::prod;
  return std::nullopt;
}

/// A type without gaps may still list its bytes in another order, unless it only repeats.
bool keeps_order(MPI_Datatype type) {
  const TypeContents contents(type);
  if (contents.parts().empty()) return true;
  return (contents.combiner() == MPI_COMBINER_CONTIGUOUS ||
          contents.combiner() == MPI_COMBINER_DUP) &&
         keeps_order(contents.parts().front());
}

MPI_Comm make_quiet_communicator() {
  MPI_Group self = MPI_GROUP_NULL;
  MPI_Comm quiet = MPI_COMM_NULL;
  constexpr int kRareTag = 31'413;
  check(PMPI_Comm_group(MPI_COMM_SELF, &self));
  check(PMPI_Comm_create_group(MPI_COMM_SELF, self, kRareTag, &quiet));
  check(PMPI_Group_free(&self));
  check(PMPI_Comm_set_errhandler(quiet, MPI_ERRORS_RETURN));
  return quiet;
}

/// Packing nothing has MPI check the type.
bool is_valid(MPI_Datatype type) {
  char nothing[2]{};
  int position = 0;
  return PMPI_Pack(&nothing[0], 0, type, &nothing[1], 1, &position, quiet_communicator()) ==
         MPI_SUCCESS;
}

[[gnu::noinline]] bool ask_for_layout(MPI_Datatype type, Layout& layout) {
  if (!is_valid(type)) return false;
  MPI_Count lower_bound = 0;
  check(PMPI_Type_size_x(type, &layout.size));
  check(PMPI_Type_get_extent_x(type, &lower_bound, &layout.extent));
  check(PMPI_Type_get_true_extent_x(type, &layout.first, &layout.reach));
  layout.dense = layout.size == layout.extent && keeps_order(type);
  return true;
}

}  // namespace

MPI_Comm quiet_communicator() {
  static MPI_Comm quiet = make_quiet_communicator();
  return quiet;
}

bool find_layout(MPI_Datatype type, Layout& layout) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr) return ask_for_layout(type, layout);
  layout = {known->size, known->size, 0, known->size, true};
  return true;
}

std::optional<Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr) return std::nullopt;
  const auto element = element_of(known->family, known->size);
  const auto operation = operation_of(known->family, op);
  if (!element || !operation) return std::nullopt;
  const Content content = known->family == Family::boolean   ? Content::boolean
                          : known->family == Family::complex ? Content::complex
                                                             : Content::plain;
  return Arithmetic{*element, *operation, content};
}

std::optional<Basics> basics_of(MPI_Datatype type) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr) return std::nullopt;
  const int count = known->family == Family::complex ? 2 : 1;
  const bool is_real = known->family == Family::real || known->family == Family::complex;
  switch (known->size / count) {
    case 1:
      return Basics{Content::any, count};
    case 2:
      return Basics{Content::integers16, count};
    case 4:
      return Basics{is_real ? Content::float32 : Content::integers32, count};
    case 8:
      return Basics{is_real ? Content::float64 : Content::integers64, count};
    default:
      return std::nullopt;
  }
}

}  // namespace riser::mpi
