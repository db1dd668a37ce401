/* Connecting, addresses, and peers that close, stop or die. */

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "check.h"

static mx_request_t start_connect(uint64_t nic, uint32_t number, uint32_t key) {
  mx_request_t request;
  OK(mx_iconnect(a.ep, nic, number, key, 0x55, &a, &request));
  return request;
}

CASE(a_connect_gives_the_one_address_of_its_peer) {
  mx_status_t status;
  uint64_t nic;
  uint32_t number, result;
  CHECK(same(connect_to(a, b), a.other) && same(connect_to(a, a), a.self));
  OK(mx_decompose_endpoint_addr(a.other, &nic, &number));
  CHECK(nic == b.nic && number == b.number);
  start_connect(b.nic, b.number, KEY);
  OK(mx_wait_any(a.ep, LONG_MS, 0x55, ALL, &status, &result));
  CHECK(result == 1 && status.code == MX_STATUS_SUCCESS && status.context == &a && same(status.source, a.other));
  FAILS(mx_decompose_endpoint_addr((mx_endpoint_addr_t){{0, 0}}, &nic, &number), MX_BAD_ADDR_LIST);
}

CASE(each_failure_to_connect_has_its_code_and_harms_nothing) {
  mx_endpoint_addr_t addr;
  side gone = open_rare();
  OK(mx_close_endpoint(gone.ep));
  FAILS(mx_connect(a.ep, b.nic, b.number, KEY + 1, MX_INFINITE, &addr), MX_BAD_CONNECTION_KEY);
  FAILS(mx_connect(a.ep, b.nic, gone.number, KEY, MX_INFINITE, &addr), MX_CONNECTION_FAILED);
  FAILS(mx_connect(a.ep, b.nic, 1 << 16, KEY, MX_INFINITE, &addr), MX_BAD_ENDPOINT_ID);
  FAILS(mx_connect(a.ep, b.nic ^ 1, b.number, KEY, 100, &addr), MX_NIC_NOT_FOUND);
  finish(a, start_connect(b.nic, b.number, KEY + 1), MX_STATUS_BAD_KEY);
  finish(a, start_connect(b.nic, gone.number, KEY), MX_STATUS_ENDPOINT_CLOSED);
  CHECK(finish(a, start_connect(b.nic, 1 << 16, KEY), MX_STATUS_BAD_ENDPOINT).match_info == 0x55);
  say("still there", 0);
  hear("still there", 0, 0);
}

CASE(a_peer_opened_anew_has_its_old_context_and_a_new_session) {
  uint32_t sessions[2], number;
  uint64_t nic;
  void *context = &context;
  side c = open_rare();
  mx_endpoint_addr_t old = connect_to(a, c);
  OK(mx_get_endpoint_addr_context(old, &context));
  CHECK(context == NULL);
  OK(mx_set_endpoint_addr_context(old, &c));
  OK(mx_get_endpoint_addr_context(a.other, &context));
  CHECK(context == NULL);
  mx_request_t unmatched;
  OK(mx_issend(a.ep, NULL, 0, old, 0, NULL, &unmatched));
  OK(mx_close_endpoint(c.ep));
  finish(a, unmatched, MX_STATUS_ENDPOINT_CLOSED);

  c = open_side(c.number, NULL, 0);
  start_send(c, connect_to(c, a), NULL, 0, 0);
  mx_endpoint_addr_t new = finish(a, start_receive(a, NULL, 0, 0, 0), MX_STATUS_SUCCESS).source;
  OK(mx_get_endpoint_addr_context(new, &context));
  OK(mx_decompose_endpoint_addr2(old, &nic, &number, &sessions[0]));
  OK(mx_decompose_endpoint_addr2(new, &nic, &number, &sessions[1]));
  CHECK(context == &c && nic == c.nic && number == c.number && sessions[0] != sessions[1]);
  finish(a, start_send(a, old, NULL, 0, 1), MX_STATUS_ENDPOINT_CLOSED);
  finish(a, start_send(a, new, NULL, 0, 2), MX_STATUS_SUCCESS);
  CHECK(finish(c, start_receive(c, NULL, 0, 0, 0), MX_STATUS_SUCCESS).match_info == 2);
  OK(mx_close_endpoint(c.ep));
}

