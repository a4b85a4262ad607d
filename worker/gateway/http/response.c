/*
 * Collects a job's results in a body, and chooses the status and the headers. A long list is sent
 * in chunks as it grows. From then on the status is 200, and a failure can only go to a command.
 */
#include "worker/gateway/http/response.h"

#include "worker/gateway/core/stats.h"

#include <fyke/proxy.h>
#include <fyke/socket.h>

#include <bsd/string.h>
#include <errno.h>

enum { CHUNK_SIZE = 64 * 1024, MAX_HEADERS = 3, SYNC_TOKEN_LEN = 16 };

static const uint16_t statuses[] = {
    [ERROR_INVALID] = 400,   [ERROR_UNAUTHENTICATED] = 401, [ERROR_FORBIDDEN] = 403,
    [ERROR_TOO_LARGE] = 413, [ERROR_LIMITED] = 429,         [ERROR_UNAVAILABLE] = 503,
    [ERROR_TIMEOUT] = 504,
};

int response_status_for(const struct error *error)
{
    return statuses[error->kind];
}

/* Every request goes to the master, so any token will do. But clients expect it to change. */
static fk_bytes new_sync_token(char text[SYNC_TOKEN_LEN], fk_time now)
{
    static uint64_t last;

    last = (uint64_t)now > last ? (uint64_t)now : last + 1;
    for (size_t i = 0; i < SYNC_TOKEN_LEN; i++)
        text[i] = "0123456789abcdef"[(last >> (60 - 4 * i)) & 0xf];
    return fk_view(text, SYNC_TOKEN_LEN);
}

/* Stores the header that goes with this status, if any. Returns how many. */
static size_t put_status_header(fk_http_header *out, int status)
{
    if (status == 401)
        *out = (fk_http_header){ FK_LIT("WWW-Authenticate"), FK_LIT("Bearer") };
    else if (status == 405)
        *out = (fk_http_header){ FK_LIT("Allow"), FK_LIT(METHODS) };
    else if (status == 415)
        *out = (fk_http_header){ FK_LIT("Accept-Encoding"), FK_LIT("identity") };
    else if (status == 429) /* a token's whole rate is back after a second */
        *out = (fk_http_header){ FK_LIT("Retry-After"), FK_LIT("1") };
    else
        return 0;
    return 1;
}

static int status_of(const struct http_response *response)
{
    return response->body.failed ? 503 : response->status ? response->status : 200;
}

static void send_head(const struct http_response *response, fk_ctx *ctx, bool last)
{
    fk_http_header headers[MAX_HEADERS];
    char sync_token[SYNC_TOKEN_LEN];
    size_t count = 0;

    headers[count++] = (fk_http_header){ FK_LIT("Cache-Control"), FK_LIT("no-store") };
    if (response->wants_sync_token)
        headers[count++] =
            (fk_http_header){ FK_LIT("Upstash-Sync-Token"),
                              new_sync_token(sync_token, fk_loop_now(fk_loop_of(ctx))) };
    if (response->status)
        count += put_status_header(headers + count, response->status);

    fk_http_response head = {
        .id = response->id,
        .status = status_of(response),
        .content_type =
            response->format == FORMAT_RESP ? "application/octet-stream" : "application/json",
        .headers = headers,
        .header_count = count,
        .body = fk_buf_bytes(&response->body),
        .body_follows = !last,
    };
    if (response->body.failed) {
        head.content_type = "application/json";
        head.body = FK_LIT("{\"error\":\"the server ran out of memory for the response\"}");
        head.body_follows = false;
    }
    if (response->principal)
        stats_count_response(response->principal, head.status);
    fk_http_respond(ctx, &head);
}

