/* Seeded storms of edits, pauses, closes and writes, made from inside every kind of callback. */
#include "tests/unit/net/fixture.h"

#include <fyke/offload.h>

enum { SEEDS = 400, STEPS = 40, ACTIONS = 150, MAX_DEPTH = 4 };

struct life {
    bool added, inactive, removed;
    int running;
};

static const char *const names[] = { "a", "b", "c", "d", "e", "f" };
static const fk_handler jester, jesting_decoder;
static const fk_handler relay = { .on_read = fk_fire_read, .on_write = fk_write };
static const fk_offload offloaded = { .stage.handler = &relay };

static uint64_t seed;
static int actions_left, depth, alive, futures_open;
static size_t accepted; /* bytes that reached the socket while it was open */
static bool aborted, with_threads;

static const char *any_name(void)
{
    return names[random_below(&seed, sizeof names / sizeof *names)];
}

static fk_stage any_stage(void)
{
    size_t kind = random_below(&seed, 4);

    if (kind == 0 && with_threads)
        return (fk_stage){ &fk_offload_handler, &offloaded, any_name() };
    return (fk_stage){ kind == 1 ? &jesting_decoder : &jester, NULL, any_name() };
}

static void count_future(void *arg, int result)
{
    (void)arg;
    (void)result;
    futures_open--;
}

static void act_once(fk_ctx *ctx)
{
    // clang-format off
    switch (random_below(&seed, 24)) {
    case 0: fk_pipeline_add_last(ctx, any_stage()); break;
    case 1: fk_pipeline_add_after(ctx, "app", any_stage()); break;
    case 2: fk_pipeline_add_before(ctx, any_name(), any_stage()); break;
    case 3: fk_pipeline_replace(ctx, any_name(), any_stage()); break;
    case 4: fk_pipeline_remove(ctx, any_name()); break;
    case 5: fk_remove(ctx); break;
    case 6: fk_pause(ctx); break;
    case 7: case 8: case 9: fk_resume(ctx); break;
    case 10: fk_set_deadline(ctx, 0); break;
    case 11: fk_flush(ctx); break;
    case 12: futures_open += !fk_future_listen(fk_when_written(ctx), count_future, NULL); break;
    case 13: if (!random_below(&seed, 8)) fk_close(ctx); break;
    case 14: if (!random_below(&seed, 16)) { aborted = true; fk_abort(ctx); } break;
    case 15: fk_fire_read(ctx, FK_MSG(fk_bytes, &(fk_bytes){ "abc", 3, NULL })); break;
    default: fk_write_bytes(ctx, pattern(0, random_below(&seed, 9000)));
    }
    // clang-format on
}

static void enter(fk_ctx *ctx)
{
    struct life *life = fk_state(ctx);

    assert_true(life->added && !life->removed);
    life->running++;
    if (depth < MAX_DEPTH && actions_left > 0 && random_below(&seed, 2)) {
        actions_left--;
        depth++;
        act_once(ctx);
        depth--;
    }
}

static void leave(fk_ctx *ctx)
{
    ((struct life *)fk_state(ctx))->running--;
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    ((struct life *)fk_state(ctx))->added = true;
    enter(ctx);
    leave(ctx);
    if (!random_below(&seed, 10))
        return -EPERM;
    alive++;
    return 0;
}

static void on_removed(fk_ctx *ctx)
{
    struct life *life = fk_state(ctx);

    assert_int_equal(life->running, 0);
    enter(ctx);
    life->removed = true;
    alive--;
}

static void on_inactive(fk_ctx *ctx)
{
    struct life *life = fk_state(ctx);

    assert_false(life->inactive || fk_is_open(ctx));
    life->inactive = true;
    enter(ctx);
    fk_fire_inactive(ctx);
    leave(ctx);
}

static void on_deadline(fk_ctx *ctx)
{
    enter(ctx);
    leave(ctx);
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    fk_bytes frame = fk_slice(in, 0, random_below(&seed, in.len + 1));

    assert_true(fk_is_open(ctx) && !fk_is_paused(ctx));
    enter(ctx);
    fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    leave(ctx);
    return (ssize_t)frame.len;
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    enter(ctx);
    fk_fire_read(ctx, msg);
    leave(ctx);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    enter(ctx);
    fk_write(ctx, msg);
    leave(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    enter(ctx);
    fk_fire_writability(ctx, writable);
    leave(ctx);
}

static void on_close(fk_ctx *ctx)
{
    enter(ctx);
    fk_close(ctx);
    leave(ctx);
}

#define JESTER                                                                                     \
    .state_size = sizeof(struct life), .on_added = on_added, .on_removed = on_removed,             \
    .on_read = on_read, .on_writability = on_writability, .on_inactive = on_inactive,              \
    .on_write = on_write, .on_close = on_close, .on_deadline = on_deadline

static const fk_handler jester = { JESTER };
static const fk_handler jesting_decoder = { JESTER, .on_decode = on_decode };

/* Turns whatever reaches the socket into the next stretch of the pattern. */
static void number_bytes(fk_ctx *ctx, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (!bytes) {
        fk_write(ctx, msg);
    } else if (fk_is_open(ctx)) {
        accepted += bytes->len;
        fk_write_bytes(ctx, pattern(accepted - bytes->len, bytes->len));
    }
}

static void step(void)
{
    fk_ctx *ctx = fk_pipeline_find(app(), any_name());

    if (!ctx)
        fk_pipeline_add_last(app(), any_stage());
    else
        fk_write_bytes(fk_pipeline_end(ctx), pattern(0, 30000));
    send(peer, "some input", 10, MSG_NOSIGNAL);
    fk_loop_turn(loop, 0);
}

static void run_storm(uint64_t number)
{
    static const fk_handler numberer = { .on_write = number_bytes };
    ssize_t count;

    seed = number;
    with_threads = number % 4 == 0;
    actions_left = ACTIONS;
    accepted = 0;
    aborted = false;
    SERVE({ .handler = &numberer }, APP);
    for (int i = 0; i < STEPS && app(); i++)
        step();
    if (app())
        fk_close(app());
    shutdown(peer, SHUT_WR);
    do {
        fk_loop_turn(loop, 0);
        count = read(peer, fk_buf_reserve(&received, 1 << 18), 1 << 18);
        fk_buf_commit(&received, count > 0 ? (size_t)count : 0);
    } while (count > 0 || (count < 0 && errno == EAGAIN));
    TURN_UNTIL(!app() && futures_open == 0);

    assert_int_equal(alive, 0);
    assert_received_pattern(aborted ? fk_buf_len(&received) : accepted);
    fk_buf_truncate(&received, 0);
    close(peer);
    peer = -1;
}

static void handlers_live_by_the_rules_and_a_close_loses_nothing(void **state)
{
    (void)state;
    for (uint64_t number = 0; number < SEEDS; number++)
        run_storm(number);
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(handlers_live_by_the_rules_and_a_close_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
