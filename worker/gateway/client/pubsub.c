#include "worker/gateway/client/pubsub.h"

#include <sys/param.h>

/*
 * Redis drops a subscriber's link, with all its channels, when 32 MiB are queued for it. This
 * leaves room for a message that comes twice, by its channel and by a pattern.
 */
enum { MAX_PUBLISHED = 12 * 1024 * 1024 };

/* Why the token has no business on the channel, or NULL. */
static const char *objection(const struct grant *grant, struct channel channel)
{
    bool is_elsewhere =
        channel.kind == CHANNEL_INVALIDATIONS ||
        (channel.database != UNKNOWN_DATABASE && channel.database != grant->database);

    if (channel.kind == CHANNEL_ORDINARY)
        return NULL;
    if (channel.kind == CHANNEL_PRIVATE)
        return "the channels that start with " PRIVATE_CHANNEL " are fyke's own";
    if (grant->read_only)
        return "the channel names keys, and the token is read-only";
    if (grant->is_fenced && is_elsewhere)
        return "the channel names the keys of another database";
    return NULL;
}

bool pubsub_may_hear(const struct grant *grant, struct channel channel)
{
    return !objection(grant, channel);
}

bool pubsub_admit_subscription(const struct grant *grant, fk_bytes name, struct refusal *why)
{
    const char *reason = objection(grant, channel_classify(name));

    return !reason || refuse(why, 403, "NOPERM the subscription is refused: %s", reason);
}

static size_t limit_of(const struct grant *grant)
{
    return MIN(MAX_PUBLISHED, grant->hub->max_backlog);
}

static size_t size_of(struct frame publish)
{
    size_t channel_len = frame_next(&publish.args).len;

    return channel_len + frame_next(&publish.args).len;
}

static bool admit_size(const struct grant *grant, size_t size, struct refusal *why)
{
    return size <= limit_of(grant) ||
           refuse(why, 413,
                  "ERR the message is refused: one command or transaction may publish %zu bytes, "
                  "channel names included, or subscribers would be cut off",
                  limit_of(grant));
}

bool pubsub_admit_publish(const struct grant *grant, struct frame frame, struct refusal *why)
{
    fk_bytes args = frame.args;
    struct channel channel = channel_classify(frame_next(&args));
    const char *reason = objection(grant, channel);

    if (!reason && channel.kind == CHANNEL_KEYSPACE && grant->backend->cluster)
        reason = "every master would pass it on as a keyspace notification of its own";
    if (reason)
        return refuse(why, 403, "NOPERM the message is refused: %s", reason);
    return admit_size(grant, size_of(frame), why);
}

bool pubsub_admit_transaction(const struct grant *grant, fk_bytes commands, struct refusal *why)
{
    size_t size = 0;

    if (commands.len <= limit_of(grant))
        return true;
    while (commands.len) {
        struct frame frame = frame_open(fk_resp_next_value(&commands));
        const struct command *command = table_find(grant->backend->table, &frame);
        size += command && command->publishes ? size_of(frame) : 0;
    }
    return admit_size(grant, size, why);
}
