/* Collecting, cancelling and forgetting requests, also from several threads. */

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "check.h"

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

CASE(a_request_is_collected_once) {
  mx_request_t request, copy;
  mx_status_t status;
  uint32_t result;
  void *context;
  OK(mx_irecv(b.ep, NULL, 0, 0, 0, &status, &request));
  copy = request;
  OK(mx_context(&request, &context));
  OK(mx_test(b.ep, &request, &status, &result));
  CHECK(context == &status && result == 0 && request == copy);
  double start = milliseconds();
  CHECK(is_pending(b, &request) && milliseconds() - start >= SHORT_MS);
  FAILS(mx_test(a.ep, &request, &status, &result), MX_BAD_REQUEST);

  say("", 9);
  while (!result) OK(mx_test(b.ep, &request, &status, &result));
  CHECK(request == NULL && status.code == MX_STATUS_SUCCESS && status.context == &status && status.match_info == 9);
  FAILS(mx_test(b.ep, &copy, &status, &result), MX_BAD_REQUEST);
  FAILS(mx_wait(b.ep, &request, MX_INFINITE, &status, &result), MX_BAD_REQUEST);
  FAILS(mx_test(b.ep, NULL, &status, &result), MX_BAD_REQUEST);
  FAILS(mx_context(&request, &context), MX_BAD_REQUEST);
}

/* The match bits of the oldest completion at b that fits, or 0. */
static uint64_t next(uint64_t bits, uint64_t mask) {
  mx_status_t status;
  uint32_t result;
  OK(mx_test_any(b.ep, bits, mask, &status, &result));
  return result ? status.match_info : 0;
}

CASE(any_and_peek_go_by_the_order_of_completion) {
  mx_request_t receives[5], peeked;
  mx_status_t status;
  uint32_t result;
  OK(mx_ipeek(b.ep, &peeked, &result));
  CHECK(result == 0);
  OK(mx_peek(b.ep, 1, &peeked, &result));
  CHECK(result == 0);
  OK(mx_wait_any(b.ep, 1, 0, 0, &status, &result));
  CHECK(result == 0);
  FAILS(mx_test_any(b.ep, 1, 0, &status, &result), MX_BAD_MATCH_MASK);

  for (int i = 0; i < 5; i++) receives[i] = start_receive(b, NULL, 0, i + 1, ALL);
  for (int i = 5; i >= 0; i--) say("", i);
  OK(mx_peek(b.ep, MX_INFINITE, &peeked, &result));
  CHECK(result == 1 && peeked == receives[4]);
  arrived(0);
  start_send(b, b.other, NULL, 0, 6);
  OK(mx_ipeek(b.ep, &peeked, &result));
  CHECK(result == 1 && peeked == receives[4]);
  finish(b, receives[2], MX_STATUS_SUCCESS);
  CHECK(next(0, 1) == 4 && next(7, ALL) == 0 && next(0, 0) == 5 && next(0, 0) == 2 && next(0, 0) == 1);
  OK(mx_wait_any(b.ep, MX_INFINITE, 0, 0, &status, &result));
  CHECK(result == 1 && status.match_info == 6 && next(0, 0) == 0);
}

CASE(only_an_unmatched_receive_is_cancelled) {
  char untouched[8] = "";
  uint32_t result;
  mx_request_t request = start_receive(b, untouched, sizeof untouched, 1, ALL);
  OK(mx_cancel(b.ep, &request, &result));
  CHECK(result == 1 && request == NULL && next(0, 0) == 0);
  say("kept", 1);
  hear("kept", 1, ALL);
  CHECK(!*untouched);

  request = start_receive(b, NULL, 0, 2, ALL);
  say("", 2);
  say("", 3);
  arrived(3);
  OK(mx_cancel(b.ep, &request, &result));
  CHECK(result == 0);
  finish(b, request, MX_STATUS_SUCCESS);

  request = start_send(a, a.self, NULL, 0, 0);
  FAILS(mx_cancel(a.ep, &request, &result), MX_BAD_REQUEST);
}

