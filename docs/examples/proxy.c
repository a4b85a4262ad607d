/*
 * A TCP proxy. It reads each side only as fast as the other takes it, and passes on a half-close
 * or a reset. At a reload the two sides move together.
 * Try it with: proxy --upstream 127.0.0.1:7000
 */
#include <fyke/migration.h>
#include <fyke/server.h>

#include <errno.h>

static const char *upstream;

/* The state of both handlers. */
struct side {
    fk_ref other;
    bool input_ended;
};

static struct side *side_of(fk_ctx *ctx)
{
    return fk_state(ctx);
}

static fk_ctx *other_side(fk_ctx *ctx)
{
    return fk_ref_get(side_of(ctx)->other);
}

static void relay_read(fk_ctx *ctx, fk_msg msg)
{
    fk_ctx *other = other_side(ctx);

    if (other)
        fk_write(other, msg);
}

static void relay_writability(fk_ctx *ctx, bool writable)
{
    fk_ctx *other = other_side(ctx);

    if (other)
        (writable ? fk_resume : fk_pause)(other);
}

/* A channel ends by itself once both of its directions have. */
static void relay_input_end(fk_ctx *ctx)
{
    fk_ctx *other = other_side(ctx);

    side_of(ctx)->input_ended = true;
    if (other)
        fk_end_output(other);
}

static void relay_error(fk_ctx *ctx, int err)
{
    fk_ctx *other = other_side(ctx);

    if (other)
        fk_abort(other);
    fk_fire_error(ctx, err);
}

/* If this side was cut off, a close would make what it sent look complete. An abort is a reset. */
static void relay_removed(fk_ctx *ctx)
{
    fk_ctx *other = other_side(ctx);

    if (other)
        (side_of(ctx)->input_ended ? fk_close : fk_abort)(other);
}

#define RELAY                                                                                      \
    .state_size = sizeof(struct side), .on_read = relay_read, .on_writability = relay_writability, \
    .on_input_end = relay_input_end, .on_error = relay_error, .on_removed = relay_removed

static const fk_handler to_upstream = { .name = "upstream", .on_save = fk_save_nothing, RELAY };
static const fk_stage upstream_pipeline[] = { { .handler = &to_upstream }, { 0 } };

/* What the client sends meanwhile waits in the new channel's queue, and pushes back as usual. */
static void connect_upstream(fk_ctx *ctx)
{
    int err = fk_connect(fk_loop_of(ctx), upstream, upstream_pipeline, NULL, &side_of(ctx)->other);

    if (err)
        fk_fail(ctx, err);
    else
        side_of(other_side(ctx))->other = fk_ref_of(ctx);
}

static int save_pair(fk_ctx *ctx, fk_buf *state)
{
    fk_ctx *other = other_side(ctx);

    if (!other) /* then this side is closing */
        return -EAGAIN;
    fk_save_number(state, side_of(ctx)->input_ended);
    fk_save_number(state, side_of(other)->input_ended);
    return fk_save_channel(state, side_of(ctx)->other);
}

/* Pauses do not move, so a side waits again if the other is full. */
static void restore_side(fk_ctx *ctx, fk_ctx *other, bool input_ended)
{
    *side_of(ctx) = (struct side){ fk_ref_of(other), input_ended };
    if (!input_ended && !fk_is_writable(other))
        fk_pause(ctx);
}

static int restore_pair(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    bool client_ended = fk_restore_number(&saved);
    bool upstream_ended = fk_restore_number(&saved);
    int err =
        fk_restore_channel(fk_loop_of(ctx), &saved, upstream_pipeline, NULL, &side_of(ctx)->other);
    fk_ctx *other = other_side(ctx);

    if (!other) {
        fk_abort(ctx);
        return err ? err : -EPROTO;
    }
    restore_side(ctx, other, client_ended);
    restore_side(other, ctx, upstream_ended);
    return 0;
}

static const fk_handler from_client = { .name = "client",
                                        .on_active = connect_upstream,
                                        .on_save = save_pair,
                                        .on_restore = restore_pair,
                                        RELAY };

static const char *check_address(const char *text)
{
    int err = fk_address_parse(&(fk_address){ 0 }, text);

    return err && err != -EAGAIN ? "HOST:PORT or unix:PATH" : NULL;
}

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:7001",
        .pipeline = FK_PIPELINE({ .handler = &from_client }),
        .socket.full_duplex = true, /* a client that is not reading may still be sending */
        .options = FK_OPTIONS({ .name = "upstream",
                                .help = "Where to forward connections.",
                                .value = "ADDRESS",
                                .preset = "127.0.0.1:7000",
                                .text = &upstream,
                                .check = check_address }),
    };
    return fk_serve(argc, argv, &server);
}
