// Makes up legal MPI programs from seeds, runs them, and checks every byte and status.
//
//   generated FIRST COUNT [trace] [FAULT...]
//
// Runs the programs of COUNT seeds from FIRST on. A failure names its seed, and `generated SEED 1` on as many ranks
// runs that program alone, and `trace` prints its steps. Each FAULT is one of the MPI's own that is to be let pass.
//
// Every rank draws the same schedule from the seed and does its own part. No program relies on buffering.
#include <execinfo.h>
#include <signal.h>

#include "generated/collectives.h"
#include "generated/exchanges.h"
#include "generated/messages.h"
#include "generated/windows.h"

enum { SECONDS_FOR_A_PROGRAM = 40 };
static const int FATAL_SIGNALS[] = {SIGALRM, SIGTERM, SIGSEGV, SIGABRT};

static void tolerate(const char *fault) {
  if (strcmp(fault, "overrun") == 0) tolerated.overrun = 1;
  else if (strcmp(fault, "wildcard-cancel") == 0) tolerated.wildcard_cancel = 1;
  else if (strcmp(fault, "bsend-restart") == 0) tolerated.bsend_restart = 1;
  else if (strcmp(fault, "idle-all-to-all") == 0) tolerated.idle_all_to_all = 1;
  else if (strcmp(fault, "empty-type") == 0) tolerated.empty_type = 1;
  else if (strcmp(fault, "typed-accumulate") == 0) tolerated.typed_accumulate = 1;
  else REQUIRE(!"the fault has one of the names above");
}

// A truncation returns to the caller, which checks that it was due. Any other error ends the job.
static void on_error(MPI_Comm *comm, int *error, ...) {
  (void)comm;
  handled_error = *error;
  if (class_of(*error) == MPI_ERR_TRUNCATE) return;
  char text[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(*error, text, &length);
  FAIL("%s", text);
}

static void on_signal(int number) {
  dprintf(STDERR_FILENO, "rank %d: seed %ld: %s: %s\n", rank, current_seed, current_step,
          number == SIGALRM ? "hangs" : strsignal(number));
  // The launcher would end the other ranks before they have said where they hang.
  if (number == SIGALRM) sleep(1);
  void *frames[32];
  if (number != SIGTERM) backtrace_symbols_fd(frames, backtrace(frames, LENGTH(frames)), STDERR_FILENO);
  raise(SIGKILL);
}

static Team team_of(MPI_Comm comm, int has_neighbours) {
  Team team = {.comm = comm, .has_neighbours = has_neighbours};
  MPI_Comm_dup(comm, &team.control);
  MPI_Comm_rank(comm, &team.me);
  MPI_Comm_size(comm, &team.size);

  MPI_Comm host;
  int first_on_host = team.me;
  MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Bcast(&first_on_host, 1, MPI_INT, 0, host);
  MPI_Comm_free(&host);
  MPI_Allgather(&first_on_host, 1, MPI_INT, team.host, 1, MPI_INT, comm);
  return team;
}

enum { N_TEAMS = 4 };

static void make_teams(Team teams[N_TEAMS]) {
  MPI_Comm comm;
  teams[0] = team_of(WORLD, 0);
  // In another order, in which the hosts alternate.
  MPI_Comm_split(WORLD, 0, -(rank % (ranks / 2) * 2 + !leads), &comm);
  teams[1] = team_of(comm, 0);
  // With more than two ranks, rank 0 is alone and the others are an odd number.
  MPI_Comm_split(WORLD, ranks > 2 && rank == 0, rank, &comm);
  teams[2] = team_of(comm, 0);

  int all[MAX_RANKS], weights[MAX_RANKS];
  for (int at = 0; at < ranks; at++) all[at] = at, weights[at] = 1;
  MPI_Dist_graph_create_adjacent(WORLD, ranks, all, weights, ranks, all, weights, MPI_INFO_NULL, 0, &comm);
  teams[3] = team_of(comm, 1);
}

static void run_program(const Team teams[N_TEAMS]) {
  Rng rng = {mix(current_seed)};
  const Team *team = &teams[below(&rng, N_TEAMS)];
  int kind = below(&rng, 16);
  avoids_empty_types = tolerated.empty_type && kind >= 9 && kind < 15;
  if (kind < 7) run_messages(team, &rng);
  else if (kind < 8) run_race(team, &rng);
  else if (kind < 9) run_shift(team, &rng);
  else if (kind < 15) run_collectives(team, &rng);
  else run_window(team, &rng);

  step("looking for a message too many");
  int found;
  MPI_Barrier(team->control);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, team->comm, &found, MPI_STATUS_IGNORE);
  REQUIRE(!found && !handled_error);
  MPI_Barrier(WORLD);
  release_all();
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  REQUIRE(argc >= 3 && ranks <= MAX_RANKS);
  for (int at = 3; at < argc; at++) {
    if (strcmp(argv[at], "trace") == 0) is_tracing = 1;
    else tolerate(argv[at]);
  }
  for (int at = 0; at < LENGTH(FATAL_SIGNALS); at++) signal(FATAL_SIGNALS[at], on_signal);

  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  MPI_Errhandler_free(&handler);
  Team teams[N_TEAMS];
  make_teams(teams);

  long first = atol(argv[1]), count = atol(argv[2]);
  for (current_seed = first; current_seed < first + count; current_seed++) {
    alarm(SECONDS_FOR_A_PROGRAM);
    run_program(teams);
  }
  step("finalizing");
  for (int at = 0; at < N_TEAMS; at++) {
    MPI_Comm_free(&teams[at].control);
    if (teams[at].comm != WORLD) MPI_Comm_free(&teams[at].comm);
  }
  return finish();
}
