/* A whole program, with the default error handler.
 *
 *   echo serve        sends back what it gets, on endpoint 3
 *   echo call HOST    has it echo every power of two up to 4 MiB, and prints its name
 *   echo truncate     receives a message from itself into too little room
 *
 * It leaves closing to the exit. */

#include <myriexpress.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEY = 42, NUMBER = 3, MOST = 4 << 20 };

static mx_endpoint_t ep;
static char sent[MOST], got[MOST];

static mx_status_t finish(mx_request_t request) {
  mx_status_t status;
  uint32_t result;
  mx_wait(ep, &request, MX_INFINITE, &status, &result);
  return status;
}

static mx_request_t start_send(mx_endpoint_addr_t to, char *data, uint32_t length) {
  mx_segment_t segment = {data, length};
  mx_request_t request;
  mx_isend(ep, &segment, 1, to, 0, NULL, &request);
  return request;
}

static mx_status_t receive(uint32_t room) {
  mx_segment_t segment = {got, room};
  mx_request_t request;
  mx_irecv(ep, &segment, 1, 0, 0, NULL, &request);
  return finish(request);
}

static void serve(void) {
  char name[MX_MAX_HOSTNAME_LEN];
  mx_endpoint_addr_t caller;
  uint64_t nic;
  uint32_t number;
  mx_status_t status = receive(MOST);
  mx_decompose_endpoint_addr(status.source, &nic, &number);
  mx_nic_id_to_hostname(nic, name);
  printf("called by %s\n", name);
  mx_connect(ep, nic, number, KEY, MX_INFINITE, &caller);
  for (;; status = receive(MOST)) {
    finish(start_send(caller, got, status.msg_length));
    if (status.msg_length == 0) return;
  }
}

static void call(char *host) {
  char name[MX_MAX_HOSTNAME_LEN];
  mx_endpoint_addr_t server;
  uint64_t nic;
  mx_hostname_to_nic_id(host, &nic);
  mx_nic_id_to_hostname(nic, name);
  mx_connect(ep, nic, NUMBER, KEY, MX_INFINITE, &server);
  for (uint32_t length = MOST;; length /= 2) {
    for (uint32_t i = 0; i < length; i++) sent[i] = (char)(rand() >> 8);
    finish(start_send(server, sent, length));
    if (receive(MOST).msg_length != length || memcmp(sent, got, length)) abort();
    if (length == 0) break;
  }
  printf("echoed by %s\n", name);
}

int main(int argc, char **argv) {
  int serves = argc == 2 && !strcmp(argv[1], "serve");
  mx_init();
  mx_open_endpoint(0, serves ? (uint32_t)NUMBER : MX_ANY_ENDPOINT, KEY, NULL, 0, &ep);
  if (serves) {
    serve();
  } else if (argc == 3) {
    call(argv[2]);
  } else {
    mx_endpoint_addr_t self;
    mx_get_endpoint_addr(ep, &self);
    start_send(self, sent, 2);
    puts(mx_strstatus(receive(1).code));
  }
  return 0;
}
