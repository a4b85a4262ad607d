/*
 * A line protocol for downloads of the file that --file names:
 *
 *     bytes    writes a copy of it from memory      stay     refuses to move from then on
 *     region   writes it as a file region           last     is `bytes`, and then closes
 *     source   writes it from a chunked source      count    answers "PID LINES"
 */
#include <fyke/chunked.h>
#include <fyke/file.h>
#include <fyke/frame.h>
#include <fyke/offload.h>
#include <fyke/server.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct client {
    uint64_t lines;
    bool stays;
};

static const char *path;
static bool is_chunked, is_offloaded;

static ssize_t read_file(void *fd, char *room, size_t size)
{
    return read(*(int *)fd, room, size);
}

static void close_file(void *fd, int err)
{
    (void)err;
    close(*(int *)fd);
    free(fd);
}

static void write_source(fk_ctx *ctx, int file)
{
    int *fd = malloc(sizeof *fd);
    if (!fd)
        abort();
    *fd = dup(file);
    fk_write_source(ctx, &(fk_source){ read_file, close_file, fd });
}

static void write_copy(fk_ctx *ctx, int file)
{
    char piece[60000];

    for (ssize_t len; (len = read(file, piece, sizeof piece)) > 0;)
        fk_write_bytes(ctx, fk_view(piece, (size_t)len));
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct client *client = fk_state(ctx);
    fk_bytes line = *FK_AS(fk_bytes, msg);
    int file = open(path, O_RDONLY | O_CLOEXEC);

    client->lines++;
    client->stays |= fk_equal(line, FK_LIT("stay"));
    if (fk_equal(line, FK_LIT("bytes"))) {
        write_copy(ctx, file);
    } else if (fk_equal(line, FK_LIT("region"))) {
        fk_file_region region = { file, 0, (size_t)lseek(file, 0, SEEK_END) };
        fk_write(ctx, FK_MSG(fk_file_region, &region));
    } else if (fk_equal(line, FK_LIT("source"))) {
        write_source(ctx, file);
    } else if (fk_equal(line, FK_LIT("last"))) {
        write_copy(ctx, file);
        fk_close(ctx);
    } else if (fk_equal(line, FK_LIT("count"))) {
        fk_buf answer = { 0 };
        fk_buf_printf(&answer, "%d %llu\n", getpid(), (unsigned long long)client->lines);
        fk_write_bytes(ctx, fk_buf_bytes(&answer));
        fk_buf_clear(&answer);
    }
    close(file);
}

/* It does not close, so that only the drain's deadline ends a connection that stays. */
static void on_drain(fk_ctx *ctx)
{
    (void)ctx;
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct client *client = fk_state(ctx);

    fk_save_number(state, client->lines);
    return client->stays ? -ENOTSUP : 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };

    ((struct client *)fk_state(ctx))->lines = fk_restore_number(&saved);
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}

static const fk_handler downloads = {
    .name = "downloads",
    .state_size = sizeof(struct client),
    .on_read = on_read,
    .on_drain = on_drain,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = 1,
};

static const fk_offload offload = { .stage.handler = &downloads };

static int add_stages(fk_ctx *ctx, void *arg)
{
    fk_stage offloaded = { .handler = &fk_offload_handler, .cfg = &offload };
    int err = is_chunked ? fk_pipeline_add_last(ctx, fk_chunked_writer(NULL)) : 0;

    (void)arg;
    if (!err)
        err = fk_pipeline_add_last(ctx, fk_line_decoder(NULL));
    return err ? err : fk_pipeline_add_last(ctx, is_offloaded ? offloaded : offload.stage);
}

int main(int argc, char **argv)
{
    static const fk_initializer initializer = { .run = add_stages };
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &fk_initializer_handler, .cfg = &initializer }),
        .later_stages = FK_PIPELINE({ .handler = &downloads }),
        .options = FK_OPTIONS({ "file", .text = &path }, { "chunked", .on = &is_chunked },
                              { "offloaded", .on = &is_offloaded }),
        .socket = { .send_buffer = 64 * 1024 },
    };
    return fk_serve(argc, argv, &server);
}
