// Memory regions, reads and writes.
#include <rdma/fi_rma.h>

#include "harness.h"

enum { KEY = 77, GUARD = 64 };
static unsigned char window[LARGEST + 2 * GUARD], local[LARGEST];

static int zero(const unsigned char *bytes, size_t len) { return !len || (!*bytes && !memcmp(bytes, bytes + 1, len - 1)); }

// Posts a write or a read of `len` bytes, in one of the three forms.
static ssize_t post(int writes, int form, size_t len, uint64_t offset) {
  struct iovec iov[] = {{local, len / 3}, {NULL, 0}, {local + len / 3, len - len / 3}};
  struct fi_msg_rma msg = {iov, NULL, 3, B, &(struct fi_rma_iov){offset, len, KEY}, 1, CONTEXT(1), 0};
  if (form == 2) return (writes ? fi_writemsg : fi_readmsg)(a.ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE);
  if (form == 1) return (writes ? fi_writev : fi_readv)(a.ep, iov, NULL, 3, B, offset, KEY, CONTEXT(1));
  if (writes) return fi_write(a.ep, local, len, NULL, B, offset, KEY, CONTEXT(1));
  return fi_read(a.ep, local, len, NULL, B, offset, KEY, CONTEXT(1));
}

CASE(every_form_of_write_and_read_moves_its_range_and_no_more) {
  struct fid_mr *mr = expose(window, sizeof window, KEY);
  EQUAL(fi_mr_key(mr), KEY);
  for (int i = 0; i < N_SIZES; i++) {
    size_t len = SIZES[i];
    for (int form = 0; form < 3; form++) {
      memset(window, 0, len + 2 * GUARD);
      fill(local, len, i + form);
      POST(post(1, form, len, GUARD));
      EQUAL(success(&a, CONTEXT(1)).flags, FI_RMA | FI_WRITE);
      CHECK(zero(window, GUARD) && !memcmp(window + GUARD, local, len) && zero(window + GUARD + len, GUARD));
      memset(local, 0, len);
      POST(post(0, form, len, GUARD));
      EQUAL(success(&a, CONTEXT(1)).flags, FI_RMA | FI_READ);
      CHECK(holds(local, len, i + form));
    }
  }
  quiet(&b);
  OK(fi_close(&mr->fid));
}

CASE(a_write_with_data_tells_the_target_once_it_has_landed) {
  struct fid_mr *mr = expose(window, sizeof window, KEY);
  for (int i = 0; i < N_SIZES; i++) {
    size_t len = SIZES[i];
    fill(local, len, i);
    int injects = i % 2 == 0 && len <= 32768;
    POST(injects ? fi_inject_writedata(a.ep, local, len, i, B, 1, KEY)
                 : fi_writedata(a.ep, local, len, NULL, i, B, 1, KEY, CONTEXT(1)));
    if (injects) memset(local, 0, len);
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    EQUAL(fi_cq_sreadfrom(b.cq, &entry, 1, &source, NULL, -1), 1);
    EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK(!entry.op_context && entry.data == (uint64_t)i && entry.len == len && source == A && holds(window + 1, len, i));
    if (!injects) success(&a, CONTEXT(1));
  }
  quiet(&a);
  EQUAL(fi_inject_write(a.ep, local, 32769, B, 0, KEY), -FI_EMSGSIZE);
  OK(fi_close(&mr->fid));
}

CASE(reads_and_writes_have_a_counter_each_and_silent_ones_count) {
  struct fid_mr *mr = expose(window, sizeof window, KEY);
  struct options options = {.bind_flags = FI_SELECTIVE_COMPLETION};
  options.sends = open_counter(), options.reads = open_counter(), options.writes = open_counter();
  struct node c = open_node(options);
  fi_addr_t to = introduce(&c, &b);
  enum { N = 3000 };
  for (uint32_t i = 0; i < N; i++) POST(fi_inject_write(c.ep, &i, 4, to, 4 * i, KEY));
  OK(fi_cntr_wait(options.writes, N, -1));
  POST(fi_read(c.ep, local, 4 * N, NULL, to, 0, KEY, CONTEXT(1)));
  OK(fi_cntr_wait(options.reads, 1, -1));
  for (uint32_t i = 0; i < N; i++) CHECK(!memcmp(local + 4 * i, &i, 4));
  quiet(&c);
  POST(fi_inject_write(c.ep, local, 4, to, 0, KEY + 1));
  EQUAL(fi_cntr_wait(options.writes, N + 1, -1), -FI_EAVAIL);
  failure(&c, NULL, FI_EKEYREJECTED);
  CHECK(fi_cntr_read(options.writes) == N && fi_cntr_readerr(options.writes) == 1);
  CHECK(fi_cntr_read(options.reads) == 1 && !fi_cntr_readerr(options.reads) && !fi_cntr_read(options.sends));
  close_node(&c);
  OK(fi_close(&mr->fid));
}

