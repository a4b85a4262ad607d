/*
 * Implements a stream's sink as a text/event-stream. No name or payload can forge an event.
 *
 * The library's stage holds the stream open and sends its heartbeats. The events are encoded here,
 * once for all the streams that get them.
 */
#include "worker/gateway/http/sse.h"

#include "worker/gateway/core/stats.h"
#include "worker/gateway/core/stream.h"
#include "worker/gateway/http/request.h"

#include <fyke/json.h>
#include <fyke/sse.h>

#include <stdio.h>

/* The values are saved in a move, and index a message's `encoded`. */
enum sse_format {
    SSE_BROWSER, /* EventSource asks with GET, and joins the lines of an event */
    SSE_SDK,     /* Upstash's SDK asks with POST, and takes each line for an event */
};

_Static_assert((int)SSE_SDK < (int)MESSAGE_ENCODINGS, "a message has room for each format");

/* The SDK silently stops reading at a longer line. */
enum { SDK_MAX_LINE = 1024 * 1024, FRAMING_SIZE = sizeof "data: pmessage,,,\n\n" };

struct sse {
    struct sink base;
    const struct principal *principal; /* NULL if a reload has taken its token away */
    uint32_t id;
    uint8_t format;
    bool is_open;
    bool is_event_source;
    char page_origin[]; /* the request's Origin if it was allowed: a reload checks it again */
};

int sse_refusal_status;

/* Encoding. */

static bool contains(fk_bytes text, char byte)
{
    return text.len && memchr(text.ptr, byte, text.len);
}

static bool has_line_break(fk_bytes text)
{
    return contains(text, '\n') || contains(text, '\r');
}

/* Why the format cannot carry this name, or NULL. */
static const char *check_name(fk_bytes name, enum sse_format format)
{
    if (has_line_break(name))
        return "a channel's name has a line break";
    if (format == SSE_SDK && contains(name, ','))
        return "a channel's name has a comma, which the SDK would misread";
    return NULL;
}

/* The name has passed check_name(), and the text is one line. */
static void put_control_event(fk_buf *out, const char *kind, fk_bytes name, const char *text)
{
    fk_buf_printf(out, "data: %s,", kind);
    fk_buf_put(out, name);
    fk_buf_printf(out, ",%s\n\n", text);
}

static void put_message(fk_buf *out, const struct message *message, enum sse_format format)
{
    fk_buf_reserve(out, message->pattern.len + message->channel.len + message->payload.len +
                            FRAMING_SIZE);
    fk_buf_put(out, message->by_pattern ? FK_LIT("data: pmessage,") : FK_LIT("data: message,"));
    if (message->by_pattern) {
        fk_buf_put(out, message->pattern);
        fk_buf_put(out, FK_LIT(","));
    }
    fk_sse_put_data(out, message->channel);
    fk_buf_put(out, FK_LIT(","));

    if (format == SSE_SDK && has_line_break(message->payload))
        fk_json_put_string(out, message->payload);
    else
        fk_sse_put_data(out, message->payload);
    fk_buf_put(out, FK_LIT("\n\n"));
}

/* A message that the SDK cannot read becomes an error event. */
static void put_message_for_sdk(fk_buf *out, const struct message *message)
{
    fk_bytes name = message->by_pattern ? message->pattern : message->channel;

    if (check_name(message->channel, SSE_SDK)) {
        put_control_event(out, "error", name, "a message's channel has a comma or a line break");
        return;
    }
    if (message->payload.len <= SDK_MAX_LINE)
        put_message(out, message, SSE_SDK);
    if (message->payload.len > SDK_MAX_LINE || fk_buf_len(out) > SDK_MAX_LINE + strlen("\n\n")) {
        fk_buf_clear(out);
        put_control_event(out, "error", name, "a message is over the 1 MiB that the SDK can read");
    }
}

/* The sink. */

static size_t size_of(const struct sink *sink)
{
    return offsetof(struct sse, page_origin) + strlen(((const struct sse *)sink)->page_origin) + 1;
}

