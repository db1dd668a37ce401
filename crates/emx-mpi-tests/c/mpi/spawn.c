// The ranks start a child, which none of them knew at MPI_Init, and connect to each other by a port.
#include "check.h"

enum { LEN = 300007 };

static char buffer[LEN];

static void exchange(MPI_Comm other, int with, int sent, int expected) {
  fill(buffer, LEN, sent);
  MPI_Sendrecv_replace(buffer, LEN, MPI_BYTE, with, 0, with, 0, other, MPI_STATUS_IGNORE);
  CHECK(holds(buffer, LEN, expected));
}

static int be_the_child(MPI_Comm parents) {
  MPI_Comm_remote_size(parents, &ranks);
  for (int parent = 0; parent < ranks; parent++) exchange(parents, parent, 100 + parent, parent);
  MPI_Comm_disconnect(&parents);
  MPI_Finalize();
  return 0;
}

int main(int argc, char **argv) {
  MPI_Comm other;
  if (argc > 1) {
    MPI_Init(NULL, NULL);
    MPI_Comm_get_parent(&other);
    return be_the_child(other);
  }
  start(MPI_THREAD_SINGLE);
  char *arguments[] = {"child", NULL}, port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm_spawn(argv[0], arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
  exchange(other, 0, rank, 100 + rank);
  MPI_Comm_disconnect(&other);

  if (leads) {
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Send(port, sizeof port, MPI_CHAR, partner, 0, WORLD);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    MPI_Close_port(port);
  } else {
    MPI_Recv(port, sizeof port, MPI_CHAR, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
  }
  exchange(other, 0, rank, partner);
  MPI_Comm_disconnect(&other);
  return finish();
}
