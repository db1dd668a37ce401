/* The MX (Myrinet Express) interface, as emx provides it. Link with -lmyriexpress.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Any thread may make any call. Timeouts are in milliseconds. Every error goes to an error
 * handler first, and the default one ends the process.
 */

#ifndef MYRIEXPRESS_H
#define MYRIEXPRESS_H

#include <inttypes.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MX_API 0x301

#define MX_ANY_NIC 0xffffffffU
#define MX_ANY_ENDPOINT 0xffffffffU
#define MX_INFINITE 0
#define MX_MATCH_MASK_NONE (~(uint64_t)0)
#define MX_MAX_SEGMENTS 256
#define MX_MAX_HOSTNAME_LEN 80
#define MX_MAX_STR_LEN 128
#define MX_SIZEOF_ADDR 16
#define MX_CONTEXT_ID_BITS_MAX 16

#define MX_HAS_ICONNECT_V2 1
#define MX_HAS_NET_TYPE 1

/* The upper and lower halves of a 64-bit number. */
#define MX_U32(x) ((uint32_t)((uint64_t)(x) >> 32))
#define MX_L32(x) ((uint32_t)(x))

/* ---- Codes ---- */

/* What a call returns. */
typedef enum mx_return_code {
  MX_SUCCESS = 0,
  MX_BAD_BAD_BAD = 1,
  MX_FAILURE = 2,
  MX_ALREADY_INITIALIZED = 3,
  MX_NOT_INITIALIZED = 4,
  MX_NO_DEV = 5,
  MX_NO_DRIVER = 6,
  MX_NO_PERM = 7,
  MX_BOARD_UNKNOWN = 8,
  MX_BAD_ENDPOINT = 9,
  MX_BAD_SEG_LIST = 10,
  MX_BAD_SEG_MEM = 11,
  MX_BAD_SEG_CNT = 12,
  MX_BAD_REQUEST = 13,
  MX_BAD_MATCH_MASK = 14,
  MX_NO_RESOURCES = 15,
  MX_BAD_ADDR_LIST = 16,
  MX_BAD_ADDR_COUNT = 17,
  MX_BAD_ROOT = 18,
  MX_NOT_COMPLETED = 19,
  MX_BUSY = 20,
  MX_BAD_INFO_KEY = 21,
  MX_BAD_INFO_VAL = 22,
  MX_BAD_NIC = 23,
  MX_BAD_PARAM_LIST = 24,
  MX_BAD_PARAM_NAME = 25,
  MX_BAD_PARAM_VAL = 26,
  MX_BAD_HOSTNAME_ARGS = 27,
  MX_HOST_NOT_FOUND = 28,
  MX_REQUEST_PENDING = 29,
  MX_TIMEOUT = 30,
  MX_NO_MATCH = 31,
  MX_BAD_ENDPOINT_ID = 32,
  MX_CONNECTION_FAILED = 33,
  MX_BAD_CONNECTION_KEY = 34,
  MX_BAD_INFO_LENGTH = 35,
  MX_NIC_NOT_FOUND = 36,
  MX_BAD_KERNEL_VERSION = 37,
  MX_BAD_LIB_VERSION = 38,
  MX_NIC_DEAD = 39,
  MX_CANCEL_NOT_SUPPORTED = 40,
  MX_CLOSE_IN_HANDLER = 41,
  MX_BAD_MATCHING_FOR_CONTEXT_ID_MASK = 42,
  MX_NOT_SUPPORTED_WITH_CONTEXT_ID = 43
} mx_return_t;

/* How a request ended. */
typedef enum mx_status_code {
  MX_STATUS_SUCCESS = 0,
  MX_STATUS_PENDING = 1,
  MX_STATUS_BUFFERED = 2,
  MX_STATUS_REJECTED = 3,
  MX_STATUS_TIMEOUT = 4,
  MX_STATUS_TRUNCATED = 5,
  MX_STATUS_CANCELLED = 6,
  MX_STATUS_ENDPOINT_UNKNOWN = 7,
  MX_STATUS_ENDPOINT_CLOSED = 8,
  MX_STATUS_ENDPOINT_UNREACHABLE = 9,
  MX_STATUS_BAD_SESSION = 10,
  MX_STATUS_BAD_KEY = 11,
  MX_STATUS_BAD_ENDPOINT = 12,
  MX_STATUS_BAD_RDMAWIN = 13,
  MX_STATUS_ABORTED = 14,
  MX_STATUS_EVENTQ_FULL = 15,
  MX_STATUS_NO_RESOURCES = 16
} mx_status_code_t;

/* Never NULL, whatever the number. */
const char *mx_strerror(mx_return_t code);
const char *mx_strstatus(mx_status_code_t code);

/* ---- The library ---- */

mx_return_t mx__init_api(int api);
#define mx_init() mx__init_api(MX_API)

/* Endpoints that are open stay so. It always succeeds. */
mx_return_t mx_finalize(void);