/* Without a client, the body is dropped. */
static void send_body(struct http_response *response, bool last)
{
    fk_ctx *ctx = fk_ref_get(response->client);

    if (ctx && response->state != RESPONSE_STREAMING) {
        send_head(response, ctx, last);
    } else if (ctx && response->body.failed) {
        fk_fail(ctx, -ENOMEM); /* after the head, only a cut body can tell the client */
    } else if (ctx) {
        fk_http_chunk chunk = { .id = response->id,
                                .data = fk_buf_bytes(&response->body),
                                .last = last };
        fk_write(ctx, FK_MSG(fk_http_chunk, &chunk));
    }
    response->state = RESPONSE_STREAMING;
    fk_buf_clear(&response->body);
}

static bool is_json_list(const struct http_response *response)
{
    return response->is_list && response->format != FORMAT_RESP;
}

static void set_error(struct http_response *response, int status, const char *text)
{
    response->state = RESPONSE_FAILED;
    response->status = (uint16_t)status;
    response->format = FORMAT_JSON;
    response->is_list = false;
    fk_buf_clear(&response->body);
    result_put_error(&response->body, FORMAT_JSON, text);
}

static bool fail(struct response *base, const struct error *error)
{
    struct http_response *response = (struct http_response *)base;

    if (response->state == RESPONSE_EMPTY || response->state == RESPONSE_BUFFERING)
        set_error(response, statuses[error->kind], error->text);
    return response->state == RESPONSE_FAILED;
}

static void flush(struct response *base)
{
    struct http_response *response = (struct http_response *)base;

    if (response->is_list && fk_buf_len(&response->body) && !response->body.failed)
        send_body(response, false);
}

static void begin_result(struct http_response *response)
{
    if (is_json_list(response))
        fk_buf_put(&response->body, response->state == RESPONSE_EMPTY ? FK_LIT("[") : FK_LIT(","));
}

static void end_result(struct http_response *response)
{
    if (response->state == RESPONSE_EMPTY)
        response->state = RESPONSE_BUFFERING;
    if (fk_buf_len(&response->body) >= CHUNK_SIZE)
        flush(&response->base);
}

/* Appends `count` more copies of the last `size` bytes. */
static void repeat_end(fk_buf *body, size_t size, size_t count)
{
    char *room = fk_buf_reserve(body, size * count);

    if (!room)
        return;
    for (size_t i = 0; i < count; i++)
        memcpy(room + i * size, room - size, size);
    fk_buf_commit(body, size * count);
}

static void add_error(struct response *base, const struct error *error, size_t count)
{
    struct http_response *response = (struct http_response *)base;

    if (!response->is_list) {
        fail(base, error);
        return;
    }
    begin_result(response);
    result_put_error(&response->body, response->format, error->text);
    if (count > 1) { /* the rest are alike, each with its comma */
        size_t start = fk_buf_len(&response->body);
        fk_buf_put(&response->body, is_json_list(response) ? FK_LIT(",") : FK_LIT(""));
        result_put_error(&response->body, response->format, error->text);
        repeat_end(&response->body, fk_buf_len(&response->body) - start, count - 2);
    }
    end_result(response);
}

static void add_reply(struct response *base, fk_bytes reply, enum error_kind kind)
{
    static const struct error no_memory = {
        ERROR_UNAVAILABLE, "the command ran, but the server has no memory for its reply"
    };
    struct http_response *response = (struct http_response *)base;
    size_t start = fk_buf_len(&response->body);

    if (response->state == RESPONSE_FAILED || response->body.failed)
        return;
    begin_result(response);
    result_put_reply(&response->body, response->format, reply);
    if (response->body.failed) {
        fk_buf_truncate(&response->body, start);
        add_error(base, &no_memory, 1);
        return;
    }
    if (kind != ERROR_NONE && !response->is_list)
        response->status = statuses[kind];
    end_result(response);
}

static void finish(struct response *base)
{
    struct http_response *response = (struct http_response *)base;

    if (is_json_list(response))
        fk_buf_put(&response->body, response->state == RESPONSE_EMPTY ? FK_LIT("[]") : FK_LIT("]"));
    send_body(response, true);
}

static void discard(struct response *base)
{
    fk_buf_clear(&((struct http_response *)base)->body);
}

static size_t buffered(const struct response *base)
{
    return fk_buf_len(&((const struct http_response *)base)->body);
}

