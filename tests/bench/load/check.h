/* Checks a stream of responses against the one that is expected, wherever the stream is split. */
#ifndef TESTS_BENCH_LOAD_CHECK_H
#define TESTS_BENCH_LOAD_CHECK_H

#include <stdbool.h>
#include <stddef.h>

struct expected {
    const char *body;
    size_t size;
    bool http; /* the body comes in a 200 response; otherwise it comes bare */
};

/* Zeroed, it is at the start of a response. */
struct check {
    enum { STATUS, FIELD, CHUNK_SIZE, CHUNK_END, TRAILER } next_line;
    bool chunked;
    bool closing;   /* a response has said "Connection: close" */
    size_t length;  /* from Content-Length */
    size_t pending; /* bytes of the body that come before the next line */
    size_t matched;
    size_t line_len;
    char line[64]; /* only the start of a longer one */
};

/* Returns how many responses these bytes complete. A wrong response ends the program. */
unsigned check_input(struct check *check, const struct expected *expected, const char *in,
                     size_t len);

#endif
