/*
 * Adding, finding, replacing and removing handlers. A removed context is only marked here: the
 * channel's task unlinks and frees it.
 */
#include "lib/pipeline/edit.h"

#include "lib/pipeline/config.h"
#include "lib/pipeline/decoder.h"
#include "lib/pipeline/event.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

enum { MALLOC_OVERHEAD = 16 };

/* In place: copying a context whose small fields have just been stored stalls the CPU. */
static void init_fields(fk_ctx *ctx, fk__channel *channel, const fk_handler *handler,
                        const void *cfg, unsigned mask)
{
    *ctx = (fk_ctx){ .channel = channel, .handler = handler, .cfg = cfg, .deadline = FK_NEVER };
    ctx->generation = fk__loop_new_generation(channel->loop);
    ctx->mask = (uint16_t)mask;
}

void fk__context_init_head(fk__channel *channel, const fk_transport *transport, const void *cfg)
{
    fk_ctx *head = &channel->head;

    init_fields(head, channel, &transport->handler, cfg, fk__event_mask(&transport->handler));
    head->prev = head->next = head;
}

static size_t size_without_name(const fk_handler *handler)
{
    size_t state_size = handler->on_decode ? fk__decoder_state_size(handler) : handler->state_size;

    if (!state_size)
        return sizeof(fk_ctx);
    return FK__STATE_OFFSET + ((state_size + alignof(char *) - 1) & -alignof(char *));
}

size_t fk__context_memory(const fk_handler *handler)
{
    return size_without_name(handler) + MALLOC_OVERHEAD;
}

static const char **name_of(const fk_ctx *ctx)
{
    assert(ctx->has_name && "the context has no room for a name");
    return (const char **)((char *)ctx + size_without_name(ctx->handler));
}

const char *fk__context_name(const fk_ctx *ctx)
{
    return ctx->has_name ? *name_of(ctx) : ctx->handler->name;
}

void fk__context_set_name(fk_ctx *ctx, const char *name)
{
    *name_of(ctx) = name;
}

static inline void init_context(fk_ctx *ctx, fk_ctx *prev, fk_stage stage, bool named,
                                unsigned mask)
{
    size_t size = size_without_name(stage.handler);

    init_fields(ctx, prev->channel, stage.handler, stage.cfg, mask);
    if (size > sizeof *ctx)
        memset(fk__state(ctx), 0, size - FK__STATE_OFFSET);
    if (!ctx->channel->is_proxy)
        *fk__loop_channel_memory(fk_loop_of(ctx)) += fk__context_memory(stage.handler);
    ctx->has_name = named;
    if (named)
        fk__context_set_name(ctx, stage.name);
    if (stage.handler->on_decode)
        fk__decoder_install(ctx);
    ctx->prev = prev;
    ctx->next = prev->next;
    prev->next->prev = ctx;
    prev->next = ctx;
}

fk_ctx *fk__context_new(fk_ctx *prev, fk_stage stage)
{
    bool named = stage.name || !stage.handler->name;
    size_t size = size_without_name(stage.handler);
    fk_ctx *ctx = malloc(size + (named ? sizeof stage.name : 0)); /* cheaper than calloc() */

    if (ctx)
        init_context(ctx, prev, stage, named, fk__event_mask(stage.handler));
    return ctx;
}

