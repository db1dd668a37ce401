// Programs of one-sided calls: in one epoch, each rank makes one access to each rank, and adds to its counter.
#pragma once
#include "buffers.h"
#include "requests.h"

typedef enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, N_ACCESSES } AccessKind;
typedef enum { FENCE, POST_AND_START, LOCK, LOCK_ALL, N_EPOCHS } Epoch;
typedef enum { CREATED, ALLOCATED, DYNAMIC, N_FLAVOURS } Flavour;

typedef struct {
  AccessKind kind;
  uint64_t content;
  // Its own part of the target's window. Every rank has this buffer, at the same offset in its arena.
  Buffer *remote;
  // At the origin: what it gives and what it gets.
  Buffer *out, *in;
  // The target's counter before this origin added to it.
  int64_t ticket;
} Access;

// The window shows the start of the arena, or a copy of it.
typedef struct {
  MPI_Win handle;
  char *memory;
  size_t bytes;
  // The displacement of each rank's first byte.
  MPI_Aint starts[MAX_RANKS];
} Window;

static Window open_window(const Team *team, Flavour flavour) {
  Window window = {.memory = arena, .bytes = arena_used};
  if (flavour == CREATED) MPI_Win_create(arena, window.bytes, 1, MPI_INFO_NULL, team->comm, &window.handle);
  if (flavour == ALLOCATED) MPI_Win_allocate(window.bytes, 1, MPI_INFO_NULL, team->comm, &window.memory, &window.handle);
  if (flavour == DYNAMIC) {
    MPI_Aint start;
    MPI_Win_create_dynamic(MPI_INFO_NULL, team->comm, &window.handle);
    MPI_Win_attach(window.handle, arena, window.bytes);
    MPI_Get_address(arena, &start);
    MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, team->control);
  }
  return window;
}

// Copies between the arena and an allocated window. The lock orders this rank's loads and stores with all accesses.
static void synchronize(const Team *team, const Window *window, const Buffer *buffer, int into_window) {
  char *shown = window->memory + (buffer->memory - arena);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, team->me, 0, window->handle);
  memmove(into_window ? shown : buffer->memory, into_window ? buffer->memory : shown, buffer->span);
  MPI_Win_unlock(team->me, window->handle);
}

