/*
 * A server that uses exports and topics as its clients say, a line at a time.
 *
 *   publish TOPIC ...   publishes the whole line; no answer    pid           the worker's
 *   fill TOPIC SIZE     publishes a line of that size          used          bytes of its pool
 *   join TOPIC          a gap then reads as the line "gap"     export TEXT   the id
 *   pin ID              holds it, or answers "miss"            withdraw ID
 *   show                what is held                           scribble      writes on that
 */
#include "lib/loop/internal.h"

#include <fyke/export.h>
#include <fyke/frame.h>
#include <fyke/server.h>
#include <fyke/topic.h>

#include <stdlib.h>
#include <unistd.h>

static void say(fk_ctx *ctx, fk_bytes text)
{
    fk_write_bytes(ctx, text);
    fk_write_bytes(ctx, FK_LIT("\n"));
}

static void say_number(fk_ctx *ctx, size_t number)
{
    fk_buf text = { 0 };
    fk_buf_put_decimal(&text, number);
    say(ctx, fk_buf_bytes(&text));
    fk_buf_clear(&text);
}

/* The line's ending stops it. */
static uint64_t number_in(fk_bytes word)
{
    return strtoull(word.ptr, NULL, 10);
}

static void fill(fk_ctx *ctx, fk_bytes topic, size_t size)
{
    fk_buf line = { 0 };
    char *room = fk_buf_reserve(&line, size);
    if (!room)
        abort();
    memset(room, 'x', size);
    room[size - 1] = '\n';
    fk_buf_commit(&line, size);
    fk_publish(ctx, topic, fk_buf_bytes(&line));
    fk_buf_clear(&line);
}

static void use_export(fk_ctx *ctx, fk_bytes verb, fk_bytes word)
{
    fk_loop *loop = fk_loop_of(ctx);
    fk_bytes *held = fk_state(ctx);
    fk_export_id id = 0;

    if (fk_equal(verb, FK_LIT("export"))) {
        fk_export(loop, word, &id);
        say_number(ctx, id);
    } else if (fk_equal(verb, FK_LIT("withdraw"))) {
        fk_withdraw(loop, number_in(word));
        say(ctx, FK_LIT("ok"));
    } else if (fk_equal(verb, FK_LIT("pin"))) {
        fk_drop(held);
        say(ctx, fk_pin(loop, number_in(word), held) ? FK_LIT("miss") : *held);
    } else if (fk_equal(verb, FK_LIT("scribble"))) {
        *(volatile char *)held->ptr = '!';
        say(ctx, *held);
    } else {
        say(ctx, *held);
    }
}

static void sharing_read(fk_ctx *ctx, fk_msg msg)
{
    fk_bytes line = *FK_AS(fk_bytes, msg), rest = fk_slice(line, 0, line.len - 1), verb, word;
    fk_split(&rest, ' ', &verb);
    fk_split(&rest, ' ', &word);

    if (fk_equal(verb, FK_LIT("publish"))) {
        fk_publish(ctx, word, line);
    } else if (fk_equal(verb, FK_LIT("fill"))) {
        fill(ctx, word, number_in(rest));
    } else if (fk_equal(verb, FK_LIT("join"))) {
        fk_join(ctx, word);
        say(ctx, FK_LIT("ok"));
    } else if (fk_equal(verb, FK_LIT("pid"))) {
        say_number(ctx, (size_t)getpid());
    } else if (fk_equal(verb, FK_LIT("used"))) {
        fk_set_deadline(ctx, 0);
    } else {
        use_export(ctx, verb, word);
    }
}

static void sharing_error(fk_ctx *ctx, int err)
{
    if (err == FK_TOPIC_GAP)
        say(ctx, FK_LIT("gap"));
    else
        fk_fire_error(ctx, err);
}

static void sharing_removed(fk_ctx *ctx)
{
    fk_drop(fk_state(ctx));
}

static int sharing_save(fk_ctx *ctx, fk_buf *state)
{
    (void)state;
    return ((const fk_bytes *)fk_state(ctx))->len ? -ENOTSUP : 0;
}

/* Not during the read, whose buffer's size varies. */
static void say_used(fk_ctx *ctx)
{
    say_number(ctx, fk__pool_in_use(fk__loop_pool(fk_loop_of(ctx))));
}

static const fk_handler sharing = {
    .name = "sharing",
    .state_size = sizeof(fk_bytes),
    .on_read = sharing_read,
    .on_error = sharing_error,
    .on_removed = sharing_removed,
    .on_deadline = say_used,
    .on_save = sharing_save,
};

int main(int argc, char **argv)
{
    fk_line_options lines = { .max_length = 1 << 20, .keep_ending = true };
    fk_server server = {
        .socket.send_buffer = 64 << 10, /* so that a large message waits in the worker */
        .pipeline = FK_PIPELINE(fk_line_decoder(&lines), fk_topics(NULL), { .handler = &sharing }),
    };
    return fk_serve(argc, argv, &server);
}
