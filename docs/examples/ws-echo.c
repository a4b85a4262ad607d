/* Sends back every WebSocket message. Try it with: python3 -m websockets ws://127.0.0.1:9001 */
#include <fyke/server.h>
#include <fyke/websocket.h>

static void echo_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    if (request)
        fk_ws_accept(ctx, request);
    else
        fk_write(ctx, msg);
}

static const fk_handler echo = { .name = "echo", .on_read = echo_read, .on_save = fk_save_nothing };

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:9001",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), fk_ws_server(NULL), { .handler = &echo }),
    };
    return fk_serve(argc, argv, &server);
}
