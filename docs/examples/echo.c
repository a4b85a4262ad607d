/* Sends back whatever it receives. Try it with: nc 127.0.0.1 7000 */
#include <fyke/server.h>

static void echo_read(fk_ctx *ctx, fk_msg msg)
{
    fk_write(ctx, msg);
}

static const fk_handler echo = {
    .name = "echo",
    .on_read = echo_read,
    .on_drain = fk_close,
    .on_save = fk_save_nothing,
};

int main(int argc, char **argv)
{
    fk_server server = { .listen = "127.0.0.1:7000",
                         .pipeline = FK_PIPELINE({ .handler = &echo }) };
    return fk_serve(argc, argv, &server);
}