/* Whether the endpoint no longer knows the peer, which has closed. */
static int is_forgotten(mx_endpoint_addr_t addr) {
  finish(a, start_send(a, addr, NULL, 0, 0), MX_STATUS_ENDPOINT_CLOSED);
  return strstr(told_text, "forgotten") != NULL;
}

CASE(a_peer_that_has_gone_is_forgotten_and_its_last_message_keeps_its_source) {
  uint64_t nic;
  uint32_t number;
  side c = open_rare();
  mx_request_t receive = start_receive(a, NULL, 0, 9, ALL);
  finish(c, start_send(c, connect_to(c, a), NULL, 0, 9), MX_STATUS_SUCCESS);
  OK(mx_close_endpoint(c.ep));
  /* A peer is forgotten a second after its end. Until then, the program must make no call. */
  usleep(1300000);
  mx_endpoint_addr_t source = finish(a, receive, MX_STATUS_SUCCESS).source;
  OK(mx_decompose_endpoint_addr(source, &nic, &number));
  CHECK(nic == c.nic && number == c.number);
  for (int waited = 0; !is_forgotten(source); waited += SHORT_MS) {
    CHECK(waited < LONG_MS);
    usleep(1000 * SHORT_MS);
  }
  /* Enough others for the library to drop its own entry too. */
  for (int i = 0; i < 64; i++) {
    side other = open_side(MX_ANY_ENDPOINT, NULL, 0);
    connect_to(a, other);
    OK(mx_close_endpoint(other.ep));
  }
  CHECK(is_forgotten(source));
  OK(mx_disconnect(a.ep, source));
  OK(mx_decompose_endpoint_addr(source, &nic, &number));
  CHECK(number == c.number);
}

CASE(a_disconnect_fails_pending_sends_and_allows_a_new_start) {
  unsigned char *large = pattern(LARGE, 0);
  mx_request_t send = start_send(a, a.other, large, LARGE, 1), receive = start_receive(a, NULL, 0, 0, 0);
  OK(mx_disconnect(a.ep, a.other));
  finish(a, send, MX_STATUS_ENDPOINT_UNREACHABLE);
  free(large);
  CHECK(is_pending(a, &receive));
  FAILS(mx_disconnect(a.ep, b.other), MX_BAD_ADDR_LIST);
  a.other = connect_to(a, b);
  say("again", 2);
  hear("again", 2, ALL);
}

/* Prints its number, sends 1 MiB to whoever sends it a message, and stays until it is killed. */
int be_peer(void) {
  CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
  OK(mx_init());
  side self = open_rare();
  CHECK(write(STDOUT_FILENO, &self.number, sizeof self.number) == sizeof self.number);
  unsigned char *bytes = pattern(1 << 20, 0);
  /* Two segments, so that the receiver cannot read them without this process's help. */
  mx_segment_t halves[] = {{bytes, 1 << 19}, {bytes + (1 << 19), 1 << 19}};
  mx_endpoint_addr_t caller = finish(self, start_receive(self, NULL, 0, 0, ALL), MX_STATUS_SUCCESS).source;
  OK(mx_isend(self.ep, halves, 2, caller, 0, NULL, NULL));
  for (;;) pause();
}

static side start_peer(pid_t *pid) {
  int ends[2];
  side peer = {.nic = a.nic};
  CHECK(!pipe(ends) && (*pid = fork()) >= 0);
  if (*pid == 0) {
    dup2(ends[1], STDOUT_FILENO);
    execl(program, program, "--peer", NULL);
    _exit(127);
  }
  close(ends[1]);
  CHECK(read(ends[0], &peer.number, sizeof peer.number) == sizeof peer.number);
  close(ends[0]);
  return peer;
}

static void signal_peer(pid_t pid, int signal) { CHECK(!kill(pid, signal) && waitpid(pid, NULL, WUNTRACED) == pid); }

