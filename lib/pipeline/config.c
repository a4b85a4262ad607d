/*
 * Copying a stage's options. A copy is a list of pieces: the options, and each thing that they
 * point to. Channels that are given equal options share one counted copy, so adding a stage to
 * every connection costs none of them any memory.
 */
#include "lib/pipeline/config.h"

#include "lib/loop/internal.h"

#include <bsd/sys/queue.h>
#include <dlfcn.h>
#include <stdalign.h>
#include <stdlib.h>

/* How many of the most recently used copies are searched for an equal one. */
enum { MAX_COMPARED = 32 };

/*
 * `bytes` holds the piece twice. The first is for use, and its pointers lead to other pieces. The
 * second is as the caller gave it, for comparing: two copies never have the same pointers.
 */
struct piece {
    struct piece *next;
    size_t size;
    alignas(max_align_t) char bytes[];
};

/* Followed in its allocation by the first piece, which holds the options. */
struct fk__config {
    alignas(max_align_t) LIST_ENTRY(fk__config) link;
    const fk_handler *handler;
    size_t refs;
};

struct fk_copier {
    struct piece *last;
    bool failed;
};

static struct piece *first_piece(const struct fk__config *config)
{
    return (struct piece *)(config + 1);
}

static struct fk__config *config_of(const void *copy)
{
    return (struct fk__config *)((const char *)copy - offsetof(struct piece, bytes)) - 1;
}

static void fill(struct piece *piece, const void *from, size_t size)
{
    *piece = (struct piece){ .size = size };
    memcpy(piece->bytes, from, size);
    memcpy(piece->bytes + size, from, size);
}

void *fk_copy_memory(fk_copier *copier, const void *from, size_t size)
{
    if (!from)
        return NULL;

    struct piece *piece = size < SIZE_MAX / 4 ? malloc(sizeof *piece + 2 * size) : NULL;
    if (!piece) {
        copier->failed = true;
        return NULL;
    }
    fill(piece, from, size);
    copier->last->next = piece;
    copier->last = piece;
    return piece->bytes;
}

const char *fk_copy_text(fk_copier *copier, const char *text)
{
    return text ? fk_copy_memory(copier, text, strlen(text) + 1) : NULL;
}

const char *const *fk_copy_texts(fk_copier *copier, const char *const *texts)
{
    size_t count = 0;
    while (texts && texts[count])
        count++;

    const char **copy = fk_copy_memory(copier, texts, (count + 1) * sizeof *texts);
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = fk_copy_text(copier, copy[i]);
    return copy;
}

/* Static storage is what lies inside the program or one of its libraries. */
bool fk__stage_needs_copy(fk_stage stage)
{
    struct dl_find_object object;

    return stage.cfg && stage.handler->config_size &&
           _dl_find_object((void *)stage.cfg, &object) != 0;
}

void fk__copy_stage(fk_copier *copier, fk_stage *stage)
{
    if (!stage->handler || !fk__stage_needs_copy(*stage))
        return;

    void *options = fk_copy_memory(copier, stage->cfg, stage->handler->config_size);
    stage->cfg = options;
    if (options && stage->handler->copy_config)
        stage->handler->copy_config(copier, options);
}

const fk_stage *fk__copy_pipeline(fk_copier *copier, const fk_stage *stages)
{
    size_t count = 0;
    while (stages && stages[count].handler)
        count++;

    fk_stage *copy = fk_copy_memory(copier, stages, (count + 1) * sizeof *stages);
    for (size_t i = 0; copy && i < count; i++)
        fk__copy_stage(copier, &copy[i]);
    return copy;
}

static void destroy(struct fk__config *config)
{
    for (struct piece *piece = first_piece(config)->next, *next; piece; piece = next) {
        next = piece->next;
        free(piece);
    }
    free(config);
}

static struct fk__config *new_config(fk_stage stage)
{
    const fk_handler *handler = stage.handler;
    struct fk__config *config =
        malloc(sizeof *config + sizeof(struct piece) + 2 * handler->config_size);
    if (!config)
        return NULL;

    fk_copier copier = { .last = first_piece(config) };
    *config = (struct fk__config){ .handler = handler };
    fill(copier.last, stage.cfg, handler->config_size);
    if (handler->copy_config)
        handler->copy_config(&copier, copier.last->bytes);
    if (!copier.failed)
        return config;
    destroy(config);
    return NULL;
}

static bool are_equal(const struct fk__config *one, const struct fk__config *other)
{
    const struct piece *left = first_piece(one);
    const struct piece *right = first_piece(other);

    if (one->handler != other->handler)
        return false;
    for (; left && right; left = left->next, right = right->next)
        if (!fk_equal(fk_view(left->bytes + left->size, left->size),
                      fk_view(right->bytes + right->size, right->size)))
            return false;
    return !left && !right;
}

static struct fk__config *find_equal(const fk__configs *configs, const struct fk__config *config)
{
    struct fk__config *each = LIST_FIRST(configs);

    for (int i = 0; each && i < MAX_COMPARED; i++, each = LIST_NEXT(each, link))
        if (are_equal(each, config))
            return each;
    return NULL;
}

const void *fk__config_keep(fk_loop *loop, fk_stage stage)
{
    fk__configs *configs = fk__loop_configs(loop);
    struct fk__config *config = new_config(stage);
    if (!config)
        return NULL;

    struct fk__config *equal = find_equal(configs, config);
    if (equal) {
        destroy(config);
        config = equal;
        LIST_REMOVE(config, link);
    }
    LIST_INSERT_HEAD(configs, config, link);
    config->refs++;
    return first_piece(config)->bytes;
}

void fk__config_hold(const void *copy)
{
    config_of(copy)->refs++;
}

void fk__config_drop(const void *copy)
{
    struct fk__config *config = config_of(copy);

    if (--config->refs > 0)
        return;
    LIST_REMOVE(config, link);
    destroy(config);
}
