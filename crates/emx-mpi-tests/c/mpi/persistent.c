// Persistent sends of a type that starts at an offset. Open MPI's pml/cm forgot the offset until 4.1.6.
#include "check.h"

enum { OFFSET = 4000, LEN = 3000 };

int main(void) {
  static char out[OFFSET + LEN], in[LEN];
  MPI_Datatype shifted;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  start(MPI_THREAD_SINGLE);
  MPI_Type_create_hindexed_block(1, LEN, (MPI_Aint[]){OFFSET}, MPI_BYTE, &shifted);
  MPI_Type_commit(&shifted);
  MPI_Recv_init(in, LEN, MPI_BYTE, partner, 0, WORLD, requests);
  MPI_Send_init(out, 1, shifted, partner, 0, WORLD, requests + 1);
  for (int round = 0; round < 3; round++) {
    fill(out + OFFSET, LEN, round * ranks + rank);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, statuses);
    CHECK(holds(in, LEN, round * ranks + partner));
  }
  MPI_Request_free(requests);
  MPI_Request_free(requests + 1);
  MPI_Type_free(&shifted);
  return finish();
}
