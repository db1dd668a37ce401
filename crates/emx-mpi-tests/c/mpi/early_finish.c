// One partner sends and finishes at once, from an exit handler. The other is late, and still has a
// receive posted that it will cancel: neither is an error.
#include "check.h"

static void finish_at_exit(void) { finish(); }

int main(void) {
#ifdef OPEN_MPI
  // Handlers run last first, so this one runs after any that MPI_Init adds. MPICH does not allow that.
  atexit(finish_at_exit);
  start(MPI_THREAD_SINGLE);
#else
  start(MPI_THREAD_SINGLE);
  atexit(finish_at_exit);
#endif
  int got = -1, done;
  if (leads) return MPI_Send(&rank, 1, MPI_INT, partner, 1, WORLD);

  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(NULL, 0, MPI_BYTE, partner, 2, WORLD, &request);
  for (int i = 0; i < 300; i++) {
    MPI_Test(&request, &done, &status);
    CHECK(!done);
    MPI_Iprobe(partner, 2, WORLD, &done, &status);
    CHECK(!done);
    usleep(1000);
  }
  MPI_Recv(&got, 1, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &done);
  CHECK(done && got == partner);
}
