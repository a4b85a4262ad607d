/* The tally protocol, which docs/guide.md builds: each connection keeps a running total. */
#include <fyke/frame.h>
#include <fyke/migration.h>
#include <fyke/string.h>
#include <fyke/timeout.h>

#include <errno.h>
#include <stdlib.h>

struct tally {
    long total;
};

static void tally_add(fk_ctx *ctx, const char *text)
{
    struct tally *tally = fk_state(ctx);
    char *end;
    long sum;

    errno = 0;
    long amount = strtol(text, &end, 10);
    if (end == text || *end != '\0') {
        fk_write_format(ctx, "error: not a number\n");
    } else if (errno == ERANGE || __builtin_add_overflow(tally->total, amount, &sum)) {
        fk_write_format(ctx, "error: out of range\n");
    } else {
        tally->total = sum;
        fk_write_format(ctx, "%ld\n", sum);
    }
}

static void tally_leave(fk_ctx *ctx)
{
    fk_write_format(ctx, "bye\n");
    fk_close(ctx);
}

static void tally_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_string *line = FK_AS(fk_string, msg);

    if (strncmp(line->text, "add ", 4) == 0)
        tally_add(ctx, line->text + 4);
    else if (strcmp(line->text, "quit") == 0)
        tally_leave(ctx);
    else
        fk_write_format(ctx, "error: unknown command\n");
}

static void tally_error(fk_ctx *ctx, int err)
{
    if (err == -EMSGSIZE)
        fk_write_format(ctx, "error: line too long\n");
    else if (err == -EILSEQ)
        fk_write_format(ctx, "error: not text\n");
    else if (err == -ETIMEDOUT)
        tally_leave(ctx);
    else
        fk_fire_error(ctx, err);
}

static int tally_save(fk_ctx *ctx, fk_buf *state)
{
    fk_save_number(state, (uint64_t)((struct tally *)fk_state(ctx))->total);
    return 0;
}

static int tally_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };

    ((struct tally *)fk_state(ctx))->total = (long)fk_restore_number(&saved);
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}

static const fk_handler tally_handler = {
    .name = "tally",
    .state_size = sizeof(struct tally),
    .on_read = tally_read,
    .on_error = tally_error,
    .on_drain = tally_leave,
    .on_save = tally_save,
    .on_restore = tally_restore,
    .state_version = 1,
};

static const fk_line_options tally_lines = { .max_length = 100 };

#define TALLY_PIPELINE(patience)                                                                   \
    FK_PIPELINE(fk_line_decoder(&tally_lines), fk_read_timeout(patience), fk_string_codec(),       \
                { .handler = &tally_handler })
