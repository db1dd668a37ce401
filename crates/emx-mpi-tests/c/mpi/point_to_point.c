// Every kind of send, receive and probe.
#include "check.h"

static char out[LARGEST], in[LARGEST + 1];

static void send_modes(void) {
  int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  int (*started[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
      MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
  int room = 2 * (LARGEST + MPI_BSEND_OVERHEAD);
  void *attached = malloc(room);
  MPI_Buffer_attach(attached, room);
  for (int tag = 0; tag < 8 * N_SIZES; tag++) {
    int len = SIZES[tag / 8], mode = tag % 8;
    MPI_Request request;
    MPI_Status status;
    if (leads) {
      fill(out, len, tag);
      // A ready send needs its receive posted.
      MPI_Recv(NULL, 0, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE);
      if (mode < 4) {
        blocking[mode](out, len, MPI_BYTE, partner, tag, WORLD);
      } else {
        started[mode - 4](out, len, MPI_BYTE, partner, tag, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
      }
      memset(out, 0, len);
    } else {
      in[len] = 'x';
      MPI_Irecv(in, sizeof in, MPI_BYTE, partner, MPI_ANY_TAG, WORLD, &request);
      MPI_Send(NULL, 0, MPI_BYTE, partner, tag, WORLD);
      MPI_Wait(&request, &status);
      CHECK(status.MPI_SOURCE == partner && status.MPI_TAG == tag && count_of(&status) == len);
      CHECK(holds(in, len, tag) && in[len] == 'x');
    }
  }
  MPI_Buffer_detach(&attached, &room);
  free(attached);
}

static void synchronous_send_waits(void) {
  MPI_Request request;
  int done;
  MPI_Issend(out, 8, MPI_BYTE, partner, 1, WORLD, &request);
  MPI_Probe(partner, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  CHECK(!done);
  MPI_Barrier(WORLD);
  MPI_Recv(in, 8, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void persistent_requests(void) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Recv_init(in, 5000, MPI_BYTE, partner, 1, WORLD, requests);
  MPI_Send_init(out, 5000, MPI_BYTE, partner, 1, WORLD, requests + 1);
  for (int round = 0; round < 10; round++) {
    fill(out, 5000, round * ranks + rank);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, statuses);
    CHECK(holds(in, 5000, round * ranks + partner));
  }
  MPI_Request_free(requests);
  MPI_Request_free(requests + 1);
}

static void probes(void) {
  MPI_Status status;
  MPI_Message message;
  MPI_Request requests[3];
  MPI_Status statuses[3];
  int found;
  MPI_Iprobe(partner, 1000, WORLD, &found, &status);
  CHECK(!found);
  MPI_Improbe(MPI_ANY_SOURCE, 1000, WORLD, &found, &message, &status);
  CHECK(!found);
  for (int tag = 0; tag < N_SIZES; tag++) {
    int len = SIZES[tag];
    MPI_Isend(fill(out, len, rank), len, MPI_BYTE, partner, tag, WORLD, requests);
    MPI_Isend("2", 1, MPI_BYTE, partner, tag, WORLD, requests + 1);
    MPI_Probe(tag % 2 ? partner : MPI_ANY_SOURCE, tag, WORLD, &status);
    CHECK(status.MPI_SOURCE == partner && count_of(&status) == len);
    MPI_Mprobe(partner, MPI_ANY_TAG, WORLD, &message, &status);
    CHECK(status.MPI_TAG == tag && count_of(&status) == len);
    // The first is set aside, so this is the second.
    MPI_Recv(in, sizeof in, MPI_BYTE, partner, tag, WORLD, &status);
    CHECK(count_of(&status) == 1 && in[0] == '2');
    MPI_Imrecv(in, len, MPI_BYTE, &message, requests + 2);
    MPI_Waitall(3, requests, statuses);
    CHECK(holds(in, len, partner));
  }
}

static void cancellation(void) {
  for (int any = 0; any < 2; any++) {
    MPI_Request request;
    MPI_Status status;
    int cancelled, got = -1;
    MPI_Irecv(&got, 1, MPI_INT, any ? MPI_ANY_SOURCE : partner, 1, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);

    // Too late: the second message shows that the first has matched.
    MPI_Irecv(&got, 1, MPI_INT, partner, 1, WORLD, &request);
    MPI_Ssend(&rank, 1, MPI_INT, partner, 1, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, partner, 2, NULL, 0, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled && got == partner);
  }
}

static void a_send_is_cancelled_or_delivered(void) {
  if (leads) {
    int cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(fill(out, LARGEST, 1), LARGEST, MPI_BYTE, partner, 1, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    if (cancelled) MPI_Send(out, LARGEST, MPI_BYTE, partner, 1, WORLD);
  } else {
    MPI_Recv(in, LARGEST, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, LARGEST, 1));
  }
}

static void truncation(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  for (int i = 2 * 2; i < 2 * N_SIZES; i++) {
    int len = SIZES[i / 2], class;
    if (leads) {
      CHECK((i % 2 ? MPI_Ssend : MPI_Send)(fill(out, len, i), len, MPI_BYTE, partner, 1, comm) == MPI_SUCCESS);
    } else {
      in[len / 2] = 'x';
      MPI_Error_class(MPI_Recv(in, len / 2, MPI_BYTE, partner, 1, comm, MPI_STATUS_IGNORE), &class);
      CHECK(class == MPI_ERR_TRUNCATE && in[len / 2] == 'x');
    }
  }
  MPI_Comm_free(&comm);
}

static void any_source_keeps_each_senders_order(void) {
  enum { EACH = 50 };
  if (rank > 0) {
    for (int i = 0; i < EACH; i++) MPI_Send(fill(out, SIZES[i % 11], rank + i), SIZES[i % 11], MPI_BYTE, 0, i, WORLD);
    return;
  }
  int *next = calloc(ranks, sizeof *next);
  for (int i = 0; i < EACH * (ranks - 1); i++) {
    MPI_Status status;
    MPI_Recv(in, sizeof in, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_TAG == next[status.MPI_SOURCE]++ && count_of(&status) == SIZES[status.MPI_TAG % 11]);
    CHECK(holds(in, count_of(&status), status.MPI_SOURCE + status.MPI_TAG));
  }
  free(next);
}

// Few long pieces go as a vector, and many short ones are packed.
static void derived_types(void) {
  int shapes[][2] = {{3, 10}, {4, 100000}, {50000, 3}};
  for (int i = 0; i < 3; i++) {
    int pieces = shapes[i][0], len = shapes[i][1];
    MPI_Datatype sparse, sparser;
    MPI_Type_vector(pieces, len, len + 1, MPI_BYTE, &sparse);
    MPI_Type_vector(pieces, len, len + 5, MPI_BYTE, &sparser);
    MPI_Type_commit(&sparse);
    MPI_Type_commit(&sparser);
    memset(in, 'x', sizeof in);
    for (int piece = 0; piece < pieces; piece++) fill(out + piece * (len + 1), len, piece + rank);
    MPI_Sendrecv(out, 1, sparse, partner, 1, in, 1, sparser, partner, 1, WORLD, MPI_STATUS_IGNORE);
    for (int piece = 0; piece < pieces; piece++)
      CHECK(holds(in + piece * (len + 5), len, piece + partner) && in[piece * (len + 5) + len] == 'x');
    MPI_Type_free(&sparse);
    MPI_Type_free(&sparser);
  }
}

static void to_self(void) {
  for (int i = 0; i < N_SIZES; i++) {
    MPI_Request request;
    MPI_Isend(fill(out, SIZES[i], i), SIZES[i], MPI_BYTE, rank, i, WORLD, &request);
    MPI_Recv(in, SIZES[i], MPI_BYTE, rank, i, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(in, SIZES[i], i));
  }
}

int main(void) {
  void (*steps[])(void) = {send_modes, synchronous_send_waits, persistent_requests, probes, cancellation,
                           a_send_is_cancelled_or_delivered, truncation, any_source_keeps_each_senders_order,
                           derived_types, to_self};
  start(MPI_THREAD_SINGLE);
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
    steps[i]();
    MPI_Barrier(WORLD);
  }
  return finish();
}
