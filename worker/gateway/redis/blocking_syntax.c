/* Where each of Redis's blocking commands has its timeout, and where XREAD has its streams. */
#include "worker/gateway/redis/blocking_syntax.h"

#include "worker/gateway/redis/frame.h"

#include <inttypes.h>
#include <stdlib.h>

enum position { FIRST_ARGUMENT, LAST_ARGUMENT, AFTER_BLOCK };

static const struct syntax {
    const char *name;
    enum position timeout;
    fk_time unit;
} syntaxes[] = {
    { "blpop", LAST_ARGUMENT, FK_SECONDS(1) },
    { "brpop", LAST_ARGUMENT, FK_SECONDS(1) },
    { "brpoplpush", LAST_ARGUMENT, FK_SECONDS(1) },
    { "blmove", LAST_ARGUMENT, FK_SECONDS(1) },
    { "bzpopmin", LAST_ARGUMENT, FK_SECONDS(1) },
    { "bzpopmax", LAST_ARGUMENT, FK_SECONDS(1) },
    { "blmpop", FIRST_ARGUMENT, FK_SECONDS(1) },
    { "bzmpop", FIRST_ARGUMENT, FK_SECONDS(1) },
    { "xread", AFTER_BLOCK, FK_MS(1) },
    { "xreadgroup", AFTER_BLOCK, FK_MS(1) },
    { "wait", LAST_ARGUMENT, FK_MS(1) },
    { "waitaof", LAST_ARGUMENT, FK_MS(1) },
};

static const struct syntax *syntax_of(fk_bytes command)
{
    fk_bytes name = frame_open(command).name;

    for (size_t i = 0; i < sizeof syntaxes / sizeof *syntaxes; i++)
        if (fk_equal_nocase(name, fk_text(syntaxes[i].name)))
            return &syntaxes[i];
    return NULL;
}

bool blocking_is_known(fk_bytes command)
{
    return syntax_of(command) != NULL;
}

bool blocking_awaits_writes(fk_bytes command)
{
    const struct syntax *syntax = syntax_of(command);

    return syntax && strncmp(syntax->name, "wait", strlen("wait")) == 0;
}

/*
 * Takes XREAD's options, up to and with STREAMS. Returns the argument after the last BLOCK. A group
 * or a consumer may itself be called "block" or "streams".
 */
static fk_bytes take_options(fk_bytes *args)
{
    fk_bytes timeout = FK_LIT("");

    while (args->len) {
        fk_bytes word = frame_next_keyword(args);

        if (fk_equal_nocase(word, FK_LIT("streams")))
            break;
        if (fk_equal_nocase(word, FK_LIT("block"))) {
            timeout = fk_resp_next_value(args);
        } else if (fk_equal_nocase(word, FK_LIT("group"))) {
            frame_next(args);
            frame_next(args);
        }
    }
    return timeout;
}

/* The argument in RESP, or nothing. */
static fk_bytes find_timeout(fk_bytes command, enum position position)
{
    fk_bytes args = frame_open(command).args;

    if (position == AFTER_BLOCK)
        return take_options(&args);

    fk_bytes timeout = fk_resp_next_value(&args);
    while (position == LAST_ARGUMENT && args.len)
        timeout = fk_resp_next_value(&args);
    return timeout;
}

bool blocking_is_asked_for(fk_bytes command)
{
    const struct syntax *syntax = syntax_of(command);

    return !syntax || syntax->timeout != AFTER_BLOCK || find_timeout(command, AFTER_BLOCK).len > 0;
}

fk_time blocking_timeout(fk_bytes command)
{
    const struct syntax *syntax = syntax_of(command);
    if (!syntax)
        return FK_NEVER;

    fk_bytes argument = find_timeout(command, syntax->timeout);
    fk_bytes text = frame_next(&argument);
    char digits[64];
    char *end;

    if (text.len == 0 || text.len >= sizeof digits)
        return FK_NEVER;
    memcpy(digits, text.ptr, text.len);
    digits[text.len] = '\0';

    double timeout = strtod(digits, &end) * (double)syntax->unit;
    return *end == '\0' && timeout >= 1 && timeout < (double)FK_NEVER ? (fk_time)timeout : FK_NEVER;
}

void blocking_put_with_timeout(fk_buf *out, fk_bytes command, fk_time timeout)
{
    const struct syntax *syntax = syntax_of(command);
    fk_bytes old = find_timeout(command, syntax->timeout);
    size_t before = (size_t)(old.ptr - command.ptr);
    /* 0 would be for ever, and so would 0.001 s for a Redis that rounds down. */
    int64_t ms = timeout > FK_MS(2) ? timeout / FK_MS(1) : 2;

    fk_buf_put(out, fk_slice(command, 0, before));
    size_t start = fk_buf_len(out);
    if (syntax->unit == FK_MS(1))
        fk_buf_printf(out, "%" PRId64, ms);
    else
        fk_buf_printf(out, "%" PRId64 ".%03" PRId64, ms / 1000, ms % 1000);
    frame_end_argument(out, start);
    fk_buf_put(out, fk_skip(command, before + old.len));
}

struct blocking_streams blocking_streams(fk_bytes command)
{
    struct frame frame = frame_open(command);
    size_t count = 0;

    if (!fk_equal_nocase(frame.name, FK_LIT("xread")))
        return (struct blocking_streams){ 0 };
    take_options(&frame.args);
    for (fk_bytes rest = frame.args; rest.len; frame_next(&rest))
        count++;
    if (count % 2)
        return (struct blocking_streams){ 0 };

    fk_bytes ids = frame.args;
    for (size_t i = 0; i < count / 2; i++)
        frame_next(&ids);
    return (struct blocking_streams){ fk_slice(frame.args, 0, frame.args.len - ids.len), ids };
}
