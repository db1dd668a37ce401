// Completion queues, counters and event queues, from one thread and from several.
#include <pthread.h>
#include <time.h>

#include "harness.h"

static char in[64];

CASE(each_format_writes_its_own_fields_and_no_more) {
  size_t words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, [FI_CQ_FORMAT_MSG] = 3, [FI_CQ_FORMAT_DATA] = 5, [FI_CQ_FORMAT_TAGGED] = 6};
  for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
    struct node c = open_node((struct options){.format = format});
    fi_addr_t self = introduce(&c, &c);
    for (int i = 0; i < 3; i++) {
      OK(fi_trecv(c.ep, in, sizeof in, NULL, ANY, 8, 0, CONTEXT(2)));
      POST(fi_tinjectdata(c.ep, "abc", 3, 7, self, 8));
    }
    uint64_t got[13] = {0}, wanted[] = {2, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, (uintptr_t)in, 7, 8};
    size_t n = words[format];
    usleep(10000);
    EQUAL(fi_cq_sread(c.cq, got, 2, NULL, -1), 2);
    CHECK(!memcmp(got, wanted, 8 * n) && !memcmp(got + n, wanted, 8 * n) && got[2 * n] == 0);
    EQUAL(fi_cq_read(c.cq, got, 2), 1);
    close_node(&c);
  }
}

CASE(a_queue_grows_and_keeps_errors_in_their_place) {
  enum { N = 5000 };
  for (int i = 0; i < N; i++) OK(fi_trecv(b.ep, in, i % 100 ? 2 : 1, NULL, A, 1, 0, CONTEXT(i)));
  for (int i = 0; i < N; i++) POST(fi_tsend(a.ep, "m", 2, NULL, B, 1, CONTEXT(i)));
  for (int i = 0; i < N; i++) {
    if (i % 100) success(&b, CONTEXT(i));
    else failure(&b, CONTEXT(i), FI_ETRUNC);
  }
  for (int sent = 0; sent < N; progress()) sent += fi_cq_read(a.cq, &(struct fi_cq_tagged_entry){0}, 1) == 1;
  EQUAL(fi_cq_readerr(b.cq, &(struct fi_cq_err_entry){0}, 0), -FI_EAGAIN);
}

CASE(selective_completion_hides_successes_but_counts_them) {
  struct fid_cntr *sends = open_counter(), *receives = open_counter();
  struct node c = open_node((struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .sends = sends, .receives = receives});
  fi_addr_t self = introduce(&c, &c);
  for (int i = 0; i < 3; i++) OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  POST(fi_tsend(c.ep, "m", 1, NULL, self, 1, CONTEXT(1)));
  POST(fi_tinject(c.ep, "m", 1, self, 1));
  POST(fi_tsendmsg(c.ep, &(struct fi_msg_tagged){.addr = self, .tag = 1, .context = CONTEXT(3)}, FI_COMPLETION));
  OK(fi_cntr_wait(receives, 3, -1));
  OK(fi_cntr_wait(sends, 3, -1));
  success(&c, CONTEXT(3));
  quiet(&c);

  OK(fi_control(&c.ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_COMPLETION}));
  POST(fi_tsend(c.ep, "mm", 2, NULL, self, 1, CONTEXT(4)));
  success(&c, CONTEXT(4));
  OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(5)));
  EQUAL(fi_cntr_wait(receives, 4, -1), -FI_EAVAIL);
  failure(&c, CONTEXT(5), FI_ETRUNC);
  CHECK(fi_cntr_read(receives) == 3 && fi_cntr_readerr(receives) == 1);

  OK(fi_cntr_set(sends, 100));
  OK(fi_cntr_add(sends, 5));
  OK(fi_cntr_seterr(sends, 7));
  OK(fi_cntr_adderr(sends, 1));
  CHECK(fi_cntr_read(sends) == 105 && fi_cntr_readerr(sends) == 8);
  EQUAL(fi_cntr_wait(sends, 106, 5), -FI_ETIMEDOUT);
  EQUAL(fi_close(&sends->fid), -FI_EBUSY);
  close_node(&c);
  OK(fi_close(&sends->fid));
  OK(fi_close(&receives->fid));
}

CASE(sends_and_receives_may_have_a_queue_each) {
  struct node sends = {.cq = open_cq(0)}, c = open_node((struct options){.send_cq = sends.cq});
  fi_addr_t self = introduce(&c, &c);
  for (int i = 0; i < 2; i++) {
    OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
    POST(fi_tsend(c.ep, "m", 1, NULL, self, 1, CONTEXT(1)));
    if (i) success(&c, CONTEXT(2));
    success(&sends, CONTEXT(1));
    quiet(&sends);
    if (!i) success(&c, CONTEXT(2));
  }
  close_node(&c);
  OK(fi_close(&sends.cq->fid));
}

