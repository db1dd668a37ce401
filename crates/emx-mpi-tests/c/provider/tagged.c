// Tagged messages: matching, probing, cancelling, and when a send completes.
#include "harness.h"

static char out[LARGEST], in[LARGEST + 1];

static void post_probe(struct node *node, fi_addr_t from, uint64_t tag, void *context, uint64_t flags) {
  struct fi_msg_tagged msg = {.addr = from, .tag = tag, .context = context};
  OK(fi_trecvmsg(node->ep, &msg, flags | FI_COMPLETION));
}

// Returns once b has a message with this tag.
static struct fi_cq_tagged_entry await(uint64_t tag) {
  for (struct fi_cq_tagged_entry entry;; progress()) {
    post_probe(&b, ANY, tag, CONTEXT(99), FI_PEEK);
    if (fi_cq_read(b.cq, &entry, 1) == 1) return entry;
    failure(&b, CONTEXT(99), FI_ENOMSG);
  }
}

static ssize_t send_with(size_t len, uint64_t tag, uint64_t flags) {
  struct iovec piece = {out, len};
  struct fi_msg_tagged msg = {.msg_iov = &piece, .iov_count = 1, .addr = B, .tag = tag, .context = CONTEXT(1)};
  return fi_tsendmsg(a.ep, &msg, flags);
}

