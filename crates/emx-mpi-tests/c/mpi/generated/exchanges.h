// Programs in which all ranks send at once: to one that takes what comes first, or round a ring.
#pragma once
#include "buffers.h"
#include "requests.h"

enum { MAX_RACERS = 6 };

// Posts a wildcard receive, in one of three ways.
static void receive_any(const Team *team, Rng *rng, Buffer *buffer, MPI_Request *request) {
  int way = below(rng, 3);
  MPI_Status status = {.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
  MPI_Message matched;
  if (way == 0) {
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, team->comm, &matched, &status);
    MPI_Imrecv(DATA(buffer), &matched, request);
    return;
  }
  if (way == 1) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, team->comm, &status);
  MPI_Irecv(DATA(buffer), status.MPI_SOURCE, status.MPI_TAG, team->comm, request);
}

// The senders race, but each one's messages must match in the order of their tags.
static void run_race(const Team *team, Rng *rng) {
  int root = below(rng, team->size), each = between(rng, 1, MAX_RACERS), units[MAX_RANKS][MAX_RACERS], most = 0;
  MPI_Datatype unit = draw_unit(rng);
  int unit_bytes = bounds_of(unit).size;
  uint64_t content = draw(rng);
  for (int source = 0; source < team->size; source++) {
    for (int tag = 0; tag < each; tag++) {
      units[source][tag] = draw_size(rng, 300000) / unit_bytes;
      if (units[source][tag] > most) most = units[source][tag];
    }
  }
  Rng own = own_branch(rng);
  MPI_Request requests[MAX_RANKS * MAX_RACERS];
  MPI_Status statuses[MAX_RANKS * MAX_RACERS];
  step("racing %d messages from each rank to %d", each, root);

  if (team->me != root) {
    for (int tag = 0; tag < each; tag++) {
      Buffer *buffer = load(draw_buffer(&own, unit, units[team->me][tag]), content + team->me * MAX_RACERS + tag);
      (one_in(&own, 3) ? MPI_Issend : MPI_Isend)(DATA(buffer), root, tag, team->comm, &requests[tag]);
    }
    complete_all(&own, each, requests, statuses);
    return;
  }
  int count = (team->size - 1) * each, next_tag[MAX_RANKS] = {0};
  Buffer *buffers[MAX_RANKS * MAX_RACERS];
  for (int at = 0; at < count; at++) buffers[at] = draw_buffer(&own, unit, most);
  for (int at = 0; at < count; at++) receive_any(team, &own, buffers[at], &requests[at]);
  complete_all(&own, count, requests, statuses);
  for (int at = 0; at < count; at++) {
    int source = statuses[at].MPI_SOURCE, tag = statuses[at].MPI_TAG;
    REQUIRE(source >= 0 && source < team->size && source != root && tag == next_tag[source]++);
    REQUIRE(units_in(&statuses[at], unit) == units[source][tag]);
    expect(buffers[at], 0, units[source][tag] * unit_bytes, content + source * MAX_RACERS + tag);
    VERIFY(buffers[at]);
  }
}

// The same data, as a type of absolute addresses for MPI_BOTTOM.
static MPI_Datatype from_bottom(const Buffer *buffer) {
  MPI_Aint address;
  MPI_Get_address(buffer->base, &address);
  return displaced(buffer, address);
}

// MPI_Sendrecv and its like round a ring, or along a line with MPI_PROC_NULL at its ends.
static void run_shift(const Team *team, Rng *rng) {
  int distance = between(rng, 1, team->size > 1 ? team->size - 1 : 1), is_ring = !one_in(rng, 4);
  int to = team->me + distance, from = team->me - distance;
  if (to >= team->size) to = is_ring ? to - team->size : MPI_PROC_NULL;
  if (from < 0) from = is_ring ? from + team->size : MPI_PROC_NULL;
  MPI_Datatype unit = draw_unit(rng);
  int units = draw_size(rng, 2 * LARGEST_LIMIT) / bounds_of(unit).size;
  uint64_t content = draw(rng);

  Rng own = own_branch(rng);
  int way = below(&own, 3);
  Buffer *out = load(draw_buffer(&own, unit, units), content + team->me);
  Buffer *in = way == 0 ? out : draw_buffer(&own, unit, units);
  MPI_Status status;
  step("shifting %d bytes by %d, in way %d", out->bytes, distance, way);
  if (way == 0) MPI_Sendrecv_replace(DATA(out), to, 0, from, 0, team->comm, &status);
  if (way == 1) MPI_Sendrecv(DATA(out), to, 0, DATA(in), from, MPI_ANY_TAG, team->comm, &status);
  if (way == 2)
    MPI_Sendrecv(MPI_BOTTOM, 1, from_bottom(out), to, 0, MPI_BOTTOM, 1, from_bottom(in), from, 0, team->comm, &status);
  REQUIRE(status.MPI_SOURCE == from && units_in(&status, unit) == (from == MPI_PROC_NULL ? 0 : units));
  if (from != MPI_PROC_NULL) expect(in, 0, in->bytes, content + from);
  VERIFY(in);
  VERIFY(out);
}
