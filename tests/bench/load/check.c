#include "tests/bench/load/check.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* What follows `prefix` in the line, or NULL if the line starts otherwise. */
static const char *after(const char *line, const char *prefix)
{
    size_t len = strlen(prefix);

    return strncasecmp(line, prefix, len) == 0 ? line + len : NULL;
}

/* Each take_ function returns whether the response is complete. */
static bool take_field(struct check *check)
{
    const char *length = after(check->line, "Content-Length:");

    if (length)
        check->length = strtoul(length, NULL, 10);
    if (after(check->line, "Transfer-Encoding: chunked"))
        check->chunked = true;
    if (after(check->line, "Connection: close"))
        check->closing = true;
    if (check->line[0] != '\r')
        return false;
    if (check->chunked) {
        check->next_line = CHUNK_SIZE;
        return false;
    }
    check->pending = check->length;
    return check->pending == 0;
}

static bool take_line(struct check *check)
{
    switch (check->next_line) {
    case STATUS:
        if (!after(check->line, "HTTP/1.1 200 "))
            errx(1, "the status is not 200: %s", check->line);
        check->next_line = FIELD;
        return false;
    case FIELD:
        return take_field(check);
    case CHUNK_SIZE:
        check->pending = strtoul(check->line, NULL, 16);
        check->next_line = check->pending ? CHUNK_END : TRAILER;
        return false;
    case CHUNK_END:
        check->next_line = CHUNK_SIZE;
        return false;
    default:
        return check->line[0] == '\r';
    }
}

static bool take_text(struct check *check, const char **in, const char *end)
{
    const char *newline = memchr(*in, '\n', (size_t)(end - *in));
    size_t len = (size_t)((newline ? newline : end) - *in);
    size_t room = sizeof check->line - 1 - check->line_len;
    size_t kept = len < room ? len : room;

    memcpy(check->line + check->line_len, *in, kept);
    check->line_len += kept;
    *in = newline ? newline + 1 : end;
    if (!newline)
        return false;

    check->line[check->line_len] = '\0';
    check->line_len = 0;
    return take_line(check);
}

static bool take_body(struct check *check, const struct expected *expected, const char **in,
                      const char *end)
{
    size_t available = (size_t)(end - *in);
    size_t len = available < check->pending ? available : check->pending;

    if (len > expected->size - check->matched ||
        memcmp(*in, expected->body + check->matched, len) != 0)
        errx(1, "the body is wrong: %.*s", len < 200 ? (int)len : 200, *in);
    *in += len;
    check->matched += len;
    check->pending -= len;
    return check->pending == 0 && !check->chunked;
}

unsigned check_input(struct check *check, const struct expected *expected, const char *in,
                     size_t len)
{
    const char *end = in + len;
    unsigned responses = 0;

    while (in < end) {
        if (!expected->http && check->pending == 0)
            check->pending = expected->size;
        if (!(check->pending ? take_body(check, expected, &in, end) : take_text(check, &in, end)))
            continue;
        if (check->matched != expected->size)
            errx(1, "the body has %zu bytes of %zu", check->matched, expected->size);
        *check = (struct check){ .closing = check->closing };
        responses++;
    }
    return responses;
}
