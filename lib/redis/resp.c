/* Writing commands, and walking replies that the framer has already checked. */
#include <fyke/resp.h>

enum { LINE_END = 2 };

static void put_header(fk_buf *out, fk_bytes type, size_t number)
{
    fk_buf_put(out, type);
    fk_buf_put_decimal(out, number);
    fk_buf_put(out, FK_LIT("\r\n"));
}

void fk_resp_put_command(fk_buf *out, const fk_bytes *args, size_t count)
{
    /* One reservation, or a large value would double the buffer for the bytes that follow it. */
    const size_t framing = sizeof "$18446744073709551615\r\n\r\n";
    size_t size = framing;
    for (size_t i = 0; i < count; i++)
        size += framing + args[i].len;
    if (!fk_buf_reserve(out, size))
        return;

    put_header(out, FK_LIT("*"), count);
    for (size_t i = 0; i < count; i++) {
        put_header(out, FK_LIT("$"), args[i].len);
        fk_buf_put(out, args[i]);
        fk_buf_put(out, FK_LIT("\r\n"));
    }
}

/*
 * Reads digits up to their line end. It counts in unsigned, since -INT64_MIN would overflow.
 */
static inline int64_t take_number(const char **at)
{
    bool negative = **at == '-';
    const char *digit = *at + negative;
    uint64_t number = 0;

    for (; *digit != '\r'; digit++)
        number = number * 10 + (uint64_t)(*digit - '0');
    *at = digit + LINE_END;
    return (int64_t)(negative ? -number : number);
}

/* A lone CR or LF is text. */
static const char *after_line(const char *at)
{
    while (at[0] != '\r' || at[1] != '\n')
        at++;
    return at + LINE_END;
}

__attribute__((always_inline)) static inline fk_resp_item take_item(fk_bytes *reply)
{
    if (reply->len == 0)
        return (fk_resp_item){ .kind = FK_RESP_NULL };

    char type = reply->ptr[0];
    const char *text = reply->ptr + 1;
    const char *end = text;
    fk_resp_item item = { .kind = FK_RESP_NULL };

    if (type == '+' || type == '-') {
        item.kind = type == '+' ? FK_RESP_STATUS : FK_RESP_ERROR;
        end = after_line(text);
    } else {
        int64_t number = take_number(&end);
        if (type == '$' && number >= 0) {
            item.kind = FK_RESP_STRING;
            text = end;
            end += number + LINE_END;
        } else if (type == ':' || number >= 0) {
            item.kind = type == ':' ? FK_RESP_INTEGER : FK_RESP_ARRAY;
            item.number = number;
        }
    }
    if (item.kind != FK_RESP_NULL && item.kind != FK_RESP_ARRAY)
        item.text = (fk_bytes){ text, (size_t)(end - LINE_END - text), reply->owner };
    *reply = fk_skip(*reply, (size_t)(end - reply->ptr));
    return item;
}

fk_resp_item fk_resp_next(fk_bytes *reply)
{
    return take_item(reply);
}

fk_bytes fk_resp_next_value(fk_bytes *reply)
{
    fk_bytes start = *reply;
    fk_bytes rest = start;

    for (int64_t values_left = 1; values_left > 0; values_left--) {
        fk_resp_item item = take_item(&rest);
        if (item.kind == FK_RESP_ARRAY)
            values_left += item.number;
    }
    *reply = rest;
    return fk_slice(start, 0, start.len - rest.len);
}
