// Collectives, at sizes that make the MPIs pick different algorithms.
#include "check.h"

static void moves(MPI_Comm comm, int len) {
  int me, n;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &n);
  char *out = malloc(n * len + 1), *in = malloc(n * len + 1);
  int root = len % n;

  MPI_Bcast(fill(in, len, me), len, MPI_BYTE, root, comm);
  CHECK(holds(in, len, root));

  MPI_Gather(fill(out, len, 100 + me), len, MPI_BYTE, in, len, MPI_BYTE, root, comm);
  for (int i = 0; i < n && me == root; i++) CHECK(holds(in + i * len, len, 100 + i));

  MPI_Allgather(fill(out, len, 200 + me), len, MPI_BYTE, in, len, MPI_BYTE, comm);
  for (int i = 0; i < n; i++) CHECK(holds(in + i * len, len, 200 + i));

  for (int i = 0; i < n; i++) fill(out + i * len, len, 300 + me * n + i);
  MPI_Scatter(out, len, MPI_BYTE, in, len, MPI_BYTE, root, comm);
  CHECK(holds(in, len, 300 + root * n + me));

  MPI_Request request;
  MPI_Ialltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, comm, &request);
  MPI_Barrier(comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < n; i++) CHECK(holds(in + i * len, len, 300 + i * n + me));
  free(out);
  free(in);
}

// The sum of element `i` over the first `n` ranks, where rank `r` has i + 1000 r.
static long sum(long i, long n) { return n * i + 1000 * n * (n - 1) / 2; }

static void reductions(int count) {
  long *out = malloc(ranks * count * sizeof *out), *in = malloc(count * sizeof *in);
  for (int i = 0; i < ranks * count; i++) out[i] = i + 1000 * rank;
  MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, WORLD);
  for (int i = 0; i < count; i++) CHECK(in[i] == sum(i, ranks));
  MPI_Reduce(out, in, count, MPI_LONG, MPI_MAX, 1, WORLD);
  for (int i = 0; i < count && rank == 1; i++) CHECK(in[i] == i + 1000 * (ranks - 1));
  MPI_Scan(out, in, count, MPI_LONG, MPI_SUM, WORLD);
  for (int i = 0; i < count; i++) CHECK(in[i] == sum(i, rank + 1));
  MPI_Reduce_scatter_block(out, in, count, MPI_LONG, MPI_SUM, WORLD);
  for (int i = 0; i < count; i++) CHECK(in[i] == sum(rank * count + i, ranks));
  free(out);
  free(in);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm pair;
  MPI_Comm_split(WORLD, rank % (ranks / 2), -rank, &pair);
  for (int len = 1; len < 300000; len *= 23) {
    moves(WORLD, len);
    moves(pair, len);
    reductions(len / 8 + 1);
  }
  MPI_Comm_free(&pair);
  return finish();
}
