/* The line and delimiter decoders, which differ only in how they find the end of a frame. */
#include "lib/codec/options.h"

#include <fyke/frame.h>
#include <fyke/migration.h>

#include <stdint.h>

enum { VERSION = 1, DEFAULT_MAX_LENGTH = 64 * 1024 };

struct search {
    size_t scanned; /* no ending starts in this much of the input */
    bool skipping;  /* the frame is too long, and its start is gone */
};

/* Where a line ending or delimiter is. With a `len` of 0 none was found, or starts before `at`. */
struct ending {
    size_t at;
    size_t len;
};

static struct ending find_line_ending(fk_bytes in, size_t from)
{
    const char *lf = memchr(in.ptr + from, '\n', in.len - from);
    size_t at = lf ? (size_t)(lf - in.ptr) : in.len;
    size_t cr = at > from && in.ptr[at - 1] == '\r' ? 1 : 0;

    return (struct ending){ at - cr, lf ? cr + 1 : 0 };
}

/* Stops at a delimiter that the input cuts short, unless this is the `last` of the input. */
static struct ending find_delimiter(const fk_bytes *delimiters, fk_bytes in, size_t from, bool last)
{
    for (size_t at = from; at < in.len; at++) {
        size_t left = in.len - at;

        for (size_t i = 0; i < FK_MAX_DELIMITERS && delimiters[i].len; i++) {
            fk_bytes wanted = delimiters[i];
            bool fits = wanted.len <= left;

            if (in.ptr[at] == wanted.ptr[0] && (fits || !last) &&
                memcmp(in.ptr + at, wanted.ptr, fits ? wanted.len : left) == 0)
                return (struct ending){ at, fits ? wanted.len : 0 };
        }
    }
    return (struct ending){ in.len, 0 };
}

static void skip(fk_ctx *ctx, const fk_line_options *options, bool is_at_end)
{
    struct search *search = fk_state(ctx);
    bool is_new = !search->skipping;

    search->skipping = !is_at_end;
    if (options->error_when_over ? is_at_end : is_new)
        fk_fire_error(ctx, -EMSGSIZE);
}

/* Returns how much of `in` is consumed. */
static size_t take_frame(fk_ctx *ctx, const fk_line_options *options, fk_bytes in,
                         struct ending ending)
{
    struct search *search = fk_state(ctx);
    size_t max_length = options->max_length ? options->max_length : DEFAULT_MAX_LENGTH;
    size_t whole = ending.at + ending.len;

    search->scanned = 0;
    if (search->skipping || ending.at > max_length) {
        skip(ctx, options, ending.len > 0);
        return whole;
    }
    if (ending.len == 0) {
        search->scanned = ending.at;
        return 0;
    }

    fk_bytes frame = fk_slice(in, 0, options->keep_ending ? whole : ending.at);
    fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    return whole;
}

static size_t scanned(fk_ctx *ctx)
{
    return ((struct search *)fk_state(ctx))->scanned;
}

/* `max_length` already limits the unconsumed input. */
static int lift_input_limit(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_limit_input(ctx, SIZE_MAX);
    return 0;
}

/* `scanned` is not saved, because the new worker may have other delimiters. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    fk_save_number(state, VERSION);
    fk_save_number(state, ((struct search *)fk_state(ctx))->skipping);
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    bool known = fk_restore_number(&saved) == VERSION;

    ((struct search *)fk_state(ctx))->skipping = fk_restore_number(&saved);
    return known && fk_restored_all(&saved) ? 0 : -EPROTO;
}

static ssize_t decode_line(fk_ctx *ctx, fk_bytes in)
{
    return (ssize_t)take_frame(ctx, fk_config(ctx), in, find_line_ending(in, scanned(ctx)));
}

fk_stage fk_line_decoder(const fk_line_options *options)
{
    static const fk_line_options defaults;
    static const fk_handler handler = {
        .name = "line",
        .config_size = sizeof(fk_line_options),
        .state_size = sizeof(struct search),
        .on_added = lift_input_limit,
        .on_decode = decode_line,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}

static int check_delimiters(fk_ctx *ctx, const void *cfg)
{
    const fk_delimiter_options *options = cfg;

    if (!options || options->delimiters[0].len == 0)
        return fk__bad_options("delimiter decoder", "it needs a delimiter");
    return lift_input_limit(ctx, cfg);
}

static size_t take_delimited(fk_ctx *ctx, fk_bytes in, bool last)
{
    const fk_delimiter_options *options = fk_config(ctx);

    return take_frame(ctx, &options->frame, in,
                      find_delimiter(options->delimiters, in, scanned(ctx), last));
}

static ssize_t decode_delimited(fk_ctx *ctx, fk_bytes in)
{
    return (ssize_t)take_delimited(ctx, in, false);
}

/* At the end of input, a delimiter that is a prefix of a longer one no longer has to wait. */
static void decode_last(fk_ctx *ctx)
{
    fk_bytes rest = fk_pending_bytes(ctx);

    for (size_t used = 1; used && rest.len && fk_is_open(ctx); rest = fk_skip(rest, used))
        used = take_delimited(ctx, rest, true);
    fk_fire_input_end(ctx);
}

static void copy_delimiters(fk_copier *copier, void *config)
{
    fk_bytes *list = ((fk_delimiter_options *)config)->delimiters;

    for (size_t i = 0; i < FK_MAX_DELIMITERS && list[i].len; i++)
        list[i] = (fk_bytes){ fk_copy_memory(copier, list[i].ptr, list[i].len), list[i].len, NULL };
}

fk_stage fk_delimiter_decoder(const fk_delimiter_options *options)
{
    static const fk_handler handler = {
        .name = "delimiter",
        .config_size = sizeof(fk_delimiter_options),
        .copy_config = copy_delimiters,
        .state_size = sizeof(struct search),
        .on_added = check_delimiters,
        .on_input_end = decode_last,
        .on_decode = decode_delimited,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
