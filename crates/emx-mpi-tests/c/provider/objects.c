// What is offered, address vectors, and the beginning and end of an endpoint.
#include <malloc.h>
#include <rdma/fi_collective.h>
#include <signal.h>
#include <sys/wait.h>

#include "harness.h"

static char in[64];

#define REFUSED(change)                                              \
  do {                                                               \
    struct fi_info *hints = usual_hints(), *info;                    \
    hints->change;                                                   \
    EQUAL(fi_getinfo(API, NULL, NULL, 0, hints, &info), -FI_ENODATA); \
    fi_freeinfo(hints);                                              \
  } while (0)

CASE(only_what_works_is_offered) {
  struct fi_info *info;
  OK(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &info));
  CHECK(!info->next && !strcmp(info->fabric_attr->prov_name, "emx") && info->ep_attr->type == FI_EP_RDM);
  EQUAL(info->caps, FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
                        FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE |
                        FI_LOCAL_COMM | FI_REMOTE_COMM | FI_REMOTE_CQ_DATA);
  CHECK(info->mode == 0 && info->domain_attr->mr_mode == 0 && info->tx_attr->op_flags == FI_INJECT_COMPLETE);
  CHECK(strstr(fi_tostr(info, FI_TYPE_INFO), "name: emx"));
  // An answer is good as a question.
  struct fi_info *again;
  OK(fi_getinfo(fi_version(), NULL, NULL, 0, info, &again));
  fi_freeinfo(again);
  fi_freeinfo(info);

  REFUSED(caps |= FI_FENCE);
  REFUSED(caps |= FI_COLLECTIVE);
  REFUSED(domain_attr->mr_mode = FI_MR_BASIC);
  REFUSED(tx_attr->rma_iov_limit = 2);
  REFUSED(caps |= FI_HMEM);
  REFUSED(ep_attr->type = FI_EP_MSG);
  REFUSED(ep_attr->type = FI_EP_DGRAM);
  REFUSED(ep_attr->tx_ctx_cnt = 2);
  REFUSED(addr_format = FI_SOCKADDR_IN);
  REFUSED(tx_attr->inject_size = 1 << 20);
  REFUSED(tx_attr->msg_order = FI_ORDER_RMA_WAW);
  REFUSED(rx_attr->comp_order = FI_ORDER_STRICT);
  REFUSED(domain_attr->data_progress = FI_PROGRESS_AUTO);
  REFUSED(domain_attr->name = strdup("other"));
}

CASE(what_is_not_offered_says_so) {
  struct fid_cq *cq;
  struct fid_av *av;
  EQUAL(fi_barrier(a.ep, B, NULL), -FI_ENOSYS);
  EQUAL(fi_connect(a.ep, b.name, NULL, 0), -FI_ENOSYS);
  EQUAL(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND}, &cq, NULL), -FI_ENOSYS);
  EQUAL(fi_av_open(domain, &(struct fi_av_attr){.name = "shared"}, &av, NULL), -FI_ENOSYS);
}

static int open_bare(struct fid_ep **ep) {
  struct fi_info *info;
  OK(fi_getinfo(API, NULL, NULL, 0, NULL, &info));
  int result = fi_endpoint(domain, info, ep, NULL);
  fi_freeinfo(info);
  return result;
}

CASE(an_endpoint_works_only_once_it_is_bound_and_enabled) {
  struct fid_ep *ep;
  OK(open_bare(&ep));
  size_t len = 0;
  EQUAL(fi_getname(&ep->fid, NULL, &len), -FI_ETOOSMALL);
  EQUAL(len, 48);
  EQUAL(fi_enable(ep), -FI_ENOAV);
  OK(fi_ep_bind(ep, &a.av->fid, 0));
  EQUAL(fi_ep_bind(ep, &b.av->fid, 0), -FI_EINVAL);
  EQUAL(fi_ep_bind(ep, &domain->fid, 0), -FI_EINVAL);
  EQUAL(fi_enable(ep), -FI_ENOCQ);
  EQUAL(fi_tinject(ep, "m", 1, B, 1), -FI_EOPBADSTATE);
  EQUAL(fi_trecv(ep, in, 1, NULL, ANY, 1, 0, NULL), -FI_EOPBADSTATE);
  OK(fi_ep_bind(ep, &a.cq->fid, FI_SEND | FI_RECV));
  OK(fi_enable(ep));
  EQUAL(fi_ep_bind(ep, &b.cq->fid, FI_SEND), -FI_EOPBADSTATE);
  OK(fi_close(&ep->fid));
}

