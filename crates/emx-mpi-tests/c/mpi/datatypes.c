// Datatypes with gaps or an offset, in the calls where a route that packs them by itself goes wrong.
#include "check.h"

static MPI_Datatype committed(MPI_Datatype *type) { return MPI_Type_commit(type), *type; }

static void persistent_sends_from_an_offset(void) {
  enum { OFFSET = 4000, LEN = 3000 };
  static char out[OFFSET + LEN], in[LEN];
  MPI_Datatype shifted;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Type_create_hindexed_block(1, LEN, (MPI_Aint[]){OFFSET}, MPI_BYTE, &shifted);
  MPI_Recv_init(in, LEN, MPI_BYTE, partner, 0, WORLD, requests);
  MPI_Send_init(out, 1, committed(&shifted), partner, 0, WORLD, requests + 1);
  for (int round = 0; round < 3; round++) {
    fill(out + OFFSET, LEN, round * ranks + rank);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, statuses);
    CHECK(holds(in, LEN, round * ranks + partner));
  }
  MPI_Request_free(requests);
  MPI_Request_free(requests + 1);
  MPI_Type_free(&shifted);
}

// The repeats are more than the smallest EMX_UNEXPECTED_MAX would hold, if a body that is sent in vain stayed behind.
static void matched_receives_into_gaps(void) {
  static unsigned char out[LARGEST], in[2 * LARGEST];
  for (int round = 0; round < N_SIZES + 200; round++) {
    int len = round < N_SIZES ? SIZES[round] : 200001;
    if (leads) {
      MPI_Send(fill(out, len, round), len, MPI_BYTE, partner, 0, WORLD);
      continue;
    }
    MPI_Datatype even_bytes;
    MPI_Message message;
    MPI_Type_vector(len, 1, 2, MPI_BYTE, &even_bytes);
    MPI_Mprobe(partner, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(memset(in, '-', 2 * len), 1, committed(&even_bytes), &message, MPI_STATUS_IGNORE);
    MPI_Type_free(&even_bytes);
    for (int at = 0; at < len; at++) CHECK(in[2 * at] == pattern_at(round, at) && in[2 * at + 1] == '-');
  }
}

static void all_to_all_of_subarrays(void) {
  enum { RANKS_MAX = 4, ROW_MAX = 100000 };
  static char out[RANKS_MAX * ROW_MAX], in[RANKS_MAX * ROW_MAX];
  CHECK(ranks <= RANKS_MAX);
  for (int row = 10; row <= ROW_MAX; row *= 100) {
    MPI_Datatype rows[RANKS_MAX], bytes[RANKS_MAX];
    int ones[RANKS_MAX], zeros[RANKS_MAX], lens[RANKS_MAX], places[RANKS_MAX];
    for (int other = 0; other < ranks; other++) {
      fill(out + other * row, row, rank * ranks + other);
      MPI_Type_create_subarray(2, (int[]){ranks, row}, (int[]){1, row}, (int[]){other, 0}, MPI_ORDER_C, MPI_BYTE, rows + other);
      committed(rows + other);
      ones[other] = 1, zeros[other] = 0, lens[other] = row, places[other] = other * row, bytes[other] = MPI_BYTE;
    }
    MPI_Alltoallw(out, ones, zeros, rows, in, lens, places, bytes, WORLD);
    for (int other = 0; other < ranks; other++) {
      CHECK(holds(in + other * row, row, other * ranks + rank));
      MPI_Type_free(rows + other);
    }
  }
}

// Bytes that would show go first, through the same buffers. Each message is there before its receive.
static void long_doubles_keep_their_padding(void) {
  enum { COUNT = 20000 };
  static long double out[2 * COUNT], in[2 * COUNT];
  for (int round = 0; round < 8; round++) {
    int count = round < 4 ? 10 : COUNT, dirties = round % 2 == 0;
    MPI_Datatype type;
    MPI_Type_vector(count, dirties ? sizeof *out : 1, dirties ? 2 * sizeof *out : 2, dirties ? MPI_BYTE : MPI_LONG_DOUBLE, &type);
    memset(out, dirties ? 0xff : 0, sizeof out);
    memset(in, 0, sizeof in);
    if (leads) {
      MPI_Send(out, 1, committed(&type), partner, 0, WORLD);
    } else {
      MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
      MPI_Recv(in, 1, committed(&type), partner, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(dirties || !memcmp(in, out, sizeof in));
    }
    MPI_Type_free(&type);
    MPI_Barrier(WORLD);
  }
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  persistent_sends_from_an_offset();
  matched_receives_into_gaps();
  all_to_all_of_subarrays();
  long_doubles_keep_their_padding();
  return finish();
}
