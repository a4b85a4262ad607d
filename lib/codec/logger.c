/* The logger, like Netty's LoggingHandler: logs each event, with a hex dump of its bytes. */
#include <fyke/log.h>
#include <fyke/logger.h>

#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

enum { DEFAULT_MAX_DUMP = 256, ROW_SIZE = 16, MAX_LINE = 256 };

/* A dump in progress, whose rows may span the parts of a chain. */
struct dump {
    fk_ctx *ctx;
    size_t len; /* of all that is to be shown */
    size_t done;
    char hex[3 * ROW_SIZE + 1];
    char text[ROW_SIZE];
};

static fk_log_level level_of(const fk_ctx *ctx)
{
    return ((const fk_logger_options *)fk_config(ctx))->debug ? FK_LOG_DEBUG : FK_LOG_INFO;
}

__attribute__((format(printf, 2, 3))) static void log_event(fk_ctx *ctx, const char *format, ...)
{
    const fk_logger_options *options = fk_config(ctx);
    char line[MAX_LINE];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fk_log(level_of(ctx), "%s %u: %s", options->label ? options->label : "channel",
           fk_ref_of(ctx).generation, line);
}

/* The log would double a backslash, and so push the rest of its row out of line. */
static char printable(char byte)
{
    return (char)(byte >= ' ' && byte <= '~' && byte != '\\' ? byte : '.');
}

static void dump_bytes(struct dump *dump, fk_bytes bytes)
{
    for (size_t i = 0; i < bytes.len && dump->done < dump->len; i++) {
        size_t column = dump->done++ % ROW_SIZE;

        snprintf(dump->hex + 3 * column, 4, "%02x ", (unsigned char)bytes.ptr[i]);
        dump->text[column] = printable(bytes.ptr[i]);
        if (column == ROW_SIZE - 1 || dump->done == dump->len)
            log_event(dump->ctx, "  %04zx  %-*s |%.*s|", dump->done - 1 - column, 3 * ROW_SIZE,
                      dump->hex, (int)column + 1, dump->text);
    }
}

static struct dump start_dump(fk_ctx *ctx, const char *what, size_t len)
{
    const fk_logger_options *options = fk_config(ctx);
    size_t max = options->max_dump ? options->max_dump : DEFAULT_MAX_DUMP;

    log_event(ctx, "%s %zu byte%s", what, len, len == 1 ? "" : "s");
    if (options->no_dump || !fk_log_is_enabled(level_of(ctx)))
        max = 0;
    return (struct dump){ .ctx = ctx, .len = MIN(len, max) };
}

static void log_message(fk_ctx *ctx, const char *what, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);
    if (!bytes && !chain) {
        log_event(ctx, "%s %s", what, msg.type->name);
        return;
    }

    struct dump dump = start_dump(ctx, what, bytes ? bytes->len : chain->len);
    if (bytes)
        dump_bytes(&dump, *bytes);
    for (const fk_chain_part *p = chain ? chain->first : NULL; p; p = fk_chain_part_next(p))
        dump_bytes(&dump, fk_chain_part_bytes(p));
}

static void on_active(fk_ctx *ctx)
{
    log_event(ctx, "active");
    fk_fire_active(ctx);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    log_message(ctx, "read", msg);
    fk_fire_read(ctx, msg);
}

static void on_read_complete(fk_ctx *ctx)
{
    log_event(ctx, "read complete");
    fk_fire_read_complete(ctx);
}

static void on_input_end(fk_ctx *ctx)
{
    log_event(ctx, "end of input");
    fk_fire_input_end(ctx);
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    log_message(ctx, "event", event);
    fk_fire_event(ctx, event);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    log_event(ctx, "%s", writable ? "writable" : "unwritable");
    fk_fire_writability(ctx, writable);
}

static void on_drain(fk_ctx *ctx)
{
    log_event(ctx, "drain");
    fk_fire_drain(ctx);
}

static void on_error(fk_ctx *ctx, int err)
{
    log_event(ctx, "error: %s", strerror(-err));
    fk_fire_error(ctx, err);
}

static void on_inactive(fk_ctx *ctx)
{
    log_event(ctx, "inactive");
    fk_fire_inactive(ctx);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    log_message(ctx, "write", msg);
    fk_write(ctx, msg);
}

static void on_flush(fk_ctx *ctx)
{
    log_event(ctx, "flush");
    fk_flush(ctx);
}

static void on_close(fk_ctx *ctx)
{
    log_event(ctx, "close");
    fk_close(ctx);
}

static void copy_label(fk_copier *copier, void *config)
{
    fk_logger_options *options = config;

    options->label = fk_copy_text(copier, options->label);
}

fk_stage fk_logger(const fk_logger_options *options)
{
    static const fk_logger_options defaults;
    static const fk_handler handler = {
        .name = "logger",
        .config_size = sizeof(fk_logger_options),
        .copy_config = copy_label,
        .on_active = on_active,
        .on_read = on_read,
        .on_read_complete = on_read_complete,
        .on_input_end = on_input_end,
        .on_event = on_event,
        .on_writability = on_writability,
        .on_drain = on_drain,
        .on_error = on_error,
        .on_inactive = on_inactive,
        .on_write = on_write,
        .on_flush = on_flush,
        .on_close = on_close,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}
