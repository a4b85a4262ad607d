/*
 * A refused head has no limit that it respects, so it is not parsed but skimmed: line by line, for
 * the few fields that the application has named, and with long lines thrown away as they come.
 */
#include "lib/http/refusal.h"

#include "lib/http/encoder.h"
#include "lib/http/syntax.h"

#include <fyke/log.h>

static size_t count_names(const char *const *names)
{
    size_t count = 0;
    while (names && count < FK_HTTP_MAX_REFUSAL_FIELDS && names[count])
        count++;
    return count;
}

/* Returns whether any of the names still has no value. Without memory, a value is left out. */
static bool keep_if_named(const char *const *names, struct http_partial *partial,
                          fk_http_header field)
{
    bool lacks_any = false;
    for (size_t i = 0; names && i < count_names(names); i++) {
        fk_bytes *value = &partial->skimmed[i];
        if (value->len == 0 && fk_equal_nocase(field.name, fk_text(names[i])))
            fk_keep(value, fk_view(field.value.ptr, field.value.len));
        lacks_any |= value->len == 0;
    }
    return lacks_any;
}

/* `line` is without its LF. Returns whether later lines matter. */
static bool skim_line(const char *const *names, struct http_partial *partial, fk_bytes line)
{
    if (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;
    if (line.len == 0)
        return false;

    fk_bytes name;
    if (!fk_split(&line, ':', &name) || !http_is_all(HTTP_CLASS_VALUE, line))
        return true;
    return keep_if_named(names, partial, (fk_http_header){ name, http_trim(line) });
}

size_t fk__http_skim_more(const fk_ctx *ctx, struct http_partial *partial, fk_bytes in)
{
    const char *const *names = http_options(ctx).refusal_fields;
    fk_bytes rest = in;

    while (rest.len > 0 && partial->skim != HTTP_SKIM_DONE) {
        fk_bytes line;
        bool is_whole = fk_split(&rest, '\n', &line);
        bool is_skipped = partial->skim == HTTP_SKIM_PAST_LINE || line.len > HTTP_MAX_SKIMMED_LINE;

        if (is_skipped)
            partial->skim = is_whole ? HTTP_SKIM_AT_LINE : HTTP_SKIM_PAST_LINE;
        else if (!is_whole)
            return in.len - line.len;
        else if (!skim_line(names, partial, line))
            partial->skim = HTTP_SKIM_DONE;
    }
    return in.len;
}

size_t fk__http_skim_head(const fk_ctx *ctx, struct http_connection *conn, fk_bytes head)
{
    if (count_names(http_options(ctx).refusal_fields) == 0 || !fk__http_need_partial(conn))
        return head.len;
    conn->partial->skim = HTTP_SKIM_PAST_LINE; /* the request line */
    return fk__http_skim_more(ctx, conn->partial, head);
}

void fk__http_skim_gathered(const fk_ctx *ctx, struct http_partial *partial)
{
    const fk_http_request *request = FK_AS(fk_http_request, partial->request);

    for (size_t i = 0; request && i < request->header_count; i++)
        keep_if_named(http_options(ctx).refusal_fields, partial, request->headers[i]);
    fk_msg_drop(&partial->request);
    fk_buf_clear(&partial->gathered);
}

fk_http_response fk__http_refusal_for(fk_ctx *ctx, const struct http_connection *conn,
                                      enum http_verdict verdict,
                                      fk_http_header room[FK_HTTP_MAX_REFUSAL_HEADERS])
{
    fk_http_options options = http_options(ctx);
    fk_http_response response = fk__http_refusal(verdict);
    if (!options.refusal_headers)
        return response;

    fk_http_header fields[FK_HTTP_MAX_REFUSAL_FIELDS];
    fk_http_request request = { .id = conn->oldest, .headers = fields };
    request.method = request.path = request.query = request.body = FK_LIT("");
    bool was_skimmed = conn->partial && conn->oldest == http_newest(conn);
    for (size_t i = 0; was_skimmed && i < count_names(options.refusal_fields); i++) {
        fk_http_header field = { fk_text(options.refusal_fields[i]), conn->partial->skimmed[i] };
        if (field.value.len > 0)
            fields[request.header_count++] = field;
    }

    response.headers = room;
    response.header_count = options.refusal_headers(ctx, &request, response.status, room);
    assert(response.header_count <= FK_HTTP_MAX_REFUSAL_HEADERS && "the headers fit their room");
    const char *flaw = fk__http_response_flaw(&response);
    if (flaw) {
        fk_log(FK_LOG_ERROR, "http: sending a refusal without its added headers: %s", flaw);
        response.header_count = 0;
    }
    return response;
}
