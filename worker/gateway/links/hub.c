#include "worker/gateway/links/hub.h"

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

static bool is_private(fk_bytes channel)
{
    return fk_starts_with(channel, FK_LIT(PRIVATE_CHANNEL));
}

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
    if (!hub->backend->closed)
        fk_timer_start(hub->backend->loop, &hub->upkeep, REPAIR_INTERVAL);
}

static void report_failure(const struct topic *topic, const struct refusal *why)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &topic->subscriptions, among_topic)
        subscription->events->on_failed(subscription, why);
}

static void explain(const struct hub *hub, int err, fk_resp_item reply, struct refusal *why)
{
    if (err == -ENOTCONN)
        refuse(why, 503, "Redis is unreachable: %s", fk_redis_problem(hub->redis));
    else if (reply.kind != FK_RESP_ERROR)
        refuse(why, err == -ETIMEDOUT ? 504 : 503, "Redis did not confirm the subscription");
    else
        refuse(why, refusal_is_lasting(reply.text) ? 400 : 503, "%.*s", (int)reply.text.len,
               reply.text.ptr);
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct topic *topic = arg;
    fk_resp_item item = fk_resp_next(&reply);
    struct subscription *subscription;
    struct refusal why;

    topic->asking = false;
    topic->confirmed = item.kind == FK_RESP_ARRAY;
    if (topic->confirmed) {
        LIST_FOREACH (subscription, &topic->subscriptions, among_topic)
            subscription->events->on_confirmed(subscription);
    } else {
        explain(topic->hub, err, item, &why);
        report_failure(topic, &why);
        if (why.status >= 500)
            repair_soon(topic->hub);
    }
    free_if_unused(topic);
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
    if (topic->confirmed || topic->asking || !topic->hub->redis)
        return;
    topic->asking = tell_redis(topic, topic->is_pattern ? "PSUBSCRIBE" : "SUBSCRIBE", on_answer);
    if (!topic->asking)
        repair_soon(topic->hub);
}

static void forget_confirmation(struct topic *topic)
{
    topic->confirmed = false;
}

static void report_obstacle(struct topic *topic)
{
    report_failure(topic, &topic->hub->obstacle);
}

typedef void visit_fn(struct topic *);

static void visit_node(const void *node, VISIT pass, void *visit)
{
    if (pass == postorder || pass == leaf)
        (*(visit_fn **)visit)(*(struct topic *const *)node);
}

static void for_each_topic(const struct hub *hub, visit_fn *visit)
{
    twalk_r(hub->topics, visit_node, &visit);
}

static void ask_unless_private(struct topic *topic)
{
    if (!is_private(topic->name))
        ask(topic);
}

/* A relay takes the confirmation of its channel for that of its stream's, so it comes last. */
static void ask_for_all(const struct hub *hub)
{
    for_each_topic(hub, ask_unless_private);
    for_each_topic(hub, ask);
}

static void on_link(void *arg, bool up)
{
    struct hub *hub = arg;

    hub->up = up;
    if (up) {
        ask_for_all(hub);
    } else {
        for_each_topic(hub, forget_confirmation);
        repair_soon(hub);
    }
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
    for_each_topic(hub, forget_confirmation);
}

/* A link that is down is replaced if its node is no longer the one to use. */
static bool open_link(struct hub *hub)
{
    char url[NODE_URL_SIZE];
    fk_redis_options options = { .url = hub->url,
                                 .tls = hub->backend->options.tls,
                                 .timeout = hub->backend->options.timeout,
                                 .on_link = on_link,
                                 .on_message = on_message,
                                 .arg = hub };

    if (!backend_locate(hub->backend, FK_LIT(""), url, &hub->obstacle))
        return false;
    if (hub->redis && strcmp(url, hub->url) == 0)
        return true;
    hub_close(hub);
    memcpy(hub->url, url, sizeof url);
    if (fk_redis_open(&hub->redis, hub->backend->loop, &options) < 0)
        return refuse_for_memory(&hub->obstacle);
    ask_for_all(hub);
    return true;
}

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct hub *hub = arg;

    (void)reply;
    hub->locating = false;
    hub->obstacle = hub->backend->obstacle;
    if (err)
        backend_explain(hub->backend, err, &hub->obstacle);
    if (hub->backend->table ? !open_link(hub) : hub->obstacle.status != 0)
        for_each_topic(hub, report_obstacle);
    repair_soon(hub);
}

/* The table comes first, since until then a cluster looks like a single Redis. */
static void locate(struct hub *hub)
{
    if (hub->backend->table && !open_link(hub))
        for_each_topic(hub, report_obstacle);
    else if (!hub->backend->table && !hub->locating)
        hub->locating = backend_await_table(hub->backend, on_table, hub) == 0;
}

/* A PING finds out a link that has died in silence, and hurries one that is down. */
static void keep_up(void *arg)
{
    struct hub *hub = arg;

    if (!hub->topics) {
        hub_close(hub);
        return;
    }
    if (hub->up)
        ask_for_all(hub);
    else
        locate(hub);
    if (hub->redis)
        fk_redis_send(hub->redis, NULL, NULL, FK_LIT("*1\r\n$4\r\nPING\r\n"), 1);
    if (!fk_timer_is_pending(&hub->upkeep))
        fk_timer_start(hub->backend->loop, &hub->upkeep, hub->up ? PING_INTERVAL : REPAIR_INTERVAL);
}

void hub_init(struct hub *hub, struct backend *backend, size_t max_backlog)
{
    *hub = (struct hub){ .backend = backend,
                         .max_backlog = max_backlog,
                         .upkeep = { .run = keep_up, .arg = hub } };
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
    if (!hub->redis && !hub->locating)
        fk_timer_start(hub->backend->loop, &hub->upkeep, 0);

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
    tell_redis(topic, topic->is_pattern ? "PUNSUBSCRIBE" : "UNSUBSCRIBE", NULL);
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
