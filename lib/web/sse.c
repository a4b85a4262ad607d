/* Server-sent events: their format, and the stage that holds a stream open. */
#include <fyke/sse.h>

#include "lib/web/field.h"

#include <fyke/log.h>
#include <fyke/migration.h>

#include <errno.h>

enum { SSE_STATE_VERSION = 1 };

/* The format. */

void fk_sse_respond(fk_ctx *ctx, uint32_t id, const fk_http_header *headers, size_t count)
{
    enum { OWN = 2 };
    fk_http_header all[OWN + FK_SSE_MAX_HEADERS] = {
        { FK_LIT("Cache-Control"), FK_LIT("no-store") },
        { FK_LIT("X-Accel-Buffering"), FK_LIT("no") }, /* or nginx would hold events back */
    };

    assert(count <= FK_SSE_MAX_HEADERS && "the headers fit");
    for (size_t i = 0; i < count; i++)
        all[OWN + i] = headers[i];
    fk_http_respond(ctx, &(fk_http_response){ .id = id,
                                              .content_type = "text/event-stream",
                                              .headers = all,
                                              .header_count = OWN + count,
                                              .body_follows = true });
}

static bool has_line_break(fk_bytes text)
{
    return web_contains(text, '\n') || web_contains(text, '\r');
}

void fk_sse_put_data(fk_buf *out, fk_bytes text)
{
    size_t start = 0;

    for (size_t i = has_line_break(text) ? 0 : text.len; i < text.len; i++) {
        if (text.ptr[i] != '\r' && text.ptr[i] != '\n')
            continue;
        fk_buf_put(out, fk_slice(text, start, i - start));
        fk_buf_put(out, FK_LIT("\ndata: "));
        i += text.ptr[i] == '\r' && i + 1 < text.len && text.ptr[i + 1] == '\n';
        start = i + 1;
    }
    fk_buf_put(out, fk_skip(text, start));
}

static bool fits_a_field(fk_bytes text)
{
    return !has_line_break(text) && !web_contains(text, '\0');
}

static void put_field(fk_buf *out, fk_bytes label, fk_bytes value)
{
    if (value.len == 0)
        return;
    fk_buf_put(out, label);
    fk_buf_put(out, value);
    fk_buf_put(out, FK_LIT("\n"));
}

static void put_event(fk_buf *out, const fk_sse_event *event)
{
    enum { FRAMING = 64 };

    fk_buf_reserve(out, event->name.len + event->id.len + event->data.len + FRAMING);
    put_field(out, FK_LIT("event: "), event->name);
    put_field(out, FK_LIT("id: "), event->id);
    if (event->retry > 0)
        fk_buf_printf(out, "retry: %lld\n", (long long)(event->retry / FK_MS(1)));
    fk_buf_put(out, FK_LIT("data: "));
    fk_sse_put_data(out, event->data);
    fk_buf_put(out, FK_LIT("\n\n"));
}

static void drop_event(void *kept)
{
    fk_sse_event *event = kept;

    fk_drop(&event->data);
    fk_drop(&event->name);
    fk_drop(&event->id);
}

static int keep_event(void *copy)
{
    fk_sse_event *event = copy;
    int failures = !!fk_keep(&event->data, event->data) + !!fk_keep(&event->name, event->name) +
                   !!fk_keep(&event->id, event->id);

    if (failures)
        drop_event(event);
    return failures ? -ENOMEM : 0;
}

const fk_type fk_sse_event_type = { "fk_sse_event", sizeof(fk_sse_event), keep_event, drop_event };

/* The stage. */

/* It only moves forward. The values are part of the saved state. */
enum sse_state {
    SSE_UNUSED,
    SSE_OPEN,
    SSE_ENDED,
};

struct stream {
    uint32_t id;
    uint8_t state; /* enum sse_state, in a byte since idle streams are many */
    bool is_draining;
};

/* What fk_sse_start() and fk_sse_adopt() write to the stage. */
typedef struct {
    uint32_t id;
    bool is_head_request;
    bool is_adopted;
} sse_start;

static const fk_type sse_start_type = { .name = "the start of an event stream",
                                        .size = sizeof(sse_start) };

static void schedule_heartbeat(fk_ctx *ctx)
{
    const fk_sse_options *options = fk_config(ctx);

    fk_set_deadline(ctx, options && options->heartbeat ? options->heartbeat : FK_SECONDS(15));
}

static void send_text(fk_ctx *ctx, const struct stream *stream, fk_bytes text)
{
    schedule_heartbeat(ctx);
    fk_write(ctx, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .id = stream->id, .data = text }));
}

