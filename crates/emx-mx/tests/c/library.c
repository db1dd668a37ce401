/* Layouts, codes, error handlers, boards, information, and opening and closing. */

#include "check.h"

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #field)
#if UINTPTR_MAX == UINT64_MAX
_Static_assert(sizeof(mx_endpoint_addr_t) == MX_SIZEOF_ADDR && sizeof(mx_segment_t) == 16, "sizes");
_Static_assert(sizeof(mx_status_t) == 48 && sizeof(mx_param_t) == 16, "sizes");
AT(mx_segment_t, segment_length, 8);
AT(mx_status_t, source, 8);
AT(mx_status_t, match_info, 24);
AT(mx_status_t, msg_length, 32);
AT(mx_status_t, xfer_length, 36);
AT(mx_status_t, context, 40);
AT(mx_param_t, val.context_id.bits, 8);
AT(mx_param_t, val.context_id.shift, 9);
#endif
_Static_assert(MX_U32(0x100000002) == 1 && MX_L32(0x100000002) == 2, "halves");

CASE(each_code_has_words_of_its_own) {
  for (int code = 0; code <= MX_NOT_SUPPORTED_WITH_CONTEXT_ID; code++)
    for (int other = -1; other < code; other++) CHECK(strcmp(mx_strerror(code), mx_strerror(other)));
  for (int code = 0; code <= MX_STATUS_NO_RESOURCES; code++)
    for (int other = -1; other < code; other++) CHECK(strcmp(mx_strstatus(code), mx_strstatus(other)));
  CHECK(strstr(mx_strerror(44), "unknown") && strstr(mx_strstatus(17), "unknown"));
}

CASE(init_and_finalize_take_turns) {
  mx_endpoint_t ep;
  FAILS(mx_init(), MX_ALREADY_INITIALIZED);
  OK(mx_finalize());
  OK(mx_finalize());
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, NULL, 0, &ep), MX_NOT_INITIALIZED);
  FAILS(mx__init_api(0x401), MX_BAD_LIB_VERSION);
  setenv("EMX_WAIT", "fidget", 1);
  FAILS(mx_init(), MX_BAD_PARAM_VAL);
  CHECK(strstr(told_text, "EMX_WAIT"));
  unsetenv("EMX_WAIT");
  OK(mx__init_api(0x3ff));
}

static mx_return_t blame_the_nic(char *message, mx_return_t code) {
  CHECK(strstr(message, "mx_irecv") && code == MX_BAD_MATCH_MASK);
  return MX_NIC_DEAD;
}

CASE(error_handlers_are_global_or_an_endpoints_own) {
  CHECK(mx_set_error_handler(MX_ERRORS_RETURN) == record);
  CHECK(mx_progress(NULL) == MX_BAD_ENDPOINT && told() == MX_SUCCESS);
  CHECK(mx_set_error_handler(NULL) == MX_ERRORS_RETURN);
  CHECK(mx_set_error_handler(record) == MX_ERRORS_ARE_FATAL);

  side own = open_side(MX_ANY_ENDPOINT, &(mx_param_t){MX_PARAM_ERROR_HANDLER, {.error_handler = blame_the_nic}}, 1);
  CHECK(mx_irecv(own.ep, NULL, 0, 1, 0, NULL, NULL) == MX_NIC_DEAD && told() == MX_SUCCESS);
  FAILS(mx_irecv(a.ep, NULL, 0, 1, 0, NULL, NULL), MX_BAD_MATCH_MASK);
  OK(mx_close_endpoint(own.ep));
}

static mx_return_t pardon(char *message, mx_return_t code) {
  CHECK(strstr(message, "truncated") && code != MX_SUCCESS);
  return MX_SUCCESS;
}

CASE(an_error_handler_can_make_a_truncation_a_success) {
  char kept[2];
  mx_set_error_handler(pardon);
  say("too long", 0);
  mx_status_t status = finish(b, start_receive(b, kept, sizeof kept, 0, ALL), MX_STATUS_SUCCESS);
  CHECK(status.msg_length == 8 && status.xfer_length == 2);
  mx_set_error_handler(record);
}

