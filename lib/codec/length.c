/* Frames that give their own length. */
#include "lib/codec/length_field.h"

#include <fyke/frame.h>
#include <fyke/migration.h>

#include <sys/param.h>

enum { VERSION = 1, DEFAULT_MAX_LENGTH = 1 << 20 };

/* The rest of a bad frame. */
struct skip {
    uint64_t left;
    int error; /* to report when it is over, or 0 */
};

static size_t max_length(const fk_length_options *options)
{
    return options->max_length ? options->max_length : DEFAULT_MAX_LENGTH;
}

static size_t header_size(const fk_length_options *options)
{
    return options->offset + fk__field_width(options->width);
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

    if (options->offset > max || fk__field_width(options->width) > max - options->offset)
        return fk__refuse_options(name, "the header is longer than max_length");
    if (options->strip > max)
        return fk__refuse_options(name, "strip is more than max_length");
    if (options->strip && options->keep_header)
        return fk__refuse_options(name, "keep_header contradicts strip");
    fk_limit_input(ctx, max);
    return fk__field_check_width(name, options->width);
}

static uint64_t load_field(const fk_length_options *options, fk_bytes in)
{
    const char *field = in.ptr + options->offset;
    size_t width = fk__field_width(options->width);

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

static ssize_t go_on_skipping(fk_ctx *ctx, struct skip *skip, fk_bytes in)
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
    return go_on_skipping(ctx, skip, in);
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    const fk_length_options *options = fk_config(ctx);
    struct skip *skip = fk_state(ctx);

    if (skip->left)
        return go_on_skipping(ctx, skip, in);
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
