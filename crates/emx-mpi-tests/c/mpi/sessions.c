// MPI is started by its tools interface first, which reads Open MPI's parameters early, and then by a session.
#include "check.h"

int main(void) {
  static char out[LARGEST], in[LARGEST];
  int provided;
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  partner = (rank + ranks / 2) % ranks;
  fill(out, LARGEST, rank);
  MPI_Sendrecv(out, LARGEST, MPI_BYTE, partner, 0, in, LARGEST, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE);
  CHECK(holds(in, LARGEST, partner));
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
  MPI_T_finalize();
  printf("rank %d passed\n", rank);
  return 0;
}
