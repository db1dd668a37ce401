// Buffers that know what they should hold, in their data, in their gaps, and in the guard bytes around them.
//
// MPI_Unpack says where a type's bytes lie. It is local, so no transport has a part in it.
#pragma once
#include "datatypes.h"

enum { GUARD_BYTES = 64 };

typedef struct {
  // What MPI is given.
  char *base;
  int count;
  MPI_Datatype type;
  // All of its memory, with the guards.
  char *memory;
  size_t span;
  // What the data should be, packed.
  unsigned char *expected;
  int bytes;
  // The value of every other byte. It differs between buffers, so that a gap that was sent along shows.
  unsigned char filler;
} Buffer;

// The arguments of an MPI call.
#define DATA(buffer) (buffer)->base, (buffer)->count, (buffer)->type

// Fills it with the filler, and expects that to stay.
static void wipe(Buffer *buffer) {
  memset(buffer->memory, buffer->filler, buffer->span);
  memset(buffer->expected, buffer->filler, buffer->bytes);
}

// `slack` lengthens the guard behind it.
static Buffer *new_buffer(Layout layout, size_t slack) {
  static unsigned made;
  Bounds bounds = bounds_of(layout.type);
  Buffer *buffer = allocate(sizeof *buffer);
  *buffer = (Buffer){.count = layout.count, .type = layout.type, .bytes = layout.count * bounds.size};
  size_t reach = buffer->bytes ? (layout.count - 1) * bounds.extent + bounds.true_extent : 0;
  // Bytes may lie at any address.
  size_t skew = layout.type == MPI_BYTE ? layout.count % 7 : 0;
  buffer->span = GUARD_BYTES + skew + reach + GUARD_BYTES + slack;
  buffer->memory = allocate(buffer->span);
  buffer->base = buffer->memory + GUARD_BYTES + skew - (buffer->bytes ? bounds.true_lb : 0);
  buffer->expected = allocate(buffer->bytes);
  buffer->filler = made++ * MAX_RANKS + rank;
  wipe(buffer);
  return buffer;
}

static Buffer *draw_buffer(Rng *rng, MPI_Datatype unit, int units) { return new_buffer(draw_layout(rng, unit, units), 0); }

// A type for all of its data, moved by `offset`.
static MPI_Datatype displaced(const Buffer *buffer, MPI_Aint offset) {
  MPI_Datatype type;
  MPI_Type_create_hindexed(1, &buffer->count, &offset, buffer->type, &type);
  return keep(type);
}

// The bytes that `content` stands for. Each depends on its place, so that shifted or swapped data shows.
static void spell(void *to, size_t bytes, uint64_t content) {
  uint64_t word;
  size_t at = 0;
  for (content = mix(content); at + 8 <= bytes; at += 8) word = mix(content + at), memcpy((char *)to + at, &word, 8);
  word = mix(content + at);
  memcpy((char *)to + at, &word, bytes - at);
}

static void expect(Buffer *buffer, size_t at, size_t bytes, uint64_t content) {
  REQUIRE(at + bytes <= (size_t)buffer->bytes);
  spell(buffer->expected + at, bytes, content);
}

static void unpack_expected(const Buffer *buffer, char *base) {
  int at = 0;
  if (buffer->bytes) MPI_Unpack(buffer->expected, buffer->bytes, &at, base, buffer->count, buffer->type, MPI_COMM_SELF);
}

// Makes it hold what is expected.
static void store(Buffer *buffer) { unpack_expected(buffer, buffer->base); }

static Buffer *load(Buffer *buffer, uint64_t content) {
  expect(buffer, 0, buffer->bytes, content);
  store(buffer);
  return buffer;
}

// Expects whatever data it holds now, which leaves the gaps and the guards to be checked.
static void expect_any_data(Buffer *buffer) {
  int at = 0;
  if (buffer->bytes) MPI_Pack(DATA(buffer), buffer->expected, buffer->bytes, &at, MPI_COMM_SELF);
}

#define VERIFY(buffer) verify(buffer, __FILE__, __LINE__)

static void verify(const Buffer *buffer, const char *file, int line) {
  size_t mark = arena_used, origin = buffer->base - buffer->memory;
  char *image = memset(allocate(buffer->span), buffer->filler, buffer->span);
  unpack_expected(buffer, image + origin);
  arena_used = mark;
  if (memcmp(image, buffer->memory, buffer->span) == 0) return;

  size_t first = 0, wrong = 0;
  for (size_t at = buffer->span; at--;)
    if (image[at] != buffer->memory[at]) first = at, wrong++;
  give_up(file, line, "%zu wrong bytes from offset %td on, which is %s, in a buffer of %d bytes of data", wrong,
          (ptrdiff_t)(first - origin), buffer->memory[first] == (char)buffer->filler ? "untouched" : "written",
          buffer->bytes);
}
