// Open MPI's fault tolerance: the last rank is killed while large messages go to it and come from it. Each of the others
// gets an error, and they go on without it.
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>

enum { LEN = 32 << 20 };

static int class_of(int code) {
  int class;
  return MPI_Error_class(code, &class), class;
}

int main(void) {
  static char out[LEN], in[LEN];
  start(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  int victim = ranks - 1;
  MPI_Barrier(WORLD);
  if (rank == victim) {
    MPI_Request request;
    int done;
    memset(out, 1, LEN);
    for (int other = 0; other < victim; other++) {
      MPI_Irecv(calloc(1, LEN), LEN, MPI_BYTE, other, 0, WORLD, &request);
      MPI_Isend(out, LEN, MPI_BYTE, other, 0, WORLD, &request);
    }
    for (double until = MPI_Wtime() + 0.005; MPI_Wtime() < until;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    raise(SIGKILL);
  }

  // The first exchange may just get through. The next has nobody at its other end.
  int code = MPI_SUCCESS;
  for (int round = 0; round < 2 && code == MPI_SUCCESS; round++) {
    MPI_Request request;
    int sending = MPI_Isend(out, LEN, MPI_BYTE, victim, 0, WORLD, &request);
    code = MPI_Recv(in, LEN, MPI_BYTE, victim, 0, WORLD, MPI_STATUS_IGNORE);
    if (sending == MPI_SUCCESS) sending = MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sending == MPI_SUCCESS || class_of(sending) == MPIX_ERR_PROC_FAILED);
  }
  CHECK(class_of(code) == MPIX_ERR_PROC_FAILED);
  memset(in, 2, LEN);

  MPI_Comm survivors;
  int left, sum = 0;
  CHECK(MPIX_Comm_shrink(WORLD, &survivors) == MPI_SUCCESS);
  MPI_Comm_size(survivors, &left);
  CHECK(MPI_Bcast(rank ? out : fill(out, LARGEST, 3), LARGEST, MPI_BYTE, 0, survivors) == MPI_SUCCESS);
  CHECK(MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, survivors) == MPI_SUCCESS);
  CHECK(left == victim && sum == left && holds(out, LARGEST, 3));
  // Nothing was written to the failed receive after it had ended.
  CHECK(!memchr(in, 1, LEN));
  MPI_Comm_free(&survivors);
  return finish();
}
