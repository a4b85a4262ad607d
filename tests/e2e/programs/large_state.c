/* An HTTP echo whose every connection takes 256 KiB, so that a few fill the memory budget. */
#include <fyke/http.h>
#include <fyke/server.h>

static void echo_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .body = request->body });
}

static const fk_handler echo = { .name = "echo", .state_size = 256 * 1024, .on_read = echo_read };

int main(int argc, char **argv)
{
    fk_server server = { .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &echo }) };

    return fk_serve(argc, argv, &server);
}
