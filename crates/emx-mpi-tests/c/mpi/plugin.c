// Built twice: with PLUGIN, a library that uses MPI from start to end; without, a program that loads and unloads the
// library that it is given, and then goes on using memory.
#ifdef PLUGIN
#include "check.h"

int run(void) {
  static char out[LARGEST], in[LARGEST];
  start(MPI_THREAD_SINGLE);
  fill(out, LARGEST, rank);
  MPI_Sendrecv(out, LARGEST, MPI_BYTE, partner, 0, in, LARGEST, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in, LARGEST, partner));
  return finish();
}
#else
#include <dlfcn.h>
#include <stddef.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
  void *plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  if (!plugin || ((int (*)(void))dlsym(plugin, "run"))() || dlclose(plugin)) return 1;
  // Open MPI's libfabric code patches this call to jump into Open MPI.
  return munmap(mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 20);
}
#endif
