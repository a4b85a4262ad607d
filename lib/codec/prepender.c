/* Writing frames that give their own length. */
#include "lib/codec/length_field.h"

#include <fyke/file.h>
#include <fyke/frame.h>
#include <fyke/integer.h>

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
    (options->little_endian ? fk_store_le : fk_store_be)(field, width, (uint64_t)value);
    return fk_chain_add(frame, fk_view(field, width));
}

/* Field and payload go as one message, so that another prepender takes them as one. */
static int fill(fk_chain *frame, const fk_prepender_options *options, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);
    if (!bytes && !chain)
        return add_field(frame, options, FK_AS(fk_file_region, msg)->len);

    int err = add_field(frame, options, bytes ? bytes->len : chain->len);
    if (err)
        return err;
    return bytes ? fk_chain_add(frame, *bytes) : fk_chain_add_all(frame, chain);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    bool is_region = msg.type == &fk_file_region_type;
    if (!is_region && msg.type != &fk_bytes_type && msg.type != &fk_chain_type) {
        fk_write(ctx, msg);
        return;
    }

    fk_chain frame = { 0 };
    int err = fill(&frame, fk_config(ctx), msg);
    if (err) {
        (err == -EMSGSIZE ? fk_fire_error : fk_fail)(ctx, err);
    } else {
        fk_write(ctx, FK_MSG(fk_chain, &frame));
        if (is_region)
            fk_write(ctx, msg);
    }
    fk_chain_clear(&frame);
}

fk_stage fk_length_prepender(const fk_prepender_options *options)
{
    static const fk_prepender_options defaults;
    static const fk_handler handler = {
        .name = "prepender",
        .config_size = sizeof(fk_prepender_options),
        .on_added = on_added,
        .on_write = on_write,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}
