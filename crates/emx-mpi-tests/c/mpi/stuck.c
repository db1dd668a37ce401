// Each rank waits for its partner to send first, until the file that it is given exists.
#include "check.h"

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  MPI_Barrier(WORLD);
  int got = -1, done = 0;
  MPI_Request request;
  MPI_Irecv(&got, 1, MPI_INT, partner, 0x2a, WORLD, &request);
  while (!done && access(argv[1], F_OK)) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  MPI_Send(&rank, 1, MPI_INT, partner, 0x2a, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(got == partner);
  return finish();
}
