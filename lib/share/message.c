/*
 * A ring entry names an exported header, which has the topic. Large bytes are a second export, so
 * they are not copied, and a worker with no subscriber of the topic never pins them. Readers merge
 * the rings by the time of publishing, which keeps a channel's messages in order when it moves.
 */
#include "lib/share/message.h"

#include "shm/ring.h"

#include <sys/param.h>

/* Up to this size a copy costs less than a second export. */
enum { MAX_INLINE = 1024 };

/* A header is this, the topic's name, and then the bytes if they are inline. */
struct prefix {
    uint64_t sequence, body, name_len;
};

static int export_header(fk_loop *loop, struct prefix prefix, fk_topic_message message,
                         fk_export_id *out)
{
    char room[sizeof prefix + FK_MAX_TOPIC_NAME + MAX_INLINE];
    char *end = mempcpy(room, &prefix, sizeof prefix);

    if (message.topic.len)
        end = mempcpy(end, message.topic.ptr, message.topic.len);
    if (message.bytes.len && !prefix.body)
        end = mempcpy(end, message.bytes.ptr, message.bytes.len);
    return fk_export(loop, fk_view(room, (size_t)(end - room)), out);
}

int fk__message_export(fk_loop *loop, uint64_t sequence, fk_topic_message message,
                       fk__message_exports *out)
{
    if (message.topic.len > FK_MAX_TOPIC_NAME)
        return -ENAMETOOLONG;

    *out = (fk__message_exports){ 0 };
    int err = message.bytes.len > MAX_INLINE ? fk_export(loop, message.bytes, &out->body) : 0;
    if (!err)
        err = export_header(loop, (struct prefix){ sequence, out->body, message.topic.len },
                            message, &out->header);
    if (err)
        fk_withdraw(loop, out->body);
    return err;
}

void fk__message_withdraw(fk_loop *loop, fk__message_exports exports)
{
    fk_withdraw(loop, exports.header);
    fk_withdraw(loop, exports.body);
}

/* Returns false if the header is another message's, because the ring entry was overwritten. */
static bool parse_header(fk__message *message, uint64_t sequence)
{
    struct prefix prefix;
    if (message->header.len < sizeof prefix)
        return false;
    memcpy(&prefix, message->header.ptr, sizeof prefix);

    fk_bytes rest = fk_skip(message->header, sizeof prefix);
    if (prefix.sequence != sequence || prefix.name_len > rest.len)
        return false;
    message->body_id = prefix.body;
    message->content =
        (fk_topic_message){ fk_slice(rest, 0, prefix.name_len), fk_skip(rest, prefix.name_len) };
    return true;
}

static int open_at(fk__sharing *sharing, fk__peer *from, uint64_t sequence, fk__message *out)
{
    const fk__ring_entry *entry = fk__ring_at(from, sequence);
    *out = (fk__message){ .from = from, .until = sequence + 1, .time = FK__LOAD(entry->time) };

    int err = fk__pin_bytes(sharing, from, FK__LOAD(entry->id), &out->header);
    if (err == -ENOMEM)
        return err;
    out->lost = !parse_header(out, sequence);
    if (out->lost)
        out->until = MAX(out->until, fk__ring_tail(from));
    return 0;
}

/* Read the time first and the tail second: the tail then shows whether the entry was reused. */
static fk_time time_at(const fk__peer *from, uint64_t sequence)
{
    fk_time time = FK__LOAD(fk__ring_at(from, sequence)->time);

    return sequence < fk__ring_tail(from) ? 0 : time;
}

static int open_oldest(fk__sharing *sharing, bool replay, fk_time cutoff, fk__message *out)
{
    fk__peer *oldest = NULL;

    FK__EACH_PEER (peer, &sharing->peers) {
        uint64_t sequence = replay ? peer->replayed : peer->next;
        if (sequence >= (replay ? peer->next : fk__ring_head(peer)))
            continue;
        fk_time time = time_at(peer, sequence);
        if (time <= cutoff) {
            oldest = peer;
            cutoff = time;
        }
    }
    return oldest ? open_at(sharing, oldest, replay ? oldest->replayed : oldest->next, out)
                  : -ENOENT;
}

int fk__message_open_next(fk__sharing *sharing, fk_time cutoff, fk__message *out)
{
    return open_oldest(sharing, false, cutoff, out);
}

int fk__message_open_replayed(fk__sharing *sharing, fk__message *out)
{
    return open_oldest(sharing, true, FK_NEVER, out);
}

int fk__message_load(fk__sharing *sharing, fk__message *message)
{
    if (message->lost || !message->body_id)
        return 0;

    int err = fk__pin_bytes(sharing, message->from, message->body_id, &message->body);
    message->content.bytes = message->body;
    message->lost = err == -ENOENT;
    return message->lost ? 0 : err;
}

void fk__message_close(fk__message *message)
{
    fk_drop(&message->header);
    fk_drop(&message->body);
}

static int keep(void *copy)
{
    fk_topic_message *message = copy;
    int err = fk_keep(&message->topic, message->topic);

    if (!err && (err = fk_keep(&message->bytes, message->bytes)))
        fk_drop(&message->topic);
    return err;
}

static void drop(void *kept)
{
    fk_topic_message *message = kept;

    fk_drop(&message->topic);
    fk_drop(&message->bytes);
}

const fk_type fk_topic_message_type = {
    .name = "topic message", .size = sizeof(fk_topic_message), .keep = keep, .drop = drop
};
