#include "worker/gateway/core/channel_rules.h"

#include <sys/param.h>

/*
 * Redis drops a subscriber's link, with all its channels, when 32 MiB are queued for it. This
 * leaves room for a message that comes twice, by its channel and by a pattern.
 */
enum { MAX_PUBLISHED = 12 * 1024 * 1024 };

/* Why the token has no business on the channel, or NULL. */
static const char *objection(const struct principal *principal, struct channel_info channel)
{
    bool is_elsewhere =
        channel.kind == CHANNEL_INVALIDATIONS ||
        (channel.database != UNKNOWN_DATABASE && channel.database != principal->database);

    if (channel.kind == CHANNEL_ORDINARY)
        return NULL;
    if (channel.kind == CHANNEL_PRIVATE)
        return "the channels that start with " PRIVATE_CHANNEL " are fyke's own";
    if (principal->read_only)
        return "the channel names keys, and the token is read-only";
    if (principal->is_fenced && is_elsewhere)
        return "the channel names the keys of another database";
    return NULL;
}

bool channel_may_receive(const struct principal *principal, struct channel_info channel)
{
    return !objection(principal, channel);
}

bool channel_check_subscription(const struct principal *principal, fk_bytes name, struct error *why)
{
    const char *reason = objection(principal, channel_classify(name));

    return !reason ||
           error_set(why, ERROR_FORBIDDEN, "NOPERM the subscription is refused: %s", reason);
}

static size_t limit_of(const struct principal *principal)
{
    return MIN(MAX_PUBLISHED, principal->pubsub->max_backlog);
}

static size_t size_of(struct frame publish)
{
    size_t channel_len = frame_next(&publish.args).len;

    return channel_len + frame_next(&publish.args).len;
}

static bool admit_size(const struct principal *principal, size_t size, struct error *why)
{
    return size <= limit_of(principal) ||
           error_set(
               why, ERROR_TOO_LARGE,
               "ERR the message is refused: one command or transaction may publish %zu bytes, "
               "channel names included, or subscribers would be cut off",
               limit_of(principal));
}

bool channel_admit_publish(const struct principal *principal, struct frame frame, struct error *why)
{
    fk_bytes args = frame.args;
    struct channel_info channel = channel_classify(frame_next(&args));
    const char *reason = objection(principal, channel);

    if (!reason && channel.kind == CHANNEL_KEYSPACE && principal->backend->cluster)
        reason = "every master would pass it on as a keyspace notification of its own";
    if (reason)
        return error_set(why, ERROR_FORBIDDEN, "NOPERM the message is refused: %s", reason);
    return admit_size(principal, size_of(frame), why);
}

bool channel_admit_transaction(const struct principal *principal, fk_bytes commands,
                               struct error *why)
{
    size_t size = 0;

    if (commands.len <= limit_of(principal))
        return true;
    while (commands.len) {
        struct frame frame = frame_open(fk_resp_next_value(&commands));
        const struct command *command = command_table_find(principal->backend->table, &frame);
        size += command && command->publishes ? size_of(frame) : 0;
    }
    return admit_size(principal, size, why);
}
