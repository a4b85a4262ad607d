/*
 * Turns reads into calls of on_decode, as Netty's ByteToMessageDecoder does. A decoder is given the
 * transport's own buffer, and only what it leaves over is copied. This file also tracks how long an
 * unfinished message has stood still, for lib/net/accepted.c to drop it when memory is short.
 */
#include "lib/pipeline/decoder.h"

#include "lib/buffer/block.h"
#include "lib/pipeline/event.h"

#include <fyke/migration.h>

#include <assert.h>
#include <errno.h>

enum {
    DEFAULT_LIMIT = 16 << 20,
    MIN_PROGRESS =
        16 * 1024,  /* this much more of a message counts as progress; a trickle does not */
    TIME_BITS = 42, /* of microseconds, which wrap around after 50 days */
};

#define TIME_MASK ((UINT64_C(1) << TIME_BITS) - 1)

/* Every HTTP connection has one. At 24 bytes, its context just fits a size class of malloc(). */
struct decoder {
    fk_buf *pending; /* allocated only while it holds something */
    size_t limit;
    uint64_t progress_us : TIME_BITS; /* when the unfinished message last made progress */
    uint64_t received : 14;           /* since then; less than MIN_PROGRESS */
    bool interrupted : 1;             /* by a pause, so `pending` may hold whole frames */
    bool end_pending : 1;             /* the end of input waits behind those frames */
    bool unfinished : 1;
    bool decoding : 1;
    bool discarding : 1; /* after an error */
};

static size_t offset_in_state(const fk_handler *handler)
{
    return (handler->state_size + alignof(struct decoder) - 1) & -alignof(struct decoder);
}

size_t fk__decoder_state_size(const fk_handler *handler)
{
    return offset_in_state(handler) + sizeof(struct decoder);
}

static struct decoder *decoder_of(const fk_ctx *ctx)
{
    assert(ctx->handler->on_decode && "only a handler with on_decode has input of its own");
    return (struct decoder *)((char *)fk__state(ctx) + offset_in_state(ctx->handler));
}

void fk_limit_input(fk_ctx *ctx, size_t size)
{
    decoder_of(ctx)->limit = size;
}

fk_bytes fk_pending_bytes(const fk_ctx *ctx)
{
    const fk_buf *pending = decoder_of(ctx)->pending;

    return pending ? fk_buf_bytes(pending) : (fk_bytes){ 0 };
}

/* Fired from the context before, so that the decoder's own on_error gets it first. */
static void fail(fk_ctx *ctx, struct decoder *decoder, int err)
{
    decoder->discarding = true;
    fk_fire_error(ctx->prev, err);
}

/* Returns what is left of `in`. */
static fk_bytes decode_frames(fk_ctx *ctx, struct decoder *decoder, fk_bytes in)
{
    decoder->interrupted = false;
    while (in.len && !decoder->discarding && !fk__is_removed(ctx) && fk_is_open(ctx)) {
        if (fk_is_paused(ctx)) {
            decoder->interrupted = true;
            break;
        }

        ssize_t used = ctx->handler->on_decode(ctx, in);
        assert(used <= (ssize_t)in.len && "a decoder consumes no more than it was given");
        if (used > 0) {
            in = fk_skip(in, (size_t)used);
        } else if (used < 0 || in.len > decoder->limit) {
            fail(ctx, decoder, used < 0 ? (int)used : -EMSGSIZE);
        } else {
            decoder->interrupted = fk_is_paused(ctx);
            break;
        }
    }
    return in;
}

/* Decodes what is `held` and then `fresh`, and leaves the rest in `held`. */
static void decode_after(fk_ctx *ctx, struct decoder *decoder, fk_buf *held, fk_bytes fresh)
{
    if (fk_buf_len(held) == 0) {
        fk_buf_put(held, decode_frames(ctx, decoder, fresh));
        return;
    }
    fk_buf_put(held, fresh);
    fk_bytes rest = decode_frames(ctx, decoder, fk_buf_bytes(held));
    fk_buf_consume(held, fk_buf_len(held) - rest.len);
}

static fk_buf take_pending(struct decoder *decoder)
{
    if (!decoder->pending)
        return (fk_buf){ 0 };

    fk_buf taken = *decoder->pending;
    fk_free(decoder->pending);
    decoder->pending = NULL;
    return taken;
}

