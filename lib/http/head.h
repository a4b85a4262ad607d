/* Cuts the head of a request into its parts, and checks their syntax. */
#ifndef LIB_HTTP_HEAD_H
#define LIB_HTTP_HEAD_H

#include "lib/http/options.h"
#include "lib/http/verdict.h"

/* Views of the input. */
struct http_head {
    size_t size;
    fk_bytes method;
    fk_bytes target;
    bool is_1_0;
    size_t field_count;
    fk_http_header fields[HTTP_MAX_FIELDS];
};

enum http_head_step {
    HTTP_AT_METHOD,
    HTTP_AT_TARGET,
    HTTP_AT_VERSION,
    HTTP_AT_NAME,
    HTTP_AT_VALUE,
    HTTP_AT_END,
};

/* How far a head has been checked, as offsets, since the input may move. Zero is the start. */
struct http_head_scan {
    enum http_head_step step;
    unsigned field_count;
    size_t fields_start;
    size_t part_start;
    size_t pos;
};

/*
 * `in` starts with the head. After HTTP_INCOMPLETE, call again with the same `scan` and more input.
 * The verdict does not depend on how the input was divided. Only HTTP_VALID fills `head`.
 */
enum http_verdict fk__http_parse_head(struct http_head *head, struct http_head_scan *scan,
                                      fk_bytes in, const fk_http_options *options);

#endif