CASE(a_forgotten_request_goes_on_unreported) {
  char first[4] = "", second[4] = "";
  mx_request_t pending = start_receive(b, first, 3, 1, ALL), done = start_send(b, b.other, NULL, 0, 0), copy = pending;
  OK(mx_forget(b.ep, &pending));
  OK(mx_forget(b.ep, &done));
  CHECK(pending == NULL && done == NULL);
  FAILS(mx_forget(b.ep, &copy), MX_BAD_REQUEST);
  OK(mx_irecv(b.ep, &(mx_segment_t){second, 3}, 1, 2, ALL, NULL, NULL));
  say("one", 1);
  OK(mx_issend(a.ep, &(mx_segment_t){"two", 3}, 1, a.other, 2, NULL, NULL));
  say("", 3);
  hear("", 3, ALL);
  /* The body of a synchronous send may follow later envelopes, but arrives before this one's. */
  mx_request_t last;
  OK(mx_issend(a.ep, &(mx_segment_t){"end", 3}, 1, a.other, 4, NULL, &last));
  hear("end", 4, ALL);
  finish(a, last, MX_STATUS_SUCCESS);
  OK(mx_progress(b.ep));
  CHECK(!strcmp(first, "one") && !strcmp(second, "two") && next(0, 0) == 0);
}

CASE(the_error_handler_hears_of_a_forgotten_request_that_fails) {
  for (int forget_late = 0; forget_late < 2; forget_late++) {
    mx_request_t request = start_receive(b, NULL, 0, 1, ALL), peeked;
    uint32_t result;
    if (!forget_late) OK(mx_forget(b.ep, &request));
    say("too long", 1);
    if (forget_late) {
      OK(mx_peek(b.ep, LONG_MS, &peeked, &result));
      OK(mx_forget(b.ep, &request));
    }
    for (double start = milliseconds(); told() == MX_SUCCESS;)
      CHECK(mx_progress(b.ep) == MX_SUCCESS && milliseconds() - start < LONG_MS);
    CHECK(strstr(told_text, "forgotten") && strstr(told_text, "truncated to 0"));
    OK(mx_progress(b.ep));
  }
}

static atomic_int returned;

static void *block(void *which) {
  mx_request_t request = start_receive(b, NULL, 0, 1, ALL);
  mx_status_t status;
  uint32_t result = 7;
  switch ((intptr_t)which) {
    case 0: OK(mx_wait(b.ep, &request, MX_INFINITE, &status, &result)); break;
    case 1: OK(mx_wait_any(b.ep, MX_INFINITE, 0, 0, &status, &result)); break;
    case 2: OK(mx_peek(b.ep, MX_INFINITE, &request, &result)); break;
    default: OK(mx_probe(b.ep, MX_INFINITE, 0, 0, &status, &result));
  }
  CHECK(result == 0);
  returned++;
  return NULL;
}

CASE(a_wakeup_releases_those_who_wait_now) {
  pthread_t threads[4];
  OK(mx_wakeup(b.ep));
  returned = 0;
  for (intptr_t i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, block, (void *)i));
  usleep(50000);
  CHECK(returned == 0);
  while (returned < 4) {
    OK(mx_wakeup(b.ep));
    usleep(1000);
  }
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void *collect_a_send(void *unused) {
  mx_status_t status;
  uint32_t result;
  OK(mx_wait_any(a.ep, LONG_MS, 0, 0, &status, &result));
  CHECK(result == 1 && status.match_info == 8);
  return unused;
}

CASE(a_send_that_completes_at_once_wakes_another_thread) {
  pthread_t thread;
  mx_request_t request;
  CHECK(!pthread_create(&thread, NULL, collect_a_send, NULL));
  usleep(30000);
  double start = milliseconds();
  OK(mx_isend(a.ep, NULL, 0, a.other, 8, NULL, &request));
  pthread_join(thread, NULL);
  CHECK(milliseconds() - start < LONG_MS / 2);
}

/* Threads 2n and 2n + 1 play ping-pong, on the two endpoints that all the others use. */
static void *play(void *which) {
  uintptr_t pair = (uintptr_t)which / 2, serves = (uintptr_t)which % 2;
  side at = serves ? a : b;
  for (uint64_t ball = pair << 32, got; ball < (pair << 32) + 200; ball++) {
    if ((ball & 1) == serves) {
      finish(at, start_send(at, at.other, &ball, sizeof ball, pair), MX_STATUS_SUCCESS);
    } else {
      finish(at, start_receive(at, &got, sizeof got, pair, ALL), MX_STATUS_SUCCESS);
      CHECK(got == ball);
    }
  }
  return NULL;
}

CASE(threads_share_an_endpoint) {
  pthread_t threads[4];
  for (intptr_t i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, play, (void *)i));
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
