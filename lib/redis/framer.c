/*
 * The reply framer. The scanner is a state machine that checks RESP2 and finds where each reply
 * ends. A reply that lies within one read is then a slice of that read, and only one that spans
 * reads is copied.
 */
#include "lib/redis/framer.h"

#include <errno.h>
#include <sys/param.h>

static fk__scan_state start_value(fk__scanner *scanner, char type)
{
    scanner->type = type;
    scanner->negative = false;
    scanner->number = 0;
    if (type == '$' || type == ':' || type == '*')
        return FK__SCAN_NUMBER_START;
    return type == '+' || type == '-' ? FK__SCAN_LINE : FK__SCAN_GARBAGE;
}

static fk__scan_state end_value(fk__scanner *scanner)
{
    if (scanner->values_left == 0)
        return FK__SCAN_WHOLE;
    scanner->values_left--;
    return FK__SCAN_TYPE;
}

/* A lone CR or LF is text, as it is to hiredis. */
static fk__scan_state continue_line(char byte)
{
    return byte == '\r' ? FK__SCAN_LINE_LF : FK__SCAN_LINE;
}

/* A number has one spelling, which JSON shares: no plus sign, no leading zero and no "-0". */
static fk__scan_state start_number(fk__scanner *scanner, char byte)
{
    if (byte == '-' && !scanner->negative) {
        scanner->negative = true;
        return FK__SCAN_NUMBER_START;
    }
    if (byte < (scanner->negative ? '1' : '0') || byte > '9')
        return FK__SCAN_GARBAGE;
    scanner->number = (uint64_t)(byte - '0');
    return FK__SCAN_NUMBER;
}

static fk__scan_state continue_number(fk__scanner *scanner, char byte)
{
    if (byte == '\r')
        return FK__SCAN_HEADER_LF;
    if (byte < '0' || byte > '9' || scanner->number == 0 || scanner->number > INT64_MAX / 10)
        return FK__SCAN_GARBAGE;
    scanner->number = scanner->number * 10 + (uint64_t)(byte - '0');
    return scanner->number - scanner->negative > INT64_MAX ? FK__SCAN_GARBAGE : FK__SCAN_NUMBER;
}

static fk__scan_state end_header(fk__scanner *scanner)
{
    if (scanner->type == ':')
        return end_value(scanner);
    if (scanner->negative)
        return scanner->number == 1 ? end_value(scanner) : FK__SCAN_GARBAGE;
    if (scanner->type == '$')
        return FK__SCAN_STRING;
    scanner->values_left += scanner->number;
    return scanner->values_left > INT64_MAX ? FK__SCAN_GARBAGE : end_value(scanner);
}

/* Consumes all the available contents of a bulk string, or otherwise one byte. */
static fk__scan_state step(fk__scanner *scanner, const char **at, const char *end)
{
    if (scanner->state == FK__SCAN_STRING) {
        uint64_t present = (uint64_t)(end - *at);
        uint64_t taken = MIN(present, scanner->number);
        *at += taken;
        scanner->number -= taken;
        return scanner->number ? FK__SCAN_STRING : FK__SCAN_LAST_CR;
    }

    char byte = *(*at)++;
    switch (scanner->state) {
    case FK__SCAN_TYPE:
        return start_value(scanner, byte);
    case FK__SCAN_LINE:
        return continue_line(byte);
    case FK__SCAN_LINE_LF:
        return byte == '\n' ? end_value(scanner) : continue_line(byte);
    case FK__SCAN_NUMBER_START:
        return start_number(scanner, byte);
    case FK__SCAN_NUMBER:
        return continue_number(scanner, byte);
    case FK__SCAN_HEADER_LF:
        return byte == '\n' ? end_header(scanner) : FK__SCAN_GARBAGE;
    case FK__SCAN_LAST_CR:
        return byte == '\r' ? FK__SCAN_LAST_LF : FK__SCAN_GARBAGE;
    default:
        return byte == '\n' ? end_value(scanner) : FK__SCAN_GARBAGE;
    }
}

/* The fast path for the commonest reply, a string that has arrived whole: its size, or else 0. */
static size_t whole_string_size(fk_bytes in)
{
    enum { MAX_DIGITS = 9 };
    size_t len = 0;
    size_t at = 1;

    if (in.len < 2 || in.ptr[0] != '$' || in.ptr[1] < '1' || in.ptr[1] > '9')
        return 0;
    for (; at < in.len && at <= MAX_DIGITS && in.ptr[at] >= '0' && in.ptr[at] <= '9'; at++)
        len = len * 10 + (size_t)(in.ptr[at] - '0');

    size_t size = at + 2 + len + 2;
    bool is_whole = size <= in.len && memcmp(in.ptr + at, "\r\n", 2) == 0 &&
                    memcmp(in.ptr + size - 2, "\r\n", 2) == 0;
    return is_whole ? size : 0;
}

int fk__scan(fk__scanner *scanner, fk_bytes in, size_t *used)
{
    if (scanner->state == FK__SCAN_TYPE && scanner->type == '\0' && (*used = whole_string_size(in)))
        return 0;

    fk__scanner local =
        *scanner; /* a local copy cannot alias the input, so it stays in registers */
    const char *at = in.ptr;

    while ((size_t)(at - in.ptr) < in.len && local.state < FK__SCAN_WHOLE)
        local.state = step(&local, &at, in.ptr + in.len);
    *used = (size_t)(at - in.ptr);
    if (local.state == FK__SCAN_WHOLE) {
        *scanner = (fk__scanner){ 0 };
        return 0;
    }
    *scanner = local;
    return local.state == FK__SCAN_GARBAGE ? -EPROTO : -EAGAIN;
}

/* How many more bytes the string that is being read needs, with its line end, or 0. */
static uint64_t bytes_missing(const fk__scanner *scanner)
{
    switch (scanner->state) {
    case FK__SCAN_STRING:
        return scanner->number + 2;
    case FK__SCAN_LAST_CR:
        return 2;
    case FK__SCAN_LAST_LF:
        return 1;
    default:
        return 0;
    }
}

/* Reserves room for the whole of a long string at once, so that the buffer is never moved. */
static void accumulate(fk__framer *framer, fk_bytes part)
{
    uint64_t missing = bytes_missing(&framer->scanner);

    if (missing < SIZE_MAX / 4 && fk_buf_reserve(&framer->partial, part.len + (size_t)missing)) {
        fk_buf_put(&framer->partial, part);
    } else {
        fk_buf_clear(&framer->partial);
        framer->discarding = true;
    }
}

int fk__framer_next(fk__framer *framer, fk_bytes *in, fk_bytes *reply)
{
    size_t used;
    int err = fk__scan(&framer->scanner, *in, &used);
    if (err == -EPROTO)
        return err;

    fk_bytes part = fk_slice(*in, 0, used);
    *in = fk_skip(*in, used);
    if (!err && !framer->discarding && fk_buf_len(&framer->partial) == 0) {
        *reply = part;
        return 0;
    }

    if (used && !framer->discarding)
        accumulate(framer, part);
    if (err)
        return err;
    *reply = fk_buf_bytes(&framer->partial);
    err = framer->discarding ? -ENOMEM : 0;
    framer->discarding = false;
    return err;
}