static void send_event(fk_ctx *ctx, const struct stream *stream, const fk_sse_event *event)
{
    fk_buf text = { 0 };

    if (stream->state == SSE_ENDED)
        return;
    if (stream->state == SSE_UNUSED || !fits_a_field(event->name) || !fits_a_field(event->id)) {
        fk_log(FK_LOG_ERROR, "sse: dropping an event: %s",
               stream->state == SSE_UNUSED ? "no stream has been started"
                                           : "its name or id has a line break or a NUL");
        return;
    }
    put_event(&text, event);
    if (text.failed)
        fk_fail(ctx, -ENOMEM);
    else
        send_text(ctx, stream, fk_buf_bytes(&text));
    fk_buf_clear(&text);
}

/* The channel closes too, which ends its memberships of topics. A browser connects again. */
static void on_close(fk_ctx *ctx)
{
    struct stream *stream = fk_state(ctx);

    if (stream->state == SSE_OPEN) {
        stream->state = SSE_ENDED;
        fk_write(ctx, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .id = stream->id, .last = true }));
    }
    fk_close(ctx);
}

static void start(fk_ctx *ctx, struct stream *stream, const sse_start *request)
{
    if (stream->state != SSE_UNUSED) {
        if (!request->is_adopted)
            fk_http_respond_error(ctx, request->id, 409,
                                  "the connection already has an event stream");
        return;
    }
    stream->state = SSE_OPEN;
    stream->id = request->id;
    if (!request->is_adopted)
        fk_sse_respond(ctx, request->id, NULL, 0);
    if (request->is_head_request || stream->is_draining || fk_peer_has_hung_up(ctx))
        on_close(ctx);
    else
        schedule_heartbeat(ctx);
}

static void pass_on(fk_ctx *ctx, struct stream *stream, fk_msg msg)
{
    const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);

    if (chunk && chunk->last && stream->state == SSE_OPEN && chunk->id == stream->id)
        stream->state = SSE_ENDED;
    fk_write(ctx, msg);
}

/* Bytes are another protocol's, such as WebSocket's, on a channel that has no stream. */
static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct stream *stream = fk_state(ctx);

    if (msg.type == &sse_start_type)
        start(ctx, stream, msg.body);
    else if (msg.type == &fk_sse_event_type)
        send_event(ctx, stream, msg.body);
    else if (msg.type == &fk_bytes_type && stream->state != SSE_UNUSED)
        send_event(ctx, stream, &(fk_sse_event){ .data = *FK_AS(fk_bytes, msg) });
    else
        pass_on(ctx, stream, msg);
}

/* Flush at once, or thousands of heartbeats could each hold a buffer until the turn ends. */
static void on_deadline(fk_ctx *ctx)
{
    const struct stream *stream = fk_state(ctx);

    if (stream->state == SSE_OPEN) {
        send_text(ctx, stream, FK_LIT(":\n\n"));
        fk_flush(ctx);
    }
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const struct stream *stream = fk_state(ctx);

    fk_fire_event(ctx, event);
    if (FK_AS(fk_hangup, event) && stream->state == SSE_OPEN)
        on_close(ctx);
}

/* The handlers after the stage can first send a last event. */
static void on_drain(fk_ctx *ctx)
{
    struct stream *stream = fk_state(ctx);

    stream->is_draining = true;
    fk_fire_drain(ctx);
    if (stream->state == SSE_OPEN)
        on_close(ctx);
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct stream *stream = fk_state(ctx);

    fk_save_number(state, stream->state);
    fk_save_number(state, stream->id);
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct stream *stream = fk_state(ctx);
    fk_saved saved = { .rest = state };
    uint64_t number = fk_restore_number(&saved);

    stream->id = (uint32_t)fk_restore_number(&saved);
    if (!fk_restored_all(&saved) || number > SSE_ENDED)
        return -EPROTO;
    stream->state = (uint8_t)number;
    return 0;
}

static const fk_handler handler = {
    .name = "sse",
    .config_size = sizeof(fk_sse_options),
    .state_size = sizeof(struct stream),
    .on_event = on_event,
    .on_drain = on_drain,
    .on_write = on_write,
    .on_close = on_close,
    .on_deadline = on_deadline,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = SSE_STATE_VERSION,
};

fk_stage fk_sse(const fk_sse_options *options)
{
    return (fk_stage){ .handler = &handler, .cfg = options };
}

void fk_sse_start(fk_ctx *ctx, const fk_http_request *request)
{
    sse_start start = { request->id, .is_head_request = fk_equal(request->method, FK_LIT("HEAD")) };

    fk_write(ctx, FK_MSG(sse_start, &start));
}

void fk_sse_adopt(fk_ctx *ctx, uint32_t id)
{
    sse_start start = { id, .is_adopted = true };

    fk_write(ctx, FK_MSG(sse_start, &start));
}
