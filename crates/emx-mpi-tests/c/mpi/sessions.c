// MPI is started by its tools interface first, and by sessions one after the other, so the BTL starts more than once.
#include "check.h"

int main(void) {
  static char out[LARGEST], in[LARGEST];
  int provided;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  for (int round = 0; round < 2; round++) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, round ? "second" : "first", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    partner = (rank + ranks / 2) % ranks;
    fill(out, LARGEST, round * ranks + rank);
    MPI_Sendrecv(out, LARGEST, MPI_BYTE, partner, 0, in, LARGEST, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE);
    CHECK(holds(in, LARGEST, round * ranks + partner));
    MPI_Comm_disconnect(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
  }
  MPI_T_finalize();
  printf("rank %d passed\n", rank);
  return 0;
}
