/* A handler in the place of a peer that does not read: writes wait in it until they are let go. */
#ifndef TESTS_UNIT_CODEC_VALVE_H
#define TESTS_UNIT_CODEC_VALVE_H

#include "tests/support/unit.h"

#include <fyke/embedded.h>

struct valve {
    fk_msg held[16];
    size_t count, released;
};

static inline void valve_hold(fk_ctx *ctx, fk_msg msg)
{
    struct valve *valve = fk_state(ctx);

    assert_in_range(valve->count, 0, 15);
    assert_int_equal(fk_msg_keep(&valve->held[valve->count++], msg), 0);
}

static inline void valve_empty(fk_ctx *ctx)
{
    struct valve *valve = fk_state(ctx);

    while (valve->count)
        fk_msg_drop(&valve->held[--valve->count]);
}

static inline fk_stage valve_stage(void)
{
    static const fk_handler handler = {
        .name = "valve",
        .state_size = sizeof(struct valve),
        .on_removed = valve_empty,
        .on_write = valve_hold,
    };

    return (fk_stage){ .handler = &handler };
}

/* Lets the oldest bytes go, with the requests for futures that follow them. */
static inline void release_one_write(fk_embedded *channel)
{
    fk_ctx *ctx = fk_pipeline_find(fk_embedded_head(channel), "valve");
    struct valve *valve = fk_state(ctx);

    do
        fk_write(ctx, valve->held[valve->released++]);
    while (valve->released < valve->count && !FK_AS(fk_bytes, valve->held[valve->released]));
    fk_embedded_advance(channel, 0);
}

static inline void write_something(fk_embedded *channel)
{
    fk_write_bytes(fk_pipeline_end(fk_embedded_head(channel)), FK_LIT("something"));
    fk_embedded_advance(channel, 0);
}

#endif
