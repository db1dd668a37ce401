// Under MPI_THREAD_MULTIPLE, each thread talks with its like in the partner.
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, ROUNDS = 22 };

static void *talk(void *number) {
  int tag = (intptr_t)number;
  char *out = malloc(LARGEST), *in = malloc(LARGEST);
  for (int round = 0; round < ROUNDS; round++) {
    int len = SIZES[round % 11], seed = (round * THREADS + tag) * ranks;
    fill(out, len, seed + rank);
    MPI_Sendrecv(out, len, MPI_BYTE, partner, tag, in, len, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, len, seed + partner));
  }
  return NULL;
}

int main(void) {
  start(MPI_THREAD_MULTIPLE);
  pthread_t threads[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(threads + i, NULL, talk, (void *)i));
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
  return finish();
}
