/* What the cases share. Each runs between an mx_init and an mx_finalize, with `a` and `b` open. */

#include <mx_extensions.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEY 0x5eed1234
#define ALL MX_MATCH_MASK_NONE
/* For what must happen, and for what must not. */
#define LONG_MS 60000
#define SHORT_MS 20
#define LARGE (300 << 10)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(holds) \
  ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s (%s)\n", __FILE__, __LINE__, #holds, told_text), exit(2)))
/* The call succeeds, and the error handler has heard nothing. */
#define OK(call) CHECK((call) == MX_SUCCESS && told() == MX_SUCCESS)
/* The call fails, and the error handler has heard of it. */
#define FAILS(call, code) CHECK((call) == (code) && told() == (code))

typedef struct {
  mx_endpoint_t ep;
  uint64_t nic;
  uint32_t number;
  mx_endpoint_addr_t self, other;
} side;

extern side a, b;
extern _Thread_local char told_text[512];

mx_return_t record(char *message, mx_return_t code);
/* What `record` has been told on this thread since the last call. */
mx_return_t told(void);

side open_side(uint32_t number, mx_param_t *params, uint32_t count);
/* Opens a number that nothing else is likely to take once it is closed. */
side open_rare(void);
mx_endpoint_addr_t connect_to(side from, side to);
int same(mx_endpoint_addr_t one, mx_endpoint_addr_t other);

unsigned char *pattern(size_t length, unsigned seed);
mx_request_t start_send(side from, mx_endpoint_addr_t to, const void *data, uint32_t length, uint64_t bits);
mx_request_t start_receive(side at, void *data, uint32_t length, uint64_t bits, uint64_t mask);
/* Waits for a request, which must end so. */
mx_status_t finish(side at, mx_request_t request, mx_status_code_t code);
/* Sends a string from a to b. */
void say(const char *text, uint64_t bits);
/* Receives at b, and checks that it is this string. */
mx_status_t hear(const char *text, uint64_t bits, uint64_t mask);
/* Waits until b has an unexpected message with these bits. */
mx_status_t arrived(uint64_t bits);
int is_pending(side at, mx_request_t *request);

/* Defines a case, and adds it to the list. */
#define CASE(name) \
  static void name(void); \
  __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
  static void name(void)
void add_case(const char *name, void (*run)(void));

/* The path of this program, and what it does when started as `program --peer`. */
extern const char *program;
int be_peer(void);
