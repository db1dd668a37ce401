/* The extensions to the MX interface, as emx provides them.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef MX_EXTENSIONS_H
#define MX_EXTENSIONS_H

#include "myriexpress.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As mx_connect, but as a request. The address is the source in its status. */
mx_return_t mx_iconnect(mx_endpoint_t endpoint, uint64_t nic_id, uint32_t endpoint_id, uint32_t key,
                        uint64_t match_info, void *context, mx_request_t *request);

/* Fails the pending sends to this peer, and the receives that its messages have matched. */
mx_return_t mx_disconnect(mx_endpoint_t endpoint, mx_endpoint_addr_t addr);

/* Each peer has one pointer for the caller's use, at first NULL. */
mx_return_t mx_set_endpoint_addr_context(mx_endpoint_addr_t addr, void *context);
mx_return_t mx_get_endpoint_addr_context(mx_endpoint_addr_t addr, void **context);

/* The session differs each time that an endpoint is opened. */
mx_return_t mx_decompose_endpoint_addr2(mx_endpoint_addr_t addr, uint64_t *nic_id, uint32_t *endpoint_id,
                                        uint32_t *session);

typedef enum mx_unexp_handler_action {
  MX_RECV_CONTINUE = 0, /* match the message again, perhaps with a receive that the handler posted */
  MX_RECV_FINISHED = 1  /* discard it */
} mx_unexp_handler_action_t;

/* Called for each message that matches no receive, one at a time, from within a call that makes
 * progress. `data` is the whole message or NULL, and lasts until the handler returns. A handler
 * may post requests, but must not wait for a receive, and cannot close the endpoint. */
typedef mx_unexp_handler_action_t (*mx_unexp_handler_t)(void *context, mx_endpoint_addr_t source, uint64_t match_info,
                                                        uint32_t length, void *data);

/* NULL removes the handler. */
mx_return_t mx_register_unexp_handler(mx_endpoint_t endpoint, mx_unexp_handler_t handler, void *context);

/* Lets a request go on with nothing reported, and sets its handle to NULL. */
mx_return_t mx_forget(mx_endpoint_t endpoint, mx_request_t *request);

mx_return_t mx_progress(mx_endpoint_t endpoint);

/* How long a send or a connect goes on trying while its peer is silent. With a NULL request, it
 * is the default for the endpoint. A receive never times out. */
mx_return_t mx_set_request_timeout(mx_endpoint_t endpoint, mx_request_t request, uint32_t timeout);

#ifdef __cplusplus
}
#endif

#endif
