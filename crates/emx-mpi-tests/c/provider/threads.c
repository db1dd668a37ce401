// Threads: on one endpoint, and on endpoints that have only a domain and an address vector in common.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "harness.h"

enum { THREADS = 4, ROUNDS = 2000 };

// Any thread may read any thread's entry, so a context is a flag for its owner to watch.
static void *exchange(void *number) {
  uint64_t tag = (uintptr_t)number;
  for (uint64_t round = 0; round < ROUNDS; round++) {
    uint64_t word = mix(tag * ROUNDS + round), got = 0;
    _Atomic int done = 0;
    OK(fi_trecv(b.ep, &got, 8, NULL, A, tag, 0, (void *)&done));
    POST(fi_tinject(a.ep, &word, 8, B, tag));
    for (struct fi_cq_tagged_entry entries[3]; !done; progress())
      for (ssize_t n = fi_cq_read(b.cq, entries, 3); n > 0; n--) *(_Atomic int *)entries[n - 1].op_context = 1;
    EQUAL(got, word);
  }
  return NULL;
}

CASE(threads_share_endpoints_and_queues) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) OK(pthread_create(threads + i, NULL, exchange, CONTEXT(i)));
  for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
}

// A thread that touches this page stops there, with whatever locks it holds, until `thawed`.
static char *trap;
static _Atomic int frozen, thawed;

static void freeze(int signal) {
  (void)signal;
  for (frozen++; !thawed;) usleep(1000);
  mprotect(trap, 4096, PROT_READ | PROT_WRITE);
}

static void *send_from_trap(void *unused) {
  POST(fi_tinject(b.ep, trap, 8, B, 1));
  return unused;
}

static void *insert_into_trap(void *unused) {
  EQUAL(fi_av_insert(b.av, a.name, 1, (fi_addr_t *)trap, 0, NULL), 1);
  return unused;
}

static void pass_one(struct node *from, fi_addr_t source, struct node *to, fi_addr_t destination) {
  struct fi_cq_tagged_entry entry;
  fi_addr_t got;
  char in;
  OK(fi_trecv(to->ep, &in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  OK(fi_tsend(from->ep, "m", 1, NULL, destination, 1, CONTEXT(1)));
  EQUAL(fi_cq_sread(from->cq, &entry, 1, NULL, -1), 1);
  EQUAL(fi_cq_sreadfrom(to->cq, &entry, 1, &got, NULL, -1), 1);
  CHECK(got == source && in == 'm');
}

CASE(endpoints_go_on_while_another_and_their_address_vector_are_locked) {
  // A packet core works for all endpoints, so they stop with it.
  if (getenv("EMX_PROGRESS")) return;
  struct fid_cntr *sends = open_counter();
  struct node c = open_node((struct options){.av = b.av, .sends = sends}), d = open_node((struct options){.av = b.av});
  fi_addr_t to_c = introduce(&b, &c), to_d = introduce(&b, &d);
  pass_one(&c, to_c, &d, to_d);
  trap = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, freeze);
  void *(*holders[])(void *) = {send_from_trap, insert_into_trap};
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    OK(pthread_create(threads + i, NULL, holders[i], NULL));
    while (frozen <= i) usleep(1000);
  }
  for (int i = 0; i < 100; i++) {
    pass_one(&c, to_c, &d, to_d);
    pass_one(&d, to_d, &c, to_c);
  }
  EQUAL(fi_cntr_read(sends), 101);
  thawed = 1;
  for (int i = 0; i < 2; i++) OK(pthread_join(threads[i], NULL));
  OK(fi_close(&c.ep->fid));
  OK(fi_close(&d.ep->fid));
}

CASE(the_programs_handler_mends_a_fault_in_a_buffer_on_whichever_thread) {
  trap = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  thawed = 1;
  signal(SIGSEGV, freeze);
  OK(fi_trecv(b.ep, trap, 1, NULL, A, 1, 0, CONTEXT(2)));
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  success(&b, CONTEXT(2));
  CHECK(frozen == 1 && *trap == 'm');
}
