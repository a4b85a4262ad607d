/* The stage through which a channel joins, publishes and moves. */
#include "lib/pipeline/channel.h"
#include "lib/share/feed.h"
#include "shm/ring.h"

#include <fyke/log.h>

#include <stdlib.h>

enum { STATE_VERSION = 1 };

/* How long a publisher that is asked to move stays paused, for it to be asked again. */
#define STAND_STILL FK_MS(100)

/* One for each loop that uses topics. */
struct hub {
    fk__loop_extension guest;
    fk__outbox outbox;
    fk__feed feed;
    LIST_HEAD(, stage) paused;
    fk_task resume;
};

struct stage {
    fk__subscriber subscriber;
    struct hub *hub;        /* from its first use on */
    uint64_t published;     /* the outbox's count after its last message */
    LIST_ENTRY(stage) link; /* among the paused */
    bool paused, standing_still;
};

static void update_pause(struct stage *stage)
{
    (stage->paused || stage->standing_still ? fk_pause : fk_resume)(stage->subscriber.ctx);
}

static void set_paused(struct stage *stage, bool paused)
{
    if (paused && !stage->paused)
        LIST_INSERT_HEAD(&stage->hub->paused, stage, link);
    if (!paused && stage->paused)
        LIST_REMOVE(stage, link);
    stage->paused = paused;
    update_pause(stage);
}

static void resume_all(void *arg)
{
    struct hub *hub = arg;

    while (!LIST_EMPTY(&hub->paused))
        set_paused(LIST_FIRST(&hub->paused), false);
}

static void close_hub(fk__loop_extension *guest)
{
    struct hub *hub = (struct hub *)guest;

    fk__feed_close(&hub->feed);
    fk__outbox_close(&hub->outbox);
    fk_task_cancel(&hub->resume);
    free(hub);
}

static struct hub *hub_of(fk_loop *loop)
{
    fk__sharing *sharing = fk__sharing_of(loop);
    if (!sharing || sharing->topics)
        return sharing ? (struct hub *)sharing->topics : NULL;

    struct hub *hub = malloc(sizeof *hub);
    if (!hub)
        return NULL;
    *hub = (struct hub){ .guest.close = close_hub, .resume = { .run = resume_all, .arg = hub } };
    fk__outbox_init(&hub->outbox, sharing, &hub->resume);
    fk__feed_init(&hub->feed, sharing, &hub->outbox);
    sharing->topics = &hub->guest;
    return hub;
}

static int attach(struct stage *stage)
{
    if (!stage->hub)
        stage->hub = hub_of(fk_loop_of(stage->subscriber.ctx));
    return stage->hub ? 0 : -ENOMEM;
}

static int join(struct stage *stage, fk_bytes topic, fk_time since)
{
    int err = attach(stage);
    if (!err)
        err = fk__feed_listen(&stage->hub->feed);
    return err ? err
               : fk__groups_join(&stage->hub->feed.groups, &stage->subscriber.memberships, topic,
                                 since);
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

    if (stage->hub) {
        set_paused(stage, false);
        fk__feed_remove(&stage->hub->feed, &stage->subscriber);
    }
}

static void stop_standing_still(fk_ctx *ctx)
{
    struct stage *stage = fk_state(ctx);

    stage->standing_still = false;
    update_pause(stage);
}

/* What a channel publishes after a move must not overtake what still waits for the ring here. */
static bool has_waiting(const struct stage *stage)
{
    return stage->hub && stage->published > fk__ring_head(&stage->hub->outbox.sharing->peers.self);
}

static int topics_save(fk_ctx *ctx, fk_buf *state)
{
    struct stage *stage = fk_state(ctx);
    const fk__membership *first = stage->subscriber.memberships.first;

    if (has_waiting(stage)) {
        stage->standing_still = true;
        update_pause(stage);
        fk_set_deadline(ctx, STAND_STILL);
        return -EAGAIN;
    }
    fk_save_number(state, STATE_VERSION);
    for (const fk__membership *membership = first; membership; membership = membership->next) {
        fk_save_number(state, true);
        fk_save_bytes(state, membership->group->name);
        fk_save_number(state, (uint64_t)membership->since);
    }
    fk_save_number(state, false);
    return first ? fk__feed_save(&stage->hub->feed, &stage->subscriber, state) : 0;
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
        err = fk__feed_restore(&stage->hub->feed, &stage->subscriber, &saved);
    return err || fk_restored_all(&saved) ? err : -EPROTO;
}

static const fk_handler topics = {
    .name = "topics",
    .config_size = sizeof(fk_topic_options),
    .state_size = sizeof(struct stage),
    .on_added = topics_added,
    .on_removed = topics_removed,
    .on_deadline = stop_standing_still,
    .on_save = topics_save,
    .on_restore = topics_restore,
    .state_version = STATE_VERSION,
};

fk_stage fk_topics(const fk_topic_options *options)
{
    return (fk_stage){ .handler = &topics, .cfg = options };
}

static struct stage *stage_of(const fk_ctx *ctx)
{
    for (fk_ctx *other = fk__head_of(ctx); other; other = fk__after(other))
        if (other->handler == &topics && !other->removed)
            return fk_state(other);
    return NULL;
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

    if (stage && stage->hub)
        fk__groups_leave(&stage->hub->feed.groups, &stage->subscriber.memberships, topic);
}

static int publish(struct stage *stage, fk_topic_message message)
{
    int err = attach(stage);
    if (!err)
        err = fk__outbox_add(&stage->hub->outbox, message);
    if (err)
        return err;

    stage->published = stage->hub->outbox.count;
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
    struct hub *hub = hub_of(loop);
    if (!hub)
        return -ENOMEM;
    return hub->outbox.waiting ? -EAGAIN
                               : fk__outbox_add(&hub->outbox, (fk_topic_message){ topic, bytes });
}