CASE(opening_checks_its_arguments) {
  mx_endpoint_t ep;
  mx_param_t wide = {MX_PARAM_CONTEXT_ID, {.context_id = {17, 0}}}, high = {MX_PARAM_CONTEXT_ID, {.context_id = {4, 61}}};
  FAILS(mx_open_endpoint(256, MX_ANY_ENDPOINT, KEY, NULL, 0, &ep), MX_BOARD_UNKNOWN);
  FAILS(mx_open_endpoint(0, 1 << 16, KEY, NULL, 0, &ep), MX_BAD_ENDPOINT_ID);
  FAILS(mx_open_endpoint(0, a.number, KEY, NULL, 0, &ep), MX_BUSY);
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, NULL, 1, &ep), MX_BAD_PARAM_LIST);
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, &(mx_param_t){.key = 3}, 1, &ep), MX_BAD_PARAM_NAME);
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, &wide, 1, &ep), MX_BAD_PARAM_VAL);
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, &high, 1, &ep), MX_BAD_PARAM_VAL);
  FAILS(mx_open_endpoint(0, MX_ANY_ENDPOINT, KEY, NULL, 0, NULL), MX_FAILURE);
  CHECK(a.number != b.number);
}

CASE(closing_ends_what_is_pending_and_delivers_what_is_not) {
  char unused[8];
  unsigned char *large = pattern(LARGE, 1);
  side c = open_side(MX_ANY_ENDPOINT, NULL, 0);
  c.other = connect_to(c, b);
  start_receive(c, unused, sizeof unused, 0, 0);
  start_send(c, c.other, large, LARGE, 1);
  finish(c, start_send(c, c.other, "last", 4, 2), MX_STATUS_SUCCESS);
  OK(mx_close_endpoint(c.ep));
  FAILS(mx_close_endpoint(c.ep), MX_BAD_ENDPOINT);
  FAILS(mx_close_endpoint(NULL), MX_BAD_ENDPOINT);

  uint32_t number;
  OK(mx_decompose_endpoint_addr(hear("last", 2, ALL).source, NULL, &number));
  CHECK(number == c.number);
  finish(b, start_receive(b, large, LARGE, 1, ALL), MX_STATUS_ABORTED);
  free(large);
}

CASE(boards_have_ids_and_names) {
  char name[MX_MAX_HOSTNAME_LEN], expected[MX_MAX_HOSTNAME_LEN] = "";
  uint64_t nic;
  uint32_t board;
  OK(mx_board_number_to_nic_id(0, &nic));
  CHECK(nic == a.nic && nic != 0 && nic >> 48 == 0);
  OK(mx_nic_id_to_board_number(nic, &board));
  CHECK(board == 0);
  OK(mx_nic_id_to_hostname(nic, name));
  CHECK(!gethostname(expected, 70) && !strcmp(name, strcat(expected, ":0")));
  char *names[] = {name, "127.0.0.1", "127.0.0.1:0"};
  for (size_t i = 0; i < COUNT(names); i++) {
    nic = 0;
    OK(mx_hostname_to_nic_id(names[i], &nic));
    CHECK(nic == a.nic);
  }
  FAILS(mx_board_number_to_nic_id(1, &nic), MX_BOARD_UNKNOWN);
  FAILS(mx_nic_id_to_board_number(a.nic ^ 1, &board), MX_BOARD_UNKNOWN);
  FAILS(mx_nic_id_to_hostname(1ULL << 48, name), MX_NIC_NOT_FOUND);
  FAILS(mx_hostname_to_nic_id("127.0.0.1:9", &nic), MX_HOST_NOT_FOUND);
  FAILS(mx_hostname_to_nic_id("", &nic), MX_BAD_HOSTNAME_ARGS);
  FAILS(mx_hostname_to_nic_id(NULL, &nic), MX_BAD_HOSTNAME_ARGS);
}

