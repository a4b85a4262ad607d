/*
 * The topics stage, through which a channel joins, publishes and moves. Each loop has one publisher
 * and one reader, which all its stages share.
 */
#include "lib/pipeline/edit.h"
#include "lib/share/reader.h"
#include "shm/ring.h"

#include <fyke/log.h>

#include <stdlib.h>

enum { STATE_VERSION = 1 };

/* A channel or shard that cannot move until its messages are in the ring pauses for this long. */
#define MOVE_PAUSE FK_MS(100)

/* One for each loop that uses topics. */
struct topics {
    fk__loop_extension extension;
    fk__publisher publisher;
    fk__reader reader;
    LIST_HEAD(, stage) paused;
    fk_task resume;
    uint64_t loop_published; /* the publisher's count after the last fk_loop_publish() */
    fk_time loop_resumes;    /* until then, that is refused so that a shard can move */
};

struct stage {
    fk__subscriber subscriber;
    struct topics *topics;  /* from its first use on */
    uint64_t published;     /* the publisher's count after this one's last message */
    LIST_ENTRY(stage) link; /* in `topics->paused` */
    bool paused;            /* until the ring has room */
    bool waiting_to_move;   /* which pauses it too */
};

static void update_pause(struct stage *stage)
{
    (stage->paused || stage->waiting_to_move ? fk_pause : fk_resume)(stage->subscriber.ctx);
}

static void set_paused(struct stage *stage, bool paused)
{
    if (paused && !stage->paused)
        LIST_INSERT_HEAD(&stage->topics->paused, stage, link);
    if (!paused && stage->paused)
        LIST_REMOVE(stage, link);
    stage->paused = paused;
    update_pause(stage);
}

static void resume_all(void *arg)
{
    struct topics *topics = arg;

    while (!LIST_EMPTY(&topics->paused))
        set_paused(LIST_FIRST(&topics->paused), false);
}

static void close_topics(fk__loop_extension *extension)
{
    struct topics *topics = (struct topics *)extension;

    fk__reader_close(&topics->reader);
    fk__publisher_close(&topics->publisher);
    fk_task_cancel(&topics->resume);
    free(topics);
}

static struct topics *topics_of(fk_loop *loop)
{
    fk__sharing *sharing = fk__sharing_of(loop);
    if (!sharing || sharing->topics)
        return sharing ? (struct topics *)sharing->topics : NULL;

    struct topics *topics = malloc(sizeof *topics);
    if (!topics)
        return NULL;
    *topics = (struct topics){ .extension.close = close_topics,
                               .resume = { .run = resume_all, .arg = topics } };
    fk__publisher_init(&topics->publisher, sharing, &topics->resume);
    fk__reader_init(&topics->reader, sharing, &topics->publisher);
    sharing->topics = &topics->extension;
    return topics;
}

static int attach(struct stage *stage)
{
    if (!stage->topics)
        stage->topics = topics_of(fk_loop_of(stage->subscriber.ctx));
    return stage->topics ? 0 : -ENOMEM;
}

static int subscribe(fk__reader *reader, fk__subscriber *subscriber, fk_bytes topic, fk_time since)
{
    int err = fk__reader_start(reader);

    return err ? err : fk__groups_join(&reader->groups, &subscriber->memberships, topic, since);
}

static int join(struct stage *stage, fk_bytes topic, fk_time since)
{
    int err = attach(stage);

    return err ? err : subscribe(&stage->topics->reader, &stage->subscriber, topic, since);
}

static int topics_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    struct stage *stage = fk_state(ctx);

    stage->subscriber.ctx = ctx;
    stage->subscriber.memberships.in_any.subscriber = &stage->subscriber;
    return 0;
}

static void topics_removed(fk_ctx *ctx)
{
    struct stage *stage = fk_state(ctx);

    if (stage->topics) {
        set_paused(stage, false);
        fk__reader_remove(&stage->topics->reader, &stage->subscriber);
    }
}

static void stop_waiting_to_move(fk_ctx *ctx)
{
    struct stage *stage = fk_state(ctx);

    stage->waiting_to_move = false;
    update_pause(stage);
}

/* Messages published after a move must not overtake those still waiting for this worker's ring. */
static bool has_waiting(const struct stage *stage)
{
    return stage->topics &&
           stage->published > fk__ring_head(&stage->topics->publisher.sharing->peers.self);
}

static int topics_save(fk_ctx *ctx, fk_buf *state)
{
    struct stage *stage = fk_state(ctx);
    const fk__membership *first = stage->subscriber.memberships.first;

    if (has_waiting(stage)) {
        stage->waiting_to_move = true;
        update_pause(stage);
        fk_set_deadline(ctx, MOVE_PAUSE);
        return -EAGAIN;
    }
    fk_save_number(state, STATE_VERSION);
    for (const fk__membership *membership = first; membership; membership = membership->next) {
        fk_save_number(state, true);
        fk_save_bytes(state, membership->group->name);
        fk_save_number(state, (uint64_t)membership->since);
    }
    fk_save_number(state, false);
    return first ? fk__reader_save(&stage->topics->reader, &stage->subscriber, state) : 0;
}

