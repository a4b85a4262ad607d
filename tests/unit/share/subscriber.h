/* Members on a transport that checks what is written: messages that count up, for each publisher.
 */
#ifndef TESTS_UNIT_SHARE_SUBSCRIBER_H
#define TESTS_UNIT_SHARE_SUBSCRIBER_H

#include "lib/pipeline/migration.h"
#include "tests/unit/share/fixture.h"

#include <fyke/topic.h>

enum { PUBLISHERS = 4, LARGE_MESSAGE = 2000 };

struct message {
    uint64_t publisher, number;
};

typedef struct {
    fk_ctx *head;   /* NULL while it is between workers */
    fk_bytes state; /* meanwhile, on the heap */
    uint64_t next[PUBLISHERS];
    size_t messages, gaps;
} subscriber;

static uint64_t published[PUBLISHERS];

static inline void on_write(fk_ctx *head, fk_msg msg)
{
    subscriber *self = fk_config(head);
    struct message message;

    memcpy(&message, FK_AS(fk_bytes, msg)->ptr, sizeof message);
    assert_true(message.number >= self->next[message.publisher]);
    assert_true(message.number == self->next[message.publisher] || self->gaps > 0);
    self->next[message.publisher] = message.number + 1;
    self->messages++;
}

static inline void on_gap(fk_ctx *head, int err)
{
    assert_int_equal(err, FK_TOPIC_GAP);
    ((subscriber *)fk_config(head))->gaps++;
}

static const fk_transport transport = { .handler = { .name = "subscriber",
                                                     .on_write = on_write,
                                                     .on_error = on_gap,
                                                     .on_close = fk_abort,
                                                     .on_save = fk_save_nothing } };

static inline void open_channel(subscriber *self, fk_loop *loop)
{
    assert_int_equal(fk_channel_new(&self->head, loop, &transport, self), 0);
    assert_int_equal(fk_channel_add(self->head, FK_PIPELINE(fk_topics(NULL))), 0);
}

static inline void enter(subscriber *self, fk_loop *loop)
{
    *self = (subscriber){ 0 };
    memcpy(self->next, published, sizeof published);
    open_channel(self, loop);
    fk_join(self->head, FK_LIT("all"));
}

/* Returns false if it cannot leave just now. */
static inline bool depart(subscriber *self)
{
    fk_buf state = { 0 };
    int err = fk_channel_save(self->head, NULL, &state);

    assert_true(err == 0 || err == -EAGAIN);
    if (!err) {
        assert_int_equal(fk_keep(&self->state, fk_buf_bytes(&state)), 0);
        fk_channel_leave(self->head);
        fk_task_cancel(&self->head->channel->task); /* as if the turn ended here */
        self->head->channel->task.run(self->head->channel);
        self->head = NULL;
    }
    fk_buf_clear(&state);
    return !err;
}

static inline void arrive(subscriber *self, fk_loop *loop)
{
    open_channel(self, loop);
    assert_int_equal(fk_channel_restore(self->head, NULL, self->state), 0);
    fk_drop(&self->state);
}

/* The publisher's next message, good until the next call. */
static inline fk_bytes next_message(uint64_t publisher, bool large)
{
    static char room[LARGE_MESSAGE];

    memcpy(room, &(struct message){ publisher, published[publisher]++ }, sizeof(struct message));
    return fk_view(room, large ? sizeof room : sizeof(struct message));
}

static inline void publish(fk_loop *loop, uint64_t publisher)
{
    assert_int_equal(fk_loop_publish(loop, FK_LIT("all"), next_message(publisher, false)), 0);
}

static inline bool has_received_all(const subscriber *self)
{
    return memcmp(self->next, published, sizeof published) == 0;
}

#endif
