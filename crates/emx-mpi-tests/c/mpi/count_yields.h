// Counts each thread's yields.
#pragma once
#include <sys/syscall.h>
#include <unistd.h>

static __thread int yields;

// This stands in for libc's in every library of the process.
int sched_yield(void) {
  yields++;
  return syscall(SYS_sched_yield);
}
