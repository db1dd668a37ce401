/* Runs the cases that are named, or else all, and prints the name of each that passes. */

#include "check.h"

side a, b;
const char *program;
_Thread_local char told_text[512];
static _Thread_local mx_return_t told_code;

static struct {
  const char *name;
  void (*run)(void);
} cases[64];
static size_t case_count;

void add_case(const char *name, void (*run)(void)) {
  CHECK(case_count < COUNT(cases));
  cases[case_count].name = name;
  cases[case_count++].run = run;
}

mx_return_t record(char *message, mx_return_t code) {
  snprintf(told_text, sizeof told_text, "%s", message);
  return told_code = code;
}

mx_return_t told(void) {
  mx_return_t code = told_code;
  told_code = MX_SUCCESS;
  return code;
}

static side describe(mx_endpoint_t ep) {
  side opened = {.ep = ep};
  OK(mx_get_endpoint_addr(ep, &opened.self));
  OK(mx_decompose_endpoint_addr(opened.self, &opened.nic, &opened.number));
  return opened;
}

side open_side(uint32_t number, mx_param_t *params, uint32_t count) {
  mx_endpoint_t ep;
  OK(mx_open_endpoint(MX_ANY_NIC, number, KEY, params, count, &ep));
  return describe(ep);
}

side open_rare(void) {
  mx_endpoint_t ep;
  uint32_t number = 300 + getpid() % 600;
  while (mx_open_endpoint(0, number, KEY, NULL, 0, &ep) != MX_SUCCESS) CHECK(told() == MX_BUSY && ++number < 1000);
  side opened = describe(ep);
  CHECK(opened.number == number);
  return opened;
}

mx_endpoint_addr_t connect_to(side from, side to) {
  mx_endpoint_addr_t addr;
  OK(mx_connect(from.ep, to.nic, to.number, KEY, MX_INFINITE, &addr));
  return addr;
}

int same(mx_endpoint_addr_t one, mx_endpoint_addr_t other) { return !memcmp(&one, &other, sizeof one); }

unsigned char *pattern(size_t length, unsigned seed) {
  unsigned char *bytes = malloc(length + 1);
  CHECK(bytes);
  for (size_t i = 0; i < length; i++) bytes[i] = (seed = seed * 1664525 + 1013904223) >> 24;
  return bytes;
}

mx_request_t start_send(side from, mx_endpoint_addr_t to, const void *data, uint32_t length, uint64_t bits) {
  mx_request_t request;
  OK(mx_isend(from.ep, &(mx_segment_t){(void *)data, length}, 1, to, bits, NULL, &request));
  return request;
}

mx_request_t start_receive(side at, void *data, uint32_t length, uint64_t bits, uint64_t mask) {
  mx_request_t request;
  OK(mx_irecv(at.ep, &(mx_segment_t){data, length}, 1, bits, mask, NULL, &request));
  return request;
}

mx_status_t finish(side at, mx_request_t request, mx_status_code_t code) {
  mx_status_t status;
  uint32_t result;
  CHECK(mx_wait(at.ep, &request, LONG_MS, &status, &result) == MX_SUCCESS && result == 1 && request == NULL);
  if (status.code != code) fprintf(stderr, "the status is: %s\n", mx_strstatus(status.code));
  CHECK(status.code == code && (told() == MX_SUCCESS) == (code == MX_STATUS_SUCCESS));
  return status;
}

void say(const char *text, uint64_t bits) {
  finish(a, start_send(a, a.other, text, strlen(text), bits), MX_STATUS_SUCCESS);
}

mx_status_t hear(const char *text, uint64_t bits, uint64_t mask) {
  char heard[64] = "";
  mx_status_t status = finish(b, start_receive(b, heard, sizeof heard - 1, bits, mask), MX_STATUS_SUCCESS);
  CHECK(!strcmp(heard, text) && status.msg_length == strlen(text) && status.xfer_length == strlen(text));
  return status;
}

mx_status_t arrived(uint64_t bits) {
  mx_status_t status;
  uint32_t result;
  OK(mx_probe(b.ep, LONG_MS, bits, ALL, &status, &result));
  CHECK(result == 1);
  return status;
}

int is_pending(side at, mx_request_t *request) {
  mx_status_t status;
  uint32_t result;
  OK(mx_wait(at.ep, request, SHORT_MS, &status, &result));
  return result == 0 && *request != NULL;
}

static int is_named(const char *name, char **names) {
  for (; *names; names++)
    if (!strcmp(*names, name)) return 1;
  return 0;
}

int main(int argc, char **argv) {
  program = argv[0];
  mx_set_error_handler(record);
  if (is_named("--peer", argv + 1)) return be_peer();
  for (size_t i = 0; i < case_count; i++) {
    if (argc > 1 && !is_named(cases[i].name, argv + 1)) continue;
    OK(mx_init());
    a = open_side(MX_ANY_ENDPOINT, NULL, 0);
    b = open_side(MX_ANY_ENDPOINT, NULL, 0);
    a.other = connect_to(a, b);
    b.other = connect_to(b, a);
    cases[i].run();
    OK(mx_close_endpoint(a.ep));
    OK(mx_close_endpoint(b.ep));
    OK(mx_finalize());
    printf("passed %s\n", cases[i].name);
    fflush(stdout);
  }
  return 0;
}
