// A library for LD_PRELOAD that gives a process Linux's default net.core.rmem_max and wmem_max.
// A network namespace cannot have limits of its own, and this machine's may have been raised.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/socket.h>

enum { DEFAULT_LIMIT = 212992 };

int setsockopt(int fd, int level, int option, const void *value, socklen_t size) {
  __typeof__(setsockopt) *next = dlsym(RTLD_NEXT, "setsockopt");
  int sizes_a_buffer = level == SOL_SOCKET && (option == SO_SNDBUF || option == SO_RCVBUF);
  unsigned bytes; // The kernel too compares it without a sign.
  if (!sizes_a_buffer || !value || size < sizeof bytes) return next(fd, level, option, value, size);
  memcpy(&bytes, value, sizeof bytes);
  if (bytes > DEFAULT_LIMIT) bytes = DEFAULT_LIMIT;
  return next(fd, level, option, &bytes, sizeof bytes);
}