/* What a handler returns is what the failed call returns. It also hears of each failed request,
 * truncation included, when that is collected, and MX_SUCCESS then makes the status a success.
 * It hears of a forgotten request in a later test, wait, probe, mx_progress or close. */
typedef mx_return_t (*mx_error_handler_t)(char *message, mx_return_t code);

extern const mx_error_handler_t MX_ERRORS_ARE_FATAL;
extern const mx_error_handler_t MX_ERRORS_RETURN;

/* Returns the handler before. NULL restores the default. It may be called before mx_init. */
mx_error_handler_t mx_set_error_handler(mx_error_handler_t handler);

/* ---- Boards and host names ----
 *
 * A board is a network interface. Its NIC id is its MAC address, and its name is "host:board". */

mx_return_t mx_board_number_to_nic_id(uint32_t board, uint64_t *nic_id);
mx_return_t mx_nic_id_to_board_number(uint64_t nic_id, uint32_t *board);
mx_return_t mx_hostname_to_nic_id(char *name, uint64_t *nic_id);
/* `name` has room for MX_MAX_HOSTNAME_LEN bytes. */
mx_return_t mx_nic_id_to_hostname(uint64_t nic_id, char *name);

/* ---- Endpoints ---- */

typedef struct mx_endpoint *mx_endpoint_t;

typedef enum mx_param_key {
  MX_PARAM_ERROR_HANDLER = 0,   /* for this endpoint alone */
  MX_PARAM_UNEXP_QUEUE_MAX = 1, /* the bytes held for messages that have no receive yet */
  MX_PARAM_CONTEXT_ID = 2       /* match bits that no receive may leave out of its mask */
} mx_param_key_t;

typedef struct {
  mx_param_key_t key;
  union {
    mx_error_handler_t error_handler;
    uint32_t unexp_queue_max;
    struct {
      uint8_t bits;
      uint8_t shift;
    } context_id;
  } val;
} mx_param_t;

/* Peers connect by this board's NIC id, `endpoint_id` and `key`, which is a service id and no secret. Only this
 * user's processes are admitted, unless EMX_ALLOW or EMX_KEY_FILE says otherwise. */
mx_return_t mx_open_endpoint(uint32_t board, uint32_t endpoint_id, uint32_t key, mx_param_t *params,
                             uint32_t param_count, mx_endpoint_t *endpoint);

/* Waits, for a bounded time, until the sends that have completed are delivered. The endpoint's
 * requests and addresses end with it. Calls that are blocked on it return, with a result of 0. */
mx_return_t mx_close_endpoint(mx_endpoint_t endpoint);

/* Makes the calls that are blocked on the endpoint now return, with a result of 0. mx_connect
 * fails with MX_TIMEOUT. */
mx_return_t mx_wakeup(mx_endpoint_t endpoint);

/* Between these two calls, no handler for unexpected messages runs. */
mx_return_t mx_disable_progression(mx_endpoint_t endpoint);
mx_return_t mx_reenable_progression(mx_endpoint_t endpoint);

/* ---- Addresses ---- */

/* A peer. It has a meaning only for the endpoint that it came from. */
typedef struct {
  uint64_t stuff[2];
} mx_endpoint_addr_t;

mx_return_t mx_connect(mx_endpoint_t endpoint, uint64_t nic_id, uint32_t endpoint_id, uint32_t key, uint32_t timeout,
                       mx_endpoint_addr_t *addr);
mx_return_t mx_get_endpoint_addr(mx_endpoint_t endpoint, mx_endpoint_addr_t *addr);
mx_return_t mx_decompose_endpoint_addr(mx_endpoint_addr_t addr, uint64_t *nic_id, uint32_t *endpoint_id);

/* ---- Sending and receiving ----
 *
 * A message matches a receive where (its match_info & match_mask) == the receive's match_info.
 * The list of segments is copied by the call. With a NULL `request`, nothing is ever reported. */

typedef struct mx_request *mx_request_t;
typedef void *mx_segment_ptr_t;

typedef struct {
  mx_segment_ptr_t segment_ptr;
  uint32_t segment_length;
} mx_segment_t;

/* Up to 32 KiB, it completes once the data is copied. Beyond, and to itself, it is mx_issend. */
mx_return_t mx_isend(mx_endpoint_t endpoint, mx_segment_t *segments, uint32_t segment_count, mx_endpoint_addr_t dest,
                     uint64_t match_info, void *context, mx_request_t *request);

/* Completes once a receive has matched the message and taken it. */
mx_return_t mx_issend(mx_endpoint_t endpoint, mx_segment_t *segments, uint32_t segment_count, mx_endpoint_addr_t dest,
                      uint64_t match_info, void *context, mx_request_t *request);

mx_return_t mx_irecv(mx_endpoint_t endpoint, mx_segment_t *segments, uint32_t segment_count, uint64_t match_info,
                     uint64_t match_mask, void *context, mx_request_t *request);

/* These two always fail, with MX_FAILURE: MX has no call that would expose memory to them. */
mx_return_t mx_iput(mx_endpoint_t endpoint, void *buffer, uint32_t length, mx_endpoint_addr_t dest, uint64_t remote,
                    void *context, mx_request_t *request);