void response_note_client(struct http_response *response, const fk_ctx *ctx,
                          const fk_http_request *request)
{
    fk_address client;

    if (fk_http_forwarded_for(ctx, request, &client))
        response->forwarded_for = client.ipv6;
}

/* As in the access log, a client that is gone has the status 499. */
static void describe(const struct response *base, struct slow_request *request)
{
    const struct http_response *response = (const struct http_response *)base;
    const fk_ctx *ctx = fk_ref_get(response->client);
    char text[FK_ADDRESS_TEXT_SIZE] = "-";
    fk_address client = { .len = sizeof client.ipv6, .ipv6 = response->forwarded_for };

    if (client.any.sa_family != AF_UNSPEC || (ctx && fk_peer_address(ctx, &client) == 0))
        fk_address_format(&client, text);
    strlcpy(request->client, text, sizeof request->client);
    request->status = ctx ? status_of(response) : 499;
}

static void save_job(const struct response *base, const struct principal *principal, fk_buf *state)
{
    response_save((const struct http_response *)base, SAVED_JOB, principal, FK_LIT(""), state);
}

const struct response_ops http_response_ops = {
    .size = sizeof(struct http_response),
    .reply = add_reply,
    .error = add_error,
    .fail = fail,
    .flush = flush,
    .finish = finish,
    .discard = discard,
    .buffered = buffered,
    .describe = describe,
    .save = save_job,
};

void response_send_status(struct http_response *response, int status, const char *text)
{
    set_error(response, status, text);
    send_body(response, true);
}

void response_send_error(struct http_response *response, const struct error *error)
{
    response_send_status(response, statuses[error->kind], error->text);
}

void response_send_options(const struct http_response *response)
{
    const fk_http_header headers[] = { { FK_LIT("Cache-Control"), FK_LIT("no-store") },
                                       { FK_LIT("Allow"), FK_LIT(METHODS ", OPTIONS") } };

    fk_http_respond(
        fk_ref_get(response->client),
        &(fk_http_response){ response->id, 204, .headers = headers, .header_count = 2 });
}

void response_save(const struct http_response *response, enum saved_kind kind,
                   const struct principal *principal, fk_bytes origin, fk_buf *state)
{
    fk_save_number(state, kind);
    fk_save_bytes(state, principal->token);
    fk_save_bytes(state, origin);
    fk_save_number(state, response->id);
    fk_save_number(state, response->format);
    fk_save_number(state, response->is_list);
    fk_save_number(state, response->wants_sync_token);
    fk_save_number(state, response->state != RESPONSE_EMPTY);
    fk_save_number(state, response->state == RESPONSE_STREAMING);
    fk_save_bytes(state, fk_buf_bytes(&response->body));
    fk_save_bytes(state, fk_text(principal->redis_name));
    if (kind == SAVED_JOB)
        fk_save_bytes(state, fk_view(&response->forwarded_for, sizeof response->forwarded_for));
}

struct saved_header response_restore(struct http_response *response, fk_saved *state)
{
    struct saved_header header = { .kind = fk_restore_number(state) };

    header.token = fk_restore_bytes(state);
    header.origin = fk_restore_bytes(state);
    response->id = (uint32_t)fk_restore_number(state);
    response->format = (enum result_format)fk_restore_number(state);
    response->is_list = fk_restore_number(state);
    response->wants_sync_token = fk_restore_number(state);
    if (fk_restore_number(state))
        response->state = RESPONSE_BUFFERING;
    if (fk_restore_number(state))
        response->state = RESPONSE_STREAMING;
    fk_buf_put(&response->body, fk_restore_bytes(state));
    if (header.kind >= SAVED_JOB_V2)
        header.redis_name = fk_restore_bytes(state);

    fk_bytes client = header.kind == SAVED_JOB ? fk_restore_bytes(state) : FK_LIT("");
    if (client.len == sizeof response->forwarded_for)
        memcpy(&response->forwarded_for, client.ptr, client.len);
    return header;
}