CASE(a_connect_with_no_answer_times_out_or_is_cancelled) {
  pid_t pid;
  mx_endpoint_addr_t addr;
  uint32_t result;
  side peer = start_peer(&pid);
  signal_peer(pid, SIGSTOP);
  FAILS(mx_connect(a.ep, peer.nic, peer.number, KEY, 50, &addr), MX_TIMEOUT);

  mx_request_t request = start_connect(peer.nic, peer.number, KEY);
  CHECK(is_pending(a, &request));
  OK(mx_cancel(a.ep, &request, &result));
  CHECK(result == 1 && request == NULL);

  /* Only the request's own timeout can end this one. */
  OK(mx_set_request_timeout(a.ep, NULL, MX_INFINITE));
  request = start_connect(peer.nic, peer.number, KEY);
  OK(mx_set_request_timeout(a.ep, request, 50));
  finish(a, request, MX_STATUS_ENDPOINT_UNREACHABLE);

  OK(mx_set_request_timeout(a.ep, NULL, 50));
  FAILS(mx_connect(a.ep, peer.nic, peer.number, KEY, MX_INFINITE, &addr), MX_TIMEOUT);
  signal_peer(pid, SIGKILL);
}

static atomic_int connect_ended;

static void *connect_for_ever(void *to) {
  mx_endpoint_addr_t addr;
  FAILS(mx_connect(a.ep, a.nic, ((side *)to)->number, KEY, LONG_MS, &addr), MX_TIMEOUT);
  CHECK(strstr(told_text, "mx_wakeup"));
  connect_ended = 1;
  return NULL;
}

CASE(a_wakeup_ends_a_connect) {
  pid_t pid;
  pthread_t thread;
  side peer = start_peer(&pid);
  signal_peer(pid, SIGSTOP);
  CHECK(!pthread_create(&thread, NULL, connect_for_ever, &peer));
  for (; !connect_ended; usleep(1000)) OK(mx_wakeup(a.ep));
  pthread_join(thread, NULL);
  signal_peer(pid, SIGKILL);
}

CASE(a_send_times_out_on_a_silent_peer_and_a_receive_never) {
  pid_t pid;
  mx_request_t by_default, by_itself, receive = start_receive(b, NULL, 0, 0, 0);
  side peer = start_peer(&pid);
  mx_endpoint_addr_t from_a = connect_to(a, peer), from_b = connect_to(b, peer);
  signal_peer(pid, SIGSTOP);
  OK(mx_set_request_timeout(b.ep, NULL, MX_INFINITE));
  OK(mx_set_request_timeout(b.ep, receive, 1));
  OK(mx_issend(b.ep, NULL, 0, from_b, 1, NULL, &by_itself));
  OK(mx_set_request_timeout(b.ep, by_itself, 100));
  finish(b, by_itself, MX_STATUS_ENDPOINT_UNREACHABLE);
  CHECK(strstr(told_text, "silent for 0.1 s") && is_pending(b, &receive));

  OK(mx_set_request_timeout(a.ep, NULL, 200));
  OK(mx_issend(a.ep, NULL, 0, from_a, 1, NULL, &by_default));
  finish(a, by_default, MX_STATUS_ENDPOINT_UNREACHABLE);
  CHECK(strstr(told_text, "silent for 0.2 s"));
  signal_peer(pid, SIGKILL);
}

CASE(a_disconnect_fails_a_receive_whose_sender_has_stopped) {
  pid_t pid;
  unsigned char *got = malloc(1 << 20);
  uint32_t result;
  mx_endpoint_addr_t peer = connect_to(b, start_peer(&pid));
  finish(b, start_send(b, peer, NULL, 0, 0), MX_STATUS_SUCCESS);
  arrived(0);
  signal_peer(pid, SIGSTOP);
  mx_request_t receive = start_receive(b, got, 1 << 20, 0, 0);
  OK(mx_cancel(b.ep, &receive, &result));
  CHECK(result == 0 && is_pending(b, &receive));
  OK(mx_disconnect(b.ep, peer));
  finish(b, receive, MX_STATUS_ABORTED);
  free(got);
  signal_peer(pid, SIGKILL);
}

CASE(a_send_to_a_killed_peer_fails) {
  pid_t pid;
  mx_request_t request;
  mx_endpoint_addr_t peer = connect_to(a, start_peer(&pid));
  OK(mx_issend(a.ep, NULL, 0, peer, 1, NULL, &request));
  signal_peer(pid, SIGKILL);
  finish(a, request, MX_STATUS_ENDPOINT_UNREACHABLE);
}