mx_return_t mx_iget(mx_endpoint_t endpoint, void *buffer, uint32_t length, mx_endpoint_addr_t dest, uint64_t remote,
                    void *context, mx_request_t *request);

/* Calls `callback` for each message that arrives and matches no receive. NULL stops it. It takes
 * the place of a handler set by mx_register_unexp_handler, and runs under the same rules. */
typedef void (*mx_matching_callback_t)(void *context, uint64_t match_info, int length);
mx_return_t mx_register_unexp_callback(mx_endpoint_t endpoint, mx_matching_callback_t callback, void *context);

/* ---- Completion ----
 *
 * `*result` is 1 where the call found what it looks for, and otherwise 0. A timeout is no error. */

typedef struct mx_status {
  mx_status_code_t code;
  mx_endpoint_addr_t source; /* the other end, also of a send or a connect */
  uint64_t match_info;
  uint32_t msg_length;  /* as sent */
  uint32_t xfer_length; /* as received */
  void *context;
} mx_status_t;

/* These collect a completed request, and set its handle to NULL. */
mx_return_t mx_test(mx_endpoint_t endpoint, mx_request_t *request, mx_status_t *status, uint32_t *result);
mx_return_t mx_wait(mx_endpoint_t endpoint, mx_request_t *request, uint32_t timeout, mx_status_t *status,
                    uint32_t *result);

/* These collect the oldest completed request, of any kind, whose match bits fit. */
mx_return_t mx_test_any(mx_endpoint_t endpoint, uint64_t match_info, uint64_t match_mask, mx_status_t *status,
                        uint32_t *result);
mx_return_t mx_wait_any(mx_endpoint_t endpoint, uint32_t timeout, uint64_t match_info, uint64_t match_mask,
                        mx_status_t *status, uint32_t *result);

/* These name the oldest completed request, and leave it to be collected. */
mx_return_t mx_ipeek(mx_endpoint_t endpoint, mx_request_t *request, uint32_t *result);
mx_return_t mx_peek(mx_endpoint_t endpoint, uint32_t timeout, mx_request_t *request, uint32_t *result);

/* These describe the oldest message that a receive would match, and leave it for any receive. */
mx_return_t mx_iprobe(mx_endpoint_t endpoint, uint64_t match_info, uint64_t match_mask, mx_status_t *status,
                      uint32_t *result);
mx_return_t mx_probe(mx_endpoint_t endpoint, uint32_t timeout, uint64_t match_info, uint64_t match_mask,
                     mx_status_t *status, uint32_t *result);

/* Whether a send's buffers may be reused. The request is still to be collected. */
mx_return_t mx_ibuffered(mx_endpoint_t endpoint, mx_request_t *request, uint32_t *result);
mx_return_t mx_buffered(mx_endpoint_t endpoint, mx_request_t *request, uint32_t timeout, uint32_t *result);

/* Ends a receive that has not matched, or a connect that has no answer, and sets its handle to
 * NULL. With a result of 0 it is too late, and the request completes as usual. */
mx_return_t mx_cancel(mx_endpoint_t endpoint, mx_request_t *request, uint32_t *result);

/* The context that a request was posted with. */
mx_return_t mx_context(mx_request_t *request, void **context);

/* ---- Information ---- */

typedef enum mx_net_type { MX_NET_MYRI = 0, MX_NET_ETHER = 1 } mx_net_type_t;
typedef enum mx_line_speed { MX_SPEED_2G = 0, MX_SPEED_10G = 1, MX_SPEED_OPEN_MX = 2 } mx_line_speed_t;

/* Each key gives one uint32_t, unless it says otherwise. */
typedef enum mx_get_info_key {
  MX_NIC_COUNT = 1,
  MX_NIC_IDS = 2, /* a uint64_t for each board, and then 0 */
  MX_MAX_NATIVE_ENDPOINTS = 3,
  MX_NATIVE_REQUESTS = 4,
  MX_COUNTERS_COUNT = 5,
  MX_COUNTERS_LABELS = 6, /* MX_MAX_STR_LEN bytes for each counter */
  MX_COUNTERS_VALUES = 7, /* a uint32_t for each counter */
  MX_PRODUCT_CODE = 8,    /* this and the next two: a string */
  MX_PART_NUMBER = 9,
  MX_SERIAL_NUMBER = 10,
  MX_PORT_COUNT = 11,
  MX_PIO_SEND_MAX = 12,
  MX_COPY_SEND_MAX = 13,
  MX_NUMA_NODE = 14, /* all ones where it is not known */
  MX_NET_TYPE = 15,
  MX_LINE_SPEED = 16
} mx_get_info_key_t;

/* With a NULL endpoint, `in` may point to a board's number, as a uint32_t. A string that does not
 * fit is cut short. */
mx_return_t mx_get_info(mx_endpoint_t endpoint, mx_get_info_key_t key, void *in, uint32_t in_length, void *out,
                        uint32_t out_length);

#ifdef __cplusplus
}
#endif

#endif
