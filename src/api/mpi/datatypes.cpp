#include "api/mpi/datatypes.hpp"

#include <algorithm>
#include <vector>

#include "api/mpi/library.hpp"
#include "api/mpi/type_cache.hpp"
#include "api/mpi/type_contents.hpp"

namespace riser::mpi {
namespace {

/// A pair is a value and an index. C's bool is `boolean`, and Fortran's `logical`.
enum class Family : std::uint8_t {
  integer,
  natural,
  real,
  complex,
  boolean,
  logical,
  bytes,
  text,
  pair
};

struct Predefined {
  MPI_Datatype type;
  Family family;
  bool takes_logic = family == Family::integer || family == Family::natural;
  Layout layout{};
};

/// But for whether its bytes are in order.
Layout layout_of(MPI_Datatype type) {
  Layout layout;
  check(PMPI_Type_size_x(type, &layout.size));
  check(PMPI_Type_get_extent_x(type, &layout.lower_bound, &layout.extent));
  check(PMPI_Type_get_true_extent_x(type, &layout.first, &layout.reach));
  layout.dense = layout.size == layout.extent;
  return layout;
}

/// Sizes are asked for, since Fortran's depend on how MPI was built.
std::vector<Predefined> list_predefined() {
  using enum Family;
  std::vector<Predefined> types{{MPI_DOUBLE, real},
                                {MPI_FLOAT, real},
                                {MPI_INT, integer},
                                {MPI_BYTE, bytes},
                                {MPI_CHAR, text},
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
                                {MPI_AINT, integer, false},
                                {MPI_OFFSET, integer, false},
                                {MPI_COUNT, integer, false},
                                {MPI_C_BOOL, boolean, true},
                                {MPI_CXX_BOOL, boolean, true},
                                {MPI_C_FLOAT_COMPLEX, complex},
                                {MPI_C_DOUBLE_COMPLEX, complex},
                                {MPI_CXX_FLOAT_COMPLEX, complex},
                                {MPI_CXX_DOUBLE_COMPLEX, complex},
                                {MPI_INTEGER, integer, false},
                                {MPI_REAL, real},
                                {MPI_DOUBLE_PRECISION, real},
                                {MPI_COMPLEX, complex},
                                {MPI_DOUBLE_COMPLEX, complex},
                                {MPI_LOGICAL, logical, true},
                                {MPI_CHARACTER, text},
#if defined(MPI_REAL8)
                                {MPI_INTEGER1, integer, false},
                                {MPI_INTEGER2, integer, false},
                                {MPI_INTEGER4, integer, false},
                                {MPI_INTEGER8, integer, false},
                                {MPI_REAL4, real},
                                {MPI_REAL8, real},
                                {MPI_COMPLEX8, complex},
                                {MPI_COMPLEX16, complex},
#endif
                                {MPI_LONG_DOUBLE, real},
                                {MPI_C_LONG_DOUBLE_COMPLEX, complex},
                                {MPI_DOUBLE_INT, pair},
                                {MPI_FLOAT_INT, pair},
                                {MPI_2INT, pair},
                                {MPI_LONG_INT, pair},
                                {MPI_SHORT_INT, pair},
                                {MPI_LONG_DOUBLE_INT, pair},
                                {MPI_2INTEGER, pair},
                                {MPI_2REAL, pair},
                                {MPI_2DOUBLE_PRECISION, pair}};
  std::erase_if(types, [](const Predefined& each) { return each.type == MPI_DATATYPE_NULL; });
  for (Predefined& each : types) {
    Layout& layout = each.layout = layout_of(each.type);
    layout.is_padded_pair =
        !layout.dense && layout.size == kPairBytes && layout.reach == kPairBytes;
  }
  return types;
}

/// Each type lies in the first free place from its own on, and most places stay free.
class PredefinedTypes {
 public:
  [[gnu::noinline]] PredefinedTypes() {
    for (const Predefined& each : types_) {
      if (const Predefined*& place = places_[search(each.type)]; place == nullptr) place = &each;
    }
  }

  [[nodiscard]] const Predefined* find(MPI_Datatype type) const { return places_[search(type)]; }

 private:
  static constexpr int kBits = 9;

  [[nodiscard]] std::size_t search(MPI_Datatype type) const {
    std::size_t place = place_of(type, kBits);
    while (places_[place] != nullptr && places_[place]->type != type)
      place = (place + 1) % places_.size();
    return place;
  }

