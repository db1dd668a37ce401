// packet_core CORE...: each rank has one packet core, on the core given for it. Messages then pass
// between two marks that a trace shows.
#include <glob.h>

#include "check.h"

enum { WINDOW = 50, PASSES = 10, LONGEST = 300000 };

static int has_line(const char *path, const char *wanted) {
  char line[256];
  int found = 0;
  FILE *file = fopen(path, "r");
  while (file && fgets(line, sizeof line, file)) found |= !strcmp(line, wanted);
  if (file) fclose(file);
  return found;
}

static void check_threads(const char *core) {
  char pinned[64];
  snprintf(pinned, sizeof pinned, "Cpus_allowed_list:\t%s\n", core);
  glob_t threads;
  CHECK(!glob("/proc/self/task/*/status", 0, NULL, &threads));
  int found = 0;
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    if (!has_line(threads.gl_pathv[i], "Name:\temx-core\n")) continue;
    CHECK(has_line(threads.gl_pathv[i], pinned));
    found++;
  }
  CHECK(found == 1);
  globfree(&threads);
}

static int length(int i) { return i == 0 ? LONGEST : i * i * i / 8; }

static void pass(int seed) {
  static char out[WINDOW][LONGEST], in[WINDOW][LONGEST];
  MPI_Request requests[2 * WINDOW];
  MPI_Status statuses[2 * WINDOW];
  for (int i = 0; i < WINDOW; i++) {
    MPI_Irecv(in[i], LONGEST, MPI_BYTE, partner, 1, WORLD, requests + i);
    MPI_Isend(fill(out[i], length(i), seed + i), length(i), MPI_BYTE, partner, 1, WORLD, requests + WINDOW + i);
  }
  MPI_Waitall(2 * WINDOW, requests, statuses);
  for (int i = 0; i < WINDOW; i++) CHECK(count_of(statuses + i) == length(i) && holds(in[i], length(i), seed + i));
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 1 + ranks);
  pass(0);
  check_threads(argv[1 + rank]);
  CHECK(access("/traffic begins", F_OK));
  for (int i = 1; i <= PASSES; i++) pass(i);
  CHECK(access("/traffic ends", F_OK));
  return finish();
}
