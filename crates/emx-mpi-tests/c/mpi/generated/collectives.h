// Programs of collectives: blocking, or several in flight at once.
#pragma once
#include "buffers.h"
#include "requests.h"

enum { MAX_IN_FLIGHT = 4 };

// A collective on this rank.
typedef struct {
  const Team *team;
  // `own` is for what each rank may choose for itself.
  Rng *rng, own;
  // NULL if it blocks.
  MPI_Request *request;
  int root, in_place;
  MPI_Datatype unit;
  uint64_t content;
  // Verified when it has completed.
  Buffer *buffers[2 * MAX_RANKS];
  int n_buffers;
  char description[sizeof current_step];
} Collective;

// Makes the blocking call or the nonblocking one.
#define CALL(c, blocking, nonblocking, ...)                                                                        \
  (step("%s with root %d%s", (c)->request ? #nonblocking : #blocking, (c)->root, (c)->in_place ? ", in place" : ""), \
   (c)->request ? nonblocking(__VA_ARGS__, (c)->team->comm, (c)->request) : blocking(__VA_ARGS__, (c)->team->comm))

static Buffer *watch(Collective *c, Buffer *buffer) { return c->buffers[c->n_buffers++] = buffer; }

static uint64_t content_of(const Collective *c, int from, int to) { return c->content + from * MAX_RANKS + to; }

// How much goes from each rank to each, in grains. A grain is a number of units.
typedef struct {
  int grain;
  int grains[MAX_RANKS][MAX_RANKS];
} Amounts;

// They are symmetric where the call is in place, as MPI_Alltoallv and MPI_Alltoallw then require.
static Amounts draw_amounts(Collective *c, int vary) {
  int size = c->team->size, grains = between(c->rng, 1, 3);
  int units = draw_size(c->rng, MOST_BLOCK_BYTES) / bounds_of(c->unit).size;
  if (units % grains) grains = 1;
  Amounts amounts = {.grain = units ? units / grains : 1};
  for (int from = 0; from < size; from++) {
    for (int to = 0; to < size; to++) {
      int drawn = vary ? below(c->rng, grains + 2) : units ? grains : 0;
      if (vary && !drawn && c->in_place && c->request && tolerated.idle_all_to_all) drawn = 1;
      amounts.grains[from][to] = c->in_place && to < from ? amounts.grains[to][from] : drawn;
    }
  }
  return amounts;
}

// A buffer with a block for each rank.
typedef struct {
  Buffer *buffer;
  // In elements of the buffer's type. A nonblocking call reads them until it completes.
  int *counts, *places;
} Blocks;

// If they `vary`, the blocks lie in any order, with gaps.
static Blocks draw_blocks_buffer(Collective *c, int grain, const int *grains, int vary) {
  int size = c->team->size, order[MAX_RANKS], end = 0;
  Layout layout = draw_layout(&c->own, c->unit, grain);
  Blocks blocks = {.counts = allocate(size * sizeof(int)), .places = allocate(size * sizeof(int))};
  shuffle(&c->own, order, size);
  for (int at = 0; at < size; at++) {
    int who = vary ? order[at] : at;
    blocks.places[who] = end + (vary && one_in(&c->own, 3));
    blocks.counts[who] = grains[who] * layout.count;
    end = blocks.places[who] + blocks.counts[who];
  }
  blocks.buffer = watch(c, new_buffer((Layout){end, layout.type}, 0));
  return blocks;
}

static void expect_block(Blocks blocks, int who, uint64_t content) {
  size_t element = bounds_of(blocks.buffer->type).size;
  expect(blocks.buffer, blocks.places[who] * element, blocks.counts[who] * element, content);
}

// The arguments of a call whose blocks are alike, and of one whose blocks vary.
#define EVEN(blocks) (blocks).counts[0], (blocks).buffer->type
#define VARIED(blocks) (blocks).counts, (blocks).places, (blocks).buffer->type

static void broadcast(Collective *c) {
  int units = draw_size(c->rng, 2 * LARGEST_LIMIT) / bounds_of(c->unit).size;
  Buffer *buffer = watch(c, draw_buffer(&c->own, c->unit, units));
  expect(buffer, 0, buffer->bytes, c->content);
  if (c->team->me == c->root) store(buffer);
  CALL(c, MPI_Bcast, MPI_Ibcast, DATA(buffer), c->root);
}

static void gather(Collective *c, int to_all, int vary) {
  int me = c->team->me, receives = to_all || me == c->root, in_place = c->in_place && receives;
  Amounts amounts = draw_amounts(c, vary);
  Buffer *out = watch(c, load(draw_buffer(&c->own, c->unit, amounts.grain * amounts.grains[0][me]), content_of(c, me, 0)));
  Blocks in = draw_blocks_buffer(c, amounts.grain, amounts.grains[0], vary);
  if (in_place) expect_block(in, me, content_of(c, me, 0)), store(in.buffer);
  for (int from = 0; receives && from < c->team->size; from++) expect_block(in, from, content_of(c, from, 0));

  void *from = in_place ? MPI_IN_PLACE : out->base, *to = in.buffer->base;
  int count = out->count, by_neighbours = c->team->has_neighbours && !c->in_place;
  if (!to_all && vary) CALL(c, MPI_Gatherv, MPI_Igatherv, from, count, out->type, to, VARIED(in), c->root);
  else if (!to_all) CALL(c, MPI_Gather, MPI_Igather, from, count, out->type, to, EVEN(in), c->root);
  else if (by_neighbours && vary) CALL(c, MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, DATA(out), to, VARIED(in));
  else if (by_neighbours) CALL(c, MPI_Neighbor_allgather, MPI_Ineighbor_allgather, DATA(out), to, EVEN(in));
  else if (vary) CALL(c, MPI_Allgatherv, MPI_Iallgatherv, from, count, out->type, to, VARIED(in));
  else CALL(c, MPI_Allgather, MPI_Iallgather, from, count, out->type, to, EVEN(in));
}

static void scatter(Collective *c, int vary) {
  int me = c->team->me, in_place = c->in_place && me == c->root;
  Amounts amounts = draw_amounts(c, vary);
  Blocks out = draw_blocks_buffer(c, amounts.grain, amounts.grains[0], vary);
  for (int to = 0; me == c->root && to < c->team->size; to++) expect_block(out, to, content_of(c, 0, to));
  store(out.buffer);
  Buffer *in = watch(c, draw_buffer(&c->own, c->unit, amounts.grain * amounts.grains[0][me]));
  if (!in_place) expect(in, 0, in->bytes, content_of(c, 0, me));

  void *from = out.buffer->base, *to = in_place ? MPI_IN_PLACE : in->base;
  if (vary) CALL(c, MPI_Scatterv, MPI_Iscatterv, from, VARIED(out), to, in->count, in->type, c->root);
  else CALL(c, MPI_Scatter, MPI_Iscatter, from, EVEN(out), to, in->count, in->type, c->root);
}

static void all_to_all(Collective *c, int vary) {
  int me = c->team->me, size = c->team->size, coming[MAX_RANKS];
  Amounts amounts = draw_amounts(c, vary);
  for (int from = 0; from < size; from++) coming[from] = amounts.grains[from][me];
  Blocks out = draw_blocks_buffer(c, amounts.grain, amounts.grains[me], vary);
  for (int to = 0; to < size; to++) expect_block(out, to, content_of(c, me, to));
  store(out.buffer);
  Blocks in = c->in_place ? out : draw_blocks_buffer(c, amounts.grain, coming, vary);
  for (int from = 0; from < size; from++) expect_block(in, from, content_of(c, from, me));

  void *from = c->in_place ? MPI_IN_PLACE : out.buffer->base, *to = in.buffer->base;
  int by_neighbours = c->team->has_neighbours && !c->in_place;
  if (by_neighbours && vary) CALL(c, MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, from, VARIED(out), to, VARIED(in));
  else if (by_neighbours) CALL(c, MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, from, EVEN(out), to, EVEN(in));
  else if (vary) CALL(c, MPI_Alltoallv, MPI_Ialltoallv, from, VARIED(out), to, VARIED(in));
  else CALL(c, MPI_Alltoall, MPI_Ialltoall, from, EVEN(out), to, EVEN(in));
}

// One side of MPI_Alltoallw: a buffer for each rank, at an offset in the arena.
typedef struct {
  int counts[MAX_RANKS], offsets[MAX_RANKS];
  MPI_Aint wide_offsets[MAX_RANKS];
  MPI_Datatype types[MAX_RANKS];
} Parts;

static void set_part(Parts *parts, int who, const Buffer *buffer) {
  parts->counts[who] = buffer->count;
  parts->wide_offsets[who] = parts->offsets[who] = buffer->base - arena;
  parts->types[who] = buffer->type;
}

static void all_to_all_typed(Collective *c) {
  int me = c->team->me;
  Amounts amounts = draw_amounts(c, 1);
  Parts *out = allocate(sizeof *out), *in = allocate(sizeof *in);
  for (int other = 0; other < c->team->size; other++) {
    Buffer *buffer = watch(c, draw_buffer(&c->own, c->unit, amounts.grain * amounts.grains[me][other]));
    set_part(out, other, load(buffer, content_of(c, me, other)));
    if (!c->in_place) buffer = watch(c, draw_buffer(&c->own, c->unit, amounts.grain * amounts.grains[other][me]));
    expect(buffer, 0, buffer->bytes, content_of(c, other, me));
    // MPICH refuses a call whose two buffers have one address, so this side counts from another.
    set_part(in, other, buffer);
    in->wide_offsets[other] = in->offsets[other] -= 16;
  }
  void *from = c->in_place ? MPI_IN_PLACE : arena, *to = arena + 16;
  if (c->team->has_neighbours && !c->in_place)
    CALL(c, MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, from, out->counts, out->wide_offsets, out->types, to,
         in->counts, in->wide_offsets, in->types);
  else
    CALL(c, MPI_Alltoallw, MPI_Ialltoallw, from, out->counts, out->offsets, out->types, to, in->counts, in->offsets,
         in->types);
}

typedef enum { SUM, XOR, MAXIMUM, COMPOSE, N_OPERATORS } Operator;

// COMPOSE takes the halves of a word as the map x -> ax + b modulo 2^16. That is associative and does not commute.
static uint32_t combine(Operator operator, uint32_t left, uint32_t right) {
  if (operator == SUM) return left + right;
  if (operator == XOR) return left ^ right;
  if (operator == MAXIMUM) return left > right ? left : right;
  uint32_t a = left >> 16, b = left & 0xffff;
  return a * (right >> 16) << 16 | ((a * (right & 0xffff) + b) & 0xffff);
}

static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
  (void)type;
  uint32_t *from = left, *to = right;
  for (int at = 0; at < *count; at++) to[at] = combine(COMPOSE, from[at], to[at]);
}

