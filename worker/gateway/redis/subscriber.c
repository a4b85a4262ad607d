#include "worker/gateway/redis/subscriber.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#define PING_INTERVAL FK_SECONDS(15)
#define REPAIR_INTERVAL FK_MS(100)

/* It is in the subscriber's tree while it has subscriptions, and lives until Redis has answered
 * too. */
struct topic {
    struct subscriber *subscriber;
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

static struct topic *find_topic(struct subscriber *subscriber, fk_bytes name, bool is_pattern)
{
    struct topic key = { .name = name, .is_pattern = is_pattern };
    struct topic **node = tfind(&key, &subscriber->topics, compare);

    return node ? *node : NULL;
}

static void free_if_unused(struct topic *topic)
{
    if (LIST_EMPTY(&topic->subscriptions) && !topic->asking)
        fk_free(topic);
}

static void repair_soon(struct subscriber *subscriber)
{
    if (!subscriber->backend->closed)
        fk_timer_start(subscriber->backend->loop, &subscriber->upkeep, REPAIR_INTERVAL);
}

static void report_failure(const struct topic *topic, const struct error *why)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &topic->subscriptions, in_topic)
        subscription->callbacks->on_failed(subscription, why);
}

static void explain(const struct subscriber *subscriber, int err, fk_resp_item reply,
                    struct error *why)
{
    if (err == -ENOTCONN)
        error_set(why, ERROR_UNAVAILABLE, "Redis is unreachable: %s",
                  fk_redis_problem(subscriber->redis));
    else if (reply.kind != FK_RESP_ERROR)
        error_set(why, err == -ETIMEDOUT ? ERROR_TIMEOUT : ERROR_UNAVAILABLE,
                  "Redis did not confirm the subscription");
    else
        error_set(why, reply_is_permanent_error(reply.text) ? ERROR_INVALID : ERROR_UNAVAILABLE,
                  "%.*s", (int)reply.text.len, reply.text.ptr);
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct topic *topic = arg;
    fk_resp_item item = fk_resp_next(&reply);
    struct subscription *subscription;
    struct error why;

    topic->asking = false;
    topic->confirmed = item.kind == FK_RESP_ARRAY;
    if (topic->confirmed) {
        LIST_FOREACH (subscription, &topic->subscriptions, in_topic)
            subscription->callbacks->on_confirmed(subscription);
    } else {
        topic->subscriber->may_relocate |= err == -ENOTCONN || err == -ETIMEDOUT;
        explain(topic->subscriber, err, item, &why);
        report_failure(topic, &why);
        if (why.kind >= ERROR_UNAVAILABLE)
            repair_soon(topic->subscriber);
    }
    free_if_unused(topic);
}

static bool tell_redis(struct topic *topic, const char *verb, fk_redis_frame_fn *done)
{
    fk_redis *redis = topic->subscriber->redis;
    fk_buf command = { 0 };

    fk_resp_put_command(&command, (fk_bytes[]){ fk_text(verb), topic->name }, 2);
    bool sent = redis && !command.failed &&
                fk_redis_send(redis, done, topic, fk_buf_bytes(&command), 1) == 0;
    fk_buf_clear(&command);
    return sent;
}

static void on_info(void *arg, int err, fk_bytes reply)
{
    struct subscriber *subscriber = arg;
    fk_bytes text = fk_resp_next(&reply).text, line;

    subscriber->has_asked_run_id = !err;
    while (fk_split(&text, '\n', &line))
        if (fk_starts_with(line, FK_LIT("run_id:")))
            snprintf(subscriber->run_id, sizeof subscriber->run_id, "%.*s",
                     (int)(line.len - strlen("run_id:")), line.ptr + strlen("run_id:"));
}

/* One address may lead to several servers. Once the link has subscribed, Redis refuses INFO. */
static void ask_run_id(struct subscriber *subscriber)
{
    fk_bytes info = FK_LIT("*2\r\n$4\r\nINFO\r\n$6\r\nserver\r\n");

    if (!subscriber->has_asked_run_id)
        subscriber->has_asked_run_id =
            fk_redis_send(subscriber->redis, on_info, subscriber, info, 1) == 0;
}

static void ask(struct topic *topic)
{
    if (topic->confirmed || topic->asking || !topic->subscriber->redis)
        return;
    ask_run_id(topic->subscriber);
    topic->asking = tell_redis(topic, topic->is_pattern ? "PSUBSCRIBE" : "SUBSCRIBE", on_answer);
    if (!topic->asking)
        repair_soon(topic->subscriber);
}

static void forget_confirmation(struct topic *topic)
{
    topic->confirmed = false;
}

static void report_error(struct topic *topic)
{
    report_failure(topic, &topic->subscriber->error);
}

typedef void visit_fn(struct topic *);

