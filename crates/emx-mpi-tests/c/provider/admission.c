// A listener on service 7000, or with a node's name a caller that looks it up. Each prints a line when it has succeeded.

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  const char *node = argc > 1 ? argv[1] : NULL;
  struct fi_info *info;
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_ep *ep;
  struct fid_av *av;
  fi_addr_t addr;
  if (fi_getinfo(FI_VERSION(1, 9), node, "7000", node ? 0 : FI_SOURCE, NULL, &info) ||
      fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
      fi_endpoint(domain, info, &ep, NULL) || fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL))
    return 2;
  if (node && fi_av_insert(av, info->dest_addr, 1, &addr, 0, NULL) != 1) return 1;
  puts(node ? "found" : "listening");
  fflush(stdout);
  if (!node) pause();
  return 0;
}
