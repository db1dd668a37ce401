// Drives the provider through libfabric, with all endpoints in one process.
#pragma once
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../pattern.h"

#define EQUAL(got, wanted) equal((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
// Posts an operation, making progress for as long as it is told to try again.
#define POST(call)                                     \
  do {                                                 \
    ssize_t posted;                                    \
    while ((posted = (call)) == -FI_EAGAIN) progress(); \
    equal(posted, 0, #call, __FILE__, __LINE__);       \
  } while (0)
// Defines a case, which the command line can name.
#define CASE(name)                                                             \
  static void name(void);                                                      \
  __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
  static void name(void)

#define CONTEXT(n) ((void *)(uintptr_t)(n))
#define ANY FI_ADDR_UNSPEC
enum { API = FI_VERSION(1, 17) };

// How to open a node. Zero is the usual in every field.
struct options {
  uint64_t caps, send_flags, bind_flags;
  enum fi_cq_format format;
  // Objects to use in place of new ones, or besides.
  struct fid_ep *ep;
  struct fid_av *av;
  struct fid_cq *cq, *send_cq;
  struct fid_cntr *sends, *receives, *reads, *writes, *remote_reads, *remote_writes;
};

struct node {
  struct fid_ep *ep;
  struct fid_cq *cq;
  struct fid_av *av;
  char name[48];
};

extern struct fid_fabric *fabric;
extern struct fid_domain *domain;
// In each case these are open, and each has a at index 0 of its address vector and b at index 1.
extern struct node a, b;
enum { A, B };

void add_case(const char *name, void (*run)(void));
void equal(long long got, long long wanted, const char *what, const char *file, int line);
struct fi_info *usual_hints(void);
struct fid_cq *open_cq(enum fi_cq_format format);
struct fid_cntr *open_counter(void);
struct node open_node(struct options options);
void close_node(struct node *node);
// Registers memory that peers may read and write.
struct fid_mr *expose(void *start, size_t len, uint64_t key);
// Puts `peer` in the address vector of `node`.
fi_addr_t introduce(struct node *node, const struct node *peer);
// Makes progress on a and b, and takes no entry.
void progress(void);
// The next entry, which must be a success, or an error, with this context.
struct fi_cq_tagged_entry success(struct node *node, void *context);
struct fi_cq_err_entry failure(struct node *node, void *context, int error);
// Checks that no entry comes for a while.
void quiet(struct node *node);
