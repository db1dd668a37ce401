// Programs of point-to-point messages, with every send mode and kind of receive in any order.
//
// The schedule is one sequence of events for all ranks, and a rank blocks only on what an earlier event has posted, or
// the same event. So it cannot deadlock. A receive has a wildcard only where MPI's rules of order leave it one message
// to match. The whole schedule may run again with new contents, which restarts the persistent requests.
#pragma once
#include "buffers.h"
#include "requests.h"

typedef enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, N_MODES } Mode;

typedef enum { SEND, CANCELLED_SEND, ISEND, FREED_SEND, PERSISTENT_SEND, N_SENDS } SendKind;

typedef enum {
  IRECV,
  PERSISTENT_RECV,
  // The rest block until the message is there.
  RECV,
  CANCELLED_RECV,
  PROBE,
  IPROBE,
  MPROBE,
  IMPROBE,
  N_RECEIVES
} ReceiveKind;

static const char *const MODE_NAMES[] = {"standard", "synchronous", "buffered", "ready"};
static const char *const SEND_NAMES[] = {"blocking", "cancelled", "nonblocking", "freed", "persistent"};
static const char *const RECEIVE_NAMES[] = {"Irecv", "Recv_init", "Recv",   "cancelled Irecv",
                                            "Probe", "Iprobe",    "Mprobe", "Improbe"};

// The largest tag that every MPI allows, and one that no message has.
enum { LARGEST_TAG = 32767, UNUSED_TAG = 32766 };

// Its limit of 64 KiB, less a header.
enum { OPEN_MPI_TCP_EAGER_BYTES = (64 << 10) - 64 };

// One end of a message. Only the rank at that end has its buffer and request.
typedef struct {
  enum { UNPOSTED, POSTED, COMPLETE } state;
  Rng rng;
  Buffer *buffer;
  MPI_Request request;
} End;

typedef struct {
  int source, target, tag;
  MPI_Datatype unit;
  // The receive is truncated if it has room for fewer units than are sent.
  int units, room;
  uint64_t content;
  Mode mode;
  SendKind send_kind;
  ReceiveKind receive_kind;
  // What the receive asks for.
  int source_asked, tag_asked;
  End send, receive;
} Message;

typedef struct {
  const Team *team;
  Rng rng;
  Message *messages;
  int count;
  // Messages are sent in their order, so these are the first.
  int sent;
} Traffic;

static int bytes_of(const Message *message) { return message->units * bounds_of(message->unit).size; }

static int crosses_hosts(const Team *team, const Message *m) { return team->host[m->source] != team->host[m->target]; }

static void describe(const char *doing, const Traffic *traffic, const Message *m) {
  step("%s message %td from %d to %d (%s %s send of %d units, %d bytes; %s for %d units%s%s)", doing,
       m - traffic->messages, m->source, m->target, SEND_NAMES[m->send_kind], MODE_NAMES[m->mode], m->units, bytes_of(m),
       RECEIVE_NAMES[m->receive_kind], m->room, m->source_asked == MPI_ANY_SOURCE ? ", any source" : "",
       m->tag_asked == MPI_ANY_TAG ? ", any tag" : "");
}

static Message draw_message(const Team *team, Rng *rng, int most_bytes) {
  Message m = {.source = below(rng, team->size)};
  m.target = one_in(rng, 16) ? m.source : (m.source + between(rng, 1, team->size > 1 ? team->size - 1 : 1)) % team->size;
  m.tag = one_in(rng, 8) ? LARGEST_TAG : below(rng, 4);
  m.unit = draw_unit(rng);
  m.room = m.units = draw_size(rng, most_bytes) / bounds_of(m.unit).size;
  if (m.units && one_in(rng, 10)) m.room = one_in(rng, 3) ? m.units - 1 : below(rng, m.units);
  // MPICH calls it a type mismatch when a message of pairs ends within an element of the receive's type.
  else if (one_in(rng, 4) && m.unit != MPI_DOUBLE_INT) m.room += draw_size(rng, 100000) / bounds_of(m.unit).size;
  m.content = draw(rng);

  m.send = (End){.rng = branch(rng), .request = MPI_REQUEST_NULL};
  m.receive = (End){.rng = branch(rng), .request = MPI_REQUEST_NULL};
  if (team->me == m.source) m.send.buffer = draw_buffer(&m.send.rng, m.unit, m.units);
  // The guard has room for the whole message, so that an overrun harms nothing else.
  size_t slack = m.room < m.units ? m.units * bounds_of(m.unit).extent : 0;
  if (team->me == m.target) m.receive.buffer = new_buffer(draw_layout(&m.receive.rng, m.unit, m.room), slack);
  return m;
}