static void make_access(const Window *window, Rng *own, Access *access, int target, int with_request) {
  const Buffer *remote = access->remote;
  int words = remote->bytes / 4, count = 1;
  // Open MPI 5 refuses a target type that reaches below its displacement, so this one starts at the guard.
  MPI_Aint at = window->starts[target] + (remote->memory - arena);
  MPI_Datatype type = displaced(remote, remote->base - remote->memory);
  // A plain array stays one, for the MPIs' direct paths.
  if (remote->type == MPI_UINT32_T) type = remote->type, count = remote->count, at += remote->base - remote->memory;
  Buffer *out = access->out = load(draw_buffer(own, MPI_UINT32_T, words), access->content + 1);
  Buffer *in = access->in = draw_buffer(own, MPI_UINT32_T, words);
  if (access->kind == GET || access->kind == GET_ACCUMULATE) expect(in, 0, in->bytes, access->content);

  MPI_Win win = window->handle;
  MPI_Request request;
#define ACCESS(plain, requested, ...) (with_request ? requested(__VA_ARGS__, win, &request) : plain(__VA_ARGS__, win))
  if (access->kind == PUT) ACCESS(MPI_Put, MPI_Rput, DATA(out), target, at, count, type);
  if (access->kind == GET) ACCESS(MPI_Get, MPI_Rget, DATA(in), target, at, count, type);
  if (access->kind == ACCUMULATE) ACCESS(MPI_Accumulate, MPI_Raccumulate, DATA(out), target, at, count, type, MPI_BXOR);
  if (access->kind == GET_ACCUMULATE)
    ACCESS(MPI_Get_accumulate, MPI_Rget_accumulate, DATA(out), DATA(in), target, at, count, type, MPI_BXOR);
#undef ACCESS
  if (!with_request) return;
  REQUIRE(complete(own, &request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  VERIFY(in);
  wipe(out);
}

static void expect_accessed(const Access *access) {
  Buffer *remote = access->remote;
  if (access->kind == GET) return;
  unsigned char *given = allocate(remote->bytes);
  spell(given, remote->bytes, access->content + 1);
  for (int at = 0; at < remote->bytes; at++) remote->expected[at] = given[at] ^ (access->kind == PUT ? 0 : remote->expected[at]);
}

static void run_epoch(const Team *team, const Window *window, Rng *own, Epoch epoch, Access *accesses, Buffer *counter) {
  static const int64_t ONE = 1;
  MPI_Win win = window->handle;
  MPI_Group all;
  MPI_Comm_group(team->comm, &all);
  if (epoch == FENCE) MPI_Win_fence(0, win);
  if (epoch == POST_AND_START) MPI_Win_post(all, 0, win), MPI_Win_start(all, 0, win);
  if (epoch == LOCK_ALL) MPI_Win_lock_all(0, win);
  for (int target = 0; target < team->size; target++) {
    if (epoch == LOCK) MPI_Win_lock(one_in(own, 2) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, win);
    make_access(window, own, &accesses[target], target, epoch >= LOCK && one_in(own, 2));
    MPI_Aint at = window->starts[target] + (counter->base - arena);
    MPI_Fetch_and_op(&ONE, &accesses[target].ticket, MPI_INT64_T, target, at, MPI_SUM, win);
    if (epoch >= LOCK && one_in(own, 2)) {
      (one_in(own, 2) ? MPI_Win_flush : MPI_Win_flush_local)(target, win);
      VERIFY(accesses[target].in);
      wipe(accesses[target].out);
    }
    if (epoch == LOCK) MPI_Win_unlock(target, win);
  }
  if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  if (epoch == POST_AND_START) MPI_Win_complete(win), MPI_Win_wait(win);
  if (epoch == LOCK_ALL) MPI_Win_unlock_all(win);
  MPI_Group_free(&all);
}

static void run_window(const Team *team, Rng *rng) {
  int me = team->me, size = team->size;
  Flavour flavour = below(rng, N_FLAVOURS);
  Epoch epoch = below(rng, N_EPOCHS);
  Access accesses[MAX_RANKS][MAX_RANKS];
  Buffer *counter = new_buffer((Layout){1, MPI_INT64_T}, 0);
  memset(counter->expected, 0, counter->bytes);
  store(counter);
  for (int origin = 0; origin < size; origin++) {
    for (int target = 0; target < size; target++) {
      Access *access = &accesses[origin][target];
      access->kind = below(rng, N_ACCESSES);
      access->content = draw(rng);
      access->remote = draw_buffer(rng, MPI_UINT32_T, draw_size(rng, MOST_BLOCK_BYTES) / 4);
      if (access->kind >= ACCUMULATE && tolerated.typed_accumulate && access->remote->type != MPI_UINT32_T)
        access->kind = PUT;
      if (target == me) load(access->remote, access->content);
    }
  }
  step("one-sided calls, in a window of flavour %d and an epoch of kind %d", flavour, epoch);
  Window window = open_window(team, flavour);
  synchronize(team, &window, counter, 1);
  for (int origin = 0; origin < size; origin++) synchronize(team, &window, accesses[origin][me].remote, 1);
  MPI_Barrier(team->control);
  Rng own = own_branch(rng);
  run_epoch(team, &window, &own, epoch, accesses[me], counter);
  MPI_Barrier(team->control);

  synchronize(team, &window, counter, 0);
  memcpy(counter->expected, &(int64_t){size}, counter->bytes);
  VERIFY(counter);
  int tickets[MAX_RANKS];
  for (int other = 0; other < size; other++) {
    step("checking access kind %d to rank %d, of flavour %d and epoch %d", accesses[me][other].kind, other, flavour, epoch);
    VERIFY(accesses[me][other].in);
    VERIFY(accesses[me][other].out);
    REQUIRE(accesses[me][other].ticket >= 0 && accesses[me][other].ticket < size);
    tickets[other] = 1 << accesses[me][other].ticket;

    step("checking access kind %d by rank %d, of flavour %d and epoch %d", accesses[other][me].kind, other, flavour, epoch);
    synchronize(team, &window, accesses[other][me].remote, 0);
    expect_accessed(&accesses[other][me]);
    VERIFY(accesses[other][me].remote);
  }
  step("checking that no two ranks fetched the same count");
  MPI_Allreduce(MPI_IN_PLACE, tickets, size, MPI_INT, MPI_BOR, team->control);
  for (int target = 0; target < size; target++) REQUIRE(tickets[target] == (1 << size) - 1);
  if (flavour == DYNAMIC) MPI_Win_detach(window.handle, arena);
  MPI_Win_free(&window.handle);
}
