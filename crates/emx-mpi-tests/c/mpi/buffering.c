// buffering BYTES: what programs rely on, rightly or not, of sends that TCP would buffer.
#include "check.h"

// MPI does not promise that this ends, but it does over TCP up to the eager limit.
static void both_send_first(char *out, char *in, int len) {
  MPI_Send(fill(out, len, rank), len, MPI_BYTE, partner, 0, WORLD);
  MPI_Recv(in, len, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in, len, partner));
}

static void each_start_of_a_buffered_send_has_new_contents(char *out, char *in, int len) {
  int room = 3 * (len + MPI_BSEND_OVERHEAD);
  void *attached = malloc(room);
  MPI_Request request;
  MPI_Buffer_attach(attached, room);
  MPI_Bsend_init(out, len, MPI_BYTE, partner, 1, WORLD, &request);
  for (int round = 0; round < 3; round++) {
    fill(out, len, round * ranks + rank);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Recv(in, len, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, len, round * ranks + partner));
  }
  MPI_Request_free(&request);
  MPI_Buffer_detach(&attached, &room);
  free(attached);
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  int len = atoi(argv[1]);
  char *out = malloc(len), *in = malloc(len);
  both_send_first(out, in, len);
  each_start_of_a_buffered_send_has_new_contents(out, in, 4);
  each_start_of_a_buffered_send_has_new_contents(out, in, len);
  return finish();
}
