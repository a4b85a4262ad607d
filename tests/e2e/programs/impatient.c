/*
 * An HTTP/2 server that does not wait long for a window. It takes the gateway's paths: /get/large
 * is answered with 2 MiB, /blpop/never/0 is not answered, and any other gets "ok".
 */
#include <fyke/http2.h>
#include <fyke/server.h>

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    static char large[2 << 20];
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    fk_http_response response = { .id = request->id, .body = FK_LIT("ok") };

    if (fk_equal(request->path, FK_LIT("/get/large")))
        response.body = fk_view(large, sizeof large);
    if (!fk_equal(request->path, FK_LIT("/blpop/never/0")))
        fk_http_respond(ctx, &response);
}

int main(int argc, char **argv)
{
    static const fk_handler impatient = { .name = "impatient", .on_read = on_read };
    static const fk_http_options http = { .http2 = &fk_http2, .window_timeout = FK_SECONDS(1) };
    fk_server server = {
        .listen = "127.0.0.1:0",
        .pipeline = FK_PIPELINE(fk_http_server(&http), { .handler = &impatient }),
    };
    return fk_serve(argc, argv, &server);
}
