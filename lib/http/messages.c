/*
 * The message types: how a request, a response and a chunk are kept beyond a call. They do not
 * depend on the wire format. A kept head is one allocation: its header array, then all its text.
 */
#include <fyke/http.h>

#include <errno.h>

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

/* Keeps the body and the fields. Returns space for `extra` more bytes, or NULL with nothing kept.
 */
static char *keep_parts(fk_bytes *body, const fk_http_header **fields, size_t count, size_t extra)
{
    fk_http_header *copies = fk_alloc(fields_size(*fields, count) + extra);
    if (!copies)
        return NULL;
    if (fk_keep(body, *body) < 0) {
        fk_free(copies);
        return NULL;
    }
    char *space = (char *)(copies + count);
    for (size_t i = 0; i < count; i++) {
        copies[i].name = copy_text(&space, (*fields)[i].name);
        copies[i].value = copy_text(&space, (*fields)[i].value);
    }
    *fields = copies;
    return space;
}

static int keep_request(void *copy)
{
    fk_http_request *request = copy;
    size_t extra = request->method.len + request->path.len + request->query.len;
    char *space = keep_parts(&request->body, &request->headers, request->header_count, extra);
    if (!space)
        return -ENOMEM;
    request->method = copy_text(&space, request->method);
    request->path = copy_text(&space, request->path);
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
    size_t extra = response->content_type ? strlen(response->content_type) + 1 : 0;
    char *space = keep_parts(&response->body, &response->headers, response->header_count, extra);
    if (!space)
        return -ENOMEM;
    if (response->content_type)
        response->content_type = memcpy(space, response->content_type, extra);
    return 0;
}

static void drop_response(void *kept)
{
    fk_http_response *response = kept;
    fk_drop(&response->body);
    fk_free((void *)response->headers);
}

static int keep_chunk(void *copy)
{
    fk_http_chunk *chunk = copy;
    return fk_keep(&chunk->data, chunk->data);
}

static void drop_chunk(void *kept)
{
    fk_http_chunk *chunk = kept;
    fk_drop(&chunk->data);
}

const fk_type fk_http_request_type = { "fk_http_request", sizeof(fk_http_request), keep_request,
                                       drop_request };
const fk_type fk_http_response_type = { "fk_http_response", sizeof(fk_http_response), keep_response,
                                        drop_response };
const fk_type fk_http_chunk_type = { "fk_http_chunk", sizeof(fk_http_chunk), keep_chunk,
                                     drop_chunk };

const fk_bytes *fk_http_find_header(const fk_http_request *request, fk_bytes name)
{
    for (size_t i = 0; i < request->header_count; i++) {
        const fk_http_header *header = &request->headers[i];
        if (header->name.len == name.len && fk_equal_nocase(header->name, name))
            return &header->value;
    }
    return NULL;
}
