/* Static files with options, behind a router; and compressed uploads, which are sent back. */
#include <fyke/compress.h>
#include <fyke/router.h>
#include <fyke/server.h>
#include <fyke/static.h>

#include <unistd.h>

static const char *type_of(fk_bytes path)
{
    return fk_equal(path, FK_LIT(".hidden")) ? "text/x-hidden" : NULL;
}

static fk_static_options files = { .index = "a.txt",
                                   .cache_control = "max-age=60",
                                   .dotfiles = true,
                                   .fallthrough = true,
                                   .content_type = type_of };

static void serve_app(fk_ctx *ctx, const fk_route_request *request)
{
    fk_static_serve(ctx, request->http, FK_LIT("/index.html"), &files);
}

static void echo(fk_ctx *ctx, const fk_route_request *request)
{
    fk_http_respond(ctx, &(fk_http_response){ .id = request->http->id,
                                              .content_type = "text/plain",
                                              .body = request->http->body });
}

static void echo_file(fk_ctx *ctx, const fk_route_request *request)
{
    const fk_form_field *field = &request->form->fields[0];
    fk_buf content = { 0 };
    char *room = fk_buf_reserve(&content, field->size);

    if (room && read(field->fd, room, field->size) == (ssize_t)field->size)
        fk_buf_commit(&content, field->size);
    fk_http_respond(ctx,
                    &(fk_http_response){ .id = request->http->id, .body = fk_buf_bytes(&content) });
    fk_buf_clear(&content);
}

static void on_missing(fk_ctx *ctx, fk_msg msg)
{
    fk_http_respond_error(ctx, FK_AS(fk_http_request, msg)->id, 410, "it fell through");
}

int main(int argc, char **argv)
{
    static const fk_handler missing = { .on_read = on_missing, .on_save = fk_save_nothing };
    static const fk_upload_options upload;
    const fk_route *routes = FK_ROUTES(
        { .pattern = "/assets/*", .strip = true }, { .pattern = "GET /app/*", .serve = serve_app },
        { .pattern = "POST /echo", .serve = echo },
        { .pattern = "POST /upload", .serve = echo_file, .upload = &upload });
    fk_server server = {
        .pipeline =
            FK_PIPELINE(fk_http_server(NULL), fk_http_compressor(NULL), fk_http_decompressor(NULL),
                        fk_router(routes), fk_static_files(&files), { .handler = &missing }),
        .options = FK_OPTIONS({ .name = "root", .text = &files.root }),
    };
    return fk_serve(argc, argv, &server);
}