CASE(every_size_arrives_expected_or_not) {
  for (int i = 0; i < 2 * N_SIZES; i++) {
    size_t len = SIZES[i / 2];
    uint64_t tag = mix(i), data = mix(tag);
    int expected = i % 2;
    memset(in, 'x', len + 1);
    if (expected) OK(fi_trecv(b.ep, in, sizeof in, NULL, A, tag, 0, CONTEXT(2)));
    POST(fi_tsenddata(a.ep, fill(out, len, i), len, NULL, data, B, tag, CONTEXT(1)));
    if (!expected) {
      struct fi_cq_tagged_entry seen = await(tag);
      CHECK(seen.len == len && seen.tag == tag && seen.data == data);
      OK(fi_trecv(b.ep, in, sizeof in, NULL, ANY, tag, 0, CONTEXT(2)));
    }
    EQUAL(success(&a, CONTEXT(1)).flags, FI_SEND | FI_TAGGED);
    memset(out, 0, len);
    struct fi_cq_tagged_entry got = success(&b, CONTEXT(2));
    EQUAL(got.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    CHECK(got.len == len && got.tag == tag && got.data == data && holds(in, len, i) && in[len] == 'x');
  }
}

CASE(a_message_to_self_and_one_with_no_buffer) {
  OK(fi_trecv(a.ep, NULL, 0, NULL, A, 5, 0, CONTEXT(2)));
  POST(fi_tinject(a.ep, NULL, 0, A, 5));
  struct fi_cq_tagged_entry got = success(&a, CONTEXT(2));
  CHECK(got.len == 0 && got.flags == (FI_RECV | FI_TAGGED));
  quiet(&a);
}

CASE(the_oldest_receive_that_selects_a_message_takes_it) {
  OK(fi_trecv(b.ep, in, 1, NULL, B, 0x12, 0, CONTEXT(1)));
  OK(fi_recv(b.ep, in, 1, NULL, ANY, CONTEXT(2)));
  OK(fi_trecv(b.ep, in, 1, NULL, ANY, 0x13, 0, CONTEXT(3)));
  OK(fi_trecv(b.ep, in, 1, NULL, ANY, 0x1f, 0xf, CONTEXT(4)));
  OK(fi_trecv(b.ep, in, 1, NULL, A, 0x12, 0, CONTEXT(5)));
  for (int context = 4; context <= 5; context++) {
    POST(fi_tinject(a.ep, "m", 1, B, 0x12));
    EQUAL(success(&b, CONTEXT(context)).tag, 0x12);
  }
  quiet(&b);
}

CASE(a_source_counts_only_with_directed_receives) {
  struct node c = open_node((struct options){.caps = FI_TAGGED});
  OK(fi_trecv(c.ep, in, 1, NULL, 12345, 1, 0, CONTEXT(2)));
  fi_addr_t to = introduce(&a, &c);
  POST(fi_tinject(a.ep, "m", 1, to, 1));
  success(&c, CONTEXT(2));
  close_node(&c);
}

CASE(vectors_are_cut_differently_at_each_end) {
  for (size_t len = 100; len < LARGEST; len *= 100) {
    fill(out, len, len);
    struct iovec from[] = {{out, 1}, {NULL, 0}, {out + 1, len / 2}, {out + 1 + len / 2, len / 2 - 1}};
    struct iovec to[] = {{in + len - 7, 7}, {in, len - 7}};
    OK(fi_trecvv(b.ep, to, NULL, 2, A, 1, 0, CONTEXT(2)));
    POST(fi_tsendv(a.ep, from, NULL, 4, B, 1, CONTEXT(1)));
    EQUAL(success(&b, CONTEXT(2)).len, len);
    success(&a, CONTEXT(1));
    CHECK(!memcmp(in + len - 7, out, 7) && !memcmp(in, out + 7, len - 7));
  }
}

CASE(truncation_is_an_error_at_the_receiver_only) {
  for (int i = 1; i < N_SIZES; i++) {
    size_t len = SIZES[i], room = len / 2;
    in[room] = 'x';
    OK(fi_trecv(b.ep, in, room, NULL, A, 0, ~0ull, CONTEXT(2)));
    POST(fi_tsenddata(a.ep, fill(out, len, i), len, NULL, 77, B, 9, CONTEXT(1)));
    struct fi_cq_err_entry error = failure(&b, CONTEXT(2), FI_ETRUNC);
    CHECK(error.len == room && error.olen == len - room && error.tag == 9 && error.data == 77);
    CHECK(holds(in, room, i) && in[room] == 'x');
    success(&a, CONTEXT(1));
  }
}

CASE(a_claimed_message_goes_only_to_its_claim) {
  struct fi_context claim;
  post_probe(&b, A, 1, &claim, FI_PEEK | FI_CLAIM);
  failure(&b, &claim, FI_ENOMSG);
  POST(fi_tsend(a.ep, fill(out, LARGEST, 1), LARGEST, NULL, B, 1, CONTEXT(1)));
  await(1);
  post_probe(&b, A, 1, &claim, FI_PEEK | FI_CLAIM);
  EQUAL(success(&b, &claim).len, LARGEST);
  OK(fi_trecv(b.ep, in, LARGEST, NULL, A, 1, 0, CONTEXT(2)));
  quiet(&b);
  struct iovec piece = {in, LARGEST};
  struct fi_msg_tagged msg = {.msg_iov = &piece, .iov_count = 1, .addr = 4321, .context = &claim};
  OK(fi_trecvmsg(b.ep, &msg, FI_CLAIM));
  CHECK(success(&b, &claim).tag == 1 && holds(in, LARGEST, 1));
  success(&a, CONTEXT(1));
  EQUAL(fi_trecvmsg(b.ep, &msg, FI_CLAIM), -FI_EINVAL);
}

CASE(a_discarded_message_is_gone_and_its_send_completes) {
  for (int i = 0; i < 4; i++) {
    struct fi_context claim;
    size_t len = i / 2 ? LARGEST : 8;
    POST(fi_tsend(a.ep, out, len, NULL, B, 1, CONTEXT(1)));
    await(1);
    post_probe(&b, A, 1, &claim, FI_PEEK | (i % 2 ? FI_CLAIM : FI_DISCARD));
    EQUAL(success(&b, &claim).len, len);
    if (i % 2) {
      post_probe(&b, A, 1, &claim, FI_CLAIM | FI_DISCARD);
      success(&b, &claim);
    }
    success(&a, CONTEXT(1));
    post_probe(&b, A, 1, &claim, FI_PEEK);
    failure(&b, &claim, FI_ENOMSG);
    quiet(&b);
  }
}

CASE(a_cancelled_receive_ends_once) {
  OK(fi_trecv(b.ep, in, 1, NULL, A, 1, 0, CONTEXT(2)));
  OK(fi_trecv(b.ep, in, 1, NULL, A, 1, 0, CONTEXT(3)));
  OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
  EQUAL(failure(&b, CONTEXT(2), FI_ECANCELED).flags, FI_RECV | FI_TAGGED);
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  success(&b, CONTEXT(3));
  EQUAL(fi_cancel(&b.ep->fid, CONTEXT(2)), -FI_ENOENT);
  EQUAL(fi_cancel(&b.ep->fid, CONTEXT(3)), -FI_ENOENT);
  quiet(&b);
}

CASE(an_inject_frees_its_buffer_at_once) {
  enum { LIMIT = 32768 };
  EQUAL(fi_tinject(a.ep, out, LIMIT + 1, B, 1), -FI_EMSGSIZE);
  EQUAL(send_with(LIMIT + 1, 1, FI_INJECT), -FI_EMSGSIZE);
  // The first is posted before the handshake, so it cannot have left on return.
  uint64_t flags[] = {FI_INJECT | FI_DELIVERY_COMPLETE, FI_INJECT | FI_MATCH_COMPLETE, FI_INJECT, 0};
  for (int i = 0; i < 4; i++) {
    fill(out, LIMIT, i);
    POST(flags[i] ? send_with(LIMIT, 1, flags[i]) : fi_tinjectdata(a.ep, out, LIMIT, 5, B, 1));
    memset(out, 0, LIMIT);
    OK(fi_trecv(b.ep, in, LIMIT, NULL, A, 1, 0, CONTEXT(2)));
    CHECK(success(&b, CONTEXT(2)).data == (flags[i] ? 0 : 5) && holds(in, LIMIT, i));
    if (flags[i]) success(&a, CONTEXT(1));
  }
  quiet(&a);
}

// Only its caller could make room, and an MPI retries instead.
CASE(an_inject_to_self_is_taken_beyond_the_limit) {
  setenv("EMX_UNEXPECTED_MAX", "1048576", 1);
  struct node c = open_node((struct options){0});
  fi_addr_t self = introduce(&c, &c);
  for (int i = 0; i < 100; i++) POST(fi_tinject(c.ep, fill(out, 32768, i), 32768, self, 1));
  for (int i = 0; i < 100; i++) {
    OK(fi_trecv(c.ep, in, 32768, NULL, self, 1, 0, CONTEXT(1)));
    success(&c, CONTEXT(1));
    CHECK(holds(in, 32768, i));
  }
  close_node(&c);
}

CASE(delivery_needs_the_peer_and_a_match_needs_a_receive) {
  for (uint64_t tag = 1; tag <= 2; tag++) {
    POST(send_with(8, tag, tag == 1 ? FI_DELIVERY_COMPLETE : FI_TRANSMIT_COMPLETE));
    success(&a, CONTEXT(1));
    EQUAL(fi_cq_read(b.cq, NULL, 0), -FI_EAGAIN);
    // A packet core empties the queue in shared memory in its own time.
    if (getenv("EMX_PROGRESS")) await(tag);
    post_probe(&b, A, tag, CONTEXT(2), FI_PEEK);
    success(&b, CONTEXT(2));
  }
  POST(send_with(8, 3, FI_MATCH_COMPLETE));
  await(3);
  quiet(&a);
  OK(fi_trecv(b.ep, in, 8, NULL, A, 3, 0, CONTEXT(2)));
  success(&a, CONTEXT(1));
}

CASE(a_delivered_message_is_in_the_buffer_that_was_posted) {
  size_t lengths[] = {8, 2000, 32768, 200000};
  struct fi_cq_tagged_entry entry;
  // The first few take UDP, until shared memory is attached.
  for (int i = 0; i < 100; i++) {
    size_t len = lengths[i % 4];
    OK(fi_trecv(b.ep, in, len, NULL, A, 1, 0, CONTEXT(2)));
    // A packet core has the receive once it has answered a later call.
    EQUAL(fi_cancel(&b.ep->fid, CONTEXT(3)), -FI_ENOENT);
    fill(out, len, i);
    POST(send_with(len, 1, FI_DELIVERY_COMPLETE));
    // Only b's own threads make its progress.
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, -1), 1);
    CHECK(holds(in, len, i));
    success(&b, CONTEXT(2));
  }
}

