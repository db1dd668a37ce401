// conformance [CASE]: runs a case, or lists them.
#include "harness.h"

#include <sched.h>

struct fid_fabric *fabric;
struct fid_domain *domain;
struct node a, b;

static struct {
  const char *name;
  void (*run)(void);
} cases[128];
static int n_cases;

void add_case(const char *name, void (*run)(void)) {
  CHECK(n_cases < 128);
  cases[n_cases].name = name;
  cases[n_cases++].run = run;
}

void equal(long long got, long long wanted, const char *what, const char *file, int line) {
  if (got == wanted) return;
  fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, got, wanted);
  _exit(1);
}

struct fi_info *usual_hints(void) {
  struct fi_info *hints = fi_allocinfo();
  hints->caps = FI_TAGGED | FI_MSG | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  return hints;
}

struct fid_cq *open_cq(enum fi_cq_format format) {
  struct fid_cq *cq;
  struct fi_cq_attr attr = {.size = 4, .format = format ? format : FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
  OK(fi_cq_open(domain, &attr, &cq, NULL));
  return cq;
}

struct fid_cntr *open_counter(void) {
  struct fid_cntr *counter;
  OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &counter, NULL));
  return counter;
}

struct node open_node(struct options options) {
  struct node node = {.ep = options.ep, .av = options.av, .cq = options.cq ? options.cq : open_cq(options.format)};
  struct fi_info *hints = usual_hints(), *info;
  if (options.caps) hints->caps = options.caps;
  hints->tx_attr->op_flags = options.send_flags;
  OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
  if (!node.ep) OK(fi_endpoint(domain, info, &node.ep, NULL));
  fi_freeinfo(hints);
  fi_freeinfo(info);

  if (!node.av) OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &node.av, NULL));
  OK(fi_ep_bind(node.ep, &node.av->fid, 0));
  OK(fi_ep_bind(node.ep, &(options.send_cq ? options.send_cq : node.cq)->fid, FI_SEND | options.bind_flags));
  OK(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV | options.bind_flags));
  if (options.sends) OK(fi_ep_bind(node.ep, &options.sends->fid, FI_SEND));
  if (options.receives) OK(fi_ep_bind(node.ep, &options.receives->fid, FI_RECV));
  if (options.reads) OK(fi_ep_bind(node.ep, &options.reads->fid, FI_READ));
  if (options.writes) OK(fi_ep_bind(node.ep, &options.writes->fid, FI_WRITE));
  if (options.remote_reads) OK(fi_ep_bind(node.ep, &options.remote_reads->fid, FI_REMOTE_READ));
  if (options.remote_writes) OK(fi_ep_bind(node.ep, &options.remote_writes->fid, FI_REMOTE_WRITE));
  OK(fi_enable(node.ep));
  OK(fi_getname(&node.ep->fid, node.name, &(size_t){sizeof node.name}));
  return node;
}

void close_node(struct node *node) {
  OK(fi_close(&node->ep->fid));
  OK(fi_close(&node->av->fid));
  OK(fi_close(&node->cq->fid));
  node->cq = NULL;
}

struct fid_mr *expose(void *start, size_t len, uint64_t key) {
  struct fid_mr *mr;
  OK(fi_mr_reg(domain, start, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));
  return mr;
}

fi_addr_t introduce(struct node *node, const struct node *peer) {
  fi_addr_t addr;
  EQUAL(fi_av_insert(node->av, peer->name, 1, &addr, 0, NULL), 1);
  return addr;
}

void progress(void) {
  if (a.cq) fi_cq_read(a.cq, NULL, 0);
  if (b.cq) fi_cq_read(b.cq, NULL, 0);
  sched_yield();
}

static ssize_t next(struct node *node, struct fi_cq_tagged_entry *entry) {
  ssize_t read;
  while ((read = fi_cq_read(node->cq, entry, 1)) == -FI_EAGAIN) progress();
  return read;
}

struct fi_cq_tagged_entry success(struct node *node, void *context) {
  struct fi_cq_tagged_entry entry = {0};
  struct fi_cq_err_entry error = {0};
  if (next(node, &entry) != 1) {
    EQUAL(fi_cq_readerr(node->cq, &error, 0), 1);
    OK(error.err);
  }
  EQUAL(entry.op_context, context);
  return entry;
}

struct fi_cq_err_entry failure(struct node *node, void *context, int error) {
  struct {
    struct fi_cq_err_entry entry;
    uint64_t fence; // Later versions of the entry are longer, and callers' variables may not be.
  } got = {.fence = 42};
  EQUAL(next(node, &(struct fi_cq_tagged_entry){0}), -FI_EAVAIL);
  EQUAL(fi_cq_readerr(node->cq, &got.entry, 0), 1);
  EQUAL(got.entry.err, error);
  EQUAL(got.entry.op_context, context);
  EQUAL(got.fence, 42);
  return got.entry;
}

void quiet(struct node *node) {
  for (int i = 0; i < 20; i++) {
    progress();
    EQUAL(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
    usleep(1000);
  }
}

static void run(void (*body)(void)) {
  struct fi_info *hints = usual_hints(), *info;
  OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
  OK(fi_fabric(info->fabric_attr, &fabric, NULL));
  OK(fi_domain(fabric, info, &domain, NULL));
  fi_freeinfo(hints);
  fi_freeinfo(info);
  a = open_node((struct options){0});
  b = open_node((struct options){0});
  EQUAL(introduce(&a, &a), A);
  EQUAL(introduce(&a, &b), B);
  EQUAL(introduce(&b, &a), A);
  EQUAL(introduce(&b, &b), B);
  body();
  if (a.cq) close_node(&a);
  if (b.cq) close_node(&b);
  OK(fi_close(&domain->fid));
  OK(fi_close(&fabric->fid));
  printf("passed on libfabric %d.%d\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

int main(int argc, char **argv) {
  for (int i = 0; i < n_cases; i++) {
    if (argc < 2) puts(cases[i].name);
    else if (!strcmp(argv[1], cases[i].name)) run(cases[i].run);
  }
}
