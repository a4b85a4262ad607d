/* Turns reads into calls of on_decode. Only input that a decoder leaves over is ever copied. */
#include "lib/pipeline/decoder.h"

#include "lib/pipeline/event.h"

#include <fyke/migration.h>

#include <assert.h>
#include <errno.h>

enum {
    DEFAULT_LIMIT = 16 << 20,
    STRIDE =
        16 * 1024, /* so much more input shows that a message is under way; a trickle does not */
};

struct decoder {
    fk_buf *pending; /* allocated only while it holds something */
    size_t limit;
    fk_time unfinished_since;
    uint16_t received; /* since then; less than a stride */
    bool unfinished;
    bool decoding;
    bool held_up;    /* by a pause, so `pending` may hold whole frames */
    bool end_waits;  /* the end of input, behind those frames */
    bool discarding; /* after an error */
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

/* The decoder's own on_error is the first to hear of it. */
static void give_up(fk_ctx *ctx, struct decoder *decoder, int err)
{
    decoder->discarding = true;
    fk_fire_error(ctx->prev, err);
}

/* Returns what is left of `in`. */
static fk_bytes decode_frames(fk_ctx *ctx, struct decoder *decoder, fk_bytes in)
{
    decoder->held_up = false;
    while (in.len && !decoder->discarding && !ctx->removed && !ctx->channel->closing) {
        decoder->held_up = ctx->channel->pauses > 0;
        if (decoder->held_up)
            break;

        ssize_t used = ctx->handler->on_decode(ctx, in);
        assert(used <= (ssize_t)in.len && "a decoder consumes no more than it was given");
        if (used > 0) {
            in = fk_skip(in, (size_t)used);
        } else if (used < 0 || in.len > decoder->limit) {
            give_up(ctx, decoder, used < 0 ? (int)used : -EMSGSIZE);
        } else {
            decoder->held_up = ctx->channel->pauses > 0;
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

static fk_buf take(fk_buf *buf)
{
    fk_buf taken = *buf;

    *buf = (fk_buf){ 0 };
    return taken;
}

static fk_buf take_pending(struct decoder *decoder)
{
    fk_buf taken = decoder->pending ? *decoder->pending : (fk_buf){ 0 };

    fk_free(decoder->pending);
    decoder->pending = NULL;
    return taken;
}

/* Takes over `rest`. Returns false if that needs memory and there is none. */
static bool leave_pending(struct decoder *decoder, fk_buf *rest)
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
    return ctx->handler->held_input && !ctx->removed ? ctx->handler->held_input(ctx) : 0;
}

/* Input is as old as the last sign of progress: a stride, a finished frame or the end of a pause.
 */
static void note_progress(fk_ctx *ctx, struct decoder *decoder, size_t offered, size_t fresh)
{
    size_t held = held_input(ctx);
    bool was_unfinished = decoder->unfinished;

    decoder->unfinished = held || decoder->pending;
    if (!decoder->unfinished)
        return;

    bool finished_frame = !held && fk_buf_len(decoder->pending) < offered;
    if (was_unfinished && !finished_frame && fresh > 0 && decoder->received + fresh < STRIDE) {
        decoder->received += (uint16_t)fresh;
        return;
    }
    decoder->received = 0;
    decoder->unfinished_since = fk_loop_now(fk_loop_of(ctx));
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
    while (fk_buf_len(&late) && !late.failed && !held.failed) {
        fk_buf more = take(&late);
        decode_after(ctx, decoder, &held, fk_buf_bytes(&more));
        fk_buf_clear(&more);
    }
    decoder->decoding = false;

    bool lost = held.failed || late.failed;
    if (lost)
        fk_buf_clear(&held);
    fk_buf_clear(&late);
    if ((!leave_pending(decoder, &held) || lost) && !decoder->discarding)
        give_up(ctx, decoder, -ENOMEM);
    note_progress(ctx, decoder, offered, fresh.len);
}

static bool is_in_use(const fk__channel *channel)
{
    for (const fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx))
        if (ctx->running)
            return true;
    return false;
}

fk__unfinished fk__decoder_unfinished(fk_ctx *ctx)
{
    const fk__channel *channel = ctx->channel;
    if (!ctx->handler->on_decode || ctx->removed || channel->pauses || channel->waking)
        return (fk__unfinished){ 0 };

    const struct decoder *decoder = decoder_of(ctx);
    if (!decoder->unfinished || decoder->discarding || is_in_use(channel))
        return (fk__unfinished){ 0 };
    const fk_buf *pending = decoder->pending;
    size_t room = pending ? (size_t)(pending->limit - pending->start) : 0;
    return (fk__unfinished){ room + held_input(ctx), decoder->unfinished_since };
}

void fk__decoder_drop_unfinished(fk_ctx *ctx)
{
    if (fk__decoder_unfinished(ctx).size == 0)
        return;

    struct decoder *decoder = decoder_of(ctx);
    if (!ctx->channel->closing)
        give_up(ctx, decoder, -ENOMEM);
    decoder->discarding = true;
    fk_buf pending = take_pending(decoder);
    fk_buf_clear(&pending);
}

static void on_read(fk_ctx *ctx, struct decoder *decoder, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (!bytes)
        (ctx->handler->on_read && !ctx->removed ? ctx->handler->on_read : fk_fire_read)(ctx, msg);
    else if (!decoder->discarding)
        feed(ctx, decoder, *bytes);
}

static void on_input_end(fk_ctx *ctx, struct decoder *decoder)
{
    decoder->end_waits = decoder->held_up || ctx->removed;
    if (!decoder->end_waits)
        (ctx->handler->on_input_end ? ctx->handler->on_input_end : fk_fire_input_end)(ctx);
}

static void on_resume(fk_ctx *ctx, struct decoder *decoder)
{
    if (!decoder->held_up)
        return;
    feed(ctx, decoder, (fk_bytes){ 0 });
    fk_fire_read_complete(ctx->prev);
    if (decoder->end_waits)
        on_input_end(ctx, decoder);
}

void fk__decoder_hand_over(fk_ctx *ctx)
{
    struct decoder *decoder = decoder_of(ctx);
    fk_buf pending = take_pending(decoder);
    fk_bytes rest = fk_buf_bytes(&pending);

    ctx->mask = 0;
    if (rest.len && !ctx->channel->closing) {
        fk_fire_read(ctx, FK_MSG(fk_bytes, &rest));
        fk_fire_read_complete(ctx);
    }
    if (decoder->end_waits && !ctx->channel->closing)
        fk_fire_input_end(ctx);
    fk_buf_clear(&pending);
}

static void drive(fk_ctx *ctx, const fk__event *event)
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
    fk__drive(ctx, drive);
    ctx->mask |= FK__DECODER_INPUT | FK__BIT(FK__RESUME);
    fk_limit_input(ctx, DEFAULT_LIMIT);
}

int fk__decoder_save(fk_ctx *ctx, fk_buf *state)
{
    const struct decoder *decoder = decoder_of(ctx);

    fk_save_number(state, decoder->end_waits);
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
    decoder->end_waits = fk_restore_number(&saved);
    decoder->discarding = fk_restore_number(&saved);

    fk_buf input = { 0 };
    fk_buf_put(&input, fk_restore_bytes(&saved));
    decoder->held_up = decoder->end_waits || fk_buf_len(&input) || held_input(ctx);
    if (input.failed || !leave_pending(decoder, &input))
        return -ENOMEM;
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}