size_t fk__context_size(const fk_ctx *ctx)
{
    size_t size = size_without_name(ctx->handler) + (ctx->has_name ? sizeof(char *) : 0);

    return (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
}

/* Only an interceptor changes the mask of a context that is in use. */
void fk__context_copy(fk_ctx *copy, fk_ctx *prev, const fk_ctx *original)
{
    fk_stage stage = { original->handler, original->cfg, fk__context_name(original) };

    init_context(copy, prev, stage, original->has_name,
                 original->has_interceptor ? fk__event_mask(stage.handler) : original->mask);
    copy->owns_cfg = original->owns_cfg;
    if (copy->owns_cfg)
        fk__config_hold(copy->cfg);
}

/* `state` is FK__CONTEXT_REMOVING, or FK__CONTEXT_REMOVED to leave out on_removed. */
static void mark_removed(fk_ctx *ctx, fk__context_state state)
{
    fk_resume(ctx);
    ctx->state = state;
    ctx->mask &= ctx->handler->on_decode ? FK__DECODER_INPUT : 0;
    ctx->deadline = FK_NEVER;
    if (!ctx->channel->is_proxy)
        *fk__loop_channel_memory(fk_loop_of(ctx)) -= fk__context_memory(ctx->handler);
    fk__channel_schedule(ctx->channel);
    fk__event_finish_removal(ctx);
    if (ctx->full)
        fk_set_full(ctx, false);
}

void fk__context_remove(fk_ctx *ctx)
{
    if (ctx->state == FK__CONTEXT_ADDED) {
        mark_removed(ctx, FK__CONTEXT_REMOVING);
    } else if (ctx->state == FK__CONTEXT_HELD) {
        ctx->state = FK__CONTEXT_LEAVING;
        (*fk__interceptor_of(ctx))(ctx, &(fk__event){ .kind = FK__REMOVED });
    }
}

/* The channel is about to be freed, so its task, pauses and writability no longer matter. */
void fk__context_remove_all(fk__channel *channel)
{
    fk_ctx *ctx = &channel->head;

    do {
        ctx = ctx->prev;
        if (ctx->state != FK__CONTEXT_ADDED || ctx->has_interceptor) {
            fk__context_remove(ctx);
            continue;
        }
        ctx->state = ctx->handler->on_removed ? FK__CONTEXT_REMOVING : FK__CONTEXT_REMOVED;
        ctx->mask = 0;
        *fk__loop_channel_memory(channel->loop) -= fk__context_memory(ctx->handler);
        if (ctx == &channel->head && ctx->handler->on_removed) { /* a transport is not timed */
            ctx->state = FK__CONTEXT_REMOVED;
            ctx->handler->on_removed(ctx);
        } else if (ctx->handler->on_removed) {
            fk__event_finish_removal(ctx);
        }
    } while (ctx != &channel->head);
}

void fk__context_cancel(fk_ctx *ctx)
{
    if (fk__is_removed(ctx))
        ctx->state = FK__CONTEXT_REMOVED;
    else
        mark_removed(ctx, FK__CONTEXT_REMOVED);
    if (ctx->handler->on_decode)
        fk__decoder_hand_over(ctx);
}

void fk_remove(fk_ctx *ctx)
{
    assert(ctx != fk__head_of(ctx) && "the two ends of a pipeline cannot be removed");
    fk__context_remove(ctx);
}

fk_ctx *fk_pipeline_find(const fk_ctx *ctx, const char *name)
{
    for (fk_ctx *each = fk__after(fk__head_of(ctx)); each; each = fk__after(each)) {
        const char *its_name = each->state >= FK__CONTEXT_LEAVING ? NULL : fk__context_name(each);
        if (its_name && strcmp(its_name, name) == 0)
            return each;
    }
    return NULL;
}

fk_ctx *fk_pipeline_end(const fk_ctx *ctx)
{
    return fk__head_of(ctx);
}

int fk__context_start(fk_ctx *ctx)
{
    if (!ctx->handler->on_added)
        return 0;

    fk__stall_call outer = fk__event_begin(ctx, FK__ADDED);
    ctx->running = true;
    int err = ctx->handler->on_added(ctx, ctx->cfg);
    ctx->running = false;
    fk__stall_set_handler(outer);
    if (err)
        fk__context_cancel(ctx);
    else if (fk__is_removed(ctx))
        fk__event_finish_removal(ctx);
    return err;
}

/* The stage may have the name of the context that it replaces. */
static int check_place(const fk_ctx *prev, fk_stage stage, const fk_ctx *replaced)
{
    if (!stage.handler || prev->channel->is_proxy)
        return -EINVAL;
    if (fk_channel_has_ended(prev))
        return -EPIPE;

    const fk_ctx *same_name = stage.name ? fk_pipeline_find(prev, stage.name) : NULL;
    return same_name && same_name != replaced ? -EEXIST : 0;
}

int fk__pipeline_add_borrowed(fk_ctx *ctx, fk_stage stage)
{
    fk_ctx *prev = fk__head_of(ctx)->prev;
    int err = check_place(prev, stage, NULL);
    if (err)
        return err;

    fk_ctx *added = fk__context_new(prev, stage);
    return added ? fk__context_start(added) : -ENOMEM;
}

/* What an on_added adds to a child, it has added to the parent too, from where that is copied. */
static bool comes_from_parent(const fk_ctx *ctx, fk_stage stage)
{
    return ctx->channel->copying && fk__context_with(fk__connection_of(ctx), stage.handler);
}

static int insert_after(fk_ctx *prev, fk_stage stage, const fk_ctx *replaced)
{
    if (!prev)
        return stage.handler ? -ENOENT : -EINVAL;
    if (!replaced && comes_from_parent(prev, stage))
        return 0;

    int err = check_place(prev, stage, replaced);
    if (err)
        return err;

    bool copied = fk__stage_needs_copy(stage);
    if (copied)
        stage.cfg = fk__config_keep(fk_loop_of(prev), stage);
    if (copied && !stage.cfg)
        return -ENOMEM;

    fk_ctx *ctx = fk__context_new(prev, stage);
    if (!ctx) {
        if (copied)
            fk__config_drop(stage.cfg);
        return -ENOMEM;
    }
    ctx->owns_cfg = copied;
    return fk__context_start(ctx);
}

int fk_pipeline_add_first(fk_ctx *ctx, fk_stage stage)
{
    return insert_after(fk__head_of(ctx), stage, NULL);
}

int fk_pipeline_add_last(fk_ctx *ctx, fk_stage stage)
{
    return insert_after(fk__head_of(ctx)->prev, stage, NULL);
}

int fk_pipeline_add_before(fk_ctx *ctx, const char *name, fk_stage stage)
{
    fk_ctx *next = fk_pipeline_find(ctx, name);

    return insert_after(next ? next->prev : NULL, stage, NULL);
}

/* A child's head stands for the handler that made it, and has its name. */
int fk_pipeline_add_after(fk_ctx *ctx, const char *name, fk_stage stage)
{
    fk_ctx *head = fk__head_of(ctx);
    bool is_head = ctx->channel->is_child && strcmp(head->handler->name, name) == 0;

    return insert_after(is_head ? head : fk_pipeline_find(ctx, name), stage, NULL);
}

int fk_pipeline_replace(fk_ctx *ctx, const char *name, fk_stage stage)
{
    fk_ctx *old = fk_pipeline_find(ctx, name);
    int err = insert_after(old, stage, old);

    if (err)
        return err;
    old->replaced = !fk__is_held(old); /* a held one may outlast its replacement */
    fk_remove(old);
    return 0;
}

int fk_pipeline_remove(fk_ctx *ctx, const char *name)
{
    fk_ctx *found = fk_pipeline_find(ctx, name);

    if (!found)
        return -ENOENT;
    fk_remove(found);
    return 0;
}

static int initialize(fk_ctx *ctx, const void *cfg)
{
    const fk_initializer *initializer = cfg;
    int err = initializer && initializer->run ? initializer->run(ctx, initializer->arg) : -EINVAL;

    fk_remove(ctx);
    return err;
}

const fk_handler fk_initializer_handler = { .name = "initializer",
                                            .on_added = initialize,
                                            .config_size = sizeof(fk_initializer) };
