/*
 * Frames delimited by length: the length-field decoder, the prepender that writes such a field, and
 * the fixed-length decoder.
 */
#include "lib/codec/options.h"

#include <fyke/file.h>
#include <fyke/frame.h>
#include <fyke/integer.h>
#include <fyke/migration.h>

#include <sys/param.h>

enum { VERSION = 1, DEFAULT_MAX_LENGTH = 1 << 20 };

static size_t field_width(size_t option)
{
    return option ? option : 4;
}

/* Returns 0 or -EINVAL. */
static int check_width(const char *handler, size_t option)
{
    if (option > 4 && option != 8)
        return fk__bad_options(handler, "width must be 1, 2, 3, 4 or 8");
    return 0;
}

/* The length-field decoder. */

/* Its state: the rest of a bad frame, which is skipped without being stored. */
struct skip {
    uint64_t left;
    int error; /* to fire at the end of the frame, or 0 */
};

static size_t max_length(const fk_length_options *options)
{
    return options->max_length ? options->max_length : DEFAULT_MAX_LENGTH;
}

static size_t header_size(const fk_length_options *options)
{
    return options->offset + field_width(options->width);
}

static size_t strip_size(const fk_length_options *options)
{
    return options->strip || options->keep_header ? options->strip : header_size(options);
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    static const char name[] = "length decoder";
    const fk_length_options *options = cfg;
    size_t max = max_length(options);

    if (options->offset > max || field_width(options->width) > max - options->offset)
        return fk__bad_options(name, "the header is longer than max_length");
    if (options->strip > max)
        return fk__bad_options(name, "strip is more than max_length");
    if (options->strip && options->keep_header)
        return fk__bad_options(name, "keep_header contradicts strip");
    fk_limit_input(ctx, max);
    return check_width(name, options->width);
}

static uint64_t load_field(const fk_length_options *options, fk_bytes in)
{
    const char *field = in.ptr + options->offset;
    size_t width = field_width(options->width);

    return options->little_endian ? fk_load_le(field, width) : fk_load_be(field, width);
}

/* Returns the length of header and payload, or 0 if the field makes no sense. */
static uint64_t frame_size(const fk_length_options *options, fk_bytes in)
{
    uint64_t field = load_field(options, in);
    uint64_t size;

    if (field > INT64_MAX || __builtin_add_overflow(field, options->adjustment, &size) ||
        __builtin_add_overflow(size, header_size(options), &size))
        return 0;
    return size;
}

static ssize_t skip_more(fk_ctx *ctx, struct skip *skip, fk_bytes in)
{
    size_t skipped = (size_t)MIN(skip->left, in.len);

    skip->left -= skipped;
    if (skip->left == 0 && skip->error)
        fk_fire_error(ctx, skip->error);
    return (ssize_t)skipped;
}

static ssize_t reject(fk_ctx *ctx, fk_bytes in, uint64_t size, int error)
{
    const fk_length_options *options = fk_config(ctx);
    struct skip *skip = fk_state(ctx);

    *skip = (struct skip){ size, options->error_when_over ? error : 0 };
    if (!options->error_when_over)
        fk_fire_error(ctx, error);
    return skip_more(ctx, skip, in);
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    const fk_length_options *options = fk_config(ctx);
    struct skip *skip = fk_state(ctx);

    if (skip->left)
        return skip_more(ctx, skip, in);
    if (in.len < header_size(options))
        return 0;

    uint64_t size = frame_size(options, in);
    if (size == 0)
        return reject(ctx, in, header_size(options), -EBADMSG);
    if (size > max_length(options))
        return reject(ctx, in, size, -EMSGSIZE);
    if (size < strip_size(options))
        return reject(ctx, in, size, -EBADMSG);
    if (size > in.len)
        return 0;

    fk_bytes frame = fk_skip(fk_slice(in, 0, (size_t)size), strip_size(options));
    fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    return (ssize_t)size;
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct skip *skip = fk_state(ctx);

    fk_save_number(state, VERSION);
    fk_save_number(state, skip->left);
    fk_save_number(state, (uint64_t)-skip->error);
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct skip *skip = fk_state(ctx);
    fk_saved saved = { .rest = state };
    bool known = fk_restore_number(&saved) == VERSION;

    skip->left = fk_restore_number(&saved);
    uint64_t error = fk_restore_number(&saved);
    if (!known || !fk_restored_all(&saved) || (error && error != EMSGSIZE && error != EBADMSG))
        return -EPROTO;
    skip->error = -(int)error;
    return 0;
}

fk_stage fk_length_decoder(const fk_length_options *options)
{
    static const fk_length_options defaults;
    static const fk_handler handler = {
        .name = "length",
        .config_size = sizeof(fk_length_options),
        .state_size = sizeof(struct skip),
        .on_added = on_added,
        .on_decode = on_decode,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}

/* The prepender. */

static int prepender_added(fk_ctx *ctx, const void *cfg)
{
    (void)ctx;
    return check_width("length prepender", ((const fk_prepender_options *)cfg)->width);
}

static int add_field(fk_chain *frame, const fk_prepender_options *options, uint64_t len)
{
    size_t width = field_width(options->width);
    int64_t extra = options->adjustment + (int64_t)(options->counts_itself ? width : 0);
    int64_t value;
    uint8_t field[sizeof value];

    if (__builtin_add_overflow(len, extra, &value) || value < 0 ||
        (width < sizeof value && value >> 8 * width))
        return -EMSGSIZE;
    (options->little_endian ? fk_store_le : fk_store_be)(field, width, (uint64_t)value);
    return fk_chain_add(frame, fk_view(field, width));
}

/* The field and the payload are one message, so that a second prepender frames them together. */
static int build_frame(fk_chain *frame, const fk_prepender_options *options, fk_msg msg)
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

static void prepender_write(fk_ctx *ctx, fk_msg msg)
{
    bool is_region = msg.type == &fk_file_region_type;
    if (!is_region && msg.type != &fk_bytes_type && msg.type != &fk_chain_type) {
        fk_write(ctx, msg);
        return;
    }

    fk_chain frame = { 0 };
    int err = build_frame(&frame, fk_config(ctx), msg);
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
        .on_added = prepender_added,
        .on_write = prepender_write,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}

/* The fixed-length decoder. */

static int fixed_added(fk_ctx *ctx, const void *cfg)
{
    const fk_fixed_options *options = cfg;

    if (!options || options->length == 0)
        return fk__bad_options("fixed-length decoder", "it needs a length");
    fk_limit_input(ctx, options->length);
    return 0;
}

static ssize_t fixed_decode(fk_ctx *ctx, fk_bytes in)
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
        .on_added = fixed_added,
        .on_decode = fixed_decode,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
