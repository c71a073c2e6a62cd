! Calls collectives through each of Fortran's three bindings, of which ranks may use any.
subroutine through_header(value)
  implicit none
  include 'mpif.h'
  integer :: value, status
  call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, status)
end subroutine

subroutine through_module(value)
  use mpi
  implicit none
  integer :: value, status
  call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, status)
end subroutine

program bindings
  use mpi_f08
  implicit none
  integer :: rank, turn, value
  integer, asynchronous :: gathered(2), own
  logical :: is_any
  double precision :: located(2)
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  do turn = 0, 2
    value = 1 + rank
    select case (mod(turn + rank, 3))
    case (0)
      call through_header(value)
    case (1)
      call through_module(value)
    case (2)
      call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    end select
    if (value /= 3) error stop 'the sum is wrong'
  end do

  is_any = rank == 1
  call MPI_Allreduce(MPI_IN_PLACE, is_any, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD)
  if (.not. is_any) error stop 'the logical or is wrong'
  located = [5 - rank, rank]
  call MPI_Allreduce(MPI_IN_PLACE, located, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, MPI_COMM_WORLD)
  if (any(nint(located) /= [4, 1])) error stop 'the least is wrong'
  own = 7 + rank
  call MPI_Iallgather(own, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, MPI_COMM_WORLD, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (any(gathered /= [7, 8])) error stop 'the gathered values are wrong'
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_Finalize()
end program