CASE(a_denied_access_fails_at_the_caller_and_touches_nothing) {
  struct fid_mr *mr, *local_only;
  enum { LEN = 100000 };
  OK(fi_mr_reg(domain, window, LEN, FI_READ | FI_WRITE, 0, KEY, 0, &local_only, NULL));
  memset(local, 1, LEN + 1);
  for (size_t len = 8; len <= LEN; len *= LEN / 8) {
    for (int writes = 0; writes < 2; writes++) {
      OK(fi_mr_reg(domain, window, LEN, writes ? FI_REMOTE_READ : FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
      POST(post(writes, 0, len, 0));
      failure(&a, CONTEXT(1), FI_EACCES);
      OK(fi_close(&mr->fid));
      mr = expose(window, LEN, KEY);
      for (int wraps = 0; wraps < 2; wraps++) {
        POST(post(writes, 0, len, wraps ? UINT64_MAX - 3 : LEN - len + 1));
        failure(&a, CONTEXT(1), FI_EFAULT);
      }
      OK(fi_close(&mr->fid));
      POST(post(writes, 0, len, 0));
      EQUAL(failure(&a, CONTEXT(1), FI_EKEYREJECTED).flags, FI_RMA | (writes ? FI_WRITE : FI_READ));
    }
  }
  CHECK(zero(window, LEN + GUARD) && !memchr(local, 0, LEN + 1));
  OK(fi_close(&local_only->fid));
}

CASE(a_region_or_an_access_that_makes_no_sense_is_refused) {
  struct fid_mr *mr = expose(window, 8, KEY), *other;
  EQUAL(fi_mr_reg(domain, local, 8, FI_REMOTE_READ, 0, KEY, 0, &other, NULL), -FI_ENOKEY);
  EQUAL(fi_mr_reg(domain, NULL, UINTPTR_MAX, FI_REMOTE_READ, 0, 1, 0, &other, NULL), -FI_EINVAL);
  EQUAL(fi_mr_reg(domain, local, 8, FI_REMOTE_READ, 4, 1, 0, &other, NULL), -FI_EINVAL);
  EQUAL(fi_mr_reg(domain, local, 8, FI_REMOTE_READ, 0, 1, FI_RMA_PMEM, &other, NULL), -FI_EBADFLAGS);
  struct fi_rma_iov ranges[] = {{0, 4, KEY}, {4, 4, KEY}};
  struct fi_msg_rma msg = {&(struct iovec){local, 8}, NULL, 1, B, ranges, 2, NULL, 0};
  EQUAL(fi_writemsg(a.ep, &msg, 0), -FI_EINVAL);
  msg.rma_iov_count = 1;
  EQUAL(fi_writemsg(a.ep, &msg, 0), -FI_EINVAL);
  ranges[0].len = 8;
  EQUAL(fi_writemsg(a.ep, &msg, FI_FENCE), -FI_EBADFLAGS);
  OK(fi_close(&mr->fid));
}

CASE(a_region_in_pieces_is_on_each_endpoint_that_takes_remote_access) {
  struct fid_mr *mr;
  struct iovec pieces[] = {{window + 5000, 3}, {window, 4000}};
  struct fi_mr_attr attr = {.mr_iov = pieces, .iov_count = 2, .access = FI_REMOTE_WRITE, .requested_key = UINT64_MAX - 1};
  OK(fi_mr_regattr(domain, &attr, 0, &mr));
  struct node later = open_node((struct options){.caps = FI_RMA | FI_REMOTE_WRITE});
  struct node shut = open_node((struct options){.caps = FI_MSG});
  fi_addr_t targets[] = {A, B, introduce(&a, &later), introduce(&a, &shut)};
  for (int i = 0; i < 4; i++) {
    POST(fi_write(a.ep, fill(local, 4003, i), 4003, NULL, targets[i], 0, attr.requested_key, CONTEXT(1)));
    if (i < 3) success(&a, CONTEXT(1));
    else failure(&a, CONTEXT(1), FI_EKEYREJECTED);
    EQUAL(!memcmp(window + 5000, local, 3) && !memcmp(window, local + 3, 4000), i < 3);
  }
  close_node(&later);
  close_node(&shut);
  OK(fi_close(&mr->fid));
}

CASE(closing_a_region_waits_for_the_writes_that_have_begun) {
  memset(local, 1, LARGEST);
  for (int round = 0; round < 6; round++) {
    memset(window, 0, LARGEST);
    struct fid_mr *mr = expose(window, LARGEST, KEY);
    POST(post(1, 0, LARGEST, 0));
    for (int i = 0; i < round; i++) progress();
    OK(fi_close(&mr->fid));
    int whole = !memcmp(window, local, LARGEST);
    CHECK(whole || zero(window, LARGEST));
    memset(window, 0, LARGEST);
    if (whole) success(&a, CONTEXT(1));
    else failure(&a, CONTEXT(1), FI_EKEYREJECTED);
    CHECK(zero(window, LARGEST));
  }
}

CASE(accesses_complete_while_the_target_makes_no_call) {
  struct fid_mr *mr = expose(window, LARGEST, KEY);
  struct fi_cq_tagged_entry entry;
  fill(local, LARGEST, 3);
  for (int writes = 1; writes >= 0; writes--) {
    OK(post(writes, 0, LARGEST, 0));
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, -1), 1);
    CHECK(holds(writes ? window : local, LARGEST, 3));
    memset(local, 0, LARGEST);
  }
  OK(fi_close(&mr->fid));
}

