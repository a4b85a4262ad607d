/*
 * A handler streams for as long as its channel is writable. If its chunks are held behind an
 * earlier response, or discarded as those for HEAD are, the codec has to stop it.
 *
 * Writability is the whole channel's, though, and other responses may depend on it. So a timer
 * makes the channel writable again, sooner the more that waits, until the stream is stopped anew.
 * It is always the timer, because handlers do not expect to be resumed inside their own writes.
 */
#include "lib/http/throttle.h"

#include "lib/http/held.h"

#include <fyke/attribute.h>

#define SHORT_REST FK_MS(10)
#define LONG_REST FK_SECONDS(1)

enum {
    HIGH_WATER = 64 * 1024,
    CHUNK_WEIGHT = 64, /* besides its data, so that empty chunks count too */
    MAX_ROUNDS = 256,  /* of discarding that a request waits for, since a stream may be endless */
};

enum state { FLOWING, STOPPED_HOLDING, STOPPED_DISCARDING };

typedef struct {
    fk_ctx *ctx;
    fk_timer timer; /* pending unless it is FLOWING */
    fk_time rest;   /* the delay that the timer was started with */
    size_t discarded;
    unsigned rounds;
    enum state state;
} throttle;

static const fk_type throttle_type = { .name = "http throttle", .size = sizeof(throttle) };

static void rest_at_most(throttle *self, fk_time rest)
{
    if (self->state == FLOWING || (fk_timer_is_pending(&self->timer) && self->rest <= rest))
        return;
    self->rest = rest;
    fk_timer_start(fk_loop_of(self->ctx), &self->timer, rest);
}

static bool anything_waits(const fk_ctx *ctx, const struct http_connection *conn)
{
    return http_open_count(conn) > 0 || fk_is_paused(ctx) || conn->phase == HTTP_DEAF;
}

/* The handlers that hear of it may write, close or remove the codec, and so free the throttle. */
static void on_rested(void *arg)
{
    throttle *self = arg;
    fk_ctx *ctx = self->ctx;
    struct http_connection *conn = fk_state(ctx);

    if (self->rest > 0 && !anything_waits(ctx, conn)) {
        rest_at_most(self, LONG_REST);
        return;
    }
    if (self->state == STOPPED_DISCARDING && self->rounds < MAX_ROUNDS)
        self->rounds++;
    self->state = FLOWING;
    self->discarded = 0;
    fk_set_full(ctx, false);

    if (conn->has_throttle && !fk__http_throttle_is_on(ctx))
        fk__http_throttle_free(ctx, conn);
    if (conn->paused && !(conn->has_throttle && fk__http_throttle_delays_requests(ctx))) {
        conn->paused = false;
        fk_resume(ctx);
    }
}

/* NULL if the channel is closing, as it is after a failure here. */
static throttle *need_throttle(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->has_throttle || !fk_is_open(ctx))
        return FK_ATTRIBUTE(throttle, ctx);

    int err = fk_attribute_set(ctx, FK_MSG(throttle, &(throttle){ .ctx = ctx }));
    if (err) {
        fk_fail(ctx, err);
        return NULL;
    }
    throttle *self = FK_ATTRIBUTE(throttle, ctx);
    self->timer = (fk_timer){ .run = on_rested, .arg = self };
    conn->has_throttle = true;
    return self;
}

/* TLS sends nothing while the channel is unwritable, so what it has goes first. */
static void stop(fk_ctx *ctx, struct http_connection *conn, enum state state)
{
    if (!fk_is_writable(ctx))
        return;
    fk_flush(ctx);

    throttle *self = fk_is_writable(ctx) ? need_throttle(ctx, conn) : NULL;
    if (!self)
        return;
    self->state = state;
    rest_at_most(self, LONG_REST);
    fk_set_full(ctx, true);
}

void fk__http_throttle_held(fk_ctx *ctx, struct http_connection *conn)
{
    if (fk__http_held_size(conn->held) > HIGH_WATER)
        stop(ctx, conn, STOPPED_HOLDING);
}

void fk__http_throttle_discarded(fk_ctx *ctx, struct http_connection *conn,
                                 const fk_http_chunk *chunk)
{
    throttle *self = chunk->last ? FK_ATTRIBUTE(throttle, ctx) : need_throttle(ctx, conn);
    if (!self)
        return;

    self->discarded += CHUNK_WEIGHT + chunk->data.len;
    if (chunk->last && self->state == FLOWING)
        fk__http_throttle_free(ctx, conn);
    else if (chunk->last)
        rest_at_most(self, 0);
    else if (self->discarded > HIGH_WATER)
        stop(ctx, conn, STOPPED_DISCARDING);
}

void fk__http_throttle_lift(const fk_ctx *ctx)
{
    rest_at_most(FK_ATTRIBUTE(throttle, ctx), 0);
}

void fk__http_throttle_review(const fk_ctx *ctx, const struct http_connection *conn)
{
    throttle *self = FK_ATTRIBUTE(throttle, ctx);

    if (self->state == STOPPED_DISCARDING && anything_waits(ctx, conn))
        rest_at_most(self, conn->paused && self->rounds < MAX_ROUNDS ? 0 : SHORT_REST);
}

bool fk__http_throttle_is_on(const fk_ctx *ctx)
{
    return FK_ATTRIBUTE(throttle, ctx)->state != FLOWING;
}

bool fk__http_throttle_delays_requests(const fk_ctx *ctx)
{
    const throttle *self = FK_ATTRIBUTE(throttle, ctx);

    return self->state == STOPPED_HOLDING ||
           (self->state == STOPPED_DISCARDING && self->rounds < MAX_ROUNDS);
}

void fk__http_throttle_free(fk_ctx *ctx, struct http_connection *conn)
{
    fk_timer_cancel(fk_loop_of(ctx), &FK_ATTRIBUTE(throttle, ctx)->timer);
    fk_attribute_remove(ctx, &throttle_type);
    conn->has_throttle = false;
}