static void visit_node(const void *node, VISIT pass, void *visit)
{
    if (pass == postorder || pass == leaf)
        (*(visit_fn **)visit)(*(struct topic *const *)node);
}

static void for_each_topic(const struct subscriber *subscriber, visit_fn *visit)
{
    twalk_r(subscriber->topics, visit_node, &visit);
}

static void ask_unless_private(struct topic *topic)
{
    if (channel_classify(topic->name).kind != CHANNEL_PRIVATE)
        ask(topic);
}

/* A relay's marker must not pass the subscriptions of its streams, so its channels come last. */
static void ask_for_all(const struct subscriber *subscriber)
{
    for_each_topic(subscriber, ask_unless_private);
    for_each_topic(subscriber, ask);
}

static void forget_server(struct subscriber *subscriber)
{
    subscriber->up = false;
    subscriber->has_asked_run_id = false;
    subscriber->run_id[0] = '\0';
    for_each_topic(subscriber, forget_confirmation);
}

static void on_link(void *arg, bool up)
{
    struct subscriber *subscriber = arg;

    subscriber->may_relocate = !up;
    if (up) {
        subscriber->up = true;
        ask_for_all(subscriber);
    } else {
        forget_server(subscriber);
        repair_soon(subscriber);
    }
}

/* Whether the message is this link's to pass on, and not another's. */
static bool is_in_role(const struct subscriber *subscriber, const struct message *message)
{
    if (message->channel_info.kind == CHANNEL_PRIVATE)
        return !message->by_pattern;
    if (subscriber->role == SUBSCRIBER_KEYSPACE)
        return message->channel_info.kind == CHANNEL_KEYSPACE;
    return message->channel_info.kind != CHANNEL_KEYSPACE || !subscriber->backend->cluster;
}

void subscriber_deliver(struct subscriber *subscriber, struct message *message)
{
    const struct topic *topic = find_topic(
        subscriber, message->by_pattern ? message->pattern : message->channel, message->by_pattern);
    struct subscription *subscription;

    message->channel_info = channel_classify(message->channel);
    if (!topic || !topic->confirmed || !is_in_role(subscriber, message))
        return;
    LIST_FOREACH (subscription, &topic->subscriptions, in_topic)
        subscription->callbacks->on_message(subscription, message);
    for (size_t i = 0; i < MESSAGE_ENCODINGS; i++)
        fk_buf_clear(&message->encoded[i]);
}

static void on_message(void *arg, fk_bytes frame)
{
    struct subscriber *subscriber = arg;
    struct message message = { .number = ++subscriber->messages };

    fk_resp_next(&frame);
    message.by_pattern = fk_equal(frame_next(&frame), FK_LIT("pmessage"));
    message.pattern = message.by_pattern ? frame_next(&frame) : FK_LIT("");
    message.channel = frame_next(&frame);
    message.payload = frame_next(&frame);
    subscriber_deliver(subscriber, &message);
}

void subscriber_close(struct subscriber *subscriber)
{
    fk_redis *redis = subscriber->redis;

    subscriber->redis = NULL;
    fk_redis_close(redis);
    fk_timer_cancel(subscriber->backend->loop, &subscriber->upkeep);
    forget_server(subscriber);
}

void subscriber_relocate(struct subscriber *subscriber)
{
    subscriber_close(subscriber);
    subscriber->may_relocate = true;
    repair_soon(subscriber);
}

/* Writes the URL to connect to, and the address of its node. */
static bool choose_server(struct subscriber *subscriber, char url[NODE_URL_SIZE],
                          fk_redis_endpoint *node)
{
    struct backend *backend = subscriber->backend;
    bool stays = backend->cluster && subscriber->address[0] &&
                 (subscriber->role == SUBSCRIBER_KEYSPACE || !subscriber->may_relocate);

    if (stays && fk_redis_url_with_address(url, backend->options.url, subscriber->address) < 0)
        return error_set(&subscriber->error, ERROR_UNAVAILABLE,
                         "the address of a node cannot be used");
    if (!stays && !backend_locate(backend, FK_LIT(""), url, &subscriber->error))
        return false;
    if (!backend->cluster || fk_redis_url_endpoint(node, url) < 0)
        node->address[0] = '\0';
    return true;
}

