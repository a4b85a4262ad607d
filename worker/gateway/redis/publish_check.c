/* Holds the replies of a call that publishes until Redis has told its role. */
#include "worker/gateway/redis/publish_check.h"

#include <fyke/migration.h>

#include <errno.h>

struct publish_check {
    struct backend *backend;
    fk_redis_frame_fn *done;
    void *arg;
    fk_buf publishes;   /* for each command, whether it does */
    fk_buf replies;     /* each as its errno and its bytes */
    size_t replies_due; /* HELLO's included */
    bool at_replica;
};

static void free_check(struct publish_check *check)
{
    fk_buf_clear(&check->publishes);
    fk_buf_clear(&check->replies);
    fk_free(check);
}

struct publish_check *publish_check_new(struct backend *backend, fk_redis_frame_fn *done, void *arg,
                                        fk_bytes commands, size_t count)
{
    struct publish_check *check = fk_alloc(sizeof *check);
    if (!check)
        return NULL;

    *check = (struct publish_check){
        .backend = backend, .done = done, .arg = arg, .replies_due = count
    };
    while (commands.len) {
        struct frame frame = frame_open(fk_resp_next_value(&commands));
        const struct command *command = command_table_find(backend->table, &frame);
        fk_save_number(&check->publishes, command && command->publishes);
    }
    if (!check->publishes.failed)
        return check;
    free_check(check);
    return NULL;
}

static void count_reply(struct publish_check *check)
{
    if (--check->replies_due > 0)
        return;

    fk_saved publishes = { .rest = fk_buf_bytes(&check->publishes) };
    fk_saved replies = { .rest = fk_buf_bytes(&check->replies) };
    while (publishes.rest.len) {
        bool went_astray = fk_restore_number(&publishes) && check->at_replica;
        int err = -(int)fk_restore_number(&replies);
        fk_bytes reply = fk_restore_bytes(&replies);

        if (replies.failed)
            err = -ENOMEM;
        else if (!err && went_astray && reply.ptr[0] != '-')
            err = -EROFS;
        check->done(check->arg, err, err ? FK_LIT("") : reply);
    }
    free_check(check);
}

/* If a write in the call was rejected, the HELLO may be resent with it to the new master. */
void publish_check_reply(void *check, int err, fk_bytes reply)
{
    struct publish_check *self = check;
    size_t start = fk_buf_len(&self->replies);

    self->at_replica |= backend_has_failed_over(self->backend, FK_NEVER);
    fk_save_number(&self->replies, (uint64_t)-err);
    fk_save_bytes(&self->replies, reply);
    if (self->replies.failed) {
        fk_buf_truncate(&self->replies, start);
        fk_save_number(&self->replies, ENOMEM);
        fk_save_bytes(&self->replies, FK_LIT(""));
    }
    count_reply(self);
}

static void on_hello(void *arg, int err, fk_bytes reply)
{
    struct publish_check *check = arg;

    if (!err && hello_says_replica(reply)) {
        check->at_replica = true;
        backend_look_for_master(check->backend);
    }
    count_reply(check);
}

void publish_check_start(struct publish_check *check, int err)
{
    if (err)
        free_check(check);
    else if (backend_send_to(check->backend, NULL, on_hello, check, FK_LIT(HELLO_COMMAND), 1) == 0)
        check->replies_due++;
}
