// loose_ends CASE: ranks finish with freed requests or with messages that nobody receives, as they can over TCP.
#include "check.h"

enum { LARGE = 3 << 20, MEDIUM = 40000, LATE_US = 200 * 1000 };

static char out[LARGE], in[3][LARGE];

static void send_and_free(MPI_Comm comm) {
  MPI_Request request;
  MPI_Isend(fill(out, LARGE, rank), LARGE, MPI_BYTE, partner, 1, comm, &request);
  MPI_Request_free(&request);
}

// The sends find the receiver about to finish, and then finished.
static void receives(void) {
  for (int i = 0; !leads && i < 3; i++) {
    MPI_Request request;
    MPI_Irecv(in[i], MEDIUM, MPI_BYTE, partner, 1, WORLD, &request);
    MPI_Request_free(&request);
  }
  MPI_Barrier(WORLD);
  if (!leads) return;
  MPI_Send(out, MEDIUM, MPI_BYTE, partner, 1, WORLD);
  usleep(LATE_US);
  MPI_Send(out, 8, MPI_BYTE, partner, 1, WORLD);
  MPI_Send(out, MEDIUM, MPI_BYTE, partner, 1, WORLD);
}

static void send_to_a_late_receiver(void) {
  if (leads) return send_and_free(WORLD);
  usleep(LATE_US);
  MPI_Recv(in[0], LARGE, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in[0], LARGE, partner));
}

// The sender has reused its buffer, and is about to finish, before the receive is posted. Only MPICH's TCP allows it.
static void a_send_that_ends_before_its_receive(void) {
  if (leads) {
    MPI_Send(fill(out, LARGE, rank), LARGE, MPI_BYTE, partner, 1, WORLD);
    memset(out, 0, LARGE);
    MPI_Send(out, 8, MPI_BYTE, partner, 2, WORLD);
    return;
  }
  MPI_Recv(in[0], 8, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
  usleep(LATE_US);
  MPI_Recv(in[0], LARGE, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in[0], LARGE, partner));
}

// MPICH aborts if it finds such a message in WORLD.
static void sends_that_nobody_receives(void) {
  MPI_Comm other;
  MPI_Comm_dup(WORLD, &other);
  send_and_free(other);
}

// It comes while its receiver computes, and so MPICH does not find it. A file says that the receiver has left MPI. Among
// four ranks, that one's last call is its first send to rank 0.
static void a_message_after_the_last_call(void) {
  char sign[] = "/tmp/emx-loose-ends-XXXXXX";
  if (rank == 0) close(mkstemp(sign));
  MPI_Bcast(sign, sizeof sign, MPI_CHAR, 0, WORLD);
  if (rank == 0) {
    MPI_Recv(in[0], 8, MPI_BYTE, ranks - 1, 1, WORLD, MPI_STATUS_IGNORE);
    while (access(sign, F_OK) == 0) usleep(1000);
    MPI_Send(out, 8, MPI_BYTE, ranks - 1, 1, WORLD);
  } else if (rank == ranks - 1) {
    MPI_Send(out, 8, MPI_BYTE, 0, 1, WORLD);
    CHECK(unlink(sign) == 0);
    usleep(LATE_US);
  }
}

// One probe finds a message that was sent before one that has been received.
static void a_message_that_was_overtaken(void) {
  int found;
  MPI_Barrier(WORLD);
  usleep(leads ? LATE_US / 2 : LATE_US);
  for (int tag = 1; leads && tag <= 2; tag++) MPI_Send(out, 8, MPI_BYTE, partner, tag, WORLD);
  if (leads) return;
  MPI_Recv(in[0], 8, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
  CHECK(found);
  MPI_Recv(in[0], 8, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  if (!strcmp(argv[1], "receives")) receives();
  else if (!strcmp(argv[1], "send")) send_to_a_late_receiver();
  else if (!strcmp(argv[1], "early")) a_send_that_ends_before_its_receive();
  else if (!strcmp(argv[1], "unreceived")) sends_that_nobody_receives();
  else if (!strcmp(argv[1], "last")) a_message_after_the_last_call();
  else if (!strcmp(argv[1], "overtaken")) a_message_that_was_overtaken();
  else CHECK(!"a known case");
  return finish();
}
