// Prints the mean time of a barrier and of small allreduces, in microseconds, for bench/programs.
#include <mpi.h>
#include <stdio.h>

enum { WARM_UP = 2, BATCHES = 100, BATCH = 100, LONGEST = 128 };
static const double SECONDS_MAX = 2;

// An allreduce of `count` doubles, or a barrier if that is 0.
static double mean_micros(int count, int ranks) {
  double ones[LONGEST], sums[LONGEST], start = 0, seconds = 0;
  int batches = -WARM_UP;
  for (int i = 0; i < LONGEST; i++) ones[i] = 1;
  for (; batches < BATCHES && seconds < SECONDS_MAX; batches++) {
    if (batches <= 0) start = MPI_Wtime();
    for (int i = 0; i < BATCH; i++) {
      if (count == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        continue;
      }
      sums[count - 1] = 0;
      MPI_Allreduce(ones, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
      if (sums[count - 1] != ranks) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  }
  return seconds / (batches * BATCH) * 1e6;
}

int main(void) {
  int rank, ranks;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  double barrier = mean_micros(0, ranks), one = mean_micros(1, ranks), many = mean_micros(LONGEST, ranks);
  if (rank == 0) printf("barrier: %f\nallreduce of 8 B: %f\nallreduce of 1 KiB: %f\n", barrier, one, many);
  return MPI_Finalize();
}
