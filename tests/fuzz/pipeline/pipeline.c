/*
 * Pipelines that are edited, paused and closed while bytes flow. An input is a script, which both
 * the test and the handlers read: each time that one is called, the script says what it does.
 *
 * A list of names is the model of the pipeline. Each handler's life must run in its order, and as
 * long as the channel is open, every byte must get through in its order, both ways.
 */
#include "tests/fuzz/pipeline/actions.h"

#include <errno.h>

enum { FRAME_SIZE = 3 };

static struct probe *enter(fk_ctx *ctx)
{
    struct probe *probe = fk_config(ctx);

    CHECK(probe->added && !probe->finished && *(struct probe **)fk_state(ctx) == probe);
    probe->calls++;
    return probe;
}

/* Handlers act after passing an event on, since acting first could rightly overtake it. */
static void leave(fk_ctx *ctx)
{
    struct probe *probe = fk_config(ctx);

    act(ctx);
    CHECK(!probe->finished && *(struct probe **)fk_state(ctx) == probe);
    probe->calls--;
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    struct probe **state = fk_state(ctx);

    CHECK(cfg == fk_config(ctx) && !*state);
    *state = fk_config(ctx);
    (*state)->added = !(*state)->refuses;
    (*state)->ref = fk_ref_of(ctx);
    return (*state)->refuses ? -EDOM : 0;
}

static void on_removed(fk_ctx *ctx)
{
    struct probe *probe = enter(ctx);

    CHECK(probe->calls == 1 && (!probe->listed || world.closing));
    unlist(probe);
    leave(ctx);
    probe->finished = true;
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    enter(ctx);
    fk_fire_read(ctx, msg);
    leave(ctx);
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    fk_bytes frame = take(&in, in.len < FRAME_SIZE ? 0 : FRAME_SIZE);

    CHECK(enter(ctx) && fk_is_open(ctx) && !fk_is_paused(ctx));
    if (frame.len)
        fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    leave(ctx);
    return (ssize_t)frame.len;
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    enter(ctx);
    fk_write(ctx, msg);
    leave(ctx);
}

static void on_close(fk_ctx *ctx)
{
    enter(ctx);
    fk_close(ctx);
    leave(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    enter(ctx);
    fk_fire_writability(ctx, writable);
    leave(ctx);
}

static void on_error(fk_ctx *ctx, int err)
{
    CHECK(!enter(ctx)->was_inactive && err == -EIO);
    fk_fire_error(ctx, err);
    leave(ctx);
}

static void on_inactive(fk_ctx *ctx)
{
    struct probe *probe = enter(ctx);

    CHECK(!probe->was_inactive && !fk_is_open(ctx));
    probe->was_inactive = true;
    fk_fire_inactive(ctx);
    leave(ctx);
}

static void on_deadline(fk_ctx *ctx)
{
    struct probe *probe = enter(ctx);

    CHECK(probe->listed && probe->deadline <= fk_loop_now(fk_loop_of(ctx)));
    probe->deadline = FK_NEVER;
    leave(ctx);
}

#define PROBE                                                                                      \
    .state_size = sizeof(struct probe *), .on_added = on_added, .on_removed = on_removed,          \
    .on_write = on_write, .on_close = on_close, .on_writability = on_writability,                  \
    .on_error = on_error, .on_inactive = on_inactive, .on_deadline = on_deadline

static const fk_handler forwarder = { PROBE, .on_read = on_read };
static const fk_handler decoder = { PROBE, .on_decode = on_decode };

/* Between calls, all is as the model has it. */
static void check_at_rest(fk_ctx *head)
{
    bool paused = false, full = false;
    size_t pending = 0;

    for (size_t i = 0; i < world.probe_count; i++) {
        const struct probe *probe = &world.probes[i];
        fk_ctx *ctx = fk_ref_get(probe->ref);
        CHECK(!ctx == !probe->listed && probe->finished == (probe->added && !probe->listed));
        if (!ctx)
            continue;
        CHECK(fk_pipeline_find(head, probe->name) == ctx);
        CHECK(probe->deadline > fk_loop_now(fk_loop_of(ctx)));
        paused |= probe->pausing;
        full |= probe->full;
        size_t its_own = probe->decodes ? fk_pending_bytes(ctx).len : 0;
        CHECK(its_own < FRAME_SIZE || fk_is_paused(head));
        pending += its_own;
    }
    CHECK(fk_is_paused(head) == paused && fk_is_writable(head) == !full);
    CHECK(world.read + pending == world.fed);
}

static void check_bytes(fk_bytes bytes, size_t *count)
{
    for (size_t i = 0; i < bytes.len; i++)
        CHECK(bytes.ptr[i] == (char)(*count)++);
}

static void step(fk_ctx *head)
{
    unsigned choice = choose(&world.script, 8);
    char room[8];

    if (choice < 2) {
        add(head);
    } else if (choice < 4 && !world.input_ended) {
        fk_embedded_feed(world.channel, next_bytes(&world.fed, room));
    } else if (choice == 4) {
        write_some(fk_pipeline_end(head));
    } else if (choice == 5) {
        fk_ctx *ctx = fk_pipeline_find(head, choose_name());
        if (ctx)
            act(ctx);
    } else if (choice == 6) {
        fk_embedded_advance(world.channel, FK_MS(choose(&world.script, 4)));
    } else if (choose(&world.script, 16) == 0 && !world.input_ended) {
        world.closing = world.input_ended = true;
        fk_fire_input_end(head);
    }
    fk_embedded_advance(world.channel, 0);
}

void fuzz(fk_bytes input)
{
    world = (struct world){ .script = input, .forwarder = &forwarder, .decoder = &decoder };
    CHECK(fk_embedded_new(&world.channel, NULL) == 0);
    for (fk_ctx *head = fk_embedded_head(world.channel); head && world.script.len;) {
        step(head);
        for (fk_msg msg; (msg = fk_embedded_next_read(world.channel)).type;)
            check_bytes(*FK_AS(fk_bytes, msg), &world.read);
        check_bytes(fk_embedded_output(world.channel), &world.sent);
        CHECK(world.sent == world.written && world.futures == 0);
        head = fk_embedded_head(world.channel);
        if (head)
            check_at_rest(head);
        else
            CHECK(world.closing);
    }
    world.closing = true;
    fk_embedded_free(world.channel);
    for (size_t i = 0; i < world.probe_count; i++)
        CHECK(world.probes[i].finished == world.probes[i].added);
}