static void send_chunk(const struct sink *sink, struct session *session, fk_bytes data, bool last)
{
    fk_http_chunk chunk = { .id = ((const struct sse *)sink)->id, .data = data, .last = last };

    fk_write(session_context(session), FK_MSG(fk_http_chunk, &chunk));
}

static void send_head(struct sink *sink, struct session *session)
{
    struct sse *sse = (struct sse *)sink;

    sse->is_open = true;
    if (sse->principal)
        stats_count_response(sse->principal, sse_refusal_status ? sse_refusal_status : 200);
    fk_sse_respond(session_context(session), sse->id, NULL, 0);
}

/* Only a connection that has a stream pays for the stage. It has one already after most moves. */
static void hold_open(const struct sse *sse, struct session *session)
{
    if (session->hung_up) /* the stage would close before the stream can say why it ends */
        return;

    fk_ctx *ctx = session_context(session);
    int err =
        fk_pipeline_find(ctx, "sse") ? 0 : fk_pipeline_add_before(ctx, "gateway", fk_sse(NULL));

    if (err)
        fk_fail(ctx, err);
    else
        fk_sse_adopt(ctx, sse->id);
}

static void open_stream(struct sink *sink, struct session *session)
{
    send_head(sink, session);
    hold_open((struct sse *)sink, session);
}

/* The first stream of each format encodes the message, and the others share that buffer. */
static bool send_message(struct sink *sink, struct session *session, struct message *message)
{
    enum sse_format format = ((struct sse *)sink)->format;
    fk_buf *event = &message->encoded[format];

    if (fk_buf_len(event) == 0 && !event->failed) {
        if (format == SSE_SDK)
            put_message_for_sdk(event, message);
        else
            put_message(event, message, SSE_BROWSER);
    }
    if (!event->failed)
        send_chunk(sink, session, fk_buf_bytes(event), false);
    return !event->failed;
}

static bool send_control_event(struct sink *sink, struct session *session, const char *kind,
                               fk_bytes name, const char *text)
{
    fk_buf event = { 0 };

    put_control_event(&event, kind, name, text);
    bool has_memory = !event.failed;
    if (has_memory)
        send_chunk(sink, session, fk_buf_bytes(&event), false);
    fk_buf_clear(&event);
    return has_memory;
}

static void send_head_of_refusal(struct sink *sink, struct session *session, int status)
{
    char text[sizeof "-2147483648"];

    snprintf(text, sizeof text, "%d", status);
    fk_http_log_field(session_context(session), ((struct sse *)sink)->id, "refused", text);
    sse_refusal_status = status;
    send_head(sink, session);
    sse_refusal_status = 0;
}

/*
 * An error event comes first, since the SDK does not notice the end of the response. An EventSource
 * reconnects when its stream ends, but gives up for good at any status other than 200. So it gets a
 * stream even for a refusal, if that may pass.
 */
static void end(struct sink *sink, struct session *session, fk_bytes name,
                const struct error *error)
{
    const struct sse *sse = (struct sse *)sink;
    fk_ctx *ctx = session_context(session);
    struct http_response response = response_for(fk_ref_of(ctx), sse->id);
    fk_buf event = { 0 };

    if (!sse->is_open && sse->is_event_source &&
        (error->kind == ERROR_LIMITED || error->kind >= ERROR_UNAVAILABLE))
        send_head_of_refusal(sink, session, response_status_for(error));
    if (!sse->is_open) {
        response.principal = sse->principal;
        response_send_error(&response, error);
        return;
    }
    put_control_event(&event, "error", name, error->text);
    send_chunk(sink, session, event.failed ? FK_LIT("") : fk_buf_bytes(&event), true);
    fk_buf_clear(&event);
    if (!session->member) /* an HTTP/2 stream ends anyway, and cannot move while it is closing */
        fk_close(ctx);
}

static void save(const struct sink *sink, const struct principal *principal, fk_buf *state)
{
    const struct sse *sse = (const struct sse *)sink;
    struct http_response response = response_for((fk_ref){ 0 }, sse->id);

    response_save(&response, SAVED_STREAM, principal, fk_text(sse->page_origin), state);
    fk_save_number(state, sse->format);
}