/* Takes over `rest`. Returns false if that needs memory and there is none. */
static bool store_pending(struct decoder *decoder, fk_buf *rest)
{
    bool wanted = fk_buf_len(rest) && !decoder->discarding;

    decoder->pending = wanted ? fk_alloc(sizeof *rest) : NULL;
    if (decoder->pending)
        *decoder->pending = *rest;
    else
        fk_buf_clear(rest);
    return decoder->pending || !wanted;
}

static size_t held_input(fk_ctx *ctx)
{
    return ctx->handler->held_input && !fk__is_removed(ctx) ? ctx->handler->held_input(ctx) : 0;
}

static uint64_t now_us(const fk_ctx *ctx)
{
    return (uint64_t)fk_loop_now(fk_loop_of(ctx)) / 1000;
}

/*
 * Progress is the start of a message, a finished frame, the end of a pause, or another
 * MIN_PROGRESS bytes. The decoder was `offered` so many bytes, of which `fresh` had just arrived.
 */
static void note_progress(fk_ctx *ctx, struct decoder *decoder, size_t offered, size_t fresh)
{
    bool finished_frame = !held_input(ctx) && fk_pending_bytes(ctx).len < offered;

    if (decoder->unfinished && !finished_frame && fresh > 0 &&
        decoder->received + fresh < MIN_PROGRESS) {
        decoder->received = (decoder->received + fresh) % MIN_PROGRESS;
        return;
    }
    decoder->unfinished = true;
    decoder->received = 0;
    decoder->progress_us = now_us(ctx) & TIME_MASK;
}

/* Frees the frames that were lent from this buffer, so that a memory checker sees any later use. */
__attribute__((cold)) static void free_consumed(fk_buf *held)
{
    fk_buf rest = { 0 };

    if (!held->block || held->failed || held->start == held->block->data)
        return;
    fk_buf_put(&rest, fk_buf_bytes(held));
    if (rest.failed)
        return;
    fk_buf_clear(held);
    *held = rest;
}

/* The slow end of feed(): decodes the `late` input too, and stores what is left. */
__attribute__((noinline)) static void finish_feed(fk_ctx *ctx, struct decoder *decoder,
                                                  fk_buf *held, fk_buf *late)
{
    while (fk_buf_len(late) && !late->failed && !held->failed) {
        fk_buf more = *late;
        *late = (fk_buf){ 0 };
        decode_after(ctx, decoder, held, fk_buf_bytes(&more));
        fk_buf_clear(&more);
    }
    decoder->decoding = false;
    if (fk__lending_copies)
        free_consumed(held);

    bool lost = held->failed || late->failed;
    if (lost)
        fk_buf_clear(held);
    fk_buf_clear(late);
    if ((!store_pending(decoder, held) || lost) && !decoder->discarding)
        fail(ctx, decoder, -ENOMEM);
}

/* Input that arrives during on_decode waits in `late`, so that what was lent stays in place. */
static void feed(fk_ctx *ctx, struct decoder *decoder, fk_bytes fresh)
{
    if (decoder->decoding) {
        fk_buf_put(decoder->pending, fresh);
        return;
    }

    fk_buf held = take_pending(decoder);
    fk_buf late = { 0 };
    size_t offered = fk_buf_len(&held) + fresh.len;
    decoder->pending = &late;
    decoder->decoding = true;
    decode_after(ctx, decoder, &held, fresh);
    if (held.block || held.failed || late.block || late.failed) {
        finish_feed(ctx, decoder, &held, &late);
    } else {
        decoder->pending = NULL;
        decoder->decoding = false;
    }
    if (decoder->pending || held_input(ctx))
        note_progress(ctx, decoder, offered, fresh.len);
    else
        decoder->unfinished = false;
}

static bool is_running(const fk__channel *channel)
{
    for (const fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx))
        if (ctx->running)
            return true;
    return false;
}

