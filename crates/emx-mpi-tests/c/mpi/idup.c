// Many calls of MPI_Comm_idup at once on one communicator, among other collectives and a blocking MPI_Comm_dup.
#include "check.h"

enum { ROUNDS = 20, AT_ONCE = 8 };

static void duplicate(MPI_Comm parent, int others) {
  MPI_Comm copies[AT_ONCE];
  MPI_Request requests[2 * AT_ONCE];
  int sums[AT_ONCE], values[AT_ONCE];
  for (int i = 0; i < AT_ONCE; i++) {
    values[i] = i;
    MPI_Comm_idup(parent, &copies[i], &requests[i]);
    MPI_Iallreduce(&values[i], &sums[i], 1, MPI_INT, MPI_SUM, parent, &requests[AT_ONCE + i]);
  }
  // Ranks then find different numbers of messages waiting.
  usleep(rand() % 300);
  MPI_Comm blocking;
  MPI_Comm_dup(parent, &blocking);
  MPI_Comm_free(&blocking);
  MPI_Waitall(2 * AT_ONCE, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < AT_ONCE; i++) {
    CHECK(sums[i] == i * others);
    MPI_Iallreduce(&values[i], &sums[i], 1, MPI_INT, MPI_MAX, copies[i], &requests[i]);
  }
  MPI_Waitall(AT_ONCE, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < AT_ONCE; i++) {
    CHECK(sums[i] == i);
    MPI_Comm_free(&copies[i]);
  }
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  srand(rank);
  MPI_Comm half, between;
  MPI_Comm_split(WORLD, leads, rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, leads ? ranks / 2 : 0, 0, &between);
  for (int round = 0; round < ROUNDS; round++) {
    duplicate(WORLD, ranks);
    duplicate(between, ranks / 2);
  }
  return finish();
}
