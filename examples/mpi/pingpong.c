// Latency and streaming between two MPI ranks, over a range of sizes. It knows nothing of emx.
//
//   mpicc -O2 examples/mpi/pingpong.c -o pingpong
//   emx run mpiexec -n 2 ./pingpong [-t SECONDS] [BYTES...]
//
// Each size is timed for SECONDS (0.2) in each of two ways. Latency is half a round trip. A stream
// keeps up to 64 messages in flight.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 1 << 30, MAX_IN_FLIGHT = 64, BYTES_IN_FLIGHT = 16 << 20, MAX_TRIPS = 1 << 21 };

static int rank;
static double seconds = 0.2;

static char *allocate(size_t len) {
  char *block = calloc(len + 1, 1);
  if (!block) {
    fprintf(stderr, "pingpong: cannot allocate %zu bytes\n", len);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return block;
}

// Writes a round's number on every page of a message and at its end, or checks that it is there.
// Touching the data also keeps it from being timed as it sits in a cache.
static void mark(char *message, int len, char round, int checking) {
  for (int at = len - 1; at >= 0; at -= 4096) {
    if (!checking) {
      message[at] = round;
    } else if (message[at] != round) {
      fprintf(stderr, "pingpong: byte %d of %d is wrong\n", at, len);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
}

// Rank 0 decides for both.
static int go_on(int wanted) {
  MPI_Bcast(&wanted, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return wanted;
}

static int by_value(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static void time_trips(int len) {
  static double micros[MAX_TRIPS];
  char *out = allocate(len), *in = allocate(len);
  int batch = len > 100000 ? 4 : 100, trips = -batch; // The first batch only warms up.
  double sum = 0;
  do {
    for (int i = 0; i < batch; i++, trips++) {
      mark(out, len, trips, 0);
      double start = MPI_Wtime();
      if (rank == 1) MPI_Recv(in, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      MPI_Send(out, len, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      if (rank == 0) MPI_Recv(in, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (rank == 0 && trips >= 0) sum += micros[trips] = (MPI_Wtime() - start) * 1e6 / 2;
      mark(in, len, trips, 1);
    }
  } while (go_on(2 * sum < seconds * 1e6 && trips + batch <= MAX_TRIPS));
  qsort(micros, trips, sizeof *micros, by_value);
  if (rank == 0) printf("%10d %10.2f %10.2f %10.2f", len, micros[trips / 2], micros[trips * 99 / 100], sum / trips);
  free(out);
  free(in);
}

static void time_stream(int len) {
  int window = len > BYTES_IN_FLIGHT / MAX_IN_FLIGHT ? BYTES_IN_FLIGHT / len + 1 : MAX_IN_FLIGHT;
  char *messages = allocate((size_t)window * len);
  MPI_Request requests[MAX_IN_FLIGHT];
  MPI_Status statuses[MAX_IN_FLIGHT];
  long rounds = -1; // The first only warms up.
  double start = 0;
  do {
    for (int i = 0; i < window; i++) {
      char *message = messages + (size_t)i * len;
      if (rank == 0) {
        MPI_Irecv(message, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
      } else {
        mark(message, len, rounds + i, 0);
        MPI_Isend(message, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
      }
    }
    MPI_Waitall(window, requests, statuses);
    for (int i = 0; rank == 0 && i < window; i++) mark(messages + (size_t)i * len, len, rounds + i, 1);
    if (++rounds == 0) start = MPI_Wtime();
  } while (go_on(rounds == 0 || MPI_Wtime() - start < seconds));
  double rate = rounds * window / (MPI_Wtime() - start);
  if (rank == 0) printf(" %10.1f %12.0f\n", rate * len / 1e6, rate);
  fflush(stdout);
  free(messages);
}

// The number that `text` spells, or -1 if it spells none up to `most`.
static double number(const char *text, double most) {
  char *end;
  double value = strtod(text, &end);
  return end > text && !*end && value <= most ? value : -1;
}

int main(int argc, char **argv) {
  static char *usual[] = {"8", "64", "512", "4096", "32768", "262144", "1048576", "4194304", NULL};
  int ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  char **sizes = argv + 1;
  if (argc > 2 && !strcmp(argv[1], "-t")) seconds = number(argv[2], 3600), sizes += 2;
  if (!*sizes) sizes = usual;
  int valid = ranks == 2 && seconds > 0;
  for (char **size = sizes; *size; size++) valid &= number(*size, MAX_BYTES) >= 0;

  if (rank == 0 && !valid) fprintf(stderr, "usage, on two ranks: pingpong [-t SECONDS] [BYTES...]\n");
  if (rank == 0 && valid) printf("%10s %10s %10s %10s %10s %12s\n", "bytes", "p50 us", "p99 us", "mean us", "MB/s", "messages/s");
  for (; valid && *sizes; sizes++) {
    time_trips(number(*sizes, MAX_BYTES));
    time_stream(number(*sizes, MAX_BYTES));
  }
  MPI_Finalize();
  return valid ? 0 : 2;
}
