#include "tests/fuzz/resp/framing.h"

#include "lib/redis/framer.h"
#include "tests/fuzz/fuzz.h"

#include <fyke/resp.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static bool take_line(fk_bytes *in, fk_bytes *line)
{
    const char *end = in->len ? memmem(in->ptr, in->len, "\r\n", 2) : NULL;

    if (end) {
        *line = take(in, (size_t)(end - in->ptr));
        take(in, 2);
    }
    return end;
}

/* A number is valid if it is written as printf() would write it. */
static bool read_number(fk_bytes digits, long long *number)
{
    char *text = to_string(digits);
    char again[32];

    *number = strtoll(text, NULL, 10);
    free(text);
    snprintf(again, sizeof again, "%lld", *number);
    return fk_equal(digits, fk_text(again));
}

static void note_item(fk_buf *items, fk_resp_kind kind, int64_t number, fk_bytes text)
{
    note_number(items, "kind", kind);
    note_number(items, "number", number);
    note(items, "text", text);
}

/* The model: takes one value and notes its items, or returns false if there is no valid one. */
static bool take_value(fk_bytes *in, fk_buf *items) // NOLINT(misc-no-recursion)
{
    unsigned type = choose(in, 256);
    long long number;
    fk_bytes line;

    if (!take_line(in, &line))
        return false;
    if (type == '+' || type == '-') {
        note_item(items, type == '+' ? FK_RESP_STATUS : FK_RESP_ERROR, 0, line);
        return true;
    }
    if (!read_number(line, &number))
        return false;
    if (type == ':') {
        note_item(items, FK_RESP_INTEGER, number, line);
        return true;
    }
    if ((type != '$' && type != '*') || number < 0) {
        note_item(items, FK_RESP_NULL, 0, FK_LIT(""));
        return (type == '$' || type == '*') && number == -1;
    }
    if (type == '$') {
        note_item(items, FK_RESP_STRING, 0, take(in, (size_t)number));
        return fk_equal(take(in, 2), FK_LIT("\r\n"));
    }
    note_item(items, FK_RESP_ARRAY, number, FK_LIT(""));
    while (number > 0 && take_value(in, items))
        number--;
    return number == 0;
}

/* `reply` must be what the model takes next from the stream. */
static void check_reply(fk_bytes reply, fk_bytes *stream)
{
    fk_buf expected = { 0 }, items = { 0 };
    fk_bytes from = *stream, rest = *stream;

    CHECK(take_value(stream, &expected));
    CHECK_SAME(reply, take(&from, from.len - stream->len));
    CHECK_SAME(reply, fk_resp_next_value(&rest));
    while (reply.len) {
        fk_resp_item item = fk_resp_next(&reply);
        note_item(&items, item.kind, item.number, item.text);
    }
    CHECK_SAME(fk_buf_bytes(&items), fk_buf_bytes(&expected));
    fk_buf_clear(&items);
    fk_buf_clear(&expected);
}

/* Returns whether the stream turned out to be garbage. */
static bool frame_all(struct splitter input, void (*use)(fk_bytes reply))
{
    fk_bytes stream = input.rest;
    fk__framer framer = { 0 };
    fk_buf items = { 0 };
    bool garbage = false;

    while (next_piece(&input)) {
        for (fk_bytes in = input.piece, reply; in.len;) {
            int err = fk__framer_next(&framer, &in, &reply);
            CHECK(err == -EPROTO || (!garbage && (err == 0 || (err == -EAGAIN && in.len == 0))));
            garbage = err == -EPROTO;
            if (err)
                break;
            check_reply(reply, &stream);
            if (use)
                use(reply);
            fk__framer_release(&framer);
        }
    }
    CHECK(!take_value(&stream, &items));
    fk__framer_release(&framer);
    fk_buf_clear(&items);
    return garbage;
}

/* The framer takes room for a whole string at once, and here no budget would refuse it. */
static fk_bytes without_huge_string(fk_bytes stream)
{
    fk__scanner scanner = { 0 };
    fk_bytes rest = stream;

    for (size_t used; rest.len && fk__scan(&scanner, rest, &used) == 0;)
        take(&rest, used);
    bool is_huge = scanner.state == FK__SCAN_STRING && scanner.number > 1 << 16;
    return is_huge ? take(&stream, stream.len - rest.len) : stream;
}

void check_framing(fk_bytes stream, void (*use)(fk_bytes reply))
{
    stream = without_huge_string(stream);
    CHECK(frame_all(in_one_piece(stream), use) == frame_all(in_pieces(stream), NULL));
}
