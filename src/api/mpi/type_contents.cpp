#include "api/mpi/type_contents.hpp"

#include "api/mpi/library.hpp"

namespace riser::mpi {
namespace {

#if MPI_VERSION >= 4
using Length = MPI_Count;
#else
using Length = int;
#endif

struct Envelope {
  int combiner = MPI_COMBINER_NAMED;
  Length integers = 0;
  Length addresses = 0;
  Length large_counts = 0;
  Length types = 0;
};

/// The older functions refuse a type that was made with large counts.
int find_envelope(MPI_Datatype type, Envelope& found) {
#if MPI_VERSION >= 4
  return PMPI_Type_get_envelope_c(type, &found.integers, &found.addresses, &found.large_counts,
                                  &found.types, &found.combiner);
#else
  return PMPI_Type_get_envelope(type, &found.integers, &found.addresses, &found.types,
                                &found.combiner);
#endif
}

}  // namespace

TypeContents::TypeContents(MPI_Datatype type) {
  Envelope envelope;
  check(find_envelope(type, envelope));
  combiner_ = envelope.combiner;
  if (envelope.types == 0) return;
  integers_.resize(envelope.integers);
  large_counts_.resize(envelope.large_counts);
  parts_.resize(envelope.types);
  std::vector<MPI_Aint> addresses(envelope.addresses);
#if MPI_VERSION >= 4
  check(PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.large_counts,
                                 envelope.types, integers_.data(), addresses.data(),
                                 large_counts_.data(), parts_.data()));
#else
  check(PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, envelope.types,
                               integers_.data(), addresses.data(), parts_.data()));
#endif
}

TypeContents::~TypeContents() {
  for (MPI_Datatype& part : parts_) {
    Envelope envelope;
    if (find_envelope(part, envelope) == MPI_SUCCESS && envelope.types != 0)
      RISER_MPI_LIBRARY(MPI_Type_free)(&part);
  }
}

}  // namespace riser::mpi
