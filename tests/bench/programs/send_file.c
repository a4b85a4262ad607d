/*
 * An HTTP server that answers every request with the file "body" of its working directory. It reads
 * the file for each request, as nginx does, or with --keep only once.
 */
#include <fyke/buf.h>
#include <fyke/http.h>
#include <fyke/server.h>

#include <err.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool keep;
static int file;
static size_t size;

static void send_file(fk_ctx *ctx, fk_msg msg)
{
    static fk_buf body;

    if (fk_buf_len(&body) == 0) {
        char *room = fk_buf_reserve(&body, size);
        if (!room || pread(file, room, size, 0) != (ssize_t)size)
            err(1, "cannot read the body");
        fk_buf_commit(&body, size);
    }
    fk_http_response response = {
        .id = FK_AS(fk_http_request, msg)->id,
        .content_type = "text/plain",
        .body = fk_buf_bytes(&body),
    };
    fk_http_respond(ctx, &response);
    if (!keep)
        fk_buf_clear(&body);
}

int main(int argc, char **argv)
{
    static const fk_handler sender = { .name = "sender", .on_read = send_file };
    fk_server server = {
        .pipeline = FK_PIPELINE(fk_http_server(NULL), { .handler = &sender }),
        .options = FK_OPTIONS({ "keep", .on = &keep }),
    };
    struct stat status;

    file = open("body", O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        err(1, "body");
    size = (size_t)status.st_size;
    return fk_serve(argc, argv, &server);
}
