#include "api/mpi/type_signature.hpp"

#include <optional>
#include <utility>

#include "api/mpi/datatypes.hpp"
#include "api/mpi/library.hpp"
#include "api/mpi/type_cache.hpp"
#include "api/mpi/type_contents.hpp"

namespace riser::mpi {
namespace {

/// A sequence of basic types, as a polynomial hash, which can be joined and repeated.
class Sequence {
 public:
  Sequence() = default;
  explicit Sequence(Content basic)
      : hash_(static_cast<std::uint64_t>(basic)), shift_(kBase), only_(basic) {}

  static Sequence unknown() {
    Sequence sequence(Content::any);
    sequence.is_known_ = false;
    return sequence;
  }

  void append(const Sequence next) {
    if (!next.only_) return;
    hash_ = (hash_ * next.shift_ + next.hash_) % kPrime;
    shift_ = shift_ * next.shift_ % kPrime;
    is_mixed_ = is_mixed_ || next.is_mixed_ || (only_ && only_ != next.only_);
    is_known_ = is_known_ && next.is_known_;
    only_ = next.only_;
  }

  [[nodiscard]] Sequence repeated(MPI_Count times) const {
    Sequence result;
    for (Sequence power = *this; times > 0; times /= 2, power.append(power)) {
      if (times % 2 != 0) result.append(power);
    }
    return result;
  }

  /// Of so many of it.
  [[nodiscard]] Content content_of(MPI_Count times) const {
    if (!is_known_ || times <= 0) return Content::any;
    return is_mixed_ ? Intent::content_of_code(repeated(times).hash_)
                     : only_.value_or(Content::any);
  }

 private:
  static constexpr std::uint64_t kPrime = (std::uint64_t{1} << 31) - 1;
  static constexpr std::uint64_t kBase = 48271;

  std::uint64_t hash_ = 0;
  std::uint64_t shift_ = 1;      ///< The base, to the power of the length.
  std::optional<Content> only_;  ///< Nothing if it is empty, and the last if it is mixed.
  bool is_mixed_ = false;
  bool is_known_ = true;
};

MPI_Count size_of(MPI_Datatype type) {
  MPI_Count size = 0;
  check(PMPI_Type_size_x(type, &size));
  return size;
}

Sequence sequence_of(MPI_Datatype type);

/// The pairs are those of MPI_MINLOC.
Sequence sequence_of_named(MPI_Datatype type) {
  if (const std::optional<Basics> basics = basics_of(type))
    return Sequence(basics->content).repeated(basics->count);
  const std::pair<MPI_Datatype, MPI_Datatype> pairs[] = {{MPI_2INT, MPI_INT},
                                                         {MPI_SHORT_INT, MPI_SHORT},
                                                         {MPI_LONG_INT, MPI_LONG},
                                                         {MPI_FLOAT_INT, MPI_FLOAT},
                                                         {MPI_DOUBLE_INT, MPI_DOUBLE}};
  for (const auto& [pair, first] : pairs) {
    if (pair != type) continue;
    Sequence sequence = sequence_of(first);
    sequence.append(sequence_of(MPI_INT));
    return sequence;
  }
  return Sequence::unknown();
}

Sequence sequence_of(MPI_Datatype type) {
  const MPI_Count size = size_of(type);
  if (size == 0) return {};
  const TypeContents contents(type);
  if (contents.parts().empty()) return sequence_of_named(type);
  Sequence sequence;
  for (std::size_t i = 0; i < contents.parts().size(); ++i) {
    MPI_Datatype part = contents.parts()[i];
    // Every other constructor only repeats one type.
    const MPI_Count times = contents.combiner() == MPI_COMBINER_STRUCT ? contents.block_length(i)
                                                                       : size / size_of(part);
    sequence.append(sequence_of(part).repeated(times));
  }
  return sequence;
}

}  // namespace

[[gnu::noinline]] Content content_of(MPI_Datatype type, MPI_Count count) {
  if (const std::optional<Basics> basics = basics_of(type)) return basics->content;
  static thread_local TypeCache<Sequence> sequences;
  return sequences.find(type, [&] { return sequence_of(type); }).value().content_of(count);
}

}  // namespace riser::mpi
