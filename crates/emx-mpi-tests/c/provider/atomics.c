// Atomics. The core tests its arithmetic; these cases test that each call reaches it as it was meant.
#include <pthread.h>
#include <rdma/fi_atomic.h>

#include "harness.h"

enum { KEY = 5, LIMIT = 512 };

static void done(uint64_t direction) { EQUAL(success(&a, CONTEXT(1)).flags, FI_ATOMIC | direction); }

CASE(the_queries_agree_with_each_other_and_with_the_calls) {
  static char window[LIMIT], operands[2 * LIMIT], results[2 * LIMIT];
  struct fid_mr *mr = expose(window, LIMIT, KEY);
  size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8};
  uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
  int offered = 0;
  for (int type = 0; type < 20; type++)
    for (int op = 0; op < 21; op++)
      for (int family = 0; family < 3; family++) {
        size_t count = 0;
        struct fi_atomic_attr attr;
        int valid = (family == 0 ? fi_atomicvalid : family == 1 ? fi_fetch_atomicvalid : fi_compare_atomicvalid)(
            a.ep, type, op, &count);
        EQUAL(fi_query_atomic(domain, type, op, &attr, families[family]), valid);
        if (valid) EQUAL(valid, -FI_EOPNOTSUPP);
        else CHECK(attr.size == sizes[type] && attr.count == count && count * attr.size == LIMIT);
        for (size_t n = count; n <= count + 1; n++) {
          ssize_t posted =
              family == 0   ? fi_atomic(a.ep, operands, n, NULL, B, 0, KEY, type, op, CONTEXT(1))
              : family == 1 ? fi_fetch_atomic(a.ep, operands, n, NULL, results, NULL, B, 0, KEY, type, op, CONTEXT(1))
                            : fi_compare_atomic(a.ep, operands, n, NULL, operands, NULL, results, NULL, B, 0, KEY, type,
                                                op, CONTEXT(1));
          EQUAL(posted, valid ? valid : n > count ? -FI_EMSGSIZE : 0);
          if (!posted) done(family ? FI_READ : FI_WRITE);
        }
        offered += !valid;
      }
  // The three families have 11, 12 and 7 ops, of which 3, 3 and 1 are not for the two floating types.
  EQUAL(offered, 10 * (11 + 12 + 7) - 2 * (3 + 3 + 1));
  EQUAL(fi_query_atomic(domain, FI_INT8, FI_SUM, NULL, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC), -FI_EBADFLAGS);
  OK(fi_close(&mr->fid));
}

#define HOLDS(array, ...) CHECK(!memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof array))