fk__unfinished fk__decoder_unfinished(fk_ctx *ctx)
{
    const fk__channel *channel = ctx->channel;
    if (!ctx->handler->on_decode || fk__is_removed(ctx) || channel->pauses ||
        channel->wake == FK__WAKE_DECODERS)
        return (fk__unfinished){ 0 };

    const struct decoder *decoder = decoder_of(ctx);
    if (!decoder->unfinished || decoder->discarding || is_running(channel))
        return (fk__unfinished){ 0 };
    const fk_buf *pending = decoder->pending;
    size_t room = pending ? (size_t)(pending->limit - pending->start) : 0;
    uint64_t age_us = (now_us(ctx) - decoder->progress_us) & TIME_MASK;
    return (fk__unfinished){ room + held_input(ctx), (fk_time)age_us * 1000 };
}

void fk__decoder_drop_unfinished(fk_ctx *ctx)
{
    if (fk__decoder_unfinished(ctx).size == 0)
        return;

    struct decoder *decoder = decoder_of(ctx);
    if (fk_is_open(ctx))
        fail(ctx, decoder, -ENOMEM);
    decoder->discarding = true;
    fk_buf pending = take_pending(decoder);
    fk_buf_clear(&pending);
}

static void on_read(fk_ctx *ctx, struct decoder *decoder, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (!bytes)
        (ctx->handler->on_read && !fk__is_removed(ctx) ? ctx->handler->on_read : fk_fire_read)(ctx,
                                                                                               msg);
    else if (!decoder->discarding)
        feed(ctx, decoder, *bytes);
}

static void on_input_end(fk_ctx *ctx, struct decoder *decoder)
{
    decoder->end_pending = decoder->interrupted || fk__is_removed(ctx);
    if (!decoder->end_pending)
        (ctx->handler->on_input_end ? ctx->handler->on_input_end : fk_fire_input_end)(ctx);
}

static void on_resume(fk_ctx *ctx, struct decoder *decoder)
{
    if (!decoder->interrupted)
        return;
    feed(ctx, decoder, (fk_bytes){ 0 });
    fk_fire_read_complete(ctx->prev);
    if (decoder->end_pending)
        on_input_end(ctx, decoder);
}

void fk__decoder_hand_over(fk_ctx *ctx)
{
    struct decoder *decoder = decoder_of(ctx);

    ctx->mask = 0;
    if (!decoder->pending && !decoder->end_pending)
        return;

    fk_buf pending = take_pending(decoder);
    fk_bytes rest = fk_buf_bytes(&pending);
    if (rest.len && fk_is_open(ctx)) {
        fk_fire_read(ctx, FK_MSG(fk_bytes, &rest));
        fk_fire_read_complete(ctx);
    }
    if (decoder->end_pending && fk_is_open(ctx))
        fk_fire_input_end(ctx);
    fk_buf_clear(&pending);
}

static void intercept(fk_ctx *ctx, const fk__event *event)
{
    struct decoder *decoder = decoder_of(ctx);

    switch (event->kind) {
    case FK__READ:
        on_read(ctx, decoder, event->msg);
        break;
    case FK__INPUT_END:
        on_input_end(ctx, decoder);
        break;
    case FK__RESUME:
        on_resume(ctx, decoder);
        break;
    case FK__REMOVED:
        fk__event_call(ctx, event);
        fk__decoder_hand_over(ctx);
        break;
    default:
        fk__event_call(ctx, event);
    }
}

void fk__decoder_install(fk_ctx *ctx)
{
    fk__intercept(ctx, intercept);
    ctx->mask |= FK__DECODER_INPUT | FK__BIT(FK__RESUME);
    fk_limit_input(ctx, DEFAULT_LIMIT);
}

int fk__decoder_save(fk_ctx *ctx, fk_buf *state)
{
    const struct decoder *decoder = decoder_of(ctx);

    fk_save_number(state, decoder->end_pending);
    fk_save_number(state, decoder->discarding);
    fk_save_bytes(state, fk_pending_bytes(ctx));
    return 0;
}

int fk__decoder_restore(fk_ctx *ctx, fk_bytes state)
{
    if (!ctx->handler->on_decode)
        return -EPROTO;

    struct decoder *decoder = decoder_of(ctx);
    fk_saved saved = { .rest = state };
    decoder->end_pending = fk_restore_number(&saved);
    decoder->discarding = fk_restore_number(&saved);

    fk_buf input = { 0 };
    fk_buf_put(&input, fk_restore_bytes(&saved));
    decoder->interrupted = decoder->end_pending || fk_buf_len(&input) || held_input(ctx);
    if (input.failed || !store_pending(decoder, &input))
        return -ENOMEM;
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}
