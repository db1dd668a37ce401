// Random datatypes, and the memory and handles that last for one program.
#pragma once
#include "program.h"

// Small enough that any offset in it fits an int, as MPI_Alltoallw wants. Only the pages in use cost memory.
enum { ARENA_BYTES = 1 << 30, MAX_TYPES = 1 << 15, MAX_BLOCKS = 40 };

static char *arena;
static size_t arena_used;
static MPI_Datatype types[MAX_TYPES];
static int n_types;

static void *allocate(size_t bytes) {
  if (!arena) arena = aligned_alloc(4096, ARENA_BYTES);
  REQUIRE(arena && arena_used + bytes <= ARENA_BYTES);
  void *memory = arena + arena_used;
  arena_used += (bytes + 15) / 16 * 16;
  return memory;
}

static void release_all(void) {
  while (n_types) MPI_Type_free(&types[--n_types]);
  arena_used = 0;
}

typedef struct {
  int size;
  MPI_Aint extent;
  // Where the data itself starts, and how far it reaches from there.
  MPI_Aint true_lb, true_extent;
} Bounds;

static Bounds bounds_of(MPI_Datatype type) {
  Bounds bounds;
  MPI_Aint lb;
  MPI_Type_size(type, &bounds.size);
  MPI_Type_get_extent(type, &lb, &bounds.extent);
  MPI_Type_get_true_extent(type, &bounds.true_lb, &bounds.true_extent);
  return bounds;
}

// Commits a new type. Where copies of it side by side would overlap, gives a wider one, so that all can be received into.
static MPI_Datatype keep(MPI_Datatype type) {
  REQUIRE(n_types < MAX_TYPES);
  MPI_Type_commit(&type);
  types[n_types++] = type;
  Bounds bounds = bounds_of(type);
  if (bounds.extent >= bounds.true_extent) return type;
  MPI_Type_create_resized(type, bounds.true_lb, bounds.true_extent, &type);
  return keep(type);
}

// A message is a number of units. Its two ends agree on the unit, and each lays the units out in its own way.
static MPI_Datatype draw_unit(Rng *rng) {
  MPI_Datatype units[] = {MPI_BYTE, MPI_BYTE, MPI_BYTE, MPI_CHAR, MPI_SHORT, MPI_INT, MPI_INT64_T, MPI_DOUBLE_INT};
  return PICK(rng, units);
}

static MPI_Datatype draw_type(Rng *rng, MPI_Datatype unit, int units, int depth);

// `rows` by `columns` units out of a larger array of two or three dimensions.
static MPI_Datatype draw_subarray(Rng *rng, MPI_Datatype unit, int rows, int columns) {
  int planes = rows % 2 ? 1 : 2, part[] = {planes, rows / planes, columns}, whole[3], starts[3];
  for (int axis = 0; axis < 3; axis++) {
    int margin = below(rng, axis == 0 ? 2 : 3);
    whole[axis] = part[axis] + margin;
    starts[axis] = below(rng, margin + 1);
  }
  int skipped = planes == 1, order = rows * columns < 4096 && one_in(rng, 2) ? MPI_ORDER_FORTRAN : MPI_ORDER_C;
  MPI_Datatype type;
  MPI_Type_create_subarray(3 - skipped, whole + skipped, part + skipped, starts + skipped, order, unit, &type);
  return keep(type);
}

// `blocks` blocks of `length` units: with gaps, backwards, or in any order.
static MPI_Datatype draw_blocks(Rng *rng, MPI_Datatype unit, int blocks, int length, int depth) {
  int way = below(rng, blocks <= MAX_BLOCKS ? 5 : 4);
  if (way == 0) return draw_subarray(rng, unit, blocks, length);
  MPI_Datatype type, block = draw_type(rng, unit, length, depth - 1);
  MPI_Aint stride = bounds_of(block).extent + below(rng, 3) * bounds_of(unit).extent;
  if (way == 1) {
    MPI_Type_vector(blocks, length, length + below(rng, 4), unit, &type);
  } else if (way < 4) {
    MPI_Type_create_hvector(blocks, 1, way == 2 ? stride : -stride, block, &type);
  } else {
    int places[MAX_BLOCKS], ones[MAX_BLOCKS];
    shuffle(rng, places, blocks);
    for (int at = 0; at < blocks; at++) ones[at] = 1, places[at] -= blocks / 2;
    MPI_Type_indexed(blocks, ones, places, block, &type);
  }
  return keep(type);
}

// `first` and then `second`, of which either may lie lower in memory.
static MPI_Datatype draw_pair(Rng *rng, MPI_Datatype first, MPI_Datatype second) {
  Bounds a = bounds_of(first), b = bounds_of(second);
  MPI_Aint gap = 8 * below(rng, 3), above = (a.true_extent + 7) / 8 * 8, beneath = (b.true_extent + 7) / 8 * 8;
  MPI_Aint place = a.true_lb - b.true_lb + (one_in(rng, 2) ? above + gap : -beneath - gap);
  MPI_Datatype type;
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, place}, (MPI_Datatype[]){first, second}, &type);
  return keep(type);
}

// A type of exactly `units` units, nested at most `depth` deep.
static MPI_Datatype draw_type(Rng *rng, MPI_Datatype unit, int units, int depth) {
  MPI_Datatype type;
  int way = depth && units ? below(rng, 6) : 0;
  if (way == 0) {
    MPI_Type_contiguous(units, unit, &type);
  } else if (way == 1) {
    // Moved off its origin, and often still in one piece, which tempts an MPI to forget the offset.
    MPI_Aint offset = 8 * between(rng, -40, 40);
    MPI_Type_create_hindexed(1, (int[]){1}, &offset, draw_type(rng, unit, units, depth - 1), &type);
  } else if (way == 2) {
    MPI_Datatype inner = draw_type(rng, unit, units, depth - 1);
    MPI_Aint lb = -8 * below(rng, 5);
    MPI_Type_create_resized(inner, lb, bounds_of(inner).extent + 8 * below(rng, 5), &type);
  } else {
    int most = one_in(rng, 4) ? 1000 : MAX_BLOCKS, blocks = between(rng, 1, units < most ? units : most);
    MPI_Datatype body = draw_blocks(rng, unit, blocks, units / blocks, depth);
    return units % blocks ? draw_pair(rng, body, draw_type(rng, unit, units % blocks, 0)) : body;
  }
  return keep(type);
}

// A count and a type, as MPI's calls take them.
typedef struct {
  int count;
  MPI_Datatype type;
} Layout;

static int avoids_empty_types;

static Layout draw_layout(Rng *rng, MPI_Datatype unit, int units) {
  if (one_in(rng, 2) || (!units && avoids_empty_types)) return (Layout){units, unit};
  int count = between(rng, 1, 8);
  while (units % count) count--;
  return (Layout){count, draw_type(rng, unit, units / count, 2)};
}
