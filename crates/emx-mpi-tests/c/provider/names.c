// Node and service names.
#include "harness.h"

static struct fi_info *ask(const char *node, const char *service, uint64_t flags) {
  struct fi_info *info = NULL;
  int result = fi_getinfo(API, node, service, flags, NULL, &info);
  CHECK(!result || result == -FI_ENODATA);
  return info;
}

// Another run of these tests on this host may hold any service, so this tries until two in a row are free.
static void listen_on_two(struct node listeners[2], char service[8]) {
  for (int number = 20000 + getpid() % 4000 * 2;; number += 2) {
    int opened = 0;
    for (struct fid_ep *ep; opened < 2; opened++) {
      sprintf(service, "%hu", (unsigned short)(number + 1 - opened));
      struct fi_info *info = ask(NULL, service, FI_SOURCE);
      int result = fi_endpoint(domain, info, &ep, NULL);
      fi_freeinfo(info);
      if (result == -FI_EADDRINUSE) break;
      OK(result);
      listeners[1 - opened] = open_node((struct options){.ep = ep});
    }
    if (opened == 2) return;
    if (opened) close_node(listeners + 1);
  }
}

static void names(fi_addr_t addr, const struct node *node) {
  char name[48];
  OK(fi_av_lookup(a.av, addr, name, &(size_t){sizeof name}));
  CHECK(!memcmp(name, node->name, sizeof name));
}

CASE(a_node_and_a_service_lead_to_the_endpoint_that_listens_there) {
  struct node listeners[2];
  char service[8], in;
  listen_on_two(listeners, service);
  struct fi_info *info = ask("127.0.0.1", service, FI_NUMERICHOST);
  fi_addr_t addr, addrs[2];
  EQUAL(fi_av_insert(a.av, info->dest_addr, 1, &addr, 0, NULL), 1);
  fi_freeinfo(info);
  OK(fi_trecv(listeners[0].ep, &in, 1, NULL, ANY, 1, 0, CONTEXT(2)));
  POST(fi_tinject(a.ep, "m", 1, addr, 1));
  success(listeners, CONTEXT(2));

  EQUAL(fi_av_insertsvc(a.av, "localhost", service, addrs, 0, NULL), 1);
  EQUAL(addrs[0], addr);
  EQUAL(fi_av_insertsym(a.av, "127.0.0.1", 1, service, 2, addrs, 0, NULL), 2);
  for (int i = 0; i < 2; i++) names(addrs[i], listeners + i);

  info = ask("localhost", service, FI_SOURCE);
  EQUAL(fi_endpoint(domain, info, &(struct fid_ep *){0}, NULL), -FI_EADDRINUSE);
  fi_freeinfo(info);
  for (int i = 0; i < 2; i++) close_node(listeners + i);
}

CASE(a_service_that_nobody_listens_on_fails_its_insertion) {
  struct node listeners[2];
  char service[8];
  listen_on_two(listeners, service);
  close_node(listeners);
  setenv("EMX_PEER_TIMEOUT", "0.5", 1);
  fi_addr_t addr;
  int error;
  EQUAL(fi_av_insertsvc(a.av, "127.0.0.1", service, &addr, FI_SYNC_ERR, &error), 0);
  CHECK(addr == FI_ADDR_NOTAVAIL && error == FI_EADDRNOTAVAIL);
  close_node(listeners + 1);
}

CASE(a_name_that_cannot_be_one_is_refused) {
  char text[300] = "";
  CHECK(!ask("localhost", NULL, 0) && !ask("localhost", "65536", 0) && !ask("localhost", "no-such-service", 0));
  CHECK(!ask("local host", "7", 0) && !ask("localhost", "7", FI_NUMERICHOST));
  CHECK(!ask(memset(text, 'x', 254), "7", 0));
  EQUAL(fi_av_insertsvc(a.av, "localhost", "-1", NULL, 0, NULL), -FI_EINVAL);
  struct fi_info *info = ask("localhost", "7", 0);
  CHECK(!strcmp(fi_av_straddr(a.av, info->dest_addr, text, &(size_t){sizeof text}), "emx://localhost/7"));
  fi_freeinfo(info);
}
