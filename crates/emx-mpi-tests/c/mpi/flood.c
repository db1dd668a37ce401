// flood COUNT BYTES: so many sends arrive unexpected, and the one that is awaited comes last.
#include "check.h"

int main(int argc, char **argv) {
  static char last[32 << 10];
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 3);
  size_t count = atol(argv[1]), len = atol(argv[2]);
  char *bytes = malloc(count * len);
  if (leads) {
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (size_t i = 0; i < count; i++)
      MPI_Isend(fill(bytes + i * len, len, i), len, MPI_BYTE, partner, 1, WORLD, requests + i);
    MPI_Send(fill(last, sizeof last, 0), sizeof last, MPI_BYTE, partner, 2, WORLD);
    for (size_t i = 0; i < count; i++) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
  } else {
    MPI_Recv(last, sizeof last, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(last, sizeof last, 0));
    for (size_t i = 0; i < count; i++) {
      MPI_Recv(bytes, len, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
      CHECK(holds(bytes, len, i));
    }
  }
  return finish();
}