static const struct sink_ops sse_ops = {
    .size = size_of,
    .open = open_stream,
    .message = send_message,
    .control_event = send_control_event,
    .end = end,
    .save = save,
};

/* Starting. */

static void init_sse(struct sse *sse, const struct http_response *response, enum sse_format format)
{
    *sse = (struct sse){ .base.ops = &sse_ops,
                         .principal = response->principal,
                         .id = response->id,
                         .format = (uint8_t)format };
}

/* A copy with the origin appended, for fk_free(). NULL without memory. */
static struct sink *new_sink(const struct sse *sse, fk_bytes page_origin, struct error *error)
{
    struct sse *copy = fk_alloc(sizeof *copy + page_origin.len + 1);

    if (!copy) {
        error_no_memory(error);
        return NULL;
    }
    *copy = *sse;
    if (page_origin.len)
        memcpy(copy->page_origin, page_origin.ptr, page_origin.len);
    copy->page_origin[page_origin.len] = '\0';
    return &copy->base;
}

static bool check_names(struct channel_list channels, enum sse_format format, struct error *error)
{
    for (size_t i = 0; i < channels.count; i++) {
        const char *problem = check_name(fk_restore_bytes(&channels.names), format);
        if (problem)
            return error_set(error, ERROR_INVALID, "%s", problem);
    }
    return true;
}

static bool is_event_source(const fk_http_request *request)
{
    const fk_bytes *accept = fk_http_find_header(request, FK_LIT("accept"));

    return fk_equal(request->method, FK_LIT("GET")) && accept &&
           fk_equal_nocase(*accept, FK_LIT("text/event-stream"));
}

void sse_start(struct session *session, const fk_http_request *request, bool by_pattern,
               fk_bytes origin, const struct http_response *response)
{
    const struct principal *principal = response->principal;
    struct channel_list channels = { .by_pattern = by_pattern };
    fk_buf names = { 0 };
    struct error error;
    struct sse sse;

    init_sse(&sse, response, request_has_body(request) ? SSE_SDK : SSE_BROWSER);
    sse.is_event_source = is_event_source(request);
    bool is_valid = request_read_channels(request, &channels, &names, &error) &&
                    check_names(channels, sse.format, &error);
    bool ok = false;

    if (is_valid && fk_equal(request->method, FK_LIT("HEAD"))) {
        ok = stream_check(principal, channels, &error);
        if (ok) {
            send_head(&sse.base, session);
            send_chunk(&sse.base, session, FK_LIT(""), true);
        }
    } else if (is_valid) {
        struct sink *sink = new_sink(&sse, origin, &error);
        ok = sink && stream_start(session, principal, channels, sink, &error);
        fk_free(sink);
    }
    if (!ok)
        end(&sse.base, session, is_valid ? fk_restore_bytes(&channels.names) : FK_LIT(""), &error);
    fk_buf_clear(&names);
}

void sse_restore(struct session *session, const struct http_response *response,
                 struct saved_header header, bool is_origin_allowed, fk_saved state)
{
    const struct principal *principal = response->principal;
    struct sse sse;

    /* Version 1 has one more field here, and nothing after the channels: it arrives with a gap. */
    if (header.kind == SAVED_STREAM_V1)
        fk_restore_bytes(&state);

    init_sse(&sse, response, fk_restore_number(&state) ? SSE_SDK : SSE_BROWSER);
    sse.is_open = true;

    struct channel_list channels = stream_restore_channels(&state);
    struct saved_stream saved = { principal, header.redis_name, channels, state };
    struct sink *sink = NULL;
    struct error error;

    if (!principal)
        error_set(&error, ERROR_UNAUTHENTICATED, "the token is no longer valid");
    else if (header.origin.len && !is_origin_allowed)
        error_set(&error, ERROR_FORBIDDEN, "the origin is no longer allowed");
    else
        sink = new_sink(&sse, header.origin, &error);

    if (!sink || !stream_restore(session, saved, sink, &error))
        end(&sse.base, session, fk_restore_bytes(&channels.names), &error);
    else if (fk_is_open(session_context(session)))
        hold_open(&sse, session);
    fk_free(sink);
}
