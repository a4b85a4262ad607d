/* The string codec: converts between frames and NUL-terminated UTF-8 strings. */
#include <fyke/buf.h>
#include <fyke/string.h>
#include <fyke/utf8.h>

#include <errno.h>
#include <stdarg.h>

static int keep(void *copy)
{
    fk_string *string = copy;
    char *text = fk_alloc(string->len + 1);

    if (!text)
        return -ENOMEM;
    if (string->len)
        memcpy(text, string->text, string->len);
    text[string->len] = '\0';
    string->text = text;
    return 0;
}

static void drop(void *kept)
{
    fk_free((void *)((fk_string *)kept)->text);
}

const fk_type fk_string_type = { "string", sizeof(fk_string), keep, drop };

/* A NUL is valid UTF-8, but C code would take it for the end and never see the rest. */
static bool is_text(fk_bytes bytes)
{
    return bytes.len == 0 || (!memchr(bytes.ptr, '\0', bytes.len) && fk_utf8_is_valid(bytes));
}

static void fire_terminated(fk_ctx *ctx, fk_bytes bytes)
{
    fk_string string = { bytes.ptr, bytes.len };
    int err = keep(&string);

    if (err) {
        fk_fail(ctx, err);
        return;
    }
    fk_fire_read(ctx, FK_MSG(fk_string, &string));
    drop(&string);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (!bytes)
        fk_fire_read(ctx, msg);
    else if (is_text(*bytes))
        fire_terminated(ctx, *bytes);
    else
        fk_fire_error(ctx, -EILSEQ);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_string *string = FK_AS(fk_string, msg);

    if (!string)
        fk_write(ctx, msg);
    else if (is_text(fk_view(string->text, string->len)))
        fk_write_bytes(ctx, fk_view(string->text, string->len));
    else
        fk_fire_error(ctx, -EILSEQ);
}

fk_stage fk_string_codec(void)
{
    static const fk_handler handler = {
        .name = "string",
        .on_read = on_read,
        .on_write = on_write,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler };
}

void fk_write_format(fk_ctx *ctx, const char *format, ...)
{
    fk_buf text = { 0 };
    va_list args;

    va_start(args, format);
    fk_buf_vprintf(&text, format, args);
    va_end(args);

    fk_string string = { text.start, fk_buf_len(&text) };
    if (text.failed)
        fk_fail(ctx, -ENOMEM);
    else
        fk_write(ctx, FK_MSG(fk_string, &string));
    fk_buf_clear(&text);
}
