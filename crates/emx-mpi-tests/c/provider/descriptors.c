// FI_WAIT_FD: sleeping in the caller's own poll.
#include <poll.h>
#include <pthread.h>

#include "harness.h"

static char in[8];

static int descriptor(struct fid *fid) {
  int fd = -1;
  enum fi_wait_obj kind;
  OK(fi_control(fid, FI_GETWAITOBJ, &kind));
  EQUAL(kind, FI_WAIT_FD);
  OK(fi_control(fid, FI_GETWAIT, &fd));
  return fd;
}

static int readable(struct fid *fid, int timeout) { return poll(&(struct pollfd){descriptor(fid), POLLIN, 0}, 1, timeout); }

static struct fid_cq *open_waitable_cq(void) {
  struct fid_cq *cq;
  OK(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cq, NULL));
  return cq;
}

// Comes to rest: timers wake a descriptor for a while after traffic.
static void settle(struct fid *fid) {
  for (int tries = 0; fi_trywait(fabric, &fid, 1) || readable(fid, 30); tries++) CHECK(tries < 1000);
}

// Sleeps without a timeout until there is an entry, so a lost wake-up is a hang.
static void *next_context(struct fid_cq *cq) {
  struct fi_cq_entry entry;
  struct fid *fid = &cq->fid;
  ssize_t read;
  while ((read = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
    if (!fi_trywait(fabric, &fid, 1)) readable(fid, -1);
  EQUAL(read, 1);
  return entry.op_context;
}

CASE(a_queues_descriptor_rests_until_an_entry_or_a_signal) {
  struct node c = open_node((struct options){.cq = open_waitable_cq()}), d = open_node((struct options){.cq = c.cq});
  struct fid *fid = &c.cq->fid;
  for (int way = 0; way < 4; way++) {
    struct node *to = way == 1 ? &d : &c;
    fi_addr_t addr = introduce(&a, to);
    if (way < 3) OK(fi_trecv(to->ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
    settle(fid);
    if (way < 2) POST(fi_tsend(a.ep, "m", 1, NULL, addr, 1, CONTEXT(1)));
    if (way == 2) POST(fi_tinject(c.ep, "m", 1, introduce(&c, &c), 1));
    if (way == 3) OK(fi_cq_signal(c.cq));
    // The standby thread takes the packet meanwhile.
    usleep(20000);
    EQUAL(readable(fid, -1), 1);
    if (way >= 2) EQUAL(fi_trywait(fabric, &fid, 1), -FI_EAGAIN);
    if (way < 3) EQUAL(next_context(c.cq), 2);
  }
  OK(fi_close(&d.ep->fid));
  settle(fid);
  close_node(&c);
  EQUAL(fi_control(&a.cq->fid, FI_GETWAIT, &(int){0}), -FI_ENODATA);
  EQUAL(fi_trywait(fabric, &(struct fid *){&a.cq->fid}, 1), -FI_EINVAL);
}

enum { ROUNDS = 1000 };
static struct node both;

static void *receive_all(void *unused) {
  for (int i = 0; i < ROUNDS; i++) {
    OK(fi_trecv(both.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(i)));
    EQUAL(next_context(both.cq), i);
  }
  return unused;
}

static void *echo_all(void *addr) {
  struct fi_cq_tagged_entry entry;
  for (int i = 0; i < ROUNDS; i++) {
    OK(fi_trecv(b.ep, NULL, 0, NULL, ANY, 1, 0, NULL));
    EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), 1);
    POST(fi_tinject(b.ep, "m", 1, (uintptr_t)addr, 1));
  }
  return NULL;
}

CASE(two_threads_sleep_on_the_two_queues_of_one_endpoint) {
  struct fid_cq *sends = open_waitable_cq();
  both = open_node((struct options){.cq = open_waitable_cq(), .send_cq = sends, .send_flags = FI_MATCH_COMPLETE});
  fi_addr_t to = introduce(&both, &b);
  pthread_t threads[2];
  OK(pthread_create(threads, NULL, receive_all, NULL));
  OK(pthread_create(threads + 1, NULL, echo_all, CONTEXT(introduce(&b, &both))));
  for (int i = 0; i < ROUNDS; i++) {
    OK(fi_tsend(both.ep, NULL, 0, NULL, to, 1, CONTEXT(i)));
    EQUAL(next_context(sends), i);
  }
  for (int i = 0; i < 2; i++) OK(pthread_join(threads[i], NULL));
  close_node(&both);
  OK(fi_close(&sends->fid));
}

CASE(a_counters_descriptor_tells_of_each_change) {
  struct fid_cntr *counter;
  OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &counter, NULL));
  struct node c = open_node((struct options){.receives = counter});
  struct fid *fid = &counter->fid;
  OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  settle(fid);
  POST(fi_tinject(a.ep, "m", 1, introduce(&a, &c), 1));
  success(&c, CONTEXT(2));
  for (int value = 1; value <= 2; value++) {
    EQUAL(readable(fid, -1), 1);
    EQUAL(fi_trywait(fabric, &fid, 1), -FI_EAGAIN);
    EQUAL(fi_cntr_read(counter), value);
    settle(fid);
    OK(fi_cntr_add(counter, 1));
  }
  close_node(&c);
  OK(fi_close(fid));
}

CASE(an_event_queues_descriptor_is_readable_while_it_has_events) {
  struct fid_eq *eq;
  OK(fi_eq_open(fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_FD}, &eq, NULL));
  struct fid *fid = &eq->fid;
  OK(fi_domain_bind(domain, fid, 0));
  for (int i = 0; i < 2; i++) EQUAL(fi_eq_write(eq, FI_NOTIFY, in, 8, 0), 8);
  for (int left = 2; left >= 0; left--) {
    EQUAL(readable(fid, 0), left > 0);
    EQUAL(fi_trywait(fabric, &fid, 1), left ? -FI_EAGAIN : 0);
    EQUAL(fi_eq_read(eq, &(uint32_t){0}, in, 8, 0), left ? 8 : -FI_EAGAIN);
  }
  OK(fi_close(fid));
}
