// stopped SECONDS: the second half of the ranks is stopped for so long, as by a debugger, while the first waits for it.
#include "check.h"

#include <signal.h>
#include <time.h>

int main(int argc, char **argv) {
  static char bytes[LARGEST];
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  MPI_Barrier(WORLD);
  if (leads) {
    MPI_Recv(bytes, LARGEST, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, LARGEST, 1));
  } else {
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &wake, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {atoi(argv[1]), 0}}, NULL));
    raise(SIGSTOP);
    MPI_Send(fill(bytes, LARGEST, 1), LARGEST, MPI_BYTE, partner, 0, WORLD);
  }
  return finish();
}
