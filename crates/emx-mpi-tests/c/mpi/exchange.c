// exchange COUNT BYTES: partners swap so many messages, and neither can get ahead of the other.
#include "check.h"

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 3);
  int count = atoi(argv[1]), len = atoi(argv[2]);
  char *out = malloc(len), *in = malloc(len);
  for (int i = 0; i < count; i++) {
    fill(out, len, i * ranks + rank);
    MPI_Sendrecv(out, len, MPI_BYTE, partner, 1, in, len, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, len, i * ranks + partner));
  }
  return finish();
}
