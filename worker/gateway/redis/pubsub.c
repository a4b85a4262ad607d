#include "worker/gateway/redis/pubsub.h"

#include <stdlib.h>
#include <sys/param.h>

#define PROBE_CHANNEL FK_LIT(PRIVATE_CHANNEL "probe")
#define LONGEST_SILENCE FK_SECONDS(5)

/* Between two surveys: where the masters may change, and where idle links are all there is to find.
 */
#define CLUSTER_INTERVAL FK_MS(250)
#define SINGLE_INTERVAL FK_SECONDS(15)

static struct subscriber *find_or_add(struct pubsub *pubsub, enum subscriber_role role,
                                      const char *address)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &pubsub->subscribers, in_pubsub)
        if (subscriber->role == role && strcmp(subscriber->address, address) == 0)
            return subscriber;
    subscriber = subscriber_new(pubsub->backend, role, address);
    if (subscriber)
        LIST_INSERT_HEAD(&pubsub->subscribers, subscriber, in_pubsub);
    return subscriber;
}

static void note_probe(struct subscription *probe)
{
    struct subscriber *subscriber = probe->arg;

    subscriber->probe_heard_at = fk_loop_now(subscriber->backend->loop);
}

static void on_probe_failed(struct subscription *probe, const struct error *why)
{
    (void)probe;
    (void)why;
}

static void on_probe(struct subscription *probe, struct message *message)
{
    (void)message;
    note_probe(probe);
}

static const struct subscription_callbacks probe_callbacks = { .on_confirmed = note_probe,
                                                               .on_failed = on_probe_failed,
                                                               .on_message = on_probe };

static void stop_probing(struct subscriber *subscriber)
{
    if (subscriber->probe.topic)
        subscription_remove(&subscriber->probe);
    subscriber->probe = (struct subscription){ .callbacks = &probe_callbacks, .arg = subscriber };
}

/*
 * A node that is not a master on the map may be a replica, or may have left the cluster and hear
 * nothing more. What is published at a master tells which.
 */
static void probe(struct subscriber *subscriber)
{
    const struct backend *backend = subscriber->backend;
    fk_time silence = fk_loop_now(backend->loop) - subscriber->probe_heard_at;

    if (subscriber->is_at_master || !subscriber->up) {
        stop_probing(subscriber);
    } else if (!subscriber->probe.topic) {
        stop_probing(subscriber);
        note_probe(&subscriber->probe);
        subscriber_add(subscriber, &subscriber->probe, PROBE_CHANNEL, false);
    } else if (silence > MIN(backend->options.timeout, LONGEST_SILENCE)) {
        stop_probing(subscriber);
        subscriber_relocate(subscriber);
    } else {
        subscriber_publish(subscriber, PROBE_CHANNEL, FK_LIT(""));
    }
}

static bool is_master(const struct backend *backend, const char *address)
{
    fk_redis_endpoint master;
    const char *url;

    for (size_t i = 0; (url = backend_master_url(backend, i)); i++)
        if (fk_redis_url_endpoint(&master, url) == 0 && strcmp(master.address, address) == 0)
            return true;
    return false;
}

/* Returns whether the masters have changed. One that finds no memory is added the next time. */
static bool follow_masters(struct pubsub *pubsub)
{
    struct subscriber *subscriber;
    fk_redis_endpoint master;
    const char *url;
    bool changed = false;

    for (size_t i = 0; (url = backend_master_url(pubsub->backend, i)); i++)
        if (fk_redis_url_endpoint(&master, url) == 0)
            find_or_add(pubsub, SUBSCRIBER_KEYSPACE, master.address);
    LIST_FOREACH (subscriber, &pubsub->subscribers, in_pubsub) {
        bool was_at_master = subscriber->is_at_master;

        subscriber->is_at_master = is_master(pubsub->backend, subscriber->address);
        if (subscriber->role == SUBSCRIBER_KEYSPACE)
            changed |= subscriber->is_at_master != was_at_master;
        else
            probe(subscriber);
    }
    return changed;
}

static void survey(struct pubsub *pubsub)
{
    const struct backend *backend = pubsub->backend;
    bool is_single = backend->table && !backend->cluster;
    struct subscriber *subscriber;

    if (backend->closed)
        return;
    fk_timer_start(backend->loop, &pubsub->survey, is_single ? SINGLE_INTERVAL : CLUSTER_INTERVAL);
    if (!backend->table)
        return;

    bool changed = !is_single && follow_masters(pubsub);
    if (pubsub->knows_masters && !changed)
        return;
    pubsub->knows_masters = true;
    LIST_FOREACH (subscriber, &pubsub->subscribers, in_pubsub)
        subscriber_announce_masters(subscriber);
}

/* Those for the masters' notifications are kept for as long as any stream is open. */
static void free_unused(struct pubsub *pubsub)
{
    struct subscriber *each, *next;
    size_t users = 0;

    LIST_FOREACH (each, &pubsub->subscribers, in_pubsub)
        users += each->users;
    for (each = LIST_FIRST(&pubsub->subscribers); each; each = next) {
        next = LIST_NEXT(each, in_pubsub);
        if (each->users > 0 ||
            (users > 0 && each->role == SUBSCRIBER_KEYSPACE && each->is_at_master) ||
            each->locating)
            continue;
        stop_probing(each);
        subscriber_close(each);
        LIST_REMOVE(each, in_pubsub);
        free(each);
    }
    pubsub->knows_masters &= users > 0;
}

static void on_survey_due(void *arg)
{
    struct pubsub *pubsub = arg;

    free_unused(pubsub);
    if (!LIST_EMPTY(&pubsub->subscribers))
        survey(pubsub);
}

void pubsub_init(struct pubsub *pubsub, struct backend *backend, size_t max_backlog)
{
    *pubsub = (struct pubsub){ .backend = backend,
                               .max_backlog = max_backlog,
                               .survey = { .run = on_survey_due, .arg = pubsub } };
}

struct subscriber *pubsub_subscriber(struct pubsub *pubsub, enum subscriber_role role,
                                     const char *address)
{
    struct backend *backend = pubsub->backend;
    char url[NODE_URL_SIZE];
    fk_redis_endpoint first;
    struct error why;

    if (!address[0] && backend->cluster && backend->table &&
        backend_locate(backend, FK_LIT(""), url, &why) && fk_redis_url_endpoint(&first, url) == 0)
        address = first.address;
    if (!pubsub->knows_masters)
        survey(pubsub);
    return find_or_add(pubsub, role, address);
}

void pubsub_close(struct pubsub *pubsub)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &pubsub->subscribers, in_pubsub) {
        stop_probing(subscriber);
        subscriber_close(subscriber);
    }
    free_unused(pubsub);
    fk_timer_cancel(pubsub->backend->loop, &pubsub->survey);
}
