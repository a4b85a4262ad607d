/* Frames of one length. */
#include "lib/codec/options.h"

#include <fyke/frame.h>

static int on_added(fk_ctx *ctx, const void *cfg)
{
    const fk_fixed_options *options = cfg;

    if (!options || options->length == 0)
        return fk__refuse_options("fixed-length decoder", "it needs a length");
    fk_limit_input(ctx, options->length);
    return 0;
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    const fk_fixed_options *options = fk_config(ctx);
    if (in.len < options->length)
        return 0;

    fk_bytes frame = fk_slice(in, 0, options->length);
    fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    return (ssize_t)frame.len;
}

fk_stage fk_fixed_decoder(const fk_fixed_options *options)
{
    static const fk_handler handler = {
        .name = "fixed",
        .config_size = sizeof(fk_fixed_options),
        .on_added = on_added,
        .on_decode = on_decode,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
