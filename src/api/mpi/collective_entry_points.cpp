// The functions that take the place of MPI's collectives: each row of the table in three forms.
// From MPI 4 on, each also has a twin for large counts, and ranks may mix the two in one call.
#include "api/mpi/dispatch.hpp"
#include "api/mpi/entry_points.hpp"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#endif

using riser::mpi::Arguments;
using riser::mpi::Buffer;
using riser::mpi::Form;
using riser::mpi::Function;
using riser::mpi::Lists;
using riser::mpi::Numbers;

namespace {

/// The lists last until the end of the caller's statement.
Buffer listed(const void* address, MPI_Datatype type, const Lists& lists) {
  return {address, 0, type, &lists};
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists.

// Each kind of buffer `b` has its parameters, their names, and the Buffer that they make.
#define PARAMETERS_NONE(Pointer, b, Count, Offset)
#define NAMES_NONE(pointer, b)
#define BUFFER_NONE(b) Buffer()

#define PARAMETERS_BARE(Pointer, b, Count, Offset) Pointer b,
#define NAMES_BARE(pointer, b) pointer,
#define BUFFER_BARE(b) (Buffer{b})

#define PARAMETERS_EVEN(Pointer, b, Count, Offset) \
  Pointer b, Count b##_count, MPI_Datatype b##_type,
#define NAMES_EVEN(pointer, b) pointer, b##_count, b##_type,
#define BUFFER_EVEN(b) (Buffer{b, b##_count, b##_type})

#define PARAMETERS_COUNTS(Pointer, b, Count, Offset) \
  Pointer b, const Count b##_counts[], MPI_Datatype b##_type,
#define NAMES_COUNTS(pointer, b) pointer, b##_counts, b##_type,
#define BUFFER_COUNTS(b) listed(b, b##_type, {Numbers(b##_counts)})

#define PARAMETERS_OFFSETS(Pointer, b, Count, Offset) \
  Pointer b, const Count b##_counts[], const Offset b##_offsets[], MPI_Datatype b##_type,
#define NAMES_OFFSETS(pointer, b) pointer, b##_counts, b##_offsets, b##_type,
#define BUFFER_OFFSETS(b) listed(b, b##_type, {Numbers(b##_counts), Numbers(b##_offsets)})

#define PARAMETERS_TYPES(Pointer, b, Count, Offset) \
  Pointer b, const Count b##_counts[], const Offset b##_offsets[], const MPI_Datatype b##_types[],
#define NAMES_TYPES(pointer, b) pointer, b##_counts, b##_offsets, b##_types,
#define BUFFER_TYPES(b) \
  listed(b, MPI_DATATYPE_NULL, {Numbers(b##_counts), Numbers(b##_offsets), b##_types})

#define PARAMETERS_WIDE_TYPES(Pointer, b, Count, Offset) \
  PARAMETERS_TYPES(Pointer, b, Count, MPI_Aint)
#define NAMES_WIDE_TYPES NAMES_TYPES
#define BUFFER_WIDE_TYPES BUFFER_TYPES

// The same for what follows the buffers.
#define TAIL_PARAMETERS_NONE
#define TAIL_NAMES_NONE
#define TAIL_NONE MPI_OP_NULL, 0
#define TAIL_PARAMETERS_OP MPI_Op op,
#define TAIL_NAMES_OP op,
#define TAIL_OP op, 0
#define TAIL_PARAMETERS_ROOT int root,
#define TAIL_NAMES_ROOT root,
#define TAIL_ROOT MPI_OP_NULL, root
#define TAIL_PARAMETERS_OP_ROOT MPI_Op op, int root,
#define TAIL_NAMES_OP_ROOT op, root,
#define TAIL_OP_ROOT op, root

// And for what follows the communicator.
#define FORM_PARAMETERS_blocking
#define FORM_NAMES_blocking(request)
#define REQUEST_blocking nullptr
#define FORM_PARAMETERS_nonblocking , MPI_Request* request
#define FORM_NAMES_nonblocking(request) , request
#define REQUEST_nonblocking request
#define FORM_PARAMETERS_persistent , MPI_Info info, MPI_Request *request
#define FORM_NAMES_persistent(request) , info, request
#define REQUEST_persistent request

#define NAMES(from, to, made, form, Send, Receive, Tail) \
  (NAMES_##Send(from, send) NAMES_##Receive(to, receive) \
       TAIL_NAMES_##Tail comm FORM_NAMES_##form(made))

#define DEFINE(name, function, form, Send, Receive, Tail, Count, Offset)                       \
  RISER_MPI_ENTRY_POINT(name,                                                                  \
                        (PARAMETERS_##Send(const void*, send, Count, Offset)                   \
                             PARAMETERS_##Receive(void*, receive, Count, Offset)               \
                                 TAIL_PARAMETERS_##Tail MPI_Comm comm FORM_PARAMETERS_##form), \
                        NAMES(send, receive, request, form, Send, Receive, Tail)) {            \
    const auto pass_on = [&]([[maybe_unused]] const void* from, [[maybe_unused]] void* to,     \
                             [[maybe_unused]] MPI_Request* made) {                             \
      return RISER_MPI_LIBRARY(name) NAMES(from, to, made, form, Send, Receive, Tail);         \
    };                                                                                         \
    /* By reference, so that nothing is allocated. */                                          \
    return dispatch(Arguments{Function::function, Form::form, BUFFER_##Send(send),             \
                              BUFFER_##Receive(receive), TAIL_##Tail, comm, REQUEST_##form},   \
                    std::cref(pass_on));                                                       \
  }

#if MPI_VERSION >= 4 || (defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5)
#define DEFINE_PERSISTENT(name, suffix, ...) \
  DEFINE(MPI_##name##_init##suffix, name, persistent, __VA_ARGS__)
#elif defined(OMPI_HAVE_MPI_EXT_PCOLLREQ)
#define DEFINE_PERSISTENT(name, suffix, ...) \
  DEFINE(MPIX_##name##_init, name, persistent, __VA_ARGS__)
#else
#define DEFINE_PERSISTENT(...)
#endif

#define DEFINE_FORMS(name, nonblocking_name, suffix, ...)                \
  DEFINE(MPI_##name##suffix, name, blocking, __VA_ARGS__)                \
  DEFINE(MPI_##nonblocking_name##suffix, name, nonblocking, __VA_ARGS__) \
  DEFINE_PERSISTENT(name, suffix, __VA_ARGS__)

#define DEFINE_PLAIN(name, nonblocking_name, collective, pattern, ...) \
  DEFINE_FORMS(name, nonblocking_name, , __VA_ARGS__, int, int)
RISER_MPI_FUNCTIONS(DEFINE_PLAIN)

#if MPI_VERSION >= 4
// A barrier has no counts.
#define WITH_COUNTS_barrier(...)
#define WITH_COUNTS_even DEFINE_FORMS
#define WITH_COUNTS_uneven DEFINE_FORMS
#define WITH_COUNTS_inclusive_scan DEFINE_FORMS
#define WITH_COUNTS_exclusive_scan DEFINE_FORMS
#define WITH_COUNTS_neighbours DEFINE_FORMS
#define DEFINE_LARGE(name, nonblocking_name, collective, pattern, ...) \
  WITH_COUNTS_##pattern(name, nonblocking_name, _c, __VA_ARGS__, MPI_Count, MPI_Aint)
RISER_MPI_FUNCTIONS(DEFINE_LARGE)
#endif

// NOLINTEND(bugprone-macro-parentheses)
