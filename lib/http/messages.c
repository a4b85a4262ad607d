/*
 * The message types: how a request, a response and a chunk are kept beyond a call, and how a
 * response is deferred. They do not depend on the wire format. A kept head is one allocation: its
 * array of fields, then all its text.
 */
#include "lib/http/syntax.h"

#include <fyke/http.h>
#include <fyke/json.h>

#include <errno.h>

const char fk__http_empty_query[1];

static size_t fields_size(const fk_http_header *fields, size_t count)
{
    size_t size = count * sizeof *fields;
    for (size_t i = 0; i < count; i++)
        size += fields[i].name.len + fields[i].value.len;
    return size;
}

static fk_bytes copy_text(char **space, fk_bytes text)
{
    fk_bytes copy = fk_view(*space, text.len);
    if (text.len > 0)
        *space = mempcpy(*space, text.ptr, text.len);
    return copy;
}

/* Copies the fields' array to `copies`, and their text to `*space`. */
static const fk_http_header *copy_fields(fk_http_header *copies, char **space,
                                         const fk_http_header *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        copies[i].name = copy_text(space, fields[i].name);
        copies[i].value = copy_text(space, fields[i].value);
    }
    return copies;
}

/* Keeps bytes and a file region, which may be NULL. Returns 0, or -errno with nothing kept. */
static int keep_body(fk_bytes *data, const fk_file_region **file)
{
    fk_msg kept = { 0 };
    int err = *file ? fk_msg_keep(&kept, FK_MSG(fk_file_region, *file)) : 0;

    if (!err)
        err = fk_keep(data, *data);
    if (err)
        fk_msg_drop(&kept);
    *file = kept.body;
    return err;
}

static void drop_body(fk_bytes *data, const fk_file_region *file)
{
    fk_drop(data);
    if (file)
        fk_msg_drop(&(fk_msg){ &fk_file_region_type, file });
}

static int keep_request(void *copy)
{
    fk_http_request *request = copy;
    fk_http_header *fields = fk_alloc(fields_size(request->headers, request->header_count) +
                                      fields_size(request->trailers, request->trailer_count) +
                                      request->method.len + request->path.len + request->query.len);
    if (!fields || fk_keep(&request->body, request->body) < 0) {
        fk_free(fields);
        return -ENOMEM;
    }
    fk_http_header *trailers = fields + request->header_count;
    char *space = (char *)(trailers + request->trailer_count);
    request->headers = copy_fields(fields, &space, request->headers, request->header_count);
    request->trailers = copy_fields(trailers, &space, request->trailers, request->trailer_count);
    request->method = copy_text(&space, request->method);
    request->path = copy_text(&space, request->path);
    if (request->query.ptr != fk__http_empty_query)
        request->query = copy_text(&space, request->query);
    return 0;
}

static void drop_request(void *kept)
{
    fk_http_request *request = kept;
    fk_drop(&request->body);
    fk_free((void *)request->headers);
}

static int keep_response(void *copy)
{
    fk_http_response *response = copy;
    size_t type_size = response->content_type ? strlen(response->content_type) + 1 : 0;
    fk_http_header *fields =
        fk_alloc(fields_size(response->headers, response->header_count) + type_size);
    int err = fields ? keep_body(&response->body, &response->file) : -ENOMEM;
    if (err) {
        fk_free(fields);
        return err;
    }
    char *space = (char *)(fields + response->header_count);
    response->headers = copy_fields(fields, &space, response->headers, response->header_count);
    if (response->content_type)
        response->content_type = memcpy(space, response->content_type, type_size);
    return 0;
}

static void drop_response(void *kept)
{
    fk_http_response *response = kept;
    drop_body(&response->body, response->file);
    fk_free((void *)response->headers);
}

static int keep_chunk(void *copy)
{
    fk_http_chunk *chunk = copy;
    size_t count = chunk->trailer_count;
    fk_http_header *fields = count ? fk_alloc(fields_size(chunk->trailers, count)) : NULL;
    int err = count && !fields ? -ENOMEM : keep_body(&chunk->data, &chunk->file);
    if (err) {
        fk_free(fields);
        return err;
    }
    char *space = fields ? (char *)(fields + count) : NULL;
    chunk->trailers = copy_fields(fields, &space, chunk->trailers, count);
    return 0;
}

static void drop_chunk(void *kept)
{
    fk_http_chunk *chunk = kept;
    drop_body(&chunk->data, chunk->file);
    fk_free((void *)chunk->trailers);
}

const fk_type fk_http_request_type = { "fk_http_request", sizeof(fk_http_request), keep_request,
                                       drop_request };
const fk_type fk_http_response_type = { "fk_http_response", sizeof(fk_http_response), keep_response,
                                        drop_response };
const fk_type fk_http_chunk_type = { "fk_http_chunk", sizeof(fk_http_chunk), keep_chunk,
                                     drop_chunk };
const fk_type fk_http_streaming_type = { .name = "fk_http_streaming",
                                         .size = sizeof(fk_http_streaming) };
const fk_type fk_http_deferred_type = { .name = "fk_http_deferred",
                                        .size = sizeof(fk_http_deferred) };

const fk_bytes *fk_http_find_header(const fk_http_request *request, fk_bytes name)
{
    for (size_t i = 0; i < request->header_count; i++) {
        const fk_http_header *header = &request->headers[i];
        if (header->name.len == name.len && fk_equal_nocase(header->name, name))
            return &header->value;
    }
    return NULL;
}

/* Without memory for the body, the status has to do. */
void fk_http_respond_error(fk_ctx *ctx, uint32_t id, int status, const char *cause)
{
    fk_http_response response = { .id = id, .status = status };
    fk_buf body = { 0 };

    fk_buf_put(&body, FK_LIT("{\"error\":"));
    fk_json_put_string(&body, fk_text(cause));
    fk_buf_put(&body, FK_LIT("}"));
    if (!body.failed) {
        response.content_type = "application/json";
        response.body = fk_buf_bytes(&body);
    }
    fk_http_respond(ctx, &response);
    fk_buf_clear(&body);
}

fk_http_deferred *fk_http_defer(fk_ctx *ctx, const fk_http_request *request)
{
    fk_http_deferred *deferred = fk_alloc(sizeof *deferred);

    if (!deferred) {
        fk_http_respond_error(ctx, request->id, 503, "the server is out of memory");
        return NULL;
    }
    *deferred = (fk_http_deferred){ fk_ref_of(ctx), request->id };
    fk_write(ctx, FK_MSG(fk_http_deferred, deferred));
    return deferred;
}

void fk_http_complete(fk_http_deferred *deferred, const fk_http_response *response)
{
    fk_ctx *ctx = deferred ? fk_ref_get(deferred->ref) : NULL;

    if (ctx) {
        fk_http_response copy = *response;
        copy.id = deferred->id;
        fk_http_respond(ctx, &copy);
    }
    fk_free(deferred);
}

void fk_http_complete_error(fk_http_deferred *deferred, int status, const char *cause)
{
    fk_ctx *ctx = deferred ? fk_ref_get(deferred->ref) : NULL;

    if (ctx)
        fk_http_respond_error(ctx, deferred->id, status, cause);
    fk_free(deferred);
}