static MPI_Op handle_of(Operator operator) {
  static MPI_Op composition = MPI_OP_NULL;
  if (composition == MPI_OP_NULL) MPI_Op_create(compose, 0, &composition);
  return (MPI_Op[]){MPI_SUM, MPI_BXOR, MPI_MAX, composition}[operator];
}

// The reduction of the first `contributors` ranks' words.
static uint32_t *reduced(const Collective *c, Operator operator, int contributors, int count) {
  uint32_t *result = allocate(4 * count), *next = allocate(4 * count);
  spell(result, 4 * count, content_of(c, 0, 0));
  for (int from = 1; from < contributors; from++) {
    spell(next, 4 * count, content_of(c, from, 0));
    for (int at = 0; at < count; at++) result[at] = combine(operator, result[at], next[at]);
  }
  return result;
}

typedef enum { REDUCE, ALLREDUCE, SCAN, EXSCAN, SCATTER_EVEN, SCATTER_VARIED, N_REDUCTIONS } Reduction;

static void reduce(Collective *c) {
  int me = c->team->me, size = c->team->size, *counts = allocate(size * sizeof(int));
  Reduction kind = below(c->rng, N_REDUCTIONS);
  Operator operator = below(c->rng, N_OPERATORS);
  // Each rank gives `total` words, and gets `count` of the result from `first` on.
  int count = draw_size(c->rng, kind < SCATTER_EVEN ? 2 * LARGEST_LIMIT : MOST_BLOCK_BYTES) / 4, total = count, first = 0;
  if (kind >= SCATTER_EVEN) {
    total = 0;
    for (int to = 0; to < size; to++) {
      if (to == me) first = total;
      total += counts[to] = kind == SCATTER_EVEN ? count : count * below(c->rng, 3) / 2;
    }
    count = counts[me];
  }
  int receives = kind != REDUCE || me == c->root, in_place = c->in_place && receives;
  Buffer *out = load(new_buffer((Layout){total, MPI_UINT32_T}, 0), content_of(c, me, 0));
  Buffer *in = in_place ? out : new_buffer((Layout){count, MPI_UINT32_T}, 0);
  if (!in_place) watch(c, out);
  if (in_place && count < total) {
    // What follows the result is undefined, so only the result is looked at.
    in = allocate(sizeof *in);
    *in = *out;
    in->memory = in->base, in->count = count, in->span = in->bytes = 4 * count;
  }
  int contributors = kind == SCAN ? me + 1 : kind == EXSCAN ? me : size;
  if (receives && contributors) memcpy(watch(c, in)->expected, reduced(c, operator, contributors, total) + first, 4 * count);

  void *from = in_place ? MPI_IN_PLACE : out->base;
  MPI_Op op = handle_of(operator);
  MPI_Datatype word = MPI_UINT32_T;
  if (kind == REDUCE) CALL(c, MPI_Reduce, MPI_Ireduce, from, in->base, count, word, op, c->root);
  if (kind == ALLREDUCE) CALL(c, MPI_Allreduce, MPI_Iallreduce, from, in->base, count, word, op);
  if (kind == SCAN) CALL(c, MPI_Scan, MPI_Iscan, from, in->base, count, word, op);
  if (kind == EXSCAN) CALL(c, MPI_Exscan, MPI_Iexscan, from, in->base, count, word, op);
  if (kind == SCATTER_EVEN) CALL(c, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, in->base, count, word, op);
  if (kind == SCATTER_VARIED) CALL(c, MPI_Reduce_scatter, MPI_Ireduce_scatter, from, in->base, counts, word, op);
}

