/* A handler that notes each event in a journal and passes it on, and a channel to try it in. */
#ifndef TESTS_UNIT_PIPELINE_PROBE_H
#define TESTS_UNIT_PIPELINE_PROBE_H

#include "tests/support/unit.h"

#include <fyke/completion.h>
#include <fyke/embedded.h>

#include <errno.h>
#include <stdio.h>

/* Notes look like "a:read(xyz)". `act` is called after noting the event named `on`. */
typedef struct {
    const char *name;
    const char *on;
    void (*act)(fk_ctx *ctx);
    int add_error; /* what on_added returns */
} probe;

#define NAMED(label, ...)                                                                          \
    (fk_stage)                                                                                     \
    {                                                                                              \
        &probe_handler, &(probe){ .name = label, __VA_ARGS__ }, label                              \
    }
#define PLAIN(label) NAMED(label, .on = NULL)

static char journal[4096];
static fk_embedded *channel;

static inline void note(fk_ctx *ctx, const char *event, fk_bytes detail)
{
    const probe *self = fk_config(ctx);
    size_t len = strlen(journal);

    snprintf(journal + len, sizeof journal - len, detail.ptr ? "%s%s:%s(%.*s)" : "%s%s:%s",
             len ? " " : "", self->name, event, (int)detail.len, detail.ptr);
    if (self->on && strcmp(event, self->on) == 0)
        self->act(ctx);
}

static inline void note_plain(fk_ctx *ctx, const char *event)
{
    note(ctx, event, (fk_bytes){ 0 });
}

static inline fk_bytes describe(fk_msg msg)
{
    return FK_AS(fk_bytes, msg) ? *FK_AS(fk_bytes, msg) : fk_text(msg.type->name);
}

#define PROBE_PLAIN(event, pass)                                                                   \
    static inline void probe_##event(fk_ctx *ctx)                                                  \
    {                                                                                              \
        note_plain(ctx, #event);                                                                   \
        pass(ctx);                                                                                 \
    }
#define PROBE_MESSAGE(event, pass)                                                                 \
    static inline void probe_##event(fk_ctx *ctx, fk_msg msg)                                      \
    {                                                                                              \
        note(ctx, #event, describe(msg));                                                          \
        pass(ctx, msg);                                                                            \
    }

PROBE_PLAIN(active, fk_fire_active)
PROBE_PLAIN(complete, fk_fire_read_complete)
PROBE_PLAIN(end, fk_fire_input_end)
PROBE_PLAIN(drain, fk_fire_drain)
PROBE_PLAIN(inactive, fk_fire_inactive)
PROBE_PLAIN(flush, fk_flush)
PROBE_PLAIN(close, fk_close)
PROBE_PLAIN(deadline, (void))
PROBE_PLAIN(removed, (void))
PROBE_MESSAGE(read, fk_fire_read)
PROBE_MESSAGE(event, fk_fire_event)
PROBE_MESSAGE(write, fk_write)

static inline int probe_added(fk_ctx *ctx, const void *cfg)
{
    note_plain(ctx, "added");
    return ((const probe *)cfg)->add_error;
}

static inline void probe_writability(fk_ctx *ctx, bool writable)
{
    note_plain(ctx, writable ? "writable" : "unwritable");
    fk_fire_writability(ctx, writable);
}

static inline void probe_error(fk_ctx *ctx, int err)
{
    note(ctx, "error", fk_text(strerrorname_np(-err)));
    fk_fire_error(ctx, err);
}

static const fk_handler probe_handler = {
    .name = "probe",
    .on_added = probe_added,
    .on_removed = probe_removed,
    .on_active = probe_active,
    .on_read = probe_read,
    .on_read_complete = probe_complete,
    .on_input_end = probe_end,
    .on_event = probe_event,
    .on_writability = probe_writability,
    .on_drain = probe_drain,
    .on_error = probe_error,
    .on_inactive = probe_inactive,
    .on_write = probe_write,
    .on_flush = probe_flush,
    .on_close = probe_close,
    .on_deadline = probe_deadline,
};

/* Checks the notes made since the last check. */
#define assert_journal(expected)                                                                   \
    do {                                                                                           \
        assert_string_equal(journal, expected);                                                    \
        journal[0] = '\0';                                                                         \
    } while (0)

#define assert_bytes(bytes, expected)                                                              \
    do {                                                                                           \
        fk_bytes actual_ = (bytes);                                                                \
        assert_int_equal(actual_.len, strlen(expected));                                           \
        assert_memory_equal(actual_.ptr, expected, actual_.len);                                   \
    } while (0)

/* Opens `channel`, and forgets the notes of doing so. */
#define OPEN(...) open_channel(FK_PIPELINE(__VA_ARGS__))

static inline void open_channel(const fk_stage *pipeline)
{
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    journal[0] = '\0';
}

static inline void free_channel(void)
{
    fk_embedded_free(channel);
    channel = NULL;
    journal[0] = '\0';
}

static inline fk_ctx *head(void)
{
    return fk_embedded_head(channel);
}

static inline fk_ctx *find(const char *name)
{
    return fk_pipeline_find(head(), name);
}

static inline void feed(const char *text)
{
    fk_embedded_feed(channel, fk_text(text));
}

static inline void run_due(void)
{
    fk_embedded_advance(channel, 0);
}

/* A listener that stores a future's result. */
enum { PENDING = 1 << 30 };

static inline void store_result(void *result, int value)
{
    *(int *)result = value;
}

static inline void await(fk_future *future, int *result)
{
    *result = PENDING;
    assert_int_equal(fk_future_listen(future, store_result, result), 0);
}

#endif