CASE(a_bad_setting_fails_the_endpoint) {
  struct fid_ep *ep;
  setenv("EMX_WAIT", "forever", 1);
  EQUAL(open_bare(&ep), -FI_EINVAL);
}

CASE(a_setting_has_a_second_name_as_a_parameter) {
  struct fid_ep *ep;
  setenv("FI_EMX_WAIT", "forever", 1);
  EQUAL(open_bare(&ep), -FI_EINVAL);
  setenv("EMX_WAIT", "sleep", 1);
  OK(open_bare(&ep));
  OK(fi_close(&ep->fid));
}

CASE(early_sends_waive_the_default_strength_only) {
  setenv("FI_EMX_EARLY_SENDS", "on", 1);
  struct node c = open_node((struct options){.send_flags = FI_MATCH_COMPLETE});
  fi_addr_t to = introduce(&c, &b);
  POST(fi_tsend(c.ep, "m", 1, NULL, to, 1, CONTEXT(1)));
  success(&c, CONTEXT(1));
  POST(fi_tsendmsg(c.ep, &(struct fi_msg_tagged){.addr = to, .tag = 2, .context = CONTEXT(2)}, FI_MATCH_COMPLETE));
  quiet(&c);
  OK(fi_trecv(b.ep, in, 1, NULL, ANY, 2, 0, NULL));
  success(&c, CONTEXT(2));
  close_node(&c);
}

CASE(a_damaged_address_is_refused_and_the_others_go_in) {
  char names[3][48], text[64];
  fi_addr_t addrs[3];
  int errors[3];
  for (int i = 0; i < 3; i++) memcpy(names[i], i ? b.name : a.name, 48);
  names[1][5] ^= 1;
  EQUAL(fi_av_insert(a.av, names, 3, addrs, FI_SYNC_ERR, errors), 2);
  CHECK(addrs[0] == A && addrs[1] == FI_ADDR_NOTAVAIL && addrs[2] == B && !errors[0] && errors[1] == FI_EINVAL);
  EQUAL(fi_av_insert(a.av, names, 1, NULL, 0, NULL), 1);
  size_t len = sizeof text;
  CHECK(!strncmp(fi_av_straddr(a.av, b.name, text, &len), "emx://", 6) && len == strlen(text) + 1);
}

CASE(a_removed_index_is_used_again_for_another_peer) {
  struct node c = open_node((struct options){0});
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  OK(fi_av_remove(a.av, &(fi_addr_t){B}, 1, 0));
  EQUAL(fi_av_remove(a.av, &(fi_addr_t){B}, 1, 0), -FI_EINVAL);
  EQUAL(fi_tinject(a.ep, "m", 1, B, 1), -FI_EINVAL);
  EQUAL(introduce(&a, &c), B);
  OK(fi_av_lookup(a.av, B, in, &(size_t){sizeof in}));
  CHECK(!memcmp(in, c.name, sizeof c.name));
  OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  success(&c, CONTEXT(2));
  close_node(&c);
}

