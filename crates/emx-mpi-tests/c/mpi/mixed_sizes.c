// mixed_sizes COUNT: partners send each other so many messages of mixed sizes, several at a time.
// A sender spoils its buffer the moment that the send completes, and a receiver checks every byte.
#include "check.h"

enum { SLOTS = 8 };

// Spread evenly over the powers of two, up to 1 MiB.
static int size_of(int seed) { return mix(seed) % (2 << mix(~seed) % 20); }

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  int count = atoi(argv[1]), posted[2] = {0, 0}, seeds[2 * SLOTS];
  // Even slots send, and odd ones receive.
  static char buffers[2 * SLOTS][1 << 20];
  MPI_Request requests[2 * SLOTS];
  long received = 0;
  for (int slot = 0; slot < 2 * SLOTS; slot++) requests[slot] = MPI_REQUEST_NULL;

  for (;;) {
    for (int slot = 0; slot < 2 * SLOTS; slot++) {
      int receives = slot % 2;
      if (requests[slot] != MPI_REQUEST_NULL || posted[receives] == count) continue;
      int seed = seeds[slot] = posted[receives]++ * ranks + (receives ? partner : rank), len = size_of(seed);
      if (receives) MPI_Irecv(buffers[slot], sizeof *buffers, MPI_BYTE, partner, 1, WORLD, requests + slot);
      else MPI_Isend(fill(buffers[slot], len, seed), len, MPI_BYTE, partner, 1, WORLD, requests + slot);
    }
    int slot;
    MPI_Status status;
    MPI_Waitany(2 * SLOTS, requests, &slot, &status);
    if (slot == MPI_UNDEFINED) break;
    int len = size_of(seeds[slot]);
    if (slot % 2) {
      CHECK(count_of(&status) == len && holds(buffers[slot], len, seeds[slot]));
      received += len;
    }
    memset(buffers[slot], 0xee, len);
  }
  printf("received %ld\n", received);
  return finish();
}