static void begin_collective(Collective *c) {
  int kind = below(c->rng, 16), vary = one_in(c->rng, 2);
  if (kind < 1) step("a barrier"), c->request ? MPI_Ibarrier(c->team->comm, c->request) : MPI_Barrier(c->team->comm);
  else if (kind < 2) broadcast(c);
  else if (kind < 6) gather(c, kind < 4, vary);
  else if (kind < 8) scatter(c, vary);
  else if (kind < 10) all_to_all(c, vary);
  else if (kind < 12) all_to_all_typed(c);
  else reduce(c);
  strcpy(c->description, current_step);
}

static void run_collectives(const Team *team, Rng *rng) {
  Collective collectives[MAX_IN_FLIGHT];
  MPI_Request requests[MAX_IN_FLIGHT];
  MPI_Status statuses[MAX_IN_FLIGHT];
  int count = between(rng, 1, MAX_IN_FLIGHT), in_flight = 0;
  for (Collective *c = collectives; c < collectives + count; c++) {
    *c = (Collective){.team = team, .rng = rng, .own = own_branch(rng)};
    c->request = one_in(rng, 2) ? &requests[in_flight++] : NULL;
    c->root = below(rng, team->size);
    c->in_place = one_in(rng, 3);
    c->unit = draw_unit(rng);
    c->content = draw(rng);
    dawdle(team, rng);
    begin_collective(c);
  }
  step("completing %d collectives", in_flight);
  complete_all(&collectives->own, in_flight, requests, statuses);
  for (Collective *c = collectives; c < collectives + count; c++) {
    strcpy(current_step, c->description);
    for (int at = 0; at < c->n_buffers; at++) VERIFY(c->buffers[at]);
  }
}
