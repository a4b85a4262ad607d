/* Writing frames that give their own length. */
#include "lib/codec/length_field.h"

#include <fyke/frame.h>

#include <stdint.h>

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)ctx;
    return fk__field_check_width("length prepender", ((const fk_prepender_options *)cfg)->width);
}

static int add_field(fk_chain *frame, const fk_prepender_options *options, uint64_t len)
{
    size_t width = fk__field_width(options->width);
    int64_t extra = options->adjustment + (int64_t)(options->counts_itself ? width : 0);
    int64_t value;
    uint8_t field[sizeof value];

    if (__builtin_add_overflow(len, extra, &value) || value < 0 ||
        (width < sizeof value && value >> 8 * width))
        return -EMSGSIZE;
    for (size_t i = 0; i < width; i++)
        field[options->little_endian ? i : width - 1 - i] = (uint8_t)(value >> 8 * i);
    return fk_chain_add(frame, fk_view(field, width));
}

/* One message, so that nothing written from on_writability can come between field and payload. */
static void on_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);
    if (!bytes && !chain) {
        fk_write(ctx, msg);
        return;
    }

    fk_chain frame = { 0 };
    int err = add_field(&frame, fk_config(ctx), bytes ? bytes->len : chain->len);
    if (!err)
        err = bytes ? fk_chain_add(&frame, *bytes) : fk_chain_add_all(&frame, chain);
    if (!err)
        fk_write(ctx, FK_MSG(fk_chain, &frame));
    else
        (err == -EMSGSIZE ? fk_fire_error : fk_fail)(ctx, err);
    fk_chain_clear(&frame);
}

fk_stage fk_length_prepender(const fk_prepender_options *options)
{
    static const fk_prepender_options defaults;
    static const fk_handler handler = {
        .name = "prepender",
        .on_added = on_added,
        .on_write = on_write,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}