  std::vector<Predefined> types_ = list_predefined();
  std::array<const Predefined*, 1 << kBits> places_{};
};

const Predefined* find_predefined(MPI_Datatype type) {
  // Never destroyed, since programs make calls from their own destructors.
  static const auto& types = *new PredefinedTypes;
  return types.find(type);
}

std::optional<DataType> element_of(Family family, MPI_Count size) {
  using enum DataType;
  const bool is_signed = family == Family::integer;
  if (family == Family::real || family == Family::complex) {
    const MPI_Count part = family == Family::complex ? size / 2 : size;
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
  if (family > Family::boolean) return std::nullopt;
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

/// Whether the standard defines a predefined operation for the type.
bool is_defined(const Predefined& type, MPI_Op op) {
  const bool is_whole = type.family <= Family::natural;
  if (op == MPI_SUM || op == MPI_PROD) return type.family <= Family::complex;
  if (op == MPI_MIN || op == MPI_MAX) return type.family <= Family::real;
  if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR) return type.takes_logic;
  if (op == MPI_BAND || op == MPI_BOR || op == MPI_BXOR)
    return is_whole || type.family == Family::bytes;
  return (op == MPI_MINLOC || op == MPI_MAXLOC) && type.family == Family::pair;
}

struct Label {
  MPI_Op op;
  ReduceOp nearest;
  Purpose purpose = Purpose::plain;
};

/// Of a predefined operation.
std::optional<Label> label_of(MPI_Op op) {
  using enum ReduceOp;
  using enum Purpose;
  static const Label kLabels[] = {{MPI_SUM, sum},
                                  {MPI_PROD, prod},
                                  {MPI_MIN, min},
                                  {MPI_MAX, max},
                                  {MPI_MINLOC, min},
                                  {MPI_MAXLOC, max},
                                  {MPI_BAND, sum, bitwise_and},
                                  {MPI_BOR, sum, bitwise_or},
                                  {MPI_BXOR, sum, bitwise_xor},
                                  {MPI_LAND, min, bitwise_and},
                                  {MPI_LOR, max, bitwise_or},
                                  {MPI_LXOR, max, bitwise_xor},
                                  {MPI_OP_NULL, sum},
                                  {MPI_REPLACE, sum},
                                  {MPI_NO_OP, sum}};
  const auto* label = std::ranges::find(kLabels, op, &Label::op);
  return label != std::end(kLabels) ? std::optional(*label) : std::nullopt;
}

[[gnu::noinline]] std::optional<Arithmetic> arithmetic_by_mpi(const Predefined* type, MPI_Op op) {
  const std::optional<Label> label = label_of(op);
  if (label && (type == nullptr || !is_defined(*type, op))) return std::nullopt;
  const Label known = label.value_or(Label{op, ReduceOp::sum});
  return Arithmetic{DataType::uint8, known.nearest, Content::plain, true, known.purpose};
}

/// A type without gaps may still list its bytes in another order, unless it only repeats.
bool keeps_order(MPI_Datatype type) {
  const TypeContents contents(type);
  if (contents.parts().empty()) return true;
  return (contents.combiner() == MPI_COMBINER_CONTIGUOUS ||
          contents.combiner() == MPI_COMBINER_DUP) &&
         keeps_order(contents.parts().front());
}

/// Packing nothing has MPI check the type.
bool is_valid(MPI_Datatype type) {
  char nothing[2]{};
  int position = 0;
  return PMPI_Pack(&nothing[0], 0, type, &nothing[1], 1, &position, quiet_communicator()) ==
         MPI_SUCCESS;
}

[[gnu::noinline]] bool ask_for_layout(MPI_Datatype type, Layout& layout) {
  static thread_local TypeCache<Layout> layouts;
  const std::optional<Layout> found = layouts.find(type, [&]() -> std::optional<Layout> {
    if (!is_valid(type)) return std::nullopt;
    Layout asked = layout_of(type);
    asked.dense = asked.dense && keeps_order(type);
    return asked;
  });
  if (found) layout = *found;
  return found.has_value();
}

}  // namespace

bool find_layout(MPI_Datatype type, Layout& layout) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr) return ask_for_layout(type, layout);
  layout = known->layout;
  return true;
}

bool is_predefined(MPI_Datatype type) { return find_predefined(type) != nullptr; }

bool is_programs_own(MPI_Op op) { return op != MPI_SUM && op != MPI_OP_NULL && !label_of(op); }

std::optional<Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr) return arithmetic_by_mpi(known, op);
  const auto element = element_of(known->family, known->layout.size);
  const auto operation = operation_of(known->family, op);
  if (!element || !operation) return arithmetic_by_mpi(known, op);
  const Content content = known->family == Family::boolean   ? Content::boolean
                          : known->family == Family::complex ? Content::complex
                                                             : Content::plain;
  return Arithmetic{*element, *operation, content};
}

std::optional<Basics> basics_of(MPI_Datatype type) {
  const Predefined* known = find_predefined(type);
  if (known == nullptr || known->family == Family::pair) return std::nullopt;
  const int count = known->family == Family::complex ? 2 : 1;
  const bool is_real = known->family == Family::real || known->family == Family::complex;
  switch (known->layout.size >> (count - 1)) {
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

[[gnu::noinline]] std::optional<DenseElement> find_dense(MPI_Datatype type) {
  const std::optional<Basics> basics = basics_of(type);
  if (!basics) return std::nullopt;
  const Layout& layout = find_predefined(type)->layout;
  if (!layout.dense) return std::nullopt;
  return DenseElement{type, layout.size, basics->content};
}

}  // namespace riser::mpi
