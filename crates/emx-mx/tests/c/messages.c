/* Sending, matching and receiving. */

#include "check.h"

CASE(every_size_arrives_whole_whichever_comes_first) {
  uint32_t sizes[] = {0, 1, 33, 1024, 1200, 16385, 32768, 32769, 262145, 1 << 20};
  for (size_t i = 0; i < 4 * COUNT(sizes); i++) {
    uint32_t size = sizes[i / 4], late = i & 1;
    side from = i & 2 ? b : a;
    mx_endpoint_addr_t to = i & 2 ? b.self : a.other;
    unsigned char *sent = pattern(size, i), *got = malloc(size + 1);
    uint64_t bits = 0xfedcba9876543200 + i;
    mx_request_t receive = late ? NULL : start_receive(b, got, size + 1, bits, ALL);
    mx_request_t send = start_send(from, to, sent, size, bits);
    if (late) {
      CHECK(arrived(bits).msg_length == size);
      receive = start_receive(b, got, size + 1, bits, ALL);
    }
    mx_status_t in = finish(b, receive, MX_STATUS_SUCCESS), out = finish(from, send, MX_STATUS_SUCCESS);
    CHECK(same(in.source, i & 2 ? b.self : b.other) && same(out.source, to) && !memcmp(sent, got, size));
    CHECK(in.match_info == bits && in.msg_length == size && in.xfer_length == size);
    CHECK(out.match_info == bits && out.msg_length == size && out.xfer_length == size);
    free(sent);
    free(got);
  }
}

CASE(segments_are_gathered_and_scattered) {
  for (uint32_t unit = 1; unit <= 1000; unit *= 10) {
    uint32_t size = MX_MAX_SEGMENTS * unit;
    unsigned char *sent = pattern(size, unit), *got = malloc(size);
    mx_segment_t list[MX_MAX_SEGMENTS], parts[] = {{got, 7}, {NULL, 0}, {got + 7, size - 7}};
    mx_request_t send, receive;
    for (uint32_t i = 0; i < MX_MAX_SEGMENTS; i++) list[i] = (mx_segment_t){sent + size - (i + 1) * unit, unit};
    OK(mx_isend(a.ep, list, MX_MAX_SEGMENTS, a.other, 0, NULL, &send));
    memset(list, 0xff, sizeof list);
    OK(mx_irecv(b.ep, parts, 3, 0, 0, NULL, &receive));
    memset(parts, 0xff, sizeof parts);
    CHECK(finish(b, receive, MX_STATUS_SUCCESS).xfer_length == size);
    finish(a, send, MX_STATUS_SUCCESS);
    for (uint32_t i = 0; i < MX_MAX_SEGMENTS; i++) CHECK(!memcmp(got + i * unit, sent + size - (i + 1) * unit, unit));
    free(sent);
    free(got);
  }
  OK(mx_isend(a.ep, NULL, 0, a.other, 5, NULL, NULL));
  hear("", 5, ALL);
}

CASE(bad_posts_are_refused) {
  char byte;
  mx_segment_t many[MX_MAX_SEGMENTS + 1] = {{0}}, huge[] = {{&byte, UINT32_MAX}, {&byte, 1}};
  mx_request_t request = NULL;
  FAILS(mx_isend(a.ep, many, COUNT(many), a.other, 0, NULL, &request), MX_BAD_SEG_CNT);
  FAILS(mx_issend(a.ep, NULL, 1, a.other, 0, NULL, &request), MX_BAD_SEG_LIST);
  FAILS(mx_irecv(a.ep, huge, 2, 0, 0, NULL, &request), MX_BAD_SEG_LIST);
  FAILS(mx_irecv(a.ep, &(mx_segment_t){NULL, 1}, 1, 0, 0, NULL, &request), MX_BAD_SEG_MEM);
  FAILS(mx_irecv(a.ep, NULL, 0, 0x10, 0x0f, NULL, &request), MX_BAD_MATCH_MASK);
  FAILS(mx_isend(a.ep, NULL, 0, b.other, 0, NULL, &request), MX_BAD_ADDR_LIST);
  FAILS(mx_isend(a.ep, NULL, 0, (mx_endpoint_addr_t){{0, 0}}, 0, NULL, &request), MX_BAD_ADDR_LIST);
  FAILS(mx_isend(NULL, NULL, 0, a.other, 0, NULL, &request), MX_BAD_ENDPOINT);
  CHECK(request == NULL);
}

