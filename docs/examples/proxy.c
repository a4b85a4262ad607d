/*
 * A TCP proxy. It reads each side only as fast as the other takes it, and passes on a half-close
 * or a reset. Try it with: proxy --upstream 127.0.0.1:7000
 */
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

static const fk_handler to_upstream = { .name = "upstream", RELAY };

/* What the client sends meanwhile waits in the new channel's queue, and pushes back as usual. */
static int connect_upstream(fk_ctx *ctx, const void *cfg)
{
    fk_ref *other = &side_of(ctx)->other;
    int err = fk_connect(fk_loop_of(ctx), upstream, FK_PIPELINE({ .handler = &to_upstream }), NULL,
                         other);

    (void)cfg;
    if (!err)
        side_of(fk_ref_get(*other))->other = fk_ref_of(ctx);
    return err;
}

static const fk_handler from_client = { .name = "client", .on_added = connect_upstream, RELAY };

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
