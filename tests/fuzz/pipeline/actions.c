#include "tests/fuzz/pipeline/actions.h"

#include <fyke/completion.h>

#include <errno.h>

enum { MAX_DEPTH = 6 };

struct world world;

static const char *const names[] = { "a", "b", "c", "d", "e", "f" };

static size_t place_of(const char *name)
{
    size_t place = 0;

    while (place < world.listed_count && world.order[place]->name != name)
        place++;
    return place;
}

static bool is_listed(const char *name)
{
    return place_of(name) < world.listed_count;
}

static void list(struct probe *probe, size_t place)
{
    for (size_t i = world.listed_count++; i > place; i--)
        world.order[i] = world.order[i - 1];
    world.order[place] = probe;
    probe->listed = true;
}

void unlist(struct probe *probe)
{
    size_t kept = 0;

    for (size_t i = 0; i < world.listed_count; i++)
        if (world.order[i] != probe)
            world.order[kept++] = world.order[i];
    world.listed_count = kept;
    probe->listed = false;
}

const char *choose_name(void)
{
    return names[choose(&world.script, COUNT(names))];
}

enum edit { FIRST, LAST, BEFORE, AFTER, REPLACE, EDIT_COUNT };

static int apply(enum edit edit, fk_ctx *ctx, const char *other, fk_stage stage)
{
    switch (edit) {
    case FIRST:
        return fk_pipeline_add_first(ctx, stage);
    case LAST:
        return fk_pipeline_add_last(ctx, stage);
    case BEFORE:
        return fk_pipeline_add_before(ctx, other, stage);
    case AFTER:
        return fk_pipeline_add_after(ctx, other, stage);
    default:
        return fk_pipeline_replace(ctx, other, stage);
    }
}

void add(fk_ctx *ctx)
{
    if (world.probe_count == MAX_PROBES)
        return;
    enum edit edit = choose(&world.script, EDIT_COUNT);
    unsigned kind = choose(&world.script, 8);
    const char *other = choose_name();
    struct probe *probe = &world.probes[world.probe_count++];
    *probe = (struct probe){
        .name = choose_name(), .decodes = kind % 2, .refuses = kind > 5, .deadline = FK_NEVER
    };

    size_t place = place_of(other);
    int expected = probe->refuses ? -EDOM : 0;
    if (is_listed(probe->name) && !(edit == REPLACE && probe->name == other))
        expected = -EEXIST;
    if (!fk_is_open(ctx))
        expected = -EPIPE;
    if (edit >= BEFORE && !is_listed(other))
        expected = -ENOENT;

    if (!expected && edit == REPLACE)
        unlist(world.order[place]);
    if (!expected)
        list(probe, edit == FIRST  ? 0
                    : edit == LAST ? world.listed_count
                                   : place + (edit == AFTER));
    fk_stage stage = { probe->decodes ? world.decoder : world.forwarder, probe, probe->name };
    CHECK(apply(edit, ctx, other, stage) == expected);
}

static void remove_by_name(fk_ctx *ctx)
{
    const char *name = choose_name();
    bool found = is_listed(name);

    if (found)
        unlist(world.order[place_of(name)]);
    CHECK(fk_pipeline_remove(ctx, name) == (found ? 0 : -ENOENT));
}

fk_bytes next_bytes(size_t *count, char room[8])
{
    size_t len = 1 + choose(&world.script, 8);

    CHECK(len <= 8);
    for (size_t i = 0; i < len; i++)
        room[i] = (char)(*count)++;
    return fk_view(room, len);
}

void write_some(fk_ctx *ctx)
{
    char room[8];

    if (fk_is_open(ctx))
        fk_write_bytes(ctx, next_bytes(&world.written, room));
}

static void close_channel(fk_ctx *ctx)
{
    unsigned manner = choose(&world.script, 16);

    world.closing |= manner < 3;
    if (manner == 0)
        fk_close(ctx);
    else if (manner == 1)
        fk_abort(ctx);
    else if (manner == 2)
        fk_fail(ctx, -EIO);
}

static void on_future(void *arg, int result)
{
    (void)arg;
    CHECK(result == 0 || world.closing);
    CHECK(world.futures-- > 0);
}

static void await_writes(fk_ctx *ctx)
{
    world.futures++;
    CHECK(fk_future_listen(fk_when_written(ctx), on_future, NULL) == 0);
}

static void remove_self(fk_ctx *ctx)
{
    unlist(fk_config(ctx));
    fk_remove(ctx);
}

static void toggle_pause(fk_ctx *ctx)
{
    struct probe *probe = fk_config(ctx);

    probe->pausing = !probe->pausing;
    (probe->pausing ? fk_pause : fk_resume)(ctx);
}

static void toggle_full(fk_ctx *ctx)
{
    struct probe *probe = fk_config(ctx);

    probe->full = !probe->full;
    fk_set_full(ctx, probe->full);
}

static void set_deadline(fk_ctx *ctx)
{
    fk_time delay = FK_MS(choose(&world.script, 8));

    ((struct probe *)fk_config(ctx))->deadline = fk_loop_now(fk_loop_of(ctx)) + delay;
    fk_set_deadline(ctx, delay);
}

void act(fk_ctx *ctx)
{
    static void (*const actions[])(fk_ctx *) = {
        add,         remove_by_name, write_some,  close_channel, await_writes,
        remove_self, toggle_pause,   toggle_full, set_deadline,  fk_flush,
    };
    unsigned choice = choose(&world.script, 2 * COUNT(actions));

    if (choice >= COUNT(actions) && world.depth < MAX_DEPTH) {
        world.depth++;
        actions[choice - COUNT(actions)](ctx);
        world.depth--;
    }
}
