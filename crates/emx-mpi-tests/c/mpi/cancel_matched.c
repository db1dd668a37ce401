// cancel_matched ROUNDS: a receive from any source is cancelled at every stage of its message's way. Either it is
// cancelled and the next receive gets the message, or it is not and has all of it.
#include "check.h"

enum { WANTED = 1, OTHER, GO, LONGEST = 4 << 20, OTHERS = 20 };

static char body[LONGEST];

static void send_round(int len, int others, int round) {
  MPI_Request request;
  fill(body, len, round);
  MPI_Recv(NULL, 0, MPI_BYTE, partner, GO, WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < others; i++) MPI_Send(&i, 1, MPI_INT, partner, OTHER, WORLD);
  MPI_Isend(body, len, MPI_BYTE, partner, WANTED, WORLD, &request);
  MPI_Send(NULL, 0, MPI_BYTE, partner, GO, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// Returns whether the receive was cancelled.
static int receive_round(int len, int others, int round) {
  int numbers[OTHERS], cancelled, stage = round / 6 % 3;
  MPI_Request request, earlier[OTHERS];
  MPI_Status status;
  memset(body, 0, len);
  for (int i = 0; i < others; i++) MPI_Irecv(&numbers[i], 1, MPI_INT, partner, OTHER, WORLD, &earlier[i]);
  MPI_Irecv(body, len, MPI_BYTE, MPI_ANY_SOURCE, WANTED, WORLD, &request);
  MPI_Send(NULL, 0, MPI_BYTE, partner, GO, WORLD);
  // The message has matched by the time that the one after it is here. In a sleep, completions pile up unread.
  if (stage == 0) MPI_Recv(NULL, 0, MPI_BYTE, partner, GO, WORLD, MPI_STATUS_IGNORE);
  if (stage == 1) usleep(10000);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  if (cancelled) {
    CHECK(stage != 0);
    for (int i = 0; i < len; i++) CHECK(body[i] == 0);
    MPI_Recv(body, len, MPI_BYTE, MPI_ANY_SOURCE, WANTED, WORLD, &status);
  }
  CHECK(status.MPI_SOURCE == partner && count_of(&status) == len && holds(body, len, round));
  if (stage != 0) MPI_Recv(NULL, 0, MPI_BYTE, partner, GO, WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < others; i++) {
    MPI_Wait(&earlier[i], MPI_STATUS_IGNORE);
    CHECK(numbers[i] == i);
  }
  return cancelled;
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  int rounds = atoi(argv[1]), cancelled = 0;
  for (int round = 0; round < rounds; round++) {
    int len = (int[]){LONGEST, 100000, 8}[round % 3], others = round % 2 * OTHERS;
    if (leads) send_round(len, others, round);
    else cancelled += receive_round(len, others, round);
  }
  if (!leads) printf("%d of %d receives were cancelled\n", cancelled, rounds);
  return finish();
}