// Whether a receive for this source and tag, posted now, can only match `wanted`.
static int matches_only(const Traffic *traffic, const Message *wanted, int source, int tag) {
  for (const Message *m = traffic->messages; m < traffic->messages + traffic->count; m++) {
    int fits = m->target == wanted->target && m->receive.state == UNPOSTED &&
               (source == MPI_ANY_SOURCE || source == m->source) && (tag == MPI_ANY_TAG || tag == m->tag);
    if (fits && (m->source != wanted->source || m < wanted)) return 0;
  }
  return 1;
}

static void check_envelope(const Message *m, const MPI_Status *status) {
  int units = units_in(status, m->unit);
  if (status->MPI_SOURCE != m->source || status->MPI_TAG != m->tag || units != m->units)
    FAIL("its tag is %d, and the status has source %d, tag %d and %d units", m->tag, status->MPI_SOURCE, status->MPI_TAG,
         units);
}

static void check_received(const Team *team, Message *m, int error, const MPI_Status *status) {
  Buffer *buffer = m->receive.buffer;
  if (m->room >= m->units) {
    REQUIRE(error == MPI_SUCCESS);
    check_envelope(m, status);
    expect(buffer, 0, bytes_of(m), m->content);
    VERIFY(buffer);
  } else if (crosses_hosts(team, m)) {
    // Within a host, the MPIs' own transports may lose the error, or write past the buffer.
    REQUIRE(class_of(error) == MPI_ERR_TRUNCATE);
    expect_any_data(buffer);
    if (!tolerated.overrun) VERIFY(buffer);
  }
}

// Checks that the send left its buffer alone, and then reuses that at once, as a program may.
static void check_sent(Message *m) {
  VERIFY(m->send.buffer);
  wipe(m->send.buffer);
}

