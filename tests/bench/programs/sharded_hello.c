/* The example hello, with the greeting from each of $SHARDS shards in turn. */
#include <fyke/http.h>
#include <fyke/server.h>
#include <fyke/shard.h>

#include <bsd/stdlib.h>
#include <limits.h>

static int greet(fk_shard *shard, fk_payload request)
{
    (void)request;
    fk_shard_reply(shard, (fk_payload){ .body = FK_LIT("Hello, World!") });
    return 0;
}

static int save_nothing(fk_shard *shard, unsigned version, fk_buf *state)
{
    (void)shard, (void)version, (void)state;
    return 0;
}

static int restore_nothing(fk_shard *shard, unsigned version, fk_bytes state)
{
    (void)shard, (void)version, (void)state;
    return 0;
}

static void respond(fk_ctx *ctx, const fk_reply *reply)
{
    fk_http_response response = {
        .id = (uint32_t)reply->tag,
        .content_type = "text/plain",
        .body = reply->body,
    };
    fk_http_respond(ctx, &response);
}

static void hello_read(fk_ctx *ctx, fk_msg msg)
{
    static unsigned requests;

    fk_call(ctx, requests++ % fk_shard_count(fk_loop_of(ctx)), (fk_payload){ 0 }, respond,
            FK_AS(fk_http_request, msg)->id);
}

int main(int argc, char **argv)
{
    static const fk_handler hello = { .name = "hello", .on_read = hello_read };
    const char *count = getenv("SHARDS");
    fk_shard_handler shards = {
        .count = count ? (unsigned)strtonum(count, 1, INT_MAX, NULL) : 0,
        .on_call = greet,
        .on_save = save_nothing,
        .on_restore = restore_nothing,
    };
    fk_server server = {
        .listen = "127.0.0.1:8080",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), fk_shards(), { .handler = &hello }),
        .shards = &shards,
    };
    return fk_serve(argc, argv, &server);
}
