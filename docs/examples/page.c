/*
 * An HTTP server that serves one file from a single copy, which all its workers share. A POST reads
 * the file again. Try it with: page --file README.md
 */
#include <fyke/export.h>
#include <fyke/http.h>
#include <fyke/server.h>

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

enum { READ_SIZE = 64 * 1024 };

static const char *path;
static _Atomic fk_export_id *latest; /* in a shared region */

static int read_file(fk_buf *out)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return -errno;

    ssize_t count;
    do {
        char *room = fk_buf_reserve(out, READ_SIZE);
        count = room ? read(fd, room, READ_SIZE) : 0;
        if (count > 0)
            fk_buf_commit(out, (size_t)count);
    } while (count > 0);
    int err = count < 0 ? -errno : out->failed ? -ENOMEM : 0;
    close(fd);
    return err;
}

static int export_file(fk_loop *loop, fk_export_id *id)
{
    fk_buf file = { 0 };
    int err = read_file(&file);

    if (!err)
        err = fk_export(loop, fk_buf_bytes(&file), id);
    fk_buf_clear(&file);
    return err;
}

/* Any worker may withdraw the export that it replaces. */
static int replace_page(fk_loop *loop)
{
    fk_export_id id;
    int err = export_file(loop, &id);

    if (!err)
        fk_withdraw(loop, atomic_exchange(latest, id));
    return err;
}

/* An export ends with its worker, as at a reload. Whoever misses it first makes it again. */
static int pin_page(fk_loop *loop, fk_bytes *page)
{
    for (;;) {
        fk_export_id seen = atomic_load(latest), id;
        int err = fk_pin(loop, seen, page);
        if (err != -ENOENT || (err = export_file(loop, &id)) != 0)
            return err;
        if (!atomic_compare_exchange_strong(latest, &seen, id))
            fk_withdraw(loop, id); /* another worker was faster */
    }
}

static void page_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    fk_loop *loop = fk_loop_of(ctx);
    fk_bytes page = { 0 };
    int err = fk_equal(request->method, FK_LIT("POST")) ? replace_page(loop) : 0;

    if (!err)
        err = pin_page(loop, &page);
    fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                              .status = err ? 500 : 200,
                                              .content_type = "text/plain",
                                              .body = err ? fk_text(strerror(-err)) : page });
    fk_drop(&page);
}

static const fk_handler handler = { .name = "page",
                                    .on_read = page_read,
                                    .on_save = fk_save_nothing };

static int map_region(fk_master *master, void *arg)
{
    void *region = NULL;
    int err = fk_master_shared_region(master, "page", sizeof *latest, &region);

    (void)arg;
    latest = region;
    return err;
}

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:8080",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &handler }),
        .options = FK_OPTIONS({ .name = "file",
                                .help = "The file to serve.",
                                .value = "FILE",
                                .preset = "README.md",
                                .text = &path }),
        .on_configure = map_region,
    };
    return fk_serve(argc, argv, &server);
}
