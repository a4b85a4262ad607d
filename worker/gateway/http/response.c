#include "worker/gateway/http/response.h"

#include "worker/gateway/http/cors.h"

#include <errno.h>

/* A list is sent in pieces once it is this long. */
enum { PIECE_SIZE = 64 * 1024, MAX_HEADERS = 3 + CORS_MAX_HEADERS };

static const int statuses[] = {
    [ERROR_NONE] = 200,         [ERROR_INVALID] = 400,     [ERROR_UNAUTHENTICATED] = 401,
    [ERROR_FORBIDDEN] = 403,    [ERROR_BAD_METHOD] = 405,  [ERROR_TOO_LARGE] = 413,
    [ERROR_BAD_ENCODING] = 415, [ERROR_UNAVAILABLE] = 503, [ERROR_TIMEOUT] = 504,
};

struct headers {
    fk_http_header items[MAX_HEADERS];
    size_t count;
    char sync_token[16];
};

static void add_header(struct headers *headers, const char *name, fk_bytes value)
{
    headers->items[headers->count++] = (fk_http_header){ fk_text(name), value };
}

/* With one Redis behind it any token will do, but clients expect it to change. */
static fk_bytes new_sync_token(struct headers *headers, fk_time now)
{
    static uint64_t last;

    last = (uint64_t)now > last ? (uint64_t)now : last + 1;
    for (size_t i = 0; i < sizeof headers->sync_token; i++)
        headers->sync_token[i] = "0123456789abcdef"[(last >> (60 - 4 * i)) & 0xf];
    return fk_view(headers->sync_token, sizeof headers->sync_token);
}

static void choose_headers(struct headers *headers, const struct answer *answer, fk_ctx *ctx)
{
    headers->count = 0;
    add_header(headers, "Cache-Control", FK_LIT("no-store"));
    if (answer->wants_sync_token)
        add_header(headers, "Upstash-Sync-Token",
                   new_sync_token(headers, fk_loop_now(fk_loop_of(ctx))));
    if (answer->error == ERROR_UNAUTHENTICATED)
        add_header(headers, "WWW-Authenticate", FK_LIT("Bearer"));
    if (answer->error == ERROR_BAD_METHOD)
        add_header(headers, "Allow", FK_LIT("GET, HEAD, POST, PUT"));
    if (answer->error == ERROR_BAD_ENCODING)
        add_header(headers, "Accept-Encoding", FK_LIT("identity"));
    if (answer->origin)
        headers->count += cors_put_headers(headers->items + headers->count, answer->origin);
}

static void send_head(const struct answer *answer, fk_ctx *ctx, bool last)
{
    struct headers headers;

    choose_headers(&headers, answer, ctx);
    fk_http_response response = {
        .id = answer->id,
        .status = statuses[answer->error],
        .content_type =
            answer->format == FORMAT_RESP ? "application/octet-stream" : "application/json",
        .headers = headers.items,
        .header_count = headers.count,
        .body = fk_buf_bytes(&answer->body),
        .body_follows = !last,
    };
    if (answer->body.failed) {
        response.status = 503;
        response.content_type = "application/json";
        response.body = FK_LIT("{\"error\":\"the server ran out of memory for the response\"}");
        response.body_follows = false;
    }
    fk_http_respond(ctx, &response);
}

static void send_body(struct answer *answer, bool last)
{
    fk_ctx *ctx = fk_ref_get(answer->client);
    fk_http_chunk chunk = { .id = answer->id, .data = fk_buf_bytes(&answer->body), .last = last };

    if (ctx && !answer->streaming)
        send_head(answer, ctx, last);
    else if (ctx && answer->body.failed)
        fk_fail(ctx, -ENOMEM); /* only an unfinished body can still tell the client */
    else if (ctx)
        fk_write(ctx, FK_MSG(fk_http_chunk, &chunk));
    answer->streaming = true;
    fk_buf_clear(&answer->body);
}

static void open_outcome(struct answer *answer)
{
    if (answer->is_list && answer->format != FORMAT_RESP)
        fk_buf_put(&answer->body, answer->has_outcomes ? FK_LIT(",") : FK_LIT("["));
}

void answer_flush(struct answer *answer)
{
    if (answer->is_list && !answer->refused && fk_buf_len(&answer->body) && !answer->body.failed)
        send_body(answer, false);
}

static void close_outcome(struct answer *answer)
{
    answer->has_outcomes = true;
    if (fk_buf_len(&answer->body) >= PIECE_SIZE)
        answer_flush(answer);
}

void answer_add_reply(struct answer *answer, fk_bytes reply)
{
    if (answer->refused || answer->body.failed)
        return;

    size_t start = fk_buf_len(&answer->body);
    open_outcome(answer);
    outcome_put_reply(&answer->body, answer->format, reply);
    if (answer->body.failed) {
        struct error why;
        error_set(&why, ERROR_UNAVAILABLE,
                  "the command ran, but the server has no memory for its reply");
        fk_buf_truncate(&answer->body, start);
        answer_add_error(answer, &why);
        return;
    }
    if (!answer->is_list && reply.ptr[0] == '-')
        answer->error = ERROR_INVALID;
    close_outcome(answer);
}

void answer_add_error(struct answer *answer, const struct error *why)
{
    if (answer->refused || !answer->is_list) {
        answer_refuse(answer, why);
        return;
    }
    open_outcome(answer);
    outcome_put_error(&answer->body, answer->format, why->text);
    close_outcome(answer);
}

bool answer_refuse(struct answer *answer, const struct error *why)
{
    if (answer->streaming || answer->refused)
        return answer->refused;
    answer->refused = true;
    answer->error = why->kind;
    answer->format = FORMAT_JSON;
    fk_buf_clear(&answer->body);
    outcome_put_error(&answer->body, FORMAT_JSON, why->text);
    return true;
}

void answer_finish(struct answer *answer)
{
    if (answer->is_list && !answer->refused && answer->format != FORMAT_RESP)
        fk_buf_put(&answer->body, answer->has_outcomes ? FK_LIT("]") : FK_LIT("[]"));
    send_body(answer, true);
}
