// For four ranks of Open MPI with mpi_yield_when_idle. With EMX_WAIT=sleep, each empty poll is worth a yield to emx too.
#include "check.h"
#include "count_yields.h"

enum { CALLS = 1000, WORDS = 10 };

static void an_empty_round_yields_once(void) {
  int flag;
  MPI_Request never;
  MPI_Irecv(NULL, 0, MPI_BYTE, partner, 1, WORLD, &never);
  yields = 0;
  for (int i = 0; i < CALLS; i++) MPI_Test(&never, &flag, MPI_STATUS_IGNORE);
  CHECK(yields > CALLS / 2 && yields < CALLS * 3 / 2);
  MPI_Cancel(&never);
  MPI_Wait(&never, MPI_STATUS_IGNORE);
}

// A host's first rank exposes the windows of all its ranks, so it reaches a neighbour's by accesses to itself: at least one
// for each word, each with a round of progress to hear of it.
static void accesses_to_itself_take_no_poll_each(void) {
  int *words, ones[WORDS], old[WORDS];
  MPI_Win window;
  MPI_Win_allocate(sizeof ones, sizeof(int), MPI_INFO_NULL, WORLD, &words, &window);
  for (int i = 0; i < WORDS; i++) words[i] = 0, ones[i] = 1;
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(0, window);
  yields = 0;
  for (int i = 0; rank == 0 && i < CALLS; i++) {
    MPI_Get_accumulate(ones, WORDS, MPI_INT, old, WORDS, MPI_INT, 1, 0, WORDS, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(1, window);
    CHECK(old[0] == i && old[WORDS - 1] == i);
  }
  CHECK(yields < CALLS * WORDS / 2);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Barrier(WORLD);
  an_empty_round_yields_once();
  // Series 4.1 makes its windows of messages.
  if (OMPI_MAJOR_VERSION >= 5) accesses_to_itself_take_no_poll_each();
  return finish();
}
