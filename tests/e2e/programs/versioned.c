/*
 * An HTTP server that acts out upgrades: its options set the versions of its handlers' states, each
 * of which reads only its own. Each answer has the field Worker, a pid. /add adds a handler.
 */
#include <fyke/http.h>
#include <fyke/migration.h>
#include <fyke/server.h>
#include <fyke/worker.h>

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int version, oldest, later_version;
static bool undeclared;
static const char *crash_file;

struct session {
    bool has_added, busy;
};

static int later_save(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx;
    fk_save_number(state, (uint64_t)later_version);
    return 0;
}

static int later_restore(fk_ctx *ctx, fk_bytes state)
{
    (void)ctx;
    return (int)fk_restore_number(&(fk_saved){ .rest = state }) == later_version ? 0 : -EPROTO;
}

static fk_handler later = { .name = "later", .on_save = later_save, .on_restore = later_restore };

static int add_later(fk_ctx *ctx)
{
    ((struct session *)fk_state(ctx))->has_added = true;
    return fk_pipeline_add_last(ctx, (fk_stage){ .handler = &later });
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    char pid[16];

    if (fk_equal(request->path, FK_LIT("/add")))
        add_later(ctx);
    ((struct session *)fk_state(ctx))->busy = fk_equal(request->path, FK_LIT("/busy"));
    snprintf(pid, sizeof pid, "%d", getpid());
    fk_http_header worker = { FK_LIT("Worker"), fk_text(pid) };
    fk_http_respond(
        ctx, &(fk_http_response){
                 .id = request->id, .headers = &worker, .header_count = 1, .body = request->body });
}

static void on_drain(fk_ctx *ctx)
{
    (void)ctx;
    fk_log(FK_LOG_INFO, "work %s be handed over", fk_worker_is_retiring() ? "can" : "cannot");
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct session *session = fk_state(ctx);

    fk_save_number(state, (uint64_t)version);
    fk_save_number(state, session->has_added);
    return session->busy ? -EAGAIN : 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    int found = (int)fk_restore_number(&saved);

    if (found > version || found < (oldest ? oldest : version))
        return -EPROTO;
    return fk_restore_number(&saved) ? add_later(ctx) : 0;
}

static fk_handler handler = { .name = "session",
                              .state_size = sizeof(struct session),
                              .on_read = on_read,
                              .on_drain = on_drain,
                              .on_save = on_save,
                              .on_restore = on_restore };

/* With --named-by-handler, this takes the place of the server's `later_stages`. */
static bool named_by_handler;
static fk_stage later_stages[] = { { .handler = &later }, { .handler = NULL } };

static const fk_handler *later_handler(const void *cfg, size_t index)
{
    (void)cfg;
    return index == 0 ? &later : NULL;
}

static int on_configure(fk_master *master, void *arg)
{
    (void)arg;
    handler.state_version = undeclared ? 0 : (unsigned)version;
    handler.oldest_state_version = (unsigned)oldest;
    later.state_version = undeclared ? 0 : (unsigned)later_version;
    if (named_by_handler) {
        handler.later_handler = later_handler;
        later_stages[0].handler = NULL;
    }
    if (fk_master_is_trial(master))
        crash_file = NULL;
    return 0;
}

/* With --crash-file, the first worker makes the file. Others wait for text in it, and fail. */
static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)loop, (void)arg;
    FILE *file = crash_file ? fopen(crash_file, "wx") : NULL;
    if (!crash_file || file)
        return file ? fclose(file) : 0;
    for (struct stat about; stat(crash_file, &about) == 0 && about.st_size == 0;)
        usleep(5000);
    return -EIO;
}

int main(int argc, char **argv)
{
    fk_server server = {
        .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &handler }),
        .later_stages = later_stages,
        .options =
            FK_OPTIONS({ "state", .preset = "1", .integer = &version, .max = 9 },
                       { "oldest", .integer = &oldest, .max = 9 },
                       { "later", .preset = "1", .integer = &later_version, .max = 9 },
                       { "named-by-handler", .on = &named_by_handler },
                       { "undeclared", .on = &undeclared }, { "crash-file", .text = &crash_file }),
        .on_configure = on_configure,
        .on_worker_start = on_worker_start,
    };
    return fk_serve(argc, argv, &server);
}