CASE(the_oldest_receive_and_the_oldest_message_win) {
  char first[4] = "", second[4] = "";
  mx_request_t other = start_receive(b, NULL, 0, 0x20, 0xf0);
  mx_request_t wide = start_receive(b, first, 3, 0x10, 0xf0), exact = start_receive(b, second, 3, 0x11, ALL);
  say("one", 0x11);
  say("two", 0x11);
  finish(b, exact, MX_STATUS_SUCCESS);
  CHECK(finish(b, wide, MX_STATUS_SUCCESS).match_info == 0x11 && !strcmp(first, "one") && !strcmp(second, "two"));
  CHECK(is_pending(b, &other));

  say("x", 0x31);
  say("y", 0x42);
  say("z", 0x32);
  arrived(0x32);
  hear("y", 0x02, 0x0f);
  hear("x", 0x30, 0xf0);
  hear("z", 0, 0);
}

CASE(only_small_plain_sends_to_others_complete_unmatched) {
  unsigned char *bytes = pattern(32769, 0), *got = malloc(32769);
  uint32_t result;
  mx_request_t eager = start_send(a, a.other, bytes, 32768, 1), waiting[3];
  OK(mx_buffered(a.ep, &eager, LONG_MS, &result));
  CHECK(result == 1);
  OK(mx_ibuffered(a.ep, &eager, &result));
  CHECK(result == 1);
  finish(a, eager, MX_STATUS_SUCCESS);

  OK(mx_issend(a.ep, &(mx_segment_t){bytes, 1}, 1, a.other, 2, NULL, &waiting[0]));
  waiting[1] = start_send(a, a.other, bytes, 32769, 2);
  waiting[2] = start_send(a, a.self, bytes, 1, 2);
  for (int i = 0; i < 3; i++) {
    side at = i == 2 ? a : b;
    CHECK(is_pending(a, &waiting[i]));
    OK(mx_ibuffered(a.ep, &waiting[i], &result));
    CHECK(result == (i == 2));
    OK(mx_buffered(a.ep, &waiting[i], 1, &result));
    CHECK(result == (i == 2));
    mx_request_t receive = start_receive(at, got, 32769, 2, ALL);
    FAILS(mx_ibuffered(at.ep, &receive, &result), MX_BAD_REQUEST);
    finish(at, receive, MX_STATUS_SUCCESS);
    finish(a, waiting[i], MX_STATUS_SUCCESS);
  }
  free(bytes);
  free(got);
}

CASE(truncation_is_told_to_the_receiver_and_to_a_sender_that_waited) {
  const struct {
    uint32_t size, room, synchronous, self, sender_learns;
  } rows[] = {{100, 10, 0, 0, 0}, {32768, 0, 0, 0, 0},  {100, 10, 1, 0, 1},        {100, 10, 0, 1, 1},
              {40000, 1, 0, 0, 1}, {LARGE, 0, 0, 0, 1}, {LARGE, LARGE - 1, 0, 0, 1}};
  for (size_t i = 0; i < 2 * COUNT(rows); i++) {
    uint32_t size = rows[i / 2].size, room = rows[i / 2].room, learns = rows[i / 2].sender_learns;
    side from = rows[i / 2].self ? b : a;
    unsigned char *sent = pattern(size, i), *got = calloc(room + 1, 1);
    mx_request_t send, receive = i & 1 ? NULL : start_receive(b, got, room, i, ALL);
    OK((rows[i / 2].synchronous ? mx_issend : mx_isend)(from.ep, &(mx_segment_t){sent, size}, 1,
                                                        rows[i / 2].self ? b.self : a.other, i, NULL, &send));
    if (!receive) arrived(i), receive = start_receive(b, got, room, i, ALL);
    mx_status_t in = finish(b, receive, MX_STATUS_TRUNCATED);
    CHECK(in.msg_length == size && in.xfer_length == room && !memcmp(got, sent, room) && got[room] == 0);
    mx_status_t out = finish(from, send, learns ? MX_STATUS_TRUNCATED : MX_STATUS_SUCCESS);
    CHECK(out.msg_length == size && out.xfer_length == (learns ? room : size));
    free(sent);
    free(got);
  }
}