static int topics_restore(fk_ctx *ctx, fk_bytes state)
{
    struct stage *stage = fk_state(ctx);
    fk_saved saved = { .rest = state };
    int err = fk_restore_number(&saved) == STATE_VERSION ? 0 : -EPROTO;
    bool is_member = false;

    while (!err && fk_restore_number(&saved)) {
        fk_bytes topic = fk_restore_bytes(&saved);
        err = join(stage, topic, (fk_time)fk_restore_number(&saved));
        is_member = true;
    }
    if (!err && is_member)
        err = fk__reader_restore(&stage->topics->reader, &stage->subscriber, &saved);
    return err || fk_restored_all(&saved) ? err : -EPROTO;
}

static const fk_handler handler = {
    .name = "topics",
    .config_size = sizeof(fk_topic_options),
    .state_size = sizeof(struct stage),
    .on_added = topics_added,
    .on_removed = topics_removed,
    .on_deadline = stop_waiting_to_move,
    .on_save = topics_save,
    .on_restore = topics_restore,
    .state_version = STATE_VERSION,
};

fk_stage fk_topics(const fk_topic_options *options)
{
    return (fk_stage){ .handler = &handler, .cfg = options };
}

static struct stage *stage_of(const fk_ctx *ctx)
{
    fk_ctx *found = fk__context_with(ctx, &handler);

    return found ? fk_state(found) : NULL;
}

static void fail_on(fk_ctx *ctx, int err)
{
    if (err == -ENOENT && fk_is_open(ctx))
        fk_log(FK_LOG_ERROR, "a channel that joins or publishes needs the stage fk_topics()");
    if (err)
        fk_fail(ctx, err);
}

void fk_join(fk_ctx *ctx, fk_bytes topic)
{
    struct stage *stage = stage_of(ctx);

    fail_on(ctx, stage ? join(stage, topic, fk_clock_now()) : -ENOENT);
}

void fk_leave(fk_ctx *ctx, fk_bytes topic)
{
    struct stage *stage = stage_of(ctx);

    if (stage && stage->topics)
        fk__groups_leave(&stage->topics->reader.groups, &stage->subscriber.memberships, topic);
}

static int publish(struct stage *stage, fk_topic_message message)
{
    int err = attach(stage);
    if (!err)
        err = fk__publisher_add(&stage->topics->publisher, message);
    if (err)
        return err;

    stage->published = stage->topics->publisher.count;
    if (has_waiting(stage))
        set_paused(stage, true);
    return 0;
}

void fk_publish(fk_ctx *ctx, fk_bytes topic, fk_bytes bytes)
{
    struct stage *stage = stage_of(ctx);

    fail_on(ctx, stage ? publish(stage, (fk_topic_message){ topic, bytes }) : -ENOENT);
}

int fk_loop_publish(fk_loop *loop, fk_bytes topic, fk_bytes bytes)
{
    struct topics *topics = topics_of(loop);
    if (!topics)
        return -ENOMEM;
    if (topics->publisher.waiting || fk_loop_now(loop) < topics->loop_resumes)
        return -EAGAIN;

    int err = fk__publisher_add(&topics->publisher, (fk_topic_message){ topic, bytes });
    topics->loop_published = topics->publisher.count;
    return err;
}

int fk__topics_prepare_shard_move(fk__sharing *sharing)
{
    struct topics *topics = (struct topics *)sharing->topics;
    if (!topics)
        return 0;

    bool is_waiting = topics->loop_published > fk__ring_head(&sharing->peers.self);
    topics->loop_resumes = is_waiting ? fk_loop_now(sharing->loop) + MOVE_PAUSE : 0;
    return is_waiting ? -EAGAIN : 0;
}

int fk_subscribe(fk_subscription **out, fk_loop *loop, fk_bytes topic,
                 void (*on_message)(void *arg, const fk_topic_message *message), void *arg)
{
    struct topics *topics = topics_of(loop);
    fk_subscription *subscription = topics ? fk_alloc(sizeof *subscription) : NULL;
    if (!subscription)
        return -ENOMEM;

    *subscription = (fk_subscription){ .loop = loop, .on_message = on_message, .arg = arg };
    subscription->subscriber.memberships.in_any.subscriber = &subscription->subscriber;
    int err = subscribe(&topics->reader, &subscription->subscriber, topic, fk_clock_now());
    if (err)
        fk_free(subscription);
    else
        *out = subscription;
    return err;
}

void fk_unsubscribe(fk_subscription *subscription)
{
    if (subscription)
        fk__reader_remove(&topics_of(subscription->loop)->reader, &subscription->subscriber);
    fk_free(subscription);
}
