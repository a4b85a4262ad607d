/* Writing commands, and walking replies that the scanner has already checked. */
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

static fk_bytes take_text(fk_bytes *reply, size_t len)
{
    fk_bytes text = fk_slice(*reply, 0, len);
    *reply = fk_skip(*reply, len + LINE_END);
    return text;
}

static fk_bytes take_line(fk_bytes *reply)
{
    size_t len = 0;
    while (reply->ptr[len] != '\r' || reply->ptr[len + 1] != '\n')
        len++;
    return take_text(reply, len);
}

/* Counts downwards, since INT64_MIN has no positive twin. */
static int64_t to_number(fk_bytes digits)
{
    bool negative = digits.ptr[0] == '-';
    int64_t number = 0;
    for (size_t i = negative; i < digits.len; i++)
        number = number * 10 - (digits.ptr[i] - '0');
    return negative ? number : -number;
}

fk_resp_item fk_resp_next(fk_bytes *reply)
{
    if (reply->len == 0)
        return (fk_resp_item){ .kind = FK_RESP_NULL };

    char type = reply->ptr[0];
    fk_bytes line = fk_skip(take_line(reply), 1);
    if (type == '+' || type == '-')
        return (fk_resp_item){ .kind = type == '+' ? FK_RESP_STATUS : FK_RESP_ERROR, .text = line };

    int64_t number = to_number(line);
    if (type == ':')
        return (fk_resp_item){ .kind = FK_RESP_INTEGER, .text = line, .number = number };
    if (number < 0)
        return (fk_resp_item){ .kind = FK_RESP_NULL };
    if (type == '*')
        return (fk_resp_item){ .kind = FK_RESP_ARRAY, .number = number };
    return (fk_resp_item){ .kind = FK_RESP_STRING, .text = take_text(reply, (size_t)number) };
}

fk_bytes fk_resp_next_value(fk_bytes *reply)
{
    fk_bytes start = *reply;

    for (int64_t values_left = 1; values_left > 0; values_left--) {
        fk_resp_item item = fk_resp_next(reply);
        if (item.kind == FK_RESP_ARRAY)
            values_left += item.number;
    }
    return fk_slice(start, 0, start.len - reply->len);
}
