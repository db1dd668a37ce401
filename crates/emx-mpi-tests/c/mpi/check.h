// Shared by the MPI test programs. They take an even number of ranks.
#pragma once
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../pattern.h"

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : failed(#condition, __FILE__, __LINE__))

// A rank's partner is in the other half of the job, and so on the other host where there are two.
static int rank, ranks, partner, leads;

static inline void failed(const char *what, const char *file, int line) {
  fprintf(stderr, "rank %d: %s:%d: not true: %s\n", rank, file, line, what);
  MPI_Abort(WORLD, 1);
}

static inline void start(int threading) {
  int provided;
  MPI_Init_thread(NULL, NULL, threading, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  CHECK(ranks % 2 == 0 && provided >= threading);
  partner = (rank + ranks / 2) % ranks;
  leads = rank < partner;
}

static inline int finish(void) {
  MPI_Finalize();
  printf("rank %d passed\n", rank);
  return 0;
}

static inline int count_of(const MPI_Status *status) {
  int count;
  MPI_Get_count(status, MPI_BYTE, &count);
  return count;
}