CASE(a_send_to_oneself_is_buffered_before_it_is_matched) {
  unsigned char *sent = pattern(LARGE, 1), *expected = pattern(LARGE, 1), *got = malloc(LARGE);
  mx_request_t send;
  uint32_t result;
  OK(mx_isend(a.ep, (mx_segment_t[]){{sent, 9}, {sent + 9, LARGE - 9}}, 2, a.self, 0, NULL, &send));
  OK(mx_ibuffered(a.ep, &send, &result));
  CHECK(result == 1);
  memset(sent, 0, LARGE);
  free(sent);
  finish(a, start_receive(a, got, LARGE, 0, ALL), MX_STATUS_SUCCESS);
  finish(a, send, MX_STATUS_SUCCESS);
  CHECK(!memcmp(got, expected, LARGE));
  free(expected);
  free(got);
}

CASE(a_probe_reserves_nothing) {
  mx_status_t status;
  uint32_t result;
  OK(mx_iprobe(b.ep, 0, 0, &status, &result));
  CHECK(result == 0);
  say("seen", 0x77);
  arrived(0x77);
  OK(mx_iprobe(b.ep, 0x70, 0xf0, &status, &result));
  CHECK(result == 1 && status.match_info == 0x77 && status.msg_length == 4 && same(status.source, b.other));
  OK(mx_probe(b.ep, SHORT_MS, 0x78, ALL, &status, &result));
  CHECK(result == 0);
  FAILS(mx_iprobe(b.ep, 1, 0, &status, &result), MX_BAD_MATCH_MASK);
  FAILS(mx_probe(b.ep, MX_INFINITE, 1, 0, &status, &result), MX_BAD_MATCH_MASK);
  hear("seen", 0, 0);
  OK(mx_iprobe(b.ep, 0, 0, &status, &result));
  CHECK(result == 0);
}

CASE(only_receives_must_name_their_context_id) {
  mx_param_t params[] = {{MX_PARAM_UNEXP_QUEUE_MAX, {.unexp_queue_max = 1}}, {MX_PARAM_CONTEXT_ID, {.context_id = {4, 60}}}};
  side c = open_side(MX_ANY_ENDPOINT, params, 2);
  uint64_t id = 0xaULL << 60, mask = 0xfULL << 60;
  mx_status_t status;
  uint32_t result;
  FAILS(mx_irecv(c.ep, NULL, 0, 0, ALL >> 1, NULL, NULL), MX_BAD_MATCHING_FOR_CONTEXT_ID_MASK);
  start_send(a, connect_to(a, c), NULL, 0, id | 5);
  OK(mx_probe(c.ep, LONG_MS, 0, 0, &status, &result));
  CHECK(result == 1);
  start_receive(c, NULL, 0, 0, mask);
  start_receive(c, NULL, 0, id, mask);
  OK(mx_wait_any(c.ep, LONG_MS, 0, 0, &status, &result));
  CHECK(result == 1 && status.match_info == (id | 5));
  OK(mx_close_endpoint(c.ep));
}

CASE(a_full_unexpected_queue_holds_senders_back_and_loses_nothing) {
  enum { SIZE = 32768, MESSAGES = 128 };
  mx_param_t small = {MX_PARAM_UNEXP_QUEUE_MAX, {.unexp_queue_max = 1 << 20}};
  side from = open_side(MX_ANY_ENDPOINT, &small, 1), to = open_side(MX_ANY_ENDPOINT, &small, 1);
  unsigned char *sent = pattern(SIZE + MESSAGES, 0), got[SIZE];
  mx_request_t sends[MESSAGES];
  from.other = connect_to(from, to);
  for (int i = 0; i < MESSAGES; i++) sends[i] = start_send(from, from.other, sent + i, SIZE, i);
  CHECK(is_pending(from, &sends[MESSAGES - 1]));
  for (uint64_t i = 0; i < MESSAGES; i++) {
    CHECK(finish(to, start_receive(to, got, SIZE, 0, 0), MX_STATUS_SUCCESS).match_info == i);
    CHECK(!memcmp(got, sent + i, SIZE));
    finish(from, sends[i], MX_STATUS_SUCCESS);
  }
  OK(mx_close_endpoint(from.ep));
  OK(mx_close_endpoint(to.ep));
  free(sent);
}