static void send(const Team *team, Message *m) {
  typedef int Blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
  typedef int Nonblocking(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
  Blocking *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  Nonblocking *nonblocking[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
  Nonblocking *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
  Buffer *buffer = m->send.buffer;
  MPI_Request *request = &m->send.request;
  MPI_Status status;
  int error;

  // A persistent request is made before its buffer has the contents.
  if (m->send_kind == PERSISTENT_SEND && *request == MPI_REQUEST_NULL)
    persistent[m->mode](DATA(buffer), m->target, m->tag, team->comm, request);
  load(buffer, m->content);
  if (m->send_kind == SEND) blocking[m->mode](DATA(buffer), m->target, m->tag, team->comm);
  else if (m->send_kind == PERSISTENT_SEND) MPI_Start(request);
  else nonblocking[m->mode](DATA(buffer), m->target, m->tag, team->comm, request);

  if (m->send_kind == FREED_SEND) MPI_Request_free(request);
  if (m->send_kind == CANCELLED_SEND && cancel(request, &status, &error))
    MPI_Send(DATA(buffer), m->target, m->tag, team->comm);
  if (m->send_kind <= CANCELLED_SEND) check_sent(m);
}

static void receive(const Team *team, Message *m) {
  Buffer *buffer = m->receive.buffer;
  MPI_Request *request = &m->receive.request;
  int source = m->source_asked, tag = m->tag_asked, found = 0, error = MPI_SUCCESS;
  MPI_Message matched;
  MPI_Status status;

  wipe(buffer);
  switch (m->receive_kind) {
    case IRECV:
      MPI_Irecv(DATA(buffer), source, tag, team->comm, request);
      return;
    case PERSISTENT_RECV:
      if (*request == MPI_REQUEST_NULL) MPI_Recv_init(DATA(buffer), source, tag, team->comm, request);
      MPI_Startall(1, request);
      return;
    case CANCELLED_RECV:
      // The message may be anywhere on its way. Either the receive gets all of it, or the next one does.
      MPI_Irecv(DATA(buffer), source, tag, team->comm, request);
      for (int polls = below(&m->receive.rng, 8); polls; polls--)
        MPI_Iprobe(m->source, UNUSED_TAG, team->comm, &found, MPI_STATUS_IGNORE);
      if (!cancel(request, &status, &error)) break;
      VERIFY(buffer);
      // fall through
    case RECV:
      error = error_of(MPI_Recv(DATA(buffer), source, tag, team->comm, &status));
      break;
    case PROBE:
    case IPROBE:
      if (m->receive_kind == PROBE) MPI_Probe(source, tag, team->comm, &status);
      while (m->receive_kind == IPROBE && still_polling(found)) MPI_Iprobe(source, tag, team->comm, &found, &status);
      check_envelope(m, &status);
      error = error_of(MPI_Recv(DATA(buffer), m->source, m->tag, team->comm, &status));
      break;
    default:
      if (m->receive_kind == MPROBE) MPI_Mprobe(source, tag, team->comm, &matched, &status);
      while (m->receive_kind == IMPROBE && still_polling(found)) MPI_Improbe(source, tag, team->comm, &found, &matched, &status);
      check_envelope(m, &status);
      if (m->receive_kind == IMPROBE) {
        MPI_Imrecv(DATA(buffer), &matched, request);
        return;
      }
      error = error_of(MPI_Mrecv(DATA(buffer), &matched, &status));
  }
  check_received(team, m, error, &status);
}

// Chooses how the next message is sent. It may block only if its receive is posted, or `is_met` by this same event.
static void post_send(Traffic *traffic, int is_met) {
  const Team *team = traffic->team;
  Message *m = &traffic->messages[traffic->sent++];
  int is_awaited = m->receive.state != UNPOSTED;
  m->mode = below(&traffic->rng, is_awaited ? N_MODES : READY);
  m->send_kind = between(&traffic->rng, is_awaited || is_met ? SEND : ISEND, N_SENDS - 1);
  if (m->mode == BUFFERED && one_in(&traffic->rng, 3)) m->send_kind = SEND;
  int is_eager = crosses_hosts(team, m) && bytes_of(m) <= OPEN_MPI_TCP_EAGER_BYTES;
  if (m->mode == BUFFERED && m->send_kind == PERSISTENT_SEND && tolerated.bsend_restart && !is_eager) m->send_kind = ISEND;
  m->send.state = m->send_kind == ISEND || m->send_kind == PERSISTENT_SEND ? POSTED : COMPLETE;

  describe("sending", traffic, m);
  // A ready send must know that the receive is posted.
  if (m->mode == READY && m->source != m->target) {
    if (team->me == m->target) MPI_Send(NULL, 0, MPI_BYTE, m->source, 0, team->control);
    if (team->me == m->source) MPI_Recv(NULL, 0, MPI_BYTE, m->target, 0, team->control, MPI_STATUS_IGNORE);
  }
  if (team->me == m->source) send(team, m);
}

// Chooses how a message is received. It may block only if the message is sent.
static void post_receive(Traffic *traffic, Message *m) {
  Rng *rng = &traffic->rng;
  m->receive_kind = below(rng, m->send.state == UNPOSTED ? RECV : N_RECEIVES);
  int source = one_in(rng, 2) ? MPI_ANY_SOURCE : m->source, tag = one_in(rng, 2) ? MPI_ANY_TAG : m->tag;
  if (m->receive_kind == CANCELLED_RECV && tolerated.wildcard_cancel) source = m->source;
  m->source_asked = matches_only(traffic, m, source, m->tag) ? source : m->source;
  m->tag_asked = matches_only(traffic, m, m->source_asked, tag) ? tag : m->tag;
  m->receive.state = m->receive_kind < RECV || m->receive_kind == IMPROBE ? POSTED : COMPLETE;

  describe("receiving", traffic, m);
  if (traffic->team->me == m->target) receive(traffic->team, m);
}

static int can_be_received(const Traffic *traffic, const Message *m) {
  return m->receive.state == UNPOSTED && matches_only(traffic, m, m->source, m->tag);
}

static void complete_send(Traffic *traffic, Message *m) {
  m->send.state = COMPLETE;
  if (traffic->team->me != m->source) return;
  describe("completing the send of", traffic, m);
  REQUIRE(complete(&m->send.rng, &m->send.request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  check_sent(m);
}

static void complete_receive(Traffic *traffic, Message *m) {
  m->receive.state = COMPLETE;
  if (traffic->team->me != m->target) return;
  describe("completing the receive of", traffic, m);
  MPI_Status status;
  MPI_Request *request = &m->receive.request;
  // Both MPIs lose the error of a persistent request in some of the other calls.
  int must_wait = m->receive_kind == PERSISTENT_RECV && m->room < m->units;
  int error = must_wait ? error_of(MPI_Wait(request, &status)) : complete(&m->receive.rng, request, &status);
  check_received(traffic->team, m, error, &status);
}

// Cancels a receive that nothing matches, among those that are posted.
static void cancel_in_vain(Traffic *traffic, const Message *like) {
  int source = one_in(&traffic->rng, 2) ? MPI_ANY_SOURCE : like->source, error;
  if (traffic->team->me != like->target) return;
  step("cancelling a receive that nothing matches");
  MPI_Request request;
  MPI_Status status;
  Buffer *buffer = new_buffer((Layout){16, MPI_INT}, 0);
  MPI_Irecv(DATA(buffer), source, UNUSED_TAG, traffic->team->comm, &request);
  REQUIRE(cancel(&request, &status, &error));
  VERIFY(buffer);
}

// Posts both ends of every message, and completes some.
static void post_all(Traffic *traffic) {
  Rng *rng = &traffic->rng;
  // Of 8. At one extreme all messages are unexpected, and at the other all receives come first.
  int eagerness = below(rng, 9), received = 0;
  while (traffic->sent < traffic->count || received < traffic->count) {
    Message *next = &traffic->messages[traffic->sent], *any = &traffic->messages[below(rng, traffic->count)];
    int can_send = traffic->sent < traffic->count;
    if (can_send && (received == traffic->count || below(rng, 8) < eagerness)) {
      int is_met = one_in(rng, 4) && next->source != next->target && can_be_received(traffic, next);
      post_send(traffic, is_met);
      if (is_met) post_receive(traffic, next), received++;
    } else {
      Message *m = any;
      while (!can_be_received(traffic, m)) m = m == traffic->messages ? m + traffic->count - 1 : m - 1;
      post_receive(traffic, m), received++;
    }
    if (any->send.state == POSTED && any->receive.state != UNPOSTED && one_in(rng, 2)) complete_send(traffic, any);
    if (any->receive.state == POSTED && any->send.state != UNPOSTED && one_in(rng, 2)) complete_receive(traffic, any);
    if (one_in(rng, 30)) cancel_in_vain(traffic, any);
    dawdle(traffic->team, rng);
  }
}

// Completes what is left, in one call or loop.
static void complete_rest(Traffic *traffic) {
  int me = traffic->team->me, count = 0, most = 2 * traffic->count;
  MPI_Request requests[most];
  MPI_Status statuses[most];
  Message *owners[most];
  End *ends[most];
  for (Message *m = traffic->messages; m < traffic->messages + traffic->count; m++) {
    if (m->receive.state == POSTED && m->room < m->units) complete_receive(traffic, m);
    if (m->receive.state == POSTED && m->target == me) owners[count] = m, ends[count++] = &m->receive;
    if (m->send.state == POSTED && m->source == me) owners[count] = m, ends[count++] = &m->send;
  }
  for (int at = 0; at < count; at++) requests[at] = ends[at]->request;
  step("completing %d requests", count);
  Rng own = own_branch(&traffic->rng);
  complete_all(&own, count, requests, statuses);
  for (int at = 0; at < count; at++) {
    describe("checking", traffic, owners[at]);
    ends[at]->request = requests[at];
    if (ends[at] == &owners[at]->send) check_sent(owners[at]);
    else check_received(traffic->team, owners[at], MPI_SUCCESS, &statuses[at]);
  }
}

static void run_messages(const Team *team, Rng *rng) {
  int is_burst = one_in(rng, 12), count = between(rng, 1, is_burst ? 300 : 16), laps = between(rng, 1, 3);
  Message *messages = allocate(count * sizeof *messages), *end = messages + count;
  int attached_bytes = MPI_BSEND_OVERHEAD;
  for (Message *m = messages; m < end; m++) {
    *m = draw_message(team, rng, is_burst ? 2000 : 2 * LARGEST_LIMIT);
    int packed;
    MPI_Pack_size(m->units, m->unit, team->comm, &packed);
    attached_bytes += packed + MPI_BSEND_OVERHEAD;
  }
  // Open MPI's allocator rounds each message up to a power of two, and takes whole pages for each such size.
  attached_bytes = 2 * attached_bytes + (1 << 20);
  void *attached = allocate(attached_bytes);

  for (int lap = 0; lap < laps; lap++) {
    for (Message *m = messages; m < end; m++) m->send.state = m->receive.state = UNPOSTED, m->content++;
    Traffic traffic = {.team = team, .rng = *rng, .messages = messages, .count = count};
    MPI_Buffer_attach(attached, attached_bytes);
    post_all(&traffic);
    complete_rest(&traffic);
    step("detaching the buffer");
    MPI_Buffer_detach(&attached, &attached_bytes);
    // All is received after this, so freed sends are done with their buffers.
    step("in the barrier after the messages");
    MPI_Barrier(team->control);
  }
  for (Message *m = messages; m < end; m++) {
    if (m->send.request != MPI_REQUEST_NULL) MPI_Request_free(&m->send.request);
    if (m->receive.request != MPI_REQUEST_NULL) MPI_Request_free(&m->receive.request);
  }
}
