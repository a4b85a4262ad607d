#include "worker/gateway/hub.h"

#include <errno.h>
#include <search.h>

#define PING_INTERVAL FK_SECONDS(15)
#define REPAIR_INTERVAL FK_MS(100)

/* It is in the hub's tree while it has subscriptions, and lives until Redis has answered too. */
struct topic {
    struct hub *hub;
    fk_bytes name;
    bool is_pattern;
    bool asking;
    bool confirmed;
    LIST_HEAD(, subscription) subscriptions;
    char text[];
};

static int compare(const void *left, const void *right)
{
    const struct topic *a = left, *b = right;

    if (a->is_pattern != b->is_pattern)
        return a->is_pattern - b->is_pattern;
    if (a->name.len != b->name.len)
        return a->name.len < b->name.len ? -1 : 1;
    return a->name.len ? memcmp(a->name.ptr, b->name.ptr, a->name.len) : 0;
}

static struct topic *find_topic(struct hub *hub, fk_bytes name, bool is_pattern)
{
    struct topic key = { .name = name, .is_pattern = is_pattern };
    struct topic **node = tfind(&key, &hub->topics, compare);

    return node ? *node : NULL;
}

static void free_if_unused(struct topic *topic)
{
    if (LIST_EMPTY(&topic->subscriptions) && !topic->asking)
        fk_free(topic);
}

static void repair_soon(struct hub *hub)
{
    if (hub->redis)
        fk_timer_start(hub->backend->loop, &hub->upkeep, REPAIR_INTERVAL);
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct topic *topic = arg;
    fk_resp_item item = fk_resp_next(&reply);
    struct subscription *subscription;
    struct refusal why;

    topic->asking = false;
    topic->confirmed = !err && item.kind == FK_RESP_ARRAY;
    if (err == -ENOTCONN)
        refuse(&why, 503, "Redis is unreachable: %s", fk_redis_problem(topic->hub->redis));
    else if (err)
        refuse(&why, err == -ETIMEDOUT ? 504 : 503, "Redis did not confirm the subscription");
    else
        refuse(&why, 400, "%.*s", (int)item.text.len, item.text.len ? item.text.ptr : "");

    LIST_FOREACH (subscription, &topic->subscriptions, among_topic) {
        if (topic->confirmed)
            subscription->events->on_confirmed(subscription);
        else
            subscription->events->on_failed(subscription, &why);
    }
    if (err)
        repair_soon(topic->hub);
    free_if_unused(topic);
}

static void ignore_answer(void *arg, int err, fk_bytes reply)
{
    (void)arg;
    (void)err;
    (void)reply;
}

static bool tell_redis(struct topic *topic, const char *verb, fk_redis_frame_fn *done)
{
    fk_redis *redis = topic->hub->redis;
    fk_buf command = { 0 };

    fk_resp_put_command(&command, (fk_bytes[]){ fk_text(verb), topic->name }, 2);
    bool sent = redis && !command.failed &&
                fk_redis_send(redis, done, topic, fk_buf_bytes(&command), 1) == 0;
    fk_buf_clear(&command);
    return sent;
}

static void ask(struct topic *topic)
{
    if (topic->confirmed || topic->asking)
        return;
    topic->asking = tell_redis(topic, topic->is_pattern ? "PSUBSCRIBE" : "SUBSCRIBE", on_answer);
    if (!topic->asking)
        repair_soon(topic->hub);
}

static void update_topic(const void *node, VISIT visit, int depth)
{
    struct topic *topic = *(struct topic *const *)node;

    (void)depth;
    if (visit != postorder && visit != leaf)
        return;
    if (topic->hub->up)
        ask(topic);
    else
        topic->confirmed = false;
}

static void on_link(void *arg, bool up)
{
    struct hub *hub = arg;

    hub->up = up;
    twalk(hub->topics, update_topic);
    if (!up)
        repair_soon(hub);
}

static bool is_private(fk_bytes channel)
{
    fk_bytes prefix = FK_LIT(PRIVATE_CHANNEL);

    return channel.len >= prefix.len && fk_equal(fk_slice(channel, 0, prefix.len), prefix);
}