CASE(a_target_counts_the_accesses_to_its_endpoint_and_the_writes_to_a_region) {
  struct options options = {.caps = FI_RMA | FI_MSG | FI_RMA_EVENT};
  options.remote_reads = open_counter(), options.remote_writes = open_counter();
  struct fid_cntr *region = open_counter();
  struct fid_mr *mr = expose(window, LARGEST, KEY), *other = expose(window, 8, KEY + 1);
  OK(fi_mr_bind(mr, &region->fid, FI_REMOTE_WRITE));
  EQUAL(fi_mr_bind(mr, &region->fid, FI_REMOTE_WRITE), -FI_EINVAL);
  struct node c = open_node(options);
  fi_addr_t to = introduce(&a, &c);
  for (int i = 0; i < N_SIZES; i++) {
    fill(local, SIZES[i], i);
    POST(fi_write(a.ep, local, SIZES[i], NULL, to, 0, KEY, CONTEXT(1)));
    OK(fi_cntr_wait(region, i + 1, -1));
    CHECK(holds(window, SIZES[i], i));
    success(&a, CONTEXT(1));
    POST(fi_read(a.ep, local, SIZES[i], NULL, to, 0, KEY, CONTEXT(1)));
    success(&a, CONTEXT(1));
  }
  POST(fi_write(a.ep, local, 8, NULL, to, 0, KEY + 1, CONTEXT(1)));
  success(&a, CONTEXT(1));
  POST(fi_write(a.ep, local, 9, NULL, to, 0, KEY + 1, CONTEXT(1)));
  failure(&a, CONTEXT(1), FI_EFAULT);
  OK(fi_cntr_wait(options.remote_reads, N_SIZES, -1));
  EQUAL(fi_cntr_read(options.remote_reads), N_SIZES);
  EQUAL(fi_cntr_read(options.remote_writes), N_SIZES + 1);
  EQUAL(fi_cntr_read(region), N_SIZES);
  EQUAL(fi_close(&region->fid), -FI_EBUSY);
  OK(fi_close(&mr->fid));
  OK(fi_close(&region->fid));
  OK(fi_close(&other->fid));
  close_node(&c);
  OK(fi_close(&options.remote_reads->fid));
  OK(fi_close(&options.remote_writes->fid));
}

CASE(a_counter_that_is_bound_late_counts_from_then_on) {
  struct fid_mr *mr = expose(window, 8, KEY);
  struct node c = open_node((struct options){0});
  struct fid_cntr *writes = open_counter();
  fi_addr_t to = introduce(&c, &b);
  for (int i = 0; i < 3; i++) {
    if (i == 1) OK(fi_ep_bind(c.ep, &writes->fid, FI_WRITE));
    POST(fi_write(c.ep, local, 8, NULL, to, 0, KEY, CONTEXT(1)));
    success(&c, CONTEXT(1));
  }
  EQUAL(fi_cntr_read(writes), 2);
  close_node(&c);
  OK(fi_close(&writes->fid));
  OK(fi_close(&mr->fid));
}

CASE(an_access_to_oneself_may_overlap_its_buffer_and_is_counted) {
  enum { LEN = 10000 };
  struct options options = {.caps = FI_RMA | FI_MSG | FI_RMA_EVENT, .remote_writes = open_counter()};
  struct fid_mr *mr = expose(window, 2 * LEN, KEY);
  struct node c = open_node(options);
  fi_addr_t self = introduce(&c, &c);
  for (int to = 0; to <= 16; to += 8) {
    fill(window + 8, LEN, to);
    POST(fi_write(c.ep, window + 8, LEN, NULL, self, to, KEY, CONTEXT(1)));
    success(&c, CONTEXT(1));
    CHECK(holds(window + to, LEN, to));
    POST(fi_read(c.ep, window + 8, LEN, NULL, self, to, KEY, CONTEXT(1)));
    success(&c, CONTEXT(1));
    CHECK(holds(window + 8, LEN, to));
  }
  EQUAL(fi_cntr_read(options.remote_writes), 3);
  close_node(&c);
  OK(fi_close(&options.remote_writes->fid));
  OK(fi_close(&mr->fid));
}
