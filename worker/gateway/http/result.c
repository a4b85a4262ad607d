/* Turns a RESP reply into JSON in one pass, with no tree in between. */
#include "worker/gateway/http/result.h"

#include "worker/gateway/http/base64.h"

#include <fyke/json.h>
#include <fyke/resp.h>

#include <limits.h>

static void put_base64(fk_buf *out, fk_bytes bytes)
{
    size_t size = base64_len(bytes.len);
    char *room = fk_buf_reserve(out, size <= INT_MAX ? size + sizeof "\"\"}]" : SIZE_MAX);
    if (!room)
        return;

    room[0] = '"';
    base64_encode(room + 1, bytes);
    room[size + 1] = '"';
    fk_buf_commit(out, size + 2);
}

static void put_scalar(fk_buf *out, enum result_format format, fk_resp_item item)
{
    if (item.kind == FK_RESP_NULL) {
        fk_buf_put(out, FK_LIT("null"));
    } else if (item.kind == FK_RESP_INTEGER) {
        fk_buf_put(out, item.text);
    } else if (format == FORMAT_BASE64) {
        put_base64(out, item.text);
    } else {
        fk_buf_reserve(out, item.text.len + sizeof "\"\"}]");
        fk_json_put_string(out, item.text);
    }
}

static void push(fk_buf *stack, int64_t count)
{
    fk_buf_put(stack, fk_view(&count, sizeof count));
}

static int64_t pop(fk_buf *stack)
{
    int64_t count;

    memcpy(&count, stack->end - sizeof count, sizeof count);
    fk_buf_truncate(stack, fk_buf_len(stack) - sizeof count);
    return count;
}

/* A reply nests as deep as a script likes, so the open arrays are not on the call stack. */
static void put_array(fk_buf *out, enum result_format format, int64_t left, fk_bytes elements)
{
    fk_buf outer = { 0 }; /* for each array around this one, how many elements it has left */

    fk_buf_put(out, FK_LIT("["));
    while (!outer.failed && !out->failed) {
        if (left == 0) {
            fk_buf_put(out, FK_LIT("]"));
            if (fk_buf_len(&outer) == 0)
                break;
            left = pop(&outer);
            continue;
        }

        fk_resp_item item = fk_resp_next(&elements);
        left--;
        if (out->end[-1] != '[')
            fk_buf_put(out, FK_LIT(","));
        if (item.kind == FK_RESP_ARRAY) {
            fk_buf_put(out, FK_LIT("["));
            push(&outer, left);
            left = item.number;
        } else {
            put_scalar(out, format, item);
        }
    }
    if (outer.failed)
        fk_buf_reserve(out, SIZE_MAX); /* to mark it as failed */
    fk_buf_clear(&outer);
}

static void put_json_error(fk_buf *out, fk_bytes text)
{
    fk_buf_put(out, FK_LIT("{\"error\":"));
    fk_json_put_string(out, text);
    fk_buf_put(out, FK_LIT("}"));
}

__attribute__((flatten)) void result_put_reply(fk_buf *out, enum result_format format,
                                               fk_bytes reply)
{
    if (format == FORMAT_RESP) {
        fk_buf_put(out, reply);
        return;
    }

    fk_resp_item item = fk_resp_next(&reply);
    if (item.kind == FK_RESP_ERROR) {
        put_json_error(out, item.text);
        return;
    }

    /* Clients decode every string but a command's own OK. */
    bool is_ok = item.kind == FK_RESP_STATUS && fk_equal(item.text, FK_LIT("OK"));
    fk_buf_put(out, FK_LIT("{\"result\":"));
    if (item.kind == FK_RESP_ARRAY)
        put_array(out, format, item.number, reply);
    else
        put_scalar(out, is_ok ? FORMAT_JSON : format, item);
    fk_buf_put(out, FK_LIT("}"));
}

void result_put_error(fk_buf *out, enum result_format format, const char *text)
{
    if (format != FORMAT_RESP) {
        put_json_error(out, fk_text(text));
        return;
    }

    /* The text may quote the client, and a line break in it would forge a reply. */
    fk_buf_put(out, strncmp(text, "ERR ", 4) == 0 ? FK_LIT("-") : FK_LIT("-ERR "));
    for (; *text; text++)
        fk_buf_put(out, *text == '\r' || *text == '\n' ? FK_LIT(" ") : fk_view(text, 1));
    fk_buf_put(out, FK_LIT("\r\n"));
}