/* A link that is down is replaced if its node is no longer the one to use. */
static bool open_link(struct subscriber *subscriber)
{
    char url[NODE_URL_SIZE];
    fk_redis_endpoint node;
    fk_redis_options options = {
        .url = url, .on_link = on_link, .on_message = on_message, .arg = subscriber
    };

    if (!choose_server(subscriber, url, &node))
        return false;
    if (subscriber->redis && strcmp(node.address, subscriber->address) == 0)
        return true;
    subscriber_close(subscriber);
    memcpy(subscriber->address, node.address, sizeof subscriber->address);
    if (backend_open_link(subscriber->backend, &subscriber->redis, options) < 0)
        return error_no_memory(&subscriber->error);
    ask_for_all(subscriber);
    return true;
}

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct subscriber *subscriber = arg;

    (void)reply;
    subscriber->locating = false;
    subscriber->error = subscriber->backend->error;
    if (err)
        backend_explain(subscriber->backend, err, &subscriber->error);
    if (subscriber->backend->table ? !open_link(subscriber) : subscriber->error.kind != 0)
        for_each_topic(subscriber, report_error);
    repair_soon(subscriber);
}

/* The table comes first, since until then a cluster looks like a single Redis. */
static void locate(struct subscriber *subscriber)
{
    if (subscriber->backend->table && !open_link(subscriber))
        for_each_topic(subscriber, report_error);
    else if (!subscriber->backend->table && !subscriber->locating)
        subscriber->locating = backend_await_table(subscriber->backend, on_table, subscriber) == 0;
}

/* A PING finds out a link that has died in silence, and hurries one that is down. */
static void keep_up(void *arg)
{
    struct subscriber *subscriber = arg;

    if (!subscriber->topics) {
        subscriber_close(subscriber);
        return;
    }
    if (subscriber->up)
        ask_for_all(subscriber);
    else
        locate(subscriber);
    if (subscriber->redis)
        fk_redis_send(subscriber->redis, NULL, NULL, FK_LIT("*1\r\n$4\r\nPING\r\n"), 1);
    if (!fk_timer_is_pending(&subscriber->upkeep))
        fk_timer_start(subscriber->backend->loop, &subscriber->upkeep,
                       subscriber->up ? PING_INTERVAL : REPAIR_INTERVAL);
}

struct subscriber *subscriber_new(struct backend *backend, enum subscriber_role role,
                                  const char *address)
{
    struct subscriber *subscriber = malloc(sizeof *subscriber);
    if (!subscriber)
        return NULL;

    *subscriber = (struct subscriber){ .backend = backend,
                                       .role = role,
                                       .upkeep = { .run = keep_up, .arg = subscriber } };
    snprintf(subscriber->address, sizeof subscriber->address, "%s", address);
    return subscriber;
}

static void announce_masters(struct topic *topic)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &topic->subscriptions, in_topic)
        if (subscription->callbacks->on_masters_changed)
            subscription->callbacks->on_masters_changed(subscription);
}

void subscriber_announce_masters(struct subscriber *subscriber)
{
    for_each_topic(subscriber, announce_masters);
}

static void on_published(void *loop, int err, fk_bytes reply)
{
    (void)err;
    (void)reply;
    fk_loop_release(loop);
}

void subscriber_publish(struct subscriber *subscriber, fk_bytes channel, fk_bytes payload)
{
    struct backend *backend = subscriber->backend;
    fk_buf command = { 0 };

    fk_resp_put_command(&command, (fk_bytes[]){ FK_LIT("PUBLISH"), channel, payload }, 3);
    if (!command.failed &&
        backend_send(backend, on_published, backend->loop, fk_buf_bytes(&command), 1) == 0)
        fk_loop_hold(backend->loop);
    fk_buf_clear(&command);
}

static struct topic *add_topic(struct subscriber *subscriber, fk_bytes name, bool is_pattern)
{
    struct topic *topic = fk_alloc(sizeof *topic + name.len);
    if (!topic)
        return NULL;

    *topic = (struct topic){ .subscriber = subscriber, .is_pattern = is_pattern };
    topic->name = fk_view(topic->text, name.len);
    if (name.len)
        memcpy(topic->text, name.ptr, name.len);
    if (tsearch(topic, &subscriber->topics, compare))
        return topic;
    fk_free(topic);
    return NULL;
}

bool subscriber_add(struct subscriber *subscriber, struct subscription *subscription, fk_bytes name,
                    bool is_pattern)
{
    if (!subscriber->redis && !subscriber->locating)
        fk_timer_start(subscriber->backend->loop, &subscriber->upkeep, 0);

    struct topic *topic = find_topic(subscriber, name, is_pattern);
    subscription->topic = topic ? topic : add_topic(subscriber, name, is_pattern);
    if (!subscription->topic)
        return false;
    LIST_INSERT_HEAD(&subscription->topic->subscriptions, subscription, in_topic);
    ask(subscription->topic);
    return true;
}

void subscription_remove(struct subscription *subscription)
{
    struct topic *topic = subscription->topic;

    LIST_REMOVE(subscription, in_topic);
    if (!LIST_EMPTY(&topic->subscriptions))
        return;
    tell_redis(topic, topic->is_pattern ? "PUNSUBSCRIBE" : "UNSUBSCRIBE", NULL);
    tdelete(topic, &topic->subscriber->topics, compare);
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
