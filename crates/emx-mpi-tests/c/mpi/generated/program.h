// What all generated programs share: random choices, who takes part, and how a failure is told.
#pragma once
#include <sched.h>
#include <stdarg.h>

#include "../check.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define PICK(rng, array) ((array)[below(rng, LENGTH(array))])
#define FAIL(...) give_up(__FILE__, __LINE__, __VA_ARGS__)
#define REQUIRE(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))

enum { MAX_RANKS = 8 };

static long current_seed;
static char current_step[256];
static int is_tracing;

// Says what the rank is doing, for the report of a failure or a hang.
__attribute__((format(printf, 1, 2))) static void step(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current_step, sizeof current_step, format, arguments);
  va_end(arguments);
  if (is_tracing) fprintf(stderr, "rank %d: seed %ld: %s\n", rank, current_seed, current_step);
}

// Faults that an MPI has without emx.
static struct {
  // A truncated receive writes past its buffer.
  int overrun;
  // Cancelling an MPI_ANY_SOURCE receive that has just matched loses the message, or aborts.
  int wildcard_cancel;
  // A restarted MPI_Bsend_init sends its old contents again, unless Open MPI's TCP would send it eagerly.
  int bsend_restart;
  // A nonblocking all-to-all in place hangs if one rank has nothing to exchange and another has.
  int idle_all_to_all;
  // A collective hangs if one rank says "nothing" by a count of 0, and another by a type of no bytes.
  int empty_type;
  // An accumulate with a datatype at the target writes to the wrong place.
  int typed_accumulate;
} tolerated;

// The ranks that run a program.
typedef struct {
  MPI_Comm comm;
  // For the generator's own messages, which no wildcard on `comm` can take.
  MPI_Comm control;
  int me, size;
  // Equal for ranks that share a host.
  int host[MAX_RANKS];
  // Whether `comm` is a graph in which each rank has all as its neighbours, in order.
  int has_neighbours;
} Team;

__attribute__((format(printf, 3, 4))) static _Noreturn void give_up(const char *file, int line, const char *format, ...) {
  char what[MPI_MAX_ERROR_STRING];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  fprintf(stderr, "rank %d: seed %ld: %s: %s (%s:%d)\n", rank, current_seed, current_step, what, strrchr(file, '/') + 1, line);
  MPI_Abort(WORLD, 1);
  _exit(1);
}

static int class_of(int error) {
  int class;
  MPI_Error_class(error, &class);
  return class;
}

// What the error handler last let pass.
static int handled_error;

// The error of the call that has just returned. MPICH returns success once a handler has seen the error.
static int error_of(int returned) {
  int error = returned ? returned : handled_error;
  handled_error = MPI_SUCCESS;
  return error;
}

// All ranks draw from the schedule's generator in step. What only some ranks draw comes from a `branch` of it.
typedef struct {
  uint64_t state;
} Rng;

static uint64_t draw(Rng *rng) { return mix(rng->state++); }
static Rng branch(Rng *rng) { return (Rng){draw(rng)}; }
static int below(Rng *rng, int limit) { return draw(rng) % limit; }
static int between(Rng *rng, int least, int most) { return least + below(rng, most - least + 1); }
static int one_in(Rng *rng, int times) { return below(rng, times) == 0; }

// A branch that differs from rank to rank.
static Rng own_branch(Rng *rng) { return (Rng){mix(draw(rng) + rank)}; }

static void shuffle(Rng *rng, int *order, int count) {
  for (int at = 0; at < count; at++) {
    int other = below(rng, at + 1);
    order[at] = at;
    order[at] = order[other];
    order[other] = at;
  }
}

// Where emx or an MPI changes its method: inline data, a frame, a page, eager limits, a batch, pipelines, windows.
static const int SMALL_LIMITS[] = {0, 56, 80, 256, 1024, 1472, 1500, 4096, 8192, 9000, 12288, 16384, 32768, 65536};
static const int LARGE_LIMITS[] = {128 << 10, 192 << 10, 256 << 10, 512 << 10, 1 << 20};
enum { LARGEST_LIMIT = 4 << 20 };
// For programs in which each rank has data for each.
enum { MOST_BLOCK_BYTES = (1 << 20) + 1 };

// A size of at most `most` bytes: at a limit, below one by as much as a header takes, or anywhere.
static int draw_size(Rng *rng, int most) {
  int limit = one_in(rng, 150) ? LARGEST_LIMIT : one_in(rng, 8) ? PICK(rng, LARGE_LIMITS) : PICK(rng, SMALL_LIMITS);
  int way = below(rng, 3);
  int size = way == 0 ? limit + between(rng, -1, 1) : way == 1 ? limit - below(rng, 128) : below(rng, limit + 1);
  return size < 0 ? 0 : size % (most + 1);
}

// For the condition of a loop that polls. There may be more ranks than cores.
static int still_polling(int done) {
  static unsigned polls;
  if (!done && ++polls % 16 == 0) sched_yield();
  return !done;
}

// Now and then one rank is late, so that messages come both before and after their receives.
static void dawdle(const Team *team, Rng *rng) {
  int who = below(rng, 16 * team->size), microseconds = below(rng, 500);
  if (who == team->me) usleep(microseconds);
}
