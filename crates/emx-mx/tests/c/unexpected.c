/* The handler for messages that match nothing. */

#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { KEEP = 1, DISCARD, RECEIVE, DISCARD_AND_RECEIVE, MISBEHAVE, LINGER };

static struct {
  atomic_int calls, inside;
  uint64_t bits[16];
  uint32_t length;
  char text[16];
  int had_data;
  unsigned char *buffer;
  mx_request_t request;
} seen;

/* The low byte of the match bits says what to do. */
static mx_unexp_handler_action_t handler(void *context, mx_endpoint_addr_t source, uint64_t bits, uint32_t length,
                                         void *data) {
  mx_status_t status;
  uint32_t result;
  CHECK(context == &seen && same(source, b.other) && seen.inside++ == 0);
  seen.bits[seen.calls] = bits, seen.length = length, seen.had_data = data != NULL;
  if (data) snprintf(seen.text, sizeof seen.text, "%.*s", (int)length, (char *)data);
  switch (bits & 0xff) {
    case RECEIVE: seen.request = start_receive(b, seen.buffer, length, bits, ALL); break;
    case DISCARD_AND_RECEIVE: seen.request = start_receive(b, seen.buffer, 16, 0, 0); break;
    case LINGER: usleep(50000); break;
    case MISBEHAVE:
      FAILS(mx_close_endpoint(b.ep), MX_CLOSE_IN_HANDLER);
      OK(mx_iprobe(b.ep, 0, 0, &status, &result));
      CHECK(result == 0);
      seen.request = start_receive(b, NULL, 0, 0, 0);
      FAILS(mx_wait(b.ep, &seen.request, MX_INFINITE, &status, &result), MX_BUSY);
      OK(mx_cancel(b.ep, &seen.request, &result));
      CHECK(result == 1);
      finish(b, start_send(b, source, NULL, 0, 99), MX_STATUS_SUCCESS);
  }
  seen.calls++;
  seen.inside--;
  return (bits & 0xff) == DISCARD || (bits & 0xff) == DISCARD_AND_RECEIVE ? MX_RECV_FINISHED : MX_RECV_CONTINUE;
}

static void begin(void) {
  memset(&seen, 0, sizeof seen);
  OK(mx_register_unexp_handler(b.ep, handler, &seen));
}

static void await_calls(int calls) {
  while (seen.calls < calls) OK(mx_progress(b.ep));
  CHECK(seen.calls == calls);
}

CASE(a_test_or_wait_that_finds_its_request_done_still_runs_the_handler) {
  begin();
  for (int waits = 0; waits < 2; waits++) {
    say("stop", DISCARD);
    for (int round = 0; seen.calls == waits; round++) {
      mx_request_t send = start_send(b, b.other, NULL, 0, 0);
      mx_status_t status;
      uint32_t result;
      OK(waits ? mx_wait(b.ep, &send, LONG_MS, &status, &result) : mx_test(b.ep, &send, &status, &result));
      CHECK(result == 1 && round < 2000);
      usleep(1000);
    }
  }
}

CASE(the_handler_sees_what_matches_nothing_once_and_in_order) {
  mx_status_t status;
  uint32_t result;
  begin();
  mx_request_t expected = start_receive(b, NULL, 0, 0, ALL);
  say("dropped", DISCARD);
  say("", 0);
  say("first", 0x100 | KEEP);
  say("dropped", 0x200 | DISCARD);
  say("second", 0x300 | KEEP);
  OK(mx_probe(b.ep, LONG_MS, 0, 0, &status, &result));
  CHECK(result == 1 && status.match_info == (0x100 | KEEP));
  await_calls(4);
  for (uint64_t i = 0; i < 4; i++) CHECK(seen.bits[i] >> 8 == i);
  CHECK(seen.had_data && seen.length == 6 && !strcmp(seen.text, "second"));
  finish(b, expected, MX_STATUS_SUCCESS);
  hear("first", 0, 0);
  hear("second", 0, 0);

  OK(mx_register_unexp_handler(b.ep, NULL, NULL));
  say("unseen", DISCARD);
  arrived(DISCARD);
  CHECK(seen.calls == 4);
}

CASE(the_handler_posts_the_receive_or_discards_a_large_message) {
  unsigned char *sent = pattern(LARGE, 3);
  mx_status_t status;
  uint32_t result;
  begin();
  seen.buffer = malloc(LARGE);
  mx_request_t send = start_send(a, a.other, sent, LARGE, RECEIVE);
  OK(mx_wait_any(b.ep, LONG_MS, 0, 0, &status, &result));
  CHECK(result == 1 && status.xfer_length == LARGE && !seen.had_data && !memcmp(seen.buffer, sent, LARGE));
  finish(a, send, MX_STATUS_SUCCESS);

  send = start_send(a, a.other, sent, LARGE, DISCARD);
  await_calls(2);
  CHECK(finish(a, send, MX_STATUS_TRUNCATED).xfer_length == 0);
  free(sent);
  free(seen.buffer);
}

CASE(a_receive_from_the_handler_does_not_get_what_that_discards) {
  char got[16] = "";
  begin();
  seen.buffer = (unsigned char *)got;
  say("dropped", DISCARD_AND_RECEIVE);
  say("wanted", KEEP);
  await_calls(1);
  finish(b, seen.request, MX_STATUS_SUCCESS);
  CHECK(!strcmp(got, "wanted") && seen.calls == 1);
}

CASE(the_handler_may_send_but_not_close_or_wait_for_itself) {
  begin();
  say("kept", MISBEHAVE);
  await_calls(1);
  hear("kept", 0, 0);
  finish(a, start_receive(a, NULL, 0, 99, ALL), MX_STATUS_SUCCESS);
}

static void *await_lingerer(void *unused) {
  arrived(LINGER);
  return unused;
}

CASE(no_handler_runs_while_progression_is_disabled) {
  pthread_t thread;
  mx_status_t status;
  uint32_t result;
  begin();
  CHECK(!pthread_create(&thread, NULL, await_lingerer, NULL));
  say("", LINGER);
  while (!seen.inside && !seen.calls) usleep(100);
  OK(mx_disable_progression(b.ep));
  CHECK(!seen.inside && seen.calls == 1);
  pthread_join(thread, NULL);

  say("", KEEP);
  OK(mx_probe(b.ep, SHORT_MS, KEEP, ALL, &status, &result));
  CHECK(result == 0 && seen.calls == 1);
  OK(mx_reenable_progression(b.ep));
  await_calls(2);
}

static void callback(void *context, uint64_t bits, int length) {
  CHECK(context == &seen && bits == 0x1234 && length == 5);
  seen.calls++;
}

CASE(the_older_callback_only_looks) {
  begin();
  OK(mx_register_unexp_callback(b.ep, callback, &seen));
  say("hello", 0x1234);
  await_calls(1);
  hear("hello", 0, 0);
}