CASE(endpoints_may_share_a_queue_and_an_address_vector) {
  struct node c = open_node((struct options){.cq = b.cq, .av = b.av});
  fi_addr_t to = introduce(&a, &c);
  OK(fi_trecv(b.ep, in, 1, NULL, A, 1, 0, CONTEXT(2)));
  OK(fi_trecv(c.ep, in, 1, NULL, A, 1, 0, CONTEXT(3)));
  POST(fi_tinject(a.ep, "m", 1, to, 1));
  struct fi_cq_tagged_entry entry;
  EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), 1);
  EQUAL(entry.op_context, 3);
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  success(&b, CONTEXT(2));

  // What has ended outlives its endpoint. What has not, vanishes.
  OK(fi_trecv(c.ep, in, 1, NULL, A, 1, 0, CONTEXT(4)));
  OK(fi_trecv(c.ep, in, 1, NULL, A, 1, 0, CONTEXT(5)));
  OK(fi_cancel(&c.ep->fid, CONTEXT(5)));
  EQUAL(fi_close(&b.cq->fid), -FI_EBUSY);
  OK(fi_close(&c.ep->fid));
  failure(&b, CONTEXT(5), FI_ECANCELED);
  quiet(&b);
}

static void *sleep_on_b(void *result) {
  *(ssize_t *)result = fi_cq_sread(b.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1);
  return NULL;
}

static void end_reads_in_each_way(void) {
  EQUAL(fi_cq_sread(b.cq, in, 1, NULL, 5), -FI_EAGAIN);
  for (int way = 0; way < 3; way++) {
    pthread_t sleeper;
    ssize_t result = 0;
    OK(pthread_create(&sleeper, NULL, sleep_on_b, &result));
    usleep(20000);
    if (way == 0) OK(fi_cq_signal(b.cq));
    if (way == 1) OK(fi_trecv(b.ep, in, 1, NULL, A, 1, 0, CONTEXT(2)));
    if (way == 1) POST(fi_tinject(a.ep, "m", 1, B, 1));
    if (way == 2) POST(fi_tsend(b.ep, "m", 1, NULL, A, 1, CONTEXT(1)));
    OK(pthread_join(sleeper, NULL));
    EQUAL(result, way ? 1 : -FI_EAGAIN);
  }
}

CASE(a_blocking_read_ends_on_an_entry_a_signal_or_a_timeout) { end_reads_in_each_way(); }

CASE(a_blocking_read_of_a_shared_queue_ends_alike_and_sleeps) {
  struct node c = open_node((struct options){.cq = b.cq});
  end_reads_in_each_way();
  struct timespec before, after;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
  EQUAL(fi_cq_sread(b.cq, in, 1, NULL, 300), -FI_EAGAIN);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
  CHECK((after.tv_sec - before.tv_sec) * 1e3 + (after.tv_nsec - before.tv_nsec) / 1e6 < 75);
  OK(fi_close(&c.ep->fid));
}

CASE(a_blocking_read_sees_an_endpoint_that_is_bound_meanwhile) {
  pthread_t sleeper;
  ssize_t result = 0;
  OK(pthread_create(&sleeper, NULL, sleep_on_b, &result));
  usleep(20000);
  struct node c = open_node((struct options){.cq = b.cq});
  usleep(20000);
  fi_addr_t to = introduce(&c, &a);
  POST(fi_tsend(c.ep, "m", 1, NULL, to, 1, CONTEXT(1)));
  OK(pthread_join(sleeper, NULL));
  EQUAL(result, 1);
  OK(fi_close(&c.ep->fid));
}

CASE(an_event_queue_gives_back_what_is_written) {
  struct fid_eq *eq;
  struct fi_eq_entry entry = {.data = 5}, got = {0};
  uint32_t event;
  OK(fi_eq_open(fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
  EQUAL(fi_eq_sread(eq, &event, &got, sizeof got, 5, 0), -FI_EAGAIN);
  EQUAL(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
  EQUAL(fi_eq_read(eq, &event, &got, 1, 0), -FI_ETOOSMALL);
  EQUAL(fi_eq_read(eq, &event, &got, sizeof got, FI_PEEK), sizeof got);
  EQUAL(fi_eq_sread(eq, &event, &got, sizeof got, -1, 0), sizeof got);
  CHECK(event == FI_NOTIFY && got.data == 5);
  EQUAL(fi_eq_read(eq, &event, &got, sizeof got, 0), -FI_EAGAIN);
  OK(fi_close(&eq->fid));
}

// A definition in the program takes the place of glibc's, in the provider too.
static __thread long allocations;
void *__libc_malloc(size_t), *__libc_realloc(void *, size_t), *__libc_calloc(size_t, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
void *calloc(size_t n, size_t size) { return allocations++, __libc_calloc(n, size); }

CASE(small_messages_and_probes_allocate_nothing) {
  CHECK(allocations > 0);
  // A table may still grow after a stall on a busy machine, so one clean run of several is proof.
  for (int run = 0; allocations; run++) {
    CHECK(run < 10);
    allocations = 0;
    for (int i = 0; i < 1000; i++) {
      OK(fi_trecv(b.ep, in, 8, NULL, A, 1, 0, CONTEXT(2)));
      POST(fi_tinjectdata(a.ep, "1234567", 8, 0, B, 1));
      success(&b, CONTEXT(2));
      POST(fi_tsend(b.ep, "1234567", 8, NULL, A, 1, CONTEXT(1)));
      success(&b, CONTEXT(1));
      OK(fi_trecvmsg(a.ep, &(struct fi_msg_tagged){.addr = B, .tag = 2, .context = CONTEXT(3)}, FI_PEEK));
      failure(&a, CONTEXT(3), FI_ENOMSG);
      OK(fi_trecv(a.ep, in, 8, NULL, B, 1, 0, CONTEXT(2)));
      success(&a, CONTEXT(2));
    }
  }
}
