#include "any_call.hpp"

#define FORMS(name, nonblocking) PMPI_##name, MPI_##name, MPI_##nonblocking, PERSISTENT(name)
#define EVEN(side) side.address, (side).count, (side).type
#define UNEVEN(side) side.address, (side).counts.data(), (side).offsets.data(), (side).type
#define TYPED(side, offsets) \
  side.address, (side).counts.data(), (offsets).data(), (side).types.data()

namespace riser::test {
namespace {

/// Calls the one of four functions that is of its form.
struct Caller {
  Form form;
  MPI_Comm comm;

  MPI_Request operator()(auto reference, auto blocking, auto nonblocking, auto persistent,
                         auto... arguments) const {
    MPI_Request request = MPI_REQUEST_NULL;
    const int result = form == Form::nonblocking ? nonblocking(arguments..., comm, &request)
                       : form == Form::persistent
                           ? persistent(arguments..., comm, MPI_INFO_NULL, &request)
                           : (form == Form::blocking ? blocking : reference)(arguments..., comm);
    REQUIRE(result == MPI_SUCCESS);
    return request;
  }
};

MPI_Request make_reduction(const AnyCall& any, const Caller& call) {
  const Side& s = any.send;
  const Side& r = any.receive;
  switch (any.function) {
    using enum Function;
    case allreduce:
      return call(FORMS(Allreduce, Iallreduce), s.address, EVEN(r), any.op);
    case reduce:
      return call(FORMS(Reduce, Ireduce), s.address, EVEN(r), any.op, any.root);
    case reduce_scatter_block:
      return call(FORMS(Reduce_scatter_block, Ireduce_scatter_block), s.address, EVEN(r), any.op);
    case reduce_scatter:
      return call(FORMS(Reduce_scatter, Ireduce_scatter), s.address, r.address, r.counts.data(),
                  r.type, any.op);
    case scan:
      return call(FORMS(Scan, Iscan), s.address, EVEN(r), any.op);
    case exscan:
      return call(FORMS(Exscan, Iexscan), s.address, EVEN(r), any.op);
    default:
      std::abort();
  }
}

MPI_Request make_move(const AnyCall& any, const Caller& call) {
  const Side& s = any.send;
  const Side& r = any.receive;
  switch (any.function) {
    using enum Function;
    case bcast:
      return call(FORMS(Bcast, Ibcast), EVEN(r), any.root);
    case gather:
      return call(FORMS(Gather, Igather), EVEN(s), EVEN(r), any.root);
    case gatherv:
      return call(FORMS(Gatherv, Igatherv), EVEN(s), UNEVEN(r), any.root);
    case scatter:
      return call(FORMS(Scatter, Iscatter), EVEN(s), EVEN(r), any.root);
    case scatterv:
      return call(FORMS(Scatterv, Iscatterv), UNEVEN(s), EVEN(r), any.root);
    case allgather:
      return call(FORMS(Allgather, Iallgather), EVEN(s), EVEN(r));
    case allgatherv:
      return call(FORMS(Allgatherv, Iallgatherv), EVEN(s), UNEVEN(r));
    case alltoall:
      return call(FORMS(Alltoall, Ialltoall), EVEN(s), EVEN(r));
    case alltoallv:
      return call(FORMS(Alltoallv, Ialltoallv), UNEVEN(s), UNEVEN(r));
    case alltoallw:
      return call(FORMS(Alltoallw, Ialltoallw), TYPED(s, s.byte_offsets), TYPED(r, r.byte_offsets));
    case barrier:
      return call(FORMS(Barrier, Ibarrier));
    default:
      std::abort();
  }
}

MPI_Request make_among_neighbours(const AnyCall& any, const Caller& call) {
  const Side& s = any.send;
  const Side& r = any.receive;
  switch (any.function) {
    using enum Function;
    case neighbor_allgather:
      return call(FORMS(Neighbor_allgather, Ineighbor_allgather), EVEN(s), EVEN(r));
    case neighbor_allgatherv:
      return call(FORMS(Neighbor_allgatherv, Ineighbor_allgatherv), EVEN(s), UNEVEN(r));
    case neighbor_alltoall:
      return call(FORMS(Neighbor_alltoall, Ineighbor_alltoall), EVEN(s), EVEN(r));
    case neighbor_alltoallv:
      return call(FORMS(Neighbor_alltoallv, Ineighbor_alltoallv), UNEVEN(s), UNEVEN(r));
    case neighbor_alltoallw:
      return call(FORMS(Neighbor_alltoallw, Ineighbor_alltoallw), TYPED(s, s.wide_offsets),
                  TYPED(r, r.wide_offsets));
    default:
      std::abort();
  }
}

}  // namespace

MPI_Request AnyCall::make(Form form) const {
  const Caller caller{form, comm};
  if (function <= Function::exscan) return make_reduction(*this, caller);
  return function <= Function::barrier ? make_move(*this, caller)
                                       : make_among_neighbours(*this, caller);
}

}  // namespace riser::test