static void on_message(void *arg, fk_bytes frame)
{
    struct message message = { 0 };
    struct subscription *subscription;

    fk_resp_next(&frame);
    message.by_pattern = fk_equal(frame_next(&frame), FK_LIT("pmessage"));
    message.pattern = message.by_pattern ? frame_next(&frame) : FK_LIT("");
    message.channel = frame_next(&frame);
    message.payload = frame_next(&frame);

    const struct topic *topic =
        find_topic(arg, message.by_pattern ? message.pattern : message.channel, message.by_pattern);
    if (!topic || !topic->confirmed || (message.by_pattern && is_private(message.channel)))
        return;
    LIST_FOREACH (subscription, &topic->subscriptions, among_topic)
        subscription->events->on_message(subscription, &message);
    message_clear(&message);
}

void hub_close(struct hub *hub)
{
    fk_redis *redis = hub->redis;

    hub->redis = NULL;
    hub->up = false;
    fk_redis_close(redis);
    fk_timer_cancel(hub->backend->loop, &hub->upkeep);
    twalk(hub->topics, update_topic);
}

/* A PING finds out a link that has died in silence, and hurries one that is down. */
static void keep_up(void *arg)
{
    struct hub *hub = arg;

    if (!hub->topics) {
        hub_close(hub);
        return;
    }
    fk_timer_start(hub->backend->loop, &hub->upkeep, hub->up ? PING_INTERVAL : REPAIR_INTERVAL);
    fk_redis_send(hub->redis, ignore_answer, NULL, FK_LIT("*1\r\n$4\r\nPING\r\n"), 1);
    if (hub->up)
        twalk(hub->topics, update_topic);
}

static bool open_link(struct hub *hub)
{
    fk_redis_options options = {
        .url = hub->backend->options.url,
        .timeout = hub->backend->options.timeout,
        .on_link = on_link,
        .on_message = on_message,
        .arg = hub,
    };

    if (fk_redis_open(&hub->redis, hub->backend->loop, &options) < 0)
        return false;
    hub->upkeep = (fk_timer){ .run = keep_up, .arg = hub };
    fk_timer_start(hub->backend->loop, &hub->upkeep, PING_INTERVAL);
    return true;
}

static struct topic *add_topic(struct hub *hub, fk_bytes name, bool is_pattern)
{
    struct topic *topic = fk_alloc(sizeof *topic + name.len);
    if (!topic)
        return NULL;

    *topic = (struct topic){ .hub = hub, .is_pattern = is_pattern };
    topic->name = fk_view(topic->text, name.len);
    if (name.len)
        memcpy(topic->text, name.ptr, name.len);
    if (tsearch(topic, &hub->topics, compare))
        return topic;
    fk_free(topic);
    return NULL;
}

bool hub_subscribe(struct hub *hub, struct subscription *subscription, fk_bytes name,
                   bool is_pattern)
{
    if (!hub->redis && !open_link(hub))
        return false;

    struct topic *topic = find_topic(hub, name, is_pattern);
    subscription->topic = topic ? topic : add_topic(hub, name, is_pattern);
    if (!subscription->topic)
        return false;
    LIST_INSERT_HEAD(&subscription->topic->subscriptions, subscription, among_topic);
    ask(subscription->topic);
    return true;
}

void hub_unsubscribe(struct subscription *subscription)
{
    struct topic *topic = subscription->topic;

    LIST_REMOVE(subscription, among_topic);
    if (!LIST_EMPTY(&topic->subscriptions))
        return;
    tell_redis(topic, topic->is_pattern ? "PUNSUBSCRIBE" : "UNSUBSCRIBE", ignore_answer);
    tdelete(topic, &topic->hub->topics, compare);
    free_if_unused(topic);
}

fk_bytes subscription_name(const struct subscription *subscription)
{
    return subscription->topic->name;
}

bool subscription_is_confirmed(const struct subscription *subscription)
{
    return subscription->topic->confirmed;
}