static uint32_t number_for(mx_get_info_key_t key) {
  uint32_t board = 0, with, without;
  OK(mx_get_info(a.ep, key, NULL, 0, &with, sizeof with));
  OK(mx_get_info(NULL, key, &board, sizeof board, &without, sizeof without));
  FAILS(mx_get_info(a.ep, key, NULL, 0, &with, sizeof with - 1), MX_BAD_INFO_LENGTH);
  CHECK(with == without);
  return with;
}

CASE(every_key_gives_information) {
  CHECK(number_for(MX_NIC_COUNT) == 1 && number_for(MX_PORT_COUNT) == 1);
  CHECK(number_for(MX_MAX_NATIVE_ENDPOINTS) == 65536 && number_for(MX_NATIVE_REQUESTS) == UINT32_MAX);
  CHECK(number_for(MX_PIO_SEND_MAX) == 1024 && number_for(MX_COPY_SEND_MAX) == 32768);
  CHECK(number_for(MX_NET_TYPE) == MX_NET_ETHER && number_for(MX_LINE_SPEED) == MX_SPEED_OPEN_MX);
  CHECK(number_for(MX_NUMA_NODE) == UINT32_MAX);

  uint64_t nics[2];
  OK(mx_get_info(NULL, MX_NIC_IDS, NULL, 0, nics, sizeof nics));
  CHECK(nics[0] == a.nic && nics[1] == 0);
  FAILS(mx_get_info(NULL, MX_NIC_IDS, NULL, 0, nics, sizeof *nics), MX_BAD_INFO_LENGTH);

  char text[MX_MAX_STR_LEN];
  OK(mx_get_info(a.ep, MX_PRODUCT_CODE, NULL, 0, text, sizeof text));
  CHECK(!strncmp(text, "emx ", 4));
  OK(mx_get_info(a.ep, MX_PART_NUMBER, NULL, 0, text, sizeof text));
  CHECK(!strcmp(text, "lo"));
  OK(mx_get_info(a.ep, MX_PRODUCT_CODE, NULL, 0, text, 3));
  CHECK(!strcmp(text, "em"));
  FAILS(mx_get_info(a.ep, MX_PRODUCT_CODE, NULL, 0, text, 0), MX_BAD_INFO_LENGTH);
  OK(mx_get_info(a.ep, MX_SERIAL_NUMBER, NULL, 0, text, sizeof text));
  CHECK(strtoull(text, NULL, 16) == a.nic);

  FAILS(mx_get_info(NULL, MX_PART_NUMBER, &(uint32_t){5}, 4, text, sizeof text), MX_BOARD_UNKNOWN);
  FAILS(mx_get_info(a.ep, 17, NULL, 0, text, sizeof text), MX_BAD_INFO_KEY);
  FAILS(mx_get_info(a.ep, MX_NIC_COUNT, NULL, 0, NULL, 4), MX_BAD_INFO_VAL);
}

CASE(counters_count) {
  uint32_t count = number_for(MX_COUNTERS_COUNT), values[count], sent = 0;
  char labels[count][MX_MAX_STR_LEN];
  OK(mx_get_info(NULL, MX_COUNTERS_LABELS, NULL, 0, labels, sizeof labels));
  while (strcmp(labels[sent], "bytes_sent")) CHECK(++sent < count);
  say("12345", 0);
  finish(b, start_send(b, b.other, "12", 2, 0), MX_STATUS_SUCCESS);
  OK(mx_get_info(a.ep, MX_COUNTERS_VALUES, NULL, 0, values, sizeof values));
  CHECK(values[sent] == 5);
  OK(mx_get_info(NULL, MX_COUNTERS_VALUES, NULL, 0, values, sizeof values));
  CHECK(values[sent] == 7);
}

CASE(one_sided_calls_are_refused) {
  uint32_t state[1];
  mx_request_t request;
  FAILS(mx_iput(a.ep, state, 4, a.other, 0, NULL, &request), MX_FAILURE);
  FAILS(mx_iget(a.ep, state, 4, a.other, 0, NULL, &request), MX_FAILURE);
}
