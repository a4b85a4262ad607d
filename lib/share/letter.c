/* Envelopes, and merging the rings by time. */
#include "lib/share/letter.h"

#include "lib/share/pin.h"
#include "shm/ring.h"

#include <sys/param.h>

/* Up to this size a copy costs less than a second export. */
enum { MAX_ENCLOSED = 1024 };

/* An envelope is this, the topic's name, and then the bytes if they are enclosed. */
struct label {
    uint64_t sequence, body, name_len;
};

static int export_envelope(fk_loop *loop, struct label label, fk_topic_message message,
                           fk_export_id *out)
{
    char room[sizeof label + FK_MAX_TOPIC_NAME + MAX_ENCLOSED];
    char *end = mempcpy(room, &label, sizeof label);

    if (message.topic.len)
        end = mempcpy(end, message.topic.ptr, message.topic.len);
    if (message.bytes.len && !label.body)
        end = mempcpy(end, message.bytes.ptr, message.bytes.len);
    return fk_export(loop, fk_view(room, (size_t)(end - room)), out);
}

int fk__parcel_export(fk_loop *loop, uint64_t sequence, fk_topic_message message, fk__parcel *out)
{
    if (message.topic.len > FK_MAX_TOPIC_NAME)
        return -ENAMETOOLONG;

    *out = (fk__parcel){ 0 };
    int err = message.bytes.len > MAX_ENCLOSED ? fk_export(loop, message.bytes, &out->body) : 0;
    if (!err)
        err = export_envelope(loop, (struct label){ sequence, out->body, message.topic.len },
                              message, &out->envelope);
    if (err)
        fk_withdraw(loop, out->body);
    return err;
}

void fk__parcel_withdraw(fk_loop *loop, fk__parcel parcel)
{
    fk_withdraw(loop, parcel.envelope);
    fk_withdraw(loop, parcel.body);
}

/* Returns false if it is not the one expected: the ring's entry has been overwritten. */
static bool read_envelope(fk__letter *letter, uint64_t sequence)
{
    struct label label;
    if (letter->envelope.len < sizeof label)
        return false;
    memcpy(&label, letter->envelope.ptr, sizeof label);

    fk_bytes rest = fk_skip(letter->envelope, sizeof label);
    if (label.sequence != sequence || label.name_len > rest.len)
        return false;
    letter->body_id = label.body;
    letter->message =
        (fk_topic_message){ fk_slice(rest, 0, label.name_len), fk_skip(rest, label.name_len) };
    return true;
}

static int open_at(fk__sharing *sharing, fk__peer *from, uint64_t sequence, fk__letter *out)
{
    const fk__ring_entry *entry = fk__ring_at(from, sequence);
    *out = (fk__letter){ .from = from, .until = sequence + 1, .time = FK__LOAD(entry->time) };

    int err = fk__pin_bytes(sharing, from, FK__LOAD(entry->id), &out->envelope);
    if (err == -ENOMEM)
        return err;
    out->lost = !read_envelope(out, sequence);
    if (out->lost)
        out->until = MAX(out->until, fk__ring_tail(from));
    return 0;
}

/* The time is read first: if the entry was a later message's by then, the tail shows it. */
static fk_time time_at(const fk__peer *from, uint64_t sequence)
{
    fk_time time = FK__LOAD(fk__ring_at(from, sequence)->time);

    return sequence < fk__ring_tail(from) ? 0 : time;
}

static int open_oldest(fk__sharing *sharing, bool replay, fk_time horizon, fk__letter *out)
{
    fk__peer *oldest = NULL;

    FK__EACH_PEER (peer, &sharing->peers) {
        uint64_t sequence = replay ? peer->replayed : peer->next;
        if (sequence >= (replay ? peer->next : fk__ring_head(peer)))
            continue;
        fk_time time = time_at(peer, sequence);
        if (time <= horizon) {
            oldest = peer;
            horizon = time;
        }
    }
    return oldest ? open_at(sharing, oldest, replay ? oldest->replayed : oldest->next, out)
                  : -ENOENT;
}

int fk__letter_open_next(fk__sharing *sharing, fk_time horizon, fk__letter *out)
{
    return open_oldest(sharing, false, horizon, out);
}

int fk__letter_open_replayed(fk__sharing *sharing, fk__letter *out)
{
    return open_oldest(sharing, true, FK_NEVER, out);
}

int fk__letter_load(fk__sharing *sharing, fk__letter *letter)
{
    if (letter->lost || !letter->body_id)
        return 0;

    int err = fk__pin_bytes(sharing, letter->from, letter->body_id, &letter->body);
    letter->message.bytes = letter->body;
    letter->lost = err == -ENOENT;
    return letter->lost ? 0 : err;
}

void fk__letter_close(fk__letter *letter)
{
    fk_drop(&letter->envelope);
    fk_drop(&letter->body);
}
