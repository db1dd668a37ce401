// Under MPI_THREAD_MULTIPLE, threads use MPI at once: each by itself, and all on one queue of messages.
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { THREADS = 3, ROUNDS = 22, JOBS = 300, JOB_LEN_MAX = 70000, JOB_TAGS = 1000 };

static MPI_Comm own[THREADS], shared;
static atomic_int taken[JOBS], tickets;

static void exchange(int thread, char *out, char *in) {
  for (int round = 0; round < ROUNDS; round++) {
    int len = SIZES[round % 11], seed = (round * THREADS + thread) * ranks;
    fill(out, len, seed + rank);
    MPI_Sendrecv(out, len, MPI_BYTE, partner, thread, in, len, MPI_BYTE, partner, thread, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, len, seed + partner));
  }
}

// What one thread sends arrives in its order, whatever the others send in between.
static void stream(int thread) {
  int out[200], in[200];
  MPI_Request requests[400];
  MPI_Status statuses[400];
  for (int i = 0; i < 200; i++) {
    out[i] = i * THREADS + thread;
    MPI_Isend(out + i, 1, MPI_INT, partner, thread, WORLD, requests + i);
    MPI_Irecv(in + i, 1, MPI_INT, partner, thread, WORLD, requests + 200 + i);
  }
  MPI_Waitall(400, requests, statuses);
  CHECK(!memcmp(in, out, sizeof in));
}

static int job_len(int job) { return mix(job) % (job % 10 ? 100 : JOB_LEN_MAX); }

// The leading rank's threads send jobs, and its partner's compete for them with matched probes.
static void share_jobs(char *buffer) {
  for (int job; (job = tickets++) < JOBS;) {
    if (leads) {
      fill(buffer, job_len(job), job);
      (job % 7 ? MPI_Send : MPI_Ssend)(buffer, job_len(job), MPI_BYTE, partner, JOB_TAGS + job, shared);
      continue;
    }
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(partner, MPI_ANY_TAG, shared, &message, &status);
    job = status.MPI_TAG - JOB_TAGS;
    CHECK(job >= 0 && job < JOBS && count_of(&status) == job_len(job) && !taken[job]++);
    MPI_Mrecv(buffer, job_len(job), MPI_BYTE, &message, MPI_STATUS_IGNORE);
    CHECK(holds(buffer, job_len(job), job));
  }
}

static void reduce(int thread) {
  for (int round = 0; round < ROUNDS; round++) {
    int sum = rank + round * thread;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, own[thread]);
    CHECK(sum == ranks * (ranks - 1) / 2 + ranks * round * thread);
  }
}

static void *work(void *number) {
  int thread = (intptr_t)number;
  char *out = malloc(LARGEST), *in = malloc(LARGEST);
  exchange(thread, out, in);
  stream(thread);
  share_jobs(out);
  reduce(thread);
  return NULL;
}

// It blocks for the whole run, and must hold nobody up.
static void *await_the_end(void *word) {
  MPI_Recv(word, 1, MPI_INT, partner, THREADS, WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

int main(void) {
  start(MPI_THREAD_MULTIPLE);
  MPI_Comm_dup(WORLD, &shared);
  for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, own + i);
  int last_word = -1;
  pthread_t threads[THREADS], waiter;
  CHECK(!pthread_create(&waiter, NULL, await_the_end, &last_word));
  for (intptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(threads + i, NULL, work, (void *)i));
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
  MPI_Send(&rank, 1, MPI_INT, partner, THREADS, WORLD);
  CHECK(!pthread_join(waiter, NULL) && last_word == partner);
  for (int job = 0; job < JOBS; job++) CHECK(taken[job] == !leads);
  for (int i = 0; i < THREADS; i++) MPI_Comm_free(own + i);
  MPI_Comm_free(&shared);
  return finish();
}
