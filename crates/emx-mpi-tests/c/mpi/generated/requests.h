// The ways to complete requests.
#pragma once
#include "program.h"

// Gives the error that the request ended with.
static int complete(Rng *rng, MPI_Request *request, MPI_Status *status) {
  int done = 0, error = MPI_SUCCESS, index;
  switch (below(rng, 5)) {
    case 0:
      while (still_polling(done || error)) error = error_of(MPI_Test(request, &done, status));
      return error;
    case 1:
      while (still_polling(done || error)) error = error_of(MPI_Testany(1, request, &index, &done, status));
      return error;
    case 2:
      return error_of(MPI_Waitany(1, request, &index, status));
    case 3:
      while (still_polling(done || error)) error = error_of(MPI_Request_get_status(*request, &done, status));
      return error_of(MPI_Wait(request, MPI_STATUS_IGNORE));
    default:
      return error_of(MPI_Wait(request, status));
  }
}

// All of the requests are active, and none may fail.
static void complete_all(Rng *rng, int count, MPI_Request *requests, MPI_Status *statuses) {
  int way = below(rng, 5), indices[count + 1], done = 0;
  MPI_Status some[count + 1];
  if (way == 0) {
    REQUIRE(error_of(MPI_Waitall(count, requests, statuses)) == MPI_SUCCESS);
  } else if (way == 1) {
    while (still_polling(done)) REQUIRE(error_of(MPI_Testall(count, requests, &done, statuses)) == MPI_SUCCESS);
  } else {
    for (int found = 1; still_polling(done == count); done += found) {
      if (way == 2) REQUIRE(error_of(MPI_Waitany(count, requests, indices, some)) == MPI_SUCCESS);
      if (way == 3) REQUIRE(error_of(MPI_Waitsome(count, requests, &found, indices, some)) == MPI_SUCCESS);
      if (way == 4) REQUIRE(error_of(MPI_Testsome(count, requests, &found, indices, some)) == MPI_SUCCESS);
      REQUIRE(found != MPI_UNDEFINED);
      for (int at = 0; at < found; at++) statuses[indices[at]] = some[at];
    }
  }
}

// Whether the request was cancelled. If not, `error` and `status` are what it ended with.
static int cancel(MPI_Request *request, MPI_Status *status, int *error) {
  int cancelled = 0;
  MPI_Cancel(request);
  *error = error_of(MPI_Wait(request, status));
  if (*error == MPI_SUCCESS) MPI_Test_cancelled(status, &cancelled);
  return cancelled;
}

static int units_in(const MPI_Status *status, MPI_Datatype unit) {
  int units;
  MPI_Get_count(status, unit, &units);
  return units;
}
