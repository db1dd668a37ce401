// Open MPI's fault tolerance: revoking a communicator ends another rank's receive.
#include "check.h"

#include <mpi-ext.h>

enum { LEN = 300007 };

int main(void) {
  static char bytes[LEN];
  MPI_Comm comm;
  int class;
  start(MPI_THREAD_SINGLE);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  if (leads) {
    MPI_Recv(bytes, LEN, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, LEN, 1));
    CHECK(MPIX_Comm_revoke(comm) == MPI_SUCCESS);
  } else {
    MPI_Send(fill(bytes, LEN, 1), LEN, MPI_BYTE, partner, 0, WORLD);
    MPI_Error_class(MPI_Recv(bytes, 1, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE), &class);
    CHECK(class == MPIX_ERR_REVOKED);
  }
  MPI_Comm_free(&comm);
  return finish();
}
