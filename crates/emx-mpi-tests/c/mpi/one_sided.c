// A put and a get of 1 MiB between partners.
#include "check.h"

enum { LEN = 1 << 20 };

int main(void) {
  static char exposed[LEN], mine[LEN];
  MPI_Win window;
  start(MPI_THREAD_SINGLE);
  MPI_Win_create(exposed, LEN, 1, MPI_INFO_NULL, WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(fill(mine, LEN, rank), LEN, MPI_BYTE, partner, 0, LEN, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  CHECK(holds(exposed, LEN, partner));
  MPI_Get(memset(mine, 0, LEN), LEN, MPI_BYTE, partner, 0, LEN, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  CHECK(holds(mine, LEN, rank));
  MPI_Win_free(&window);
  return finish();
}
