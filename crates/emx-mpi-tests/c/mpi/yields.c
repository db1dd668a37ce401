// Prints whether a rank yields in waits that end at their first poll, and in a long one.
#include "check.h"
#include "count_yields.h"

enum { MESSAGES = 100 };

static unsigned long writable_bytes_of_mpich(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  unsigned long from, to, total = 0;
  char line[4096], writable;
  while (fgets(line, sizeof line, maps))
    if (strstr(line, "/libmpi.so") && sscanf(line, "%lx-%lx %*c%c", &from, &to, &writable) == 3 && writable == 'w')
      total += to - from;
  fclose(maps);
  return total;
}

int main(void) {
  unsigned long writable = writable_bytes_of_mpich();
  start(MPI_THREAD_SINGLE);
  CHECK(writable > 0 && writable_bytes_of_mpich() == writable);
  int word = 0, in_short = 0;
  if (leads) {
    for (int i = 0; i < MESSAGES; i++) MPI_Send(&word, 1, MPI_INT, partner, 1, WORLD);
    MPI_Recv(&word, 1, MPI_INT, partner, 2, WORLD, MPI_STATUS_IGNORE);
    usleep(200 * 1000);
    MPI_Send(&word, 1, MPI_INT, partner, 3, WORLD);
    return finish();
  }
  for (int i = 0; i < MESSAGES; i++) {
    MPI_Probe(partner, 1, WORLD, MPI_STATUS_IGNORE);
    yields = 0;
    MPI_Recv(&word, 1, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    in_short += yields;
  }
  MPI_Send(&word, 1, MPI_INT, partner, 2, WORLD);
  yields = 0;
  MPI_Recv(&word, 1, MPI_INT, partner, 3, WORLD, MPI_STATUS_IGNORE);
  printf("yields: short %d, long %d\n", in_short > 0, yields > 0);
  return finish();
}
