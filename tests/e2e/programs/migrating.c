/*
 * An HTTP server whose connections move. Each answer has the fields Worker, a pid, and Count, of
 * the connection's requests. The path says what else to do; any other gets its own body back.
 */
#include <fyke/http.h>
#include <fyke/migration.h>
#include <fyke/server.h>

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum { LINES_PER_CHUNK = 256 };

struct migrating {
    uint32_t count;
    uint32_t pending; /* answers to /later, the last `pending` requests */
    uint32_t stream;  /* the id of the response to /stream, or 0 */
    uint64_t line;
    int save_error; /* of /stay and /busy, until the next request */
    bool holds, spoils;
};

static void answer(fk_ctx *ctx, fk_http_response response)
{
    char pid[16], count[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    snprintf(count, sizeof count, "%u", ((struct migrating *)fk_state(ctx))->count);
    response.headers = (fk_http_header[]){ { FK_LIT("Worker"), fk_text(pid) },
                                           { FK_LIT("Count"), fk_text(count) } };
    response.header_count = 2;
    fk_http_respond(ctx, &response);
}

/* Numbered lines, for as long as the client takes them. */
static void pour(fk_ctx *ctx)
{
    struct migrating *migrating = fk_state(ctx);
    while (migrating->stream && fk_is_writable(ctx)) {
        fk_buf lines = { 0 };
        for (int i = 0; i < LINES_PER_CHUNK; i++)
            fk_buf_printf(&lines, "%015llu\n", (unsigned long long)migrating->line++);
        fk_http_chunk chunk = { .id = migrating->stream, .data = fk_buf_bytes(&lines) };
        fk_write(ctx, FK_MSG(fk_http_chunk, &chunk));
        fk_buf_clear(&lines);
    }
}

static bool asks_for(const fk_http_request *request, const char *path)
{
    return fk_equal(request->path, fk_text(path));
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct migrating *migrating = fk_state(ctx);

    migrating->count++;
    migrating->spoils |= asks_for(request, "/spoil");
    migrating->holds |= asks_for(request, "/hold");
    migrating->save_error = asks_for(request, "/stay")   ? -ENOTSUP
                            : asks_for(request, "/busy") ? -EAGAIN
                                                         : 0;
    if (asks_for(request, "/later")) {
        if (migrating->pending++ == 0)
            fk_set_deadline(ctx, FK_MS(2));
    } else if (asks_for(request, "/stream")) {
        answer(ctx, (fk_http_response){ .id = request->id, .body_follows = true });
        migrating->stream = request->id;
        pour(ctx);
    } else {
        answer(ctx, (fk_http_response){ .id = request->id, .body = request->body });
    }
}

/* One at a time, so that a client that pipelines them always has an answer pending. */
static void on_deadline(fk_ctx *ctx)
{
    struct migrating *migrating = fk_state(ctx);
    answer(ctx, (fk_http_response){ .id = migrating->count - --migrating->pending });
    if (migrating->pending > 0)
        fk_set_deadline(ctx, FK_MS(2));
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    (void)writable;
    pour(ctx);
}

static void release(void *loop)
{
    puts("released");
    fflush(stdout);
    fk_loop_release(loop);
}

static void on_removed(fk_ctx *ctx)
{
    static fk_timer timer;
    if (!((struct migrating *)fk_state(ctx))->holds || !fk_has_moved(ctx))
        return;
    fk_loop_hold(fk_loop_of(ctx));
    timer = (fk_timer){ .run = release, .arg = fk_loop_of(ctx) };
    fk_timer_start(fk_loop_of(ctx), &timer, FK_MS(200));
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct migrating *migrating = fk_state(ctx);
    fk_save_number(state, migrating->count);
    fk_save_number(state, migrating->stream);
    fk_save_number(state, migrating->line);
    if (migrating->spoils)
        fk_save_number(state, 0);
    return migrating->pending > 0 ? -EAGAIN : migrating->save_error;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct migrating *migrating = fk_state(ctx);
    fk_saved saved = { .rest = state };
    migrating->count = (uint32_t)fk_restore_number(&saved);
    migrating->stream = (uint32_t)fk_restore_number(&saved);
    migrating->line = fk_restore_number(&saved);
    pour(ctx);
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}

static bool has_other_stages;

static int on_configure(fk_master *master, void *pipeline)
{
    (void)master;
    if (has_other_stages)
        ((fk_stage *)pipeline)[1].name = "another";
    return 0;
}

int main(int argc, char **argv)
{
    static const fk_handler migrating = {
        .name = "migrating",
        .state_size = sizeof(struct migrating),
        .on_removed = on_removed,
        .on_read = on_read,
        .on_writability = on_writability,
        .on_deadline = on_deadline,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = 1,
    };
    fk_stage pipeline[] = { fk_http_server(NULL), { .handler = &migrating }, { 0 } };
    fk_server server = {
        .pipeline = pipeline,
        .options = FK_OPTIONS({ "other-stages", .on = &has_other_stages }),
        .on_configure = on_configure,
        .arg = pipeline,
        .socket = { .send_buffer = 64 * 1024 },
    };
    return fk_serve(argc, argv, &server);
}