CASE(every_form_of_atomic_takes_its_operands_comparands_and_results) {
  int32_t window[4] = {-1, 10, 20, 30}, in[3] = {1, 2, 3}, compare[3], old[3];
  struct fid_mr *mr = expose(window, sizeof window, KEY);
  struct fi_ioc ins[] = {{in, 1}, {in + 1, 2}}, compares[] = {{compare, 3}}, olds[] = {{old, 2}, {old + 2, 1}};
  struct fi_msg_atomic msg = {ins, NULL, 2, B, &(struct fi_rma_ioc){4, 3, KEY}, 1, FI_INT32, FI_SUM, CONTEXT(1), 0};

  POST(fi_inject_atomic(a.ep, in, 3, B, 4, KEY, FI_INT32, FI_SUM));
  POST(fi_atomic(a.ep, in, 3, NULL, B, 4, KEY, FI_INT32, FI_SUM, CONTEXT(1)));
  POST(fi_atomicv(a.ep, ins, NULL, 2, B, 4, KEY, FI_INT32, FI_SUM, CONTEXT(1)));
  POST(fi_atomicmsg(a.ep, &msg, FI_COMPLETION | FI_INJECT));
  for (int i = 0; i < 3; i++) done(FI_WRITE);
  HOLDS(window, -1, 14, 28, 42);

  POST(fi_fetch_atomic(a.ep, in, 3, NULL, old, NULL, B, 4, KEY, FI_INT32, FI_PROD, CONTEXT(1)));
  done(FI_READ);
  HOLDS(old, 14, 28, 42);
  POST(fi_fetch_atomicv(a.ep, ins, NULL, 2, olds, NULL, 2, B, 4, KEY, FI_INT32, FI_ATOMIC_WRITE, CONTEXT(1)));
  done(FI_READ);
  HOLDS(old, 14, 56, 126);
  POST(fi_fetch_atomicmsg(a.ep, &msg, olds, NULL, 2, FI_COMPLETION));
  done(FI_READ);
  HOLDS(old, 1, 2, 3);
  POST(fi_fetch_atomic(a.ep, NULL, 3, NULL, old, NULL, B, 0, KEY, FI_INT32, FI_ATOMIC_READ, CONTEXT(1)));
  done(FI_READ);
  HOLDS(old, -1, 2, 4);

  memcpy(compare, (int32_t[]){2, 5, 5}, sizeof compare);
  POST(fi_compare_atomic(a.ep, in, 3, NULL, compare, NULL, old, NULL, B, 4, KEY, FI_INT32, FI_CSWAP, CONTEXT(1)));
  done(FI_READ);
  HOLDS(window, -1, 1, 4, 6);
  POST(fi_compare_atomicv(a.ep, ins, NULL, 2, compares, NULL, 1, olds, NULL, 2, B, 4, KEY, FI_INT32, FI_CSWAP_LT, CONTEXT(1)));
  done(FI_READ);
  HOLDS(window, -1, 1, 4, 3);
  msg.op = FI_CSWAP_NE;
  POST(fi_compare_atomicmsg(a.ep, &msg, compares, NULL, 1, olds, NULL, 2, FI_COMPLETION));
  done(FI_READ);
  HOLDS(old, 1, 4, 3);
  HOLDS(window, -1, 1, 2, 3);

  EQUAL(fi_compare_atomicmsg(a.ep, &msg, compares, NULL, 1, olds, NULL, 1, 0), -FI_EINVAL);
  EQUAL(fi_compare_atomicmsg(a.ep, &msg, ins, NULL, 1, olds, NULL, 2, 0), -FI_EINVAL);
  POST(fi_atomic(a.ep, in, 3, NULL, B, 8, KEY, FI_INT32, FI_SUM, CONTEXT(1)));
  failure(&a, CONTEXT(1), FI_EFAULT);
  HOLDS(window, -1, 1, 2, 3);
  OK(fi_close(&mr->fid));
}

enum { ADDERS = 3, ADDS = 2000 };
static _Atomic char seen[ADDERS * ADDS];

// A region is on every endpoint of its domain, so each adder reaches it through another one.
static void *add(void *through) {
  struct fid_cntr *reads = open_counter();
  struct node c = open_node((struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .reads = reads});
  fi_addr_t to = introduce(&c, through ? through : &c);
  uint64_t one = 1, old[ADDS];
  for (int i = 0; i < ADDS; i++) OK(fi_fetch_atomic(c.ep, &one, 1, NULL, old + i, NULL, to, 0, KEY, FI_UINT64, FI_SUM, NULL));
  OK(fi_cntr_wait(reads, ADDS, -1));
  for (int i = 0; i < ADDS; i++) CHECK(old[i] < ADDERS * ADDS && !seen[old[i]]++ && (!i || old[i] > old[i - 1]));
  close_node(&c);
  return NULL;
}

CASE(atomics_apply_once_and_in_order_through_any_endpoint) {
  uint64_t sum = 0;
  struct fid_mr *mr = expose(&sum, sizeof sum, KEY);
  pthread_t threads[ADDERS];
  struct node *targets[ADDERS] = {&a, &b, NULL};
  for (int i = 0; i < ADDERS; i++) OK(pthread_create(threads + i, NULL, add, targets[i]));
  for (int i = 0; i < ADDERS; i++) OK(pthread_join(threads[i], NULL));
  OK(fi_close(&mr->fid));
  EQUAL(sum, ADDERS * ADDS);
}
