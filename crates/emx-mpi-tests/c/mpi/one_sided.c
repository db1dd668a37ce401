// One-sided calls, in each way of making a window and of synchronizing it. Prints the bytes that it moved.
// With the argument "busy", it also checks that they complete while their target stays out of MPI.
#include <time.h>

#include "check.h"

enum { LEN = 2 << 20, ADDS = 100, WORDS = 3000 };

static char exposed[LEN], mine[LEN];
static long moved;

static void put(MPI_Win window, MPI_Aint at, int len, int seed) {
  MPI_Put(fill(mine, len, seed), len, MPI_BYTE, partner, at, len, MPI_BYTE, window);
  moved += len;
}

static void get(MPI_Win window, MPI_Aint at, int len) {
  MPI_Get(memset(mine, 0, len), len, MPI_BYTE, partner, at, len, MPI_BYTE, window);
  moved += len;
}

static void fences(MPI_Win window) {
  for (int i = 0; i < N_SIZES; i++) {
    int len = SIZES[i], at = LEN - len;
    MPI_Win_fence(0, window);
    put(window, at, len, i * ranks + rank);
    MPI_Win_fence(0, window);
    CHECK(holds(exposed + at, len, i * ranks + partner));
    get(window, at, len);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(holds(mine, len, i * ranks + rank));
  }
}

static void post_and_start(MPI_Win window) {
  MPI_Group world, other;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &partner, &other);
  MPI_Win_post(other, 0, window);
  MPI_Win_start(other, 0, window);
  put(window, 3, 70001, 100 + rank);
  MPI_Win_complete(window);
  MPI_Win_wait(window);
  CHECK(holds(exposed + 3, 70001, 100 + partner));
  MPI_Group_free(&other);
  MPI_Group_free(&world);
}

// All ranks work on rank 0's words. An update that is lost or applied twice shows in the totals.
static void atomics(void) {
  enum { TICKETS, SWAPPED, LOCKED, SUMS };
  static long ones[WORDS];
  long *words, one = 1, tickets = 0, old, seen;
  MPI_Win window;
  MPI_Win_allocate((SUMS + WORDS) * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &words, &window);
  memset(words, 0, (SUMS + WORDS) * sizeof(long));
  for (int i = 0; i < WORDS; i++) ones[i] = 1;
  MPI_Barrier(WORLD);

  MPI_Win_lock_all(0, window);
  for (int i = 0; i < ADDS; i++) {
    MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, TICKETS, MPI_SUM, window);
    if (i % 10 == 0) MPI_Accumulate(ones, WORDS, MPI_LONG, 0, SUMS, WORDS, MPI_LONG, MPI_SUM, window);
    MPI_Win_flush(0, window);
    tickets += old;
  }
  old = 0;
  for (int swaps = 0; swaps < ADDS / 10; old = seen) {
    long next = old + 1;
    MPI_Compare_and_swap(&next, &old, &seen, MPI_LONG, 0, SWAPPED, window);
    MPI_Win_flush(0, window);
    swaps += seen == old;
  }
  MPI_Win_unlock_all(window);
  for (int i = 0; i < ADDS / 10; i++) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&old, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    old++;
    MPI_Put(&old, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
  }

  long all = ADDS * ranks;
  MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, WORLD);
  CHECK(tickets == all * (all - 1) / 2);
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    CHECK(words[TICKETS] == all);
    for (int i = SWAPPED; i < SUMS + WORDS; i++) CHECK(words[i] == all / 10);
    MPI_Win_unlock(0, window);
  }
  MPI_Win_free(&window);
}

static void attached(void) {
  MPI_Win window;
  MPI_Aint here, there;
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
  MPI_Win_attach(window, exposed, LEN);
  MPI_Get_address(exposed, &here);
  MPI_Sendrecv(&here, 1, MPI_AINT, partner, 0, &there, 1, MPI_AINT, partner, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
  put(window, there, 300007, 200 + rank);
  MPI_Win_flush(partner, window);
  get(window, there, 300007);
  MPI_Win_unlock(partner, window);
  CHECK(holds(mine, 300007, 200 + rank));
  MPI_Barrier(WORLD);
  MPI_Win_detach(window, exposed);
  MPI_Win_free(&window);
}

// The target only watches its last byte, which is written once a put and a get have completed.
static void busy_target(MPI_Win window) {
  volatile char *last = exposed + LEN - 1;
  char done = 1;
  *last = 0;
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  MPI_Barrier(WORLD);
  if (leads) {
    usleep(20000);
    put(window, 0, LEN - 1, 300);
    MPI_Win_flush(partner, window);
    get(window, 0, LEN - 1);
    MPI_Win_flush(partner, window);
    CHECK(holds(mine, LEN - 1, 300));
    MPI_Put(&done, 1, MPI_BYTE, partner, LEN - 1, 1, MPI_BYTE, window);
  } else {
    for (time_t end = time(NULL) + 30; !*last;) CHECK(time(NULL) < end);
    CHECK(holds(exposed, LEN - 1, 300));
  }
  MPI_Win_unlock_all(window);
}

// With this hint, MPICH uses remote memory for a dynamic window too.
static void accumulate_into_memory_that_all_attach(void) {
  long word = 0, one = 1;
  MPI_Aint own, theirs;
  MPI_Info info;
  MPI_Win window;
  MPI_Info_create(&info);
  MPI_Info_set(info, "coll_attach", "true");
  MPI_Info_set(info, "accumulate_ops", "same_op");
  MPI_Info_set(info, "disable_shm_accumulate", "true");
  MPI_Win_create_dynamic(info, WORLD, &window);
  MPI_Win_attach(window, &word, sizeof word);
  MPI_Get_address(&word, &own);
  MPI_Sendrecv(&own, 1, MPI_AINT, partner, 0, &theirs, 1, MPI_AINT, partner, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Win_fence(0, window);
  MPI_Accumulate(&one, 1, MPI_LONG, partner, theirs, 1, MPI_LONG, MPI_SUM, window);
  MPI_Win_fence(0, window);
  CHECK(word == 1);
  MPI_Win_detach(window, &word);
  MPI_Win_free(&window);
  MPI_Info_free(&info);
}

int main(int argc, char **argv) {
  MPI_Win window;
  start(MPI_THREAD_SINGLE);
  MPI_Win_create(exposed, LEN, 1, MPI_INFO_NULL, WORLD, &window);
  fences(window);
  post_and_start(window);
  if (argc > 1 && !strcmp(argv[1], "busy")) busy_target(window);
  MPI_Win_free(&window);
  atomics();
  attached();
  accumulate_into_memory_that_all_attach();
  printf("moved %ld\n", moved);
  return finish();
}