CASE(a_peer_may_speak_before_it_is_in_the_address_vector) {
  struct node c = open_node((struct options){0});
  struct fi_cq_tagged_entry entry;
  fi_addr_t to = introduce(&c, &b), from = 0;
  for (int tag = 1; tag <= 2; tag++) {
    POST(fi_tsend(c.ep, "m", 1, NULL, to, tag, CONTEXT(1)));
    success(&c, CONTEXT(1));
  }
  OK(fi_trecv(b.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  EQUAL(fi_cq_sreadfrom(b.cq, &entry, 1, &from, NULL, -1), 1);
  EQUAL(from, FI_ADDR_NOTAVAIL);
  await(2);
  fi_addr_t inserted = introduce(&b, &c);
  OK(fi_trecv(b.ep, in, 1, NULL, inserted, 2, 0, CONTEXT(2)));
  EQUAL(fi_cq_sreadfrom(b.cq, &entry, 1, &from, NULL, -1), 1);
  EQUAL(from, inserted);
  close_node(&c);
}

CASE(flags_that_cannot_be_honoured_are_refused) {
  EQUAL(send_with(8, 1, FI_FENCE), -FI_EBADFLAGS);
  EQUAL(send_with(8, 1, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
  EQUAL(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.addr = ANY}, FI_MULTI_RECV), -FI_EBADFLAGS);
  EQUAL(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.addr = ANY}, FI_DISCARD), -FI_EBADFLAGS);
  EQUAL(fi_recvmsg(b.ep, &(struct fi_msg){.addr = ANY}, FI_PEEK), -FI_EBADFLAGS);
  EQUAL(fi_tsend(a.ep, out, 1, NULL, 2, 1, NULL), -FI_EINVAL);
  EQUAL(fi_tinject(a.ep, out, 1, ANY, 1), -FI_EINVAL);
  EQUAL(fi_trecv(a.ep, in, 1, NULL, 2, 1, 0, NULL), -FI_EINVAL);
  quiet(&a);
}
