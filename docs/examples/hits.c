/* A hit counter: answers each request with how often its path has been asked for. */
#include <fyke/http.h>
#include <fyke/redis.h>
#include <fyke/server.h>

#include <errno.h>
#include <hiredis/hiredis.h>
#include <stdio.h>

static fk_redis_options redis_options;
static fk_redis *redis; /* each worker has its own */

typedef struct {
    fk_ref client; /* it may have left by the time Redis replies */
    uint32_t id;
} visit;

static unsigned *unanswered(fk_ctx *ctx)
{
    return fk_state(ctx);
}

static void answer(visit to, int status, const char *text)
{
    fk_ctx *ctx = fk_ref_get(to.client);
    fk_http_response response = {
        .id = to.id, .status = status, .content_type = "text/plain", .body = fk_text(text)
    };

    if (ctx) {
        --*unanswered(ctx);
        fk_http_respond(ctx, &response);
    }
}

static void on_count(void *arg, int err, const redisReply *reply)
{
    visit to = *(visit *)arg;
    char count[32];

    fk_free(arg);
    if (err) {
        answer(to, 503, "Redis is unavailable\n");
    } else if (reply->type == REDIS_REPLY_ERROR) {
        answer(to, 500, reply->str);
    } else {
        snprintf(count, sizeof count, "%lld\n", reply->integer);
        answer(to, 200, count);
    }
}

static void on_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    visit from = { fk_ref_of(ctx), request->id };
    visit *kept = fk_alloc(sizeof *kept);

    ++*unanswered(ctx);
    if (kept && fk_redis_command(redis, on_count, kept, "INCR hits:%b", request->path.ptr,
                                 request->path.len) == 0) {
        *kept = from;
    } else {
        fk_free(kept);
        answer(from, 503, "out of memory\n");
    }
}

/* Redis replies to this worker, so a reload moves the connection only between requests. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    (void)state;
    return *unanswered(ctx) ? -EAGAIN : 0;
}

static int open_redis(fk_loop *loop, void *options)
{
    return fk_redis_open(&redis, loop, options);
}

static void close_redis(fk_loop *loop, void *options)
{
    (void)loop, (void)options;
    fk_redis_close(redis);
}

int main(int argc, char **argv)
{
    static const fk_handler hits = { .state_size = sizeof(unsigned),
                                     .on_read = on_request,
                                     .on_save = on_save };
    fk_server server = {
        .listen = "8080",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &hits }),
        .options = FK_OPTIONS({ .name = "redis",
                                .value = "URL",
                                .help = "The Redis that keeps the counts.",
                                .preset = "redis://127.0.0.1:6379",
                                .text = &redis_options.url,
                                .check = fk_redis_check_url,
                                .secret = true }),
        .arg = &redis_options,
        .on_worker_start = open_redis,
        .on_worker_stop = close_redis,
    };
    return fk_serve(argc, argv, &server);
}