// a sends to `node`, which it knows as `to`, and gets an answer.
static void converse(struct node *node, fi_addr_t to, fi_addr_t back) {
  OK(fi_trecv(node->ep, in, 1, NULL, ANY, 1, 0, CONTEXT(1)));
  POST(fi_tinject(a.ep, "m", 1, to, 1));
  success(node, CONTEXT(1));
  OK(fi_trecv(a.ep, in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  POST(fi_tinject(node->ep, "m", 1, back, 1));
  success(&a, CONTEXT(2));
}

CASE(a_removed_peer_may_go_on_sending_and_come_back) {
  converse(&b, B, A);
  POST(fi_tinject(b.ep, "1", 1, A, 2));
  quiet(&a);
  OK(fi_av_remove(a.av, &(fi_addr_t){B}, 1, 0));
  POST(fi_tinject(b.ep, "2", 1, A, 2));
  for (char sent = '1'; sent <= '2'; sent++) {
    OK(fi_trecv(a.ep, in, 1, NULL, ANY, 2, 0, CONTEXT(3)));
    success(&a, CONTEXT(3));
    EQUAL(in[0], sent);
  }
  converse(&b, introduce(&a, &b), A);
}

static size_t heap_in_use(void) { return mallinfo2().uordblks; }

CASE(a_removed_peer_is_freed_once_it_is_gone) {
  enum { CLIENTS = 24 };
  for (int i = 0; i < CLIENTS; i++) {
    struct node c = open_node((struct options){0});
    converse(&c, introduce(&a, &c), introduce(&c, &a));
    close_node(&c);
  }
  quiet(&a);
  size_t before = heap_in_use();
  for (fi_addr_t addr = B + 1; addr <= B + CLIENTS; addr++) OK(fi_av_remove(a.av, &addr, 1, 0));
  for (int waits = 0; heap_in_use() + CLIENTS * 512 > before; waits++) {
    CHECK(waits < 1000);
    quiet(&a);
  }
}

CASE(an_inject_that_is_lost_leaves_an_error_entry) {
  setenv("EMX_PEER_TIMEOUT", "0.3", 1);
  setenv("EMX_LINKS", "udp", 1);
  for (int blocks = 0; blocks < 2; blocks++) {
    struct node c = open_node((struct options){0});
    int names[2];
    OK(pipe(names));
    pid_t child = fork();
    if (child == 0) {
      struct node d = open_node((struct options){0});
      EQUAL(write(names[1], d.name, sizeof d.name), sizeof d.name);
      pause();
    }
    struct node d;
    EQUAL(read(names[0], d.name, sizeof d.name), sizeof d.name);
    fi_addr_t to = introduce(&c, &d);
    struct fi_msg_tagged greeting = {.addr = to, .context = CONTEXT(1)};
    POST(fi_tsendmsg(c.ep, &greeting, FI_DELIVERY_COMPLETE));
    success(&c, CONTEXT(1));
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, NULL, WUNTRACED), child);
    OK(fi_tinject(c.ep, "m", 1, to, 1));
    OK(kill(child, SIGKILL));
    EQUAL(waitpid(child, NULL, 0), child);
    if (blocks) EQUAL(fi_cq_sread(c.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1), -FI_EAVAIL);
    EQUAL(failure(&c, NULL, FI_EHOSTUNREACH).flags, FI_SEND);
    close_node(&c);
  }
}

CASE(sends_of_a_program_that_is_no_mpi_keep_their_strength) {
  struct node c = open_node((struct options){.send_flags = FI_MATCH_COMPLETE});
  POST(fi_tsend(c.ep, "m", 1, NULL, introduce(&c, &b), 1, CONTEXT(1)));
  quiet(&c);
  OK(fi_trecv(b.ep, in, 1, NULL, ANY, 1, 0, NULL));
  success(&c, CONTEXT(1));
  close_node(&c);
}

