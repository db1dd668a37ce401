// Bytes that depend on a seed and on their place, so that stale, shifted or swapped data shows.
#pragma once
#include <stddef.h>
#include <stdint.h>

static inline uint64_t mix(uint64_t x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 29) * 0xd6e8feb86659fd93;
  return x ^ x >> 32;
}

static inline unsigned char pattern_at(uint64_t seed, size_t at) { return mix((seed << 32) + at / 8) >> at % 8 * 8; }

static inline void *fill(void *buffer, size_t len, uint64_t seed) {
  for (size_t at = 0; at < len; at++) ((unsigned char *)buffer)[at] = pattern_at(seed, at);
  return buffer;
}

static inline int holds(const void *buffer, size_t len, uint64_t seed) {
  for (size_t at = 0; at < len; at++)
    if (((const unsigned char *)buffer)[at] != pattern_at(seed, at)) return 0;
  return 1;
}

// Each side of a shared-memory line, a frame, a page, the eager limit and a UDP batch.
static const int SIZES[] = {0, 1, 8, 57, 1400, 1501, 4096, 9001, 32768, 32769, 65537, 300007, 2 << 20};
enum { N_SIZES = sizeof SIZES / sizeof *SIZES, LARGEST = 2 << 20 };
