/* Members on a transport that checks what is written: notes that count up, for each publisher. */
#ifndef TESTS_UNIT_SHARE_GUEST_H
#define TESTS_UNIT_SHARE_GUEST_H

#include "lib/pipeline/migration.h"
#include "tests/unit/share/fixture.h"

#include <fyke/topic.h>

enum { PUBLISHERS = 4, LARGE_NOTE = 2000 };

struct note {
    uint64_t publisher, number;
};

typedef struct {
    fk_ctx *head;   /* NULL while it is between workers */
    fk_bytes state; /* meanwhile, on the heap */
    uint64_t next[PUBLISHERS];
    size_t notes, gaps;
} guest;

static uint64_t published[PUBLISHERS];

static inline void hear(fk_ctx *head, fk_msg msg)
{
    guest *self = fk_config(head);
    struct note note;

    memcpy(&note, FK_AS(fk_bytes, msg)->ptr, sizeof note);
    assert_true(note.number >= self->next[note.publisher]);
    assert_true(note.number == self->next[note.publisher] || self->gaps > 0);
    self->next[note.publisher] = note.number + 1;
    self->notes++;
}

static inline void hear_of_gap(fk_ctx *head, int err)
{
    assert_int_equal(err, FK_TOPIC_GAP);
    ((guest *)fk_config(head))->gaps++;
}

static const fk__transport transport = { .handler = { .name = "guest",
                                                      .on_write = hear,
                                                      .on_error = hear_of_gap,
                                                      .on_close = fk_abort,
                                                      .on_save = fk_save_nothing } };

static inline void open_channel(guest *self, fk_loop *loop)
{
    fk__channel *channel;

    assert_int_equal(fk__channel_new(&channel, loop, &transport, self), 0);
    assert_int_equal(fk__channel_add(channel, FK_PIPELINE(fk_topics(NULL))), 0);
    self->head = &channel->head;
}

static inline void enter(guest *self, fk_loop *loop)
{
    *self = (guest){ 0 };
    memcpy(self->next, published, sizeof published);
    open_channel(self, loop);
    fk_join(self->head, FK_LIT("all"));
}

/* Returns false if it cannot leave just now. */
static inline bool depart(guest *self)
{
    fk_buf state = { 0 };
    int err = fk__channel_save(self->head->channel, NULL, &state);

    assert_true(err == 0 || err == -EAGAIN);
    if (!err) {
        assert_int_equal(fk_keep(&self->state, fk_buf_bytes(&state)), 0);
        fk__channel_leave(self->head->channel);
        fk_task_cancel(&self->head->channel->task); /* as if the turn ended here */
        self->head->channel->task.run(self->head->channel);
        self->head = NULL;
    }
    fk_buf_clear(&state);
    return !err;
}

static inline void arrive(guest *self, fk_loop *loop)
{
    open_channel(self, loop);
    assert_int_equal(fk__channel_restore(self->head->channel, NULL, self->state), 0);
    fk_drop(&self->state);
}

/* The publisher's next note, good until the next call. */
static inline fk_bytes next_note(uint64_t publisher, bool large)
{
    static char room[LARGE_NOTE];

    memcpy(room, &(struct note){ publisher, published[publisher]++ }, sizeof(struct note));
    return fk_view(room, large ? sizeof room : sizeof(struct note));
}

static inline void publish(fk_loop *loop, uint64_t publisher)
{
    assert_int_equal(fk_loop_publish(loop, FK_LIT("all"), next_note(publisher, false)), 0);
}

static inline bool has_heard_all(const guest *self)
{
    return memcmp(self->next, published, sizeof published) == 0;
}

#endif
