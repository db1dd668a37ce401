// Messages without a tag, and multi-receive buffers.
#include "harness.h"

static char out[LARGEST], in[2 * LARGEST];

static void post_buffer(char *start, size_t len, size_t min_room, fi_addr_t from, void *context) {
  OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_room, sizeof min_room));
  struct iovec piece = {start, len};
  struct fi_msg msg = {.msg_iov = &piece, .iov_count = 1, .addr = from, .context = context};
  OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV));
}

static void inject(size_t len, int seed) {
  fill(out, len, seed);
  POST(fi_inject(a.ep, out, len, B));
}

static void landed(void *context, char *at, size_t len, int seed) {
  struct fi_cq_tagged_entry got = success(&b, context);
  EQUAL(got.flags, FI_RECV | FI_MSG);
  CHECK(got.buf == at && got.len == len && holds(at, len, seed));
}

static void released(void *context) { EQUAL(success(&b, context).flags, FI_MULTI_RECV); }

CASE(every_untagged_call_keeps_its_place) {
  struct iovec piece = {"cde", 1}, pieces[] = {{in + 1, 1}, {in + 2, 1}};
  struct fi_msg msg = {.msg_iov = &piece, .iov_count = 1, .addr = B, .context = CONTEXT(1), .data = 3};
  POST(fi_send(a.ep, "a", 1, NULL, B, CONTEXT(1)));
  POST(fi_sendv(a.ep, &piece, NULL, 1, B, CONTEXT(1)));
  POST(fi_inject(a.ep, "e", 1, B));
  POST(fi_sendmsg(a.ep, &msg, FI_REMOTE_CQ_DATA));
  POST(fi_senddata(a.ep, "g", 1, NULL, 4, B, CONTEXT(1)));
  POST(fi_injectdata(a.ep, "h", 1, 5, B));
  for (int i = 0; i < 6; i++) {
    msg = (struct fi_msg){.msg_iov = pieces, .iov_count = 2, .addr = A, .context = CONTEXT(2)};
    if (i % 3 == 0) OK(fi_recv(b.ep, in + 1, 2, NULL, ANY, CONTEXT(2)));
    if (i % 3 == 1) OK(fi_recvv(b.ep, pieces, NULL, 2, A, CONTEXT(2)));
    if (i % 3 == 2) OK(fi_recvmsg(b.ep, &msg, 0));
    struct fi_cq_tagged_entry got = success(&b, CONTEXT(2));
    EQUAL(got.flags, FI_RECV | FI_MSG | (i < 3 ? 0 : FI_REMOTE_CQ_DATA));
    CHECK(got.len == 1 && in[1] == "acecgh"[i] && (i < 3 || (int)got.data == i));
  }
  for (int i = 0; i < 4; i++) EQUAL(success(&a, CONTEXT(1)).flags, FI_SEND | FI_MSG);
  quiet(&a);
}

CASE(a_buffer_is_packed_and_given_back_when_little_is_left) {
  inject(40, 1);
  post_buffer(in, 100, 30, ANY, CONTEXT(1));
  landed(CONTEXT(1), in, 40, 1);
  inject(0, 2);
  landed(CONTEXT(1), in + 40, 0, 2);
  inject(30, 3);
  landed(CONTEXT(1), in + 40, 30, 3);
  quiet(&b);
  inject(1, 4);
  landed(CONTEXT(1), in + 70, 1, 4);
  released(CONTEXT(1));
  size_t min_room = 0;
  OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_room, &(size_t){sizeof min_room}));
  EQUAL(min_room, 30);
}

CASE(a_message_is_cut_only_by_an_empty_buffer) {
  post_buffer(in, 100, 1, ANY, CONTEXT(1));
  post_buffer(in + 100, 100, 1, ANY, CONTEXT(2));
  inject(60, 1);
  landed(CONTEXT(1), in, 60, 1);
  inject(101, 2);
  released(CONTEXT(1));
  struct fi_cq_err_entry error = failure(&b, CONTEXT(2), FI_ETRUNC);
  CHECK(error.buf == in + 100 && error.len == 100 && error.olen == 1 && holds(in + 100, 100, 2) && in[200] == 0);
  released(CONTEXT(2));
}

CASE(a_short_message_waits_for_a_long_one_and_the_buffer_for_both) {
  post_buffer(in, LARGEST + 8, 1, ANY, CONTEXT(1));
  POST(fi_send(a.ep, fill(out, LARGEST, 1), LARGEST, NULL, B, CONTEXT(5)));
  POST(fi_inject(a.ep, "1234567", 8, B));
  EQUAL(success(&b, CONTEXT(1)).len, LARGEST);
  EQUAL(success(&b, CONTEXT(1)).len, 8);
  released(CONTEXT(1));
  CHECK(holds(in, LARGEST, 1) && !strcmp(in + LARGEST, "1234567"));
}

CASE(receives_and_buffers_match_in_the_order_posted) {
  OK(fi_recv(b.ep, in, 10, NULL, ANY, CONTEXT(1)));
  post_buffer(in + 10, 100, 1, B, CONTEXT(2));
  post_buffer(in + 110, 20, 1, ANY, CONTEXT(3));
  OK(fi_recv(b.ep, in + 130, 10, NULL, A, CONTEXT(4)));
  for (int i = 1; i <= 4; i++) inject(10, i);
  for (int entries = 0; entries < 5; progress()) entries += fi_cq_read(b.cq, out, 1) == 1;
  CHECK(holds(in, 10, 1) && holds(in + 110, 10, 2) && holds(in + 120, 10, 3) && holds(in + 130, 10, 4));
  quiet(&b);
}

CASE(buffers_and_receives_behind_them_can_be_cancelled) {
  post_buffer(in, 100, 1, ANY, CONTEXT(1));
  OK(fi_recv(b.ep, in + 100, 10, NULL, ANY, CONTEXT(2)));
  OK(fi_recv(b.ep, in + 110, 10, NULL, ANY, CONTEXT(3)));
  OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
  failure(&b, CONTEXT(2), FI_ECANCELED);
  OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
  CHECK(failure(&b, CONTEXT(1), FI_ECANCELED).flags & FI_MULTI_RECV);
  inject(10, 1);
  landed(CONTEXT(3), in + 110, 10, 1);
}