CASE(an_error_entry_has_its_source_from_version_1_20_on) {
  if (fi_version() < FI_VERSION(1, 20)) return;
  struct fid_domain *usual = domain;
  struct fid_fabric *newer;
  struct fi_info *hints = usual_hints(), *info;
  OK(fi_getinfo(FI_VERSION(1, 20), NULL, NULL, 0, hints, &info));
  OK(fi_fabric(info->fabric_attr, &newer, NULL));
  OK(fi_domain(newer, info, &domain, NULL));
  struct node c = open_node((struct options){0});
  introduce(&c, &a);
  fi_addr_t from = introduce(&c, &b), to = introduce(&b, &c);
  OK(fi_trecv(c.ep, in, 1, NULL, ANY, 1, 0, NULL));
  POST(fi_tinject(b.ep, "long", 4, to, 1));
  union {
    struct fi_cq_err_entry entry;
    uint64_t words[11];
  } got = {0};
  while (fi_cq_read(c.cq, NULL, 0), fi_cq_readerr(c.cq, &got.entry, 0) != 1) progress();
  CHECK(got.entry.err == FI_ETRUNC && got.words[10] == from);
  close_node(&c);
  OK(fi_close(&domain->fid));
  OK(fi_close(&newer->fid));
  domain = usual;
}

CASE(an_unreachable_peer_fails_sends_and_probes_with_a_reason) {
  setenv("EMX_PEER_TIMEOUT", "1", 1);
  struct node c = open_node((struct options){.send_flags = FI_DELIVERY_COMPLETE});
  fi_addr_t gone = introduce(&c, &b);
  close_node(&b);
  POST(fi_tsend(c.ep, "m", 1, NULL, gone, 1, CONTEXT(1)));
  struct fi_cq_err_entry error = failure(&c, CONTEXT(1), FI_EHOSTUNREACH);
  CHECK(strlen(fi_cq_strerror(c.cq, error.prov_errno, error.err_data, in, 8)) > 20 && strlen(in) == 7);
  EQUAL(fi_tinject(c.ep, "m", 1, gone, 1), -FI_EHOSTUNREACH);
  do {
    OK(fi_trecvmsg(c.ep, &(struct fi_msg_tagged){.addr = gone, .context = CONTEXT(2)}, FI_PEEK));
    EQUAL(fi_cq_readerr(c.cq, &error, 0), 1);
  } while (error.err == FI_ENOMSG);
  EQUAL(error.err, FI_EHOSTUNREACH);
  close_node(&c);
}

CASE(a_receive_stays_posted_when_its_source_closes) {
  OK(fi_trecv(b.ep, in, 1, NULL, A, 1, 0, CONTEXT(1)));
  POST(fi_tinject(a.ep, "m", 1, B, 2));
  close_node(&a);
  OK(fi_trecv(b.ep, in, 1, NULL, A, 2, 0, CONTEXT(2)));
  success(&b, CONTEXT(2));
  OK(fi_trecv(b.ep, in, 1, NULL, A, 3, 0, CONTEXT(3)));
  quiet(&b);
  for (int context = 1; context <= 3; context += 2) {
    OK(fi_cancel(&b.ep->fid, CONTEXT(context)));
    failure(&b, CONTEXT(context), FI_ECANCELED);
  }
}

// The child's exit must deliver what its own endpoint was given, and leave its parent's alone.
CASE(an_exit_closes_the_endpoints_of_that_process_only) {
  enum { N = 3000 };
  POST(fi_tinject(a.ep, "m", 1, B, 1));
  pid_t child = fork();
  if (child == 0) {
    struct node c = open_node((struct options){0});
    fi_addr_t to = introduce(&c, &b);
    for (int i = 0; i < N; i++)
      while (fi_tinject(c.ep, &i, sizeof i, to, 2) == -FI_EAGAIN) fi_cq_read(c.cq, NULL, 0);
    OK(fi_close(&a.ep->fid));
    exit(0);
  }
  int status, got;
  EQUAL(waitpid(child, &status, 0), child);
  OK(status);
  for (int i = 0; i < N; i++) {
    OK(fi_trecv(b.ep, &got, sizeof got, NULL, ANY, 2, 0, CONTEXT(2)));
    success(&b, CONTEXT(2));
    EQUAL(got, i);
  }
  OK(fi_trecv(a.ep, in, 1, NULL, B, 1, 0, CONTEXT(2)));
  POST(fi_tinject(b.ep, "m", 1, A, 1));
  success(&a, CONTEXT(2));
}
