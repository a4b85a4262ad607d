#include "worker/gateway/redis/cluster/node.h"

#include "worker/gateway/redis/command_table.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define PROBE_INTERVAL FK_SECONDS(1)

/* Half of the shortest idle timer that Redis can have. */
#define KEEPALIVE FK_MS(500)

/* Between looks for the primary, once a failover should be over or if there was none. */
#define RELINK_INTERVAL FK_SECONDS(2)

/* Past so many links that are set aside, commands wait on a congested one. */
enum { MAX_OTHER_LINKS = 8 };

#define PING "*1\r\n$4\r\nPING\r\n"

/*
 * HELLO tells the role. PING gets BUSY, LOADING, MASTERDOWN and MISCONF, but on Redis 6.2 it takes
 * a read such as DBSIZE to get MASTERDOWN, so what may be a replica is sent that too.
 */
#define PROBE "*1\r\n$5\r\nHELLO\r\n" PING
#define REPLICA_PROBE PROBE "*1\r\n$6\r\nDBSIZE\r\n"

struct node_link {
    LIST_ENTRY(node_link) in_node;
    struct node *node;
    fk_redis *redis;

    /* The probe under way. */
    size_t replies_due;
    size_t replies_seen;
    const struct outage *found;

    /* The one call of a link from node_send_aside(). */
    fk_redis_frame_fn *done;
    void *arg;
};

struct call {
    struct node *node;
    fk_redis_frame_fn *done;
    void *arg;
    size_t replies_due;
};

int node_open_link(const struct node_owner *owner, fk_redis **out, fk_redis_options options)
{
    options.tls = fk_redis_url_has_tls(options.url) ? owner->tls : NULL;
    options.keepalive = KEEPALIVE;
    if (!options.timeout)
        options.timeout = owner->timeout;
    return fk_redis_open(out, owner->loop, &options);
}

static fk_time now(const struct node *node)
{
    return fk_loop_now(node->owner->loop);
}

static void tell_owner(const struct node *node, void (*event)(void *arg))
{
    if (event)
        event(node->owner->arg);
}

static bool is_current(const struct node_link *link)
{
    return link->redis && link->redis == link->node->redis;
}

static void note_problem(struct node *node, const char *problem)
{
    snprintf(node->owner->problem, sizeof node->owner->problem, "%s", problem);
    tell_owner(node, node->owner->on_loss);
}

static void note_error(struct node *node, int err)
{
    if (err == -ENOTCONN && node->redis) {
        node->is_down = true;
        note_problem(node, fk_redis_problem(node->redis));
    } else if (err == -ETIMEDOUT && !node->is_silent) {
        node->is_silent = true;
        note_problem(node, "it has stopped answering");
        node_probe(node);
    }
}

static void set_outage(struct node *node, const struct outage *outage)
{
    fk_redis_endpoint endpoint;

    if (outage == node->outage || fk_redis_url_endpoint(&endpoint, node->url) < 0)
        return;
    node->outage = outage;
    if (outage) {
        fk_log(FK_LOG_WARN, "Redis at %s cannot serve: %s", endpoint.address, outage->text);
    } else {
        fk_log(FK_LOG_INFO, "Redis at %s can serve again", endpoint.address);
        tell_owner(node, node->owner->on_ready);
    }
}

static bool is_replica(const struct node *node)
{
    return node->role == ROLE_REPLICA || node->role == ROLE_DEMOTED;
}

static void note_role(struct node *node, bool replica)
{
    enum node_role before = node->role;

    if (replica == is_replica(node) && before != ROLE_UNKNOWN)
        return;
    node->role = !replica ? ROLE_PRIMARY : before == ROLE_PRIMARY ? ROLE_DEMOTED : ROLE_REPLICA;
    if (!replica && before != ROLE_UNKNOWN)
        node->owner->moved_at = node->relinked_at;
    if (node->role == ROLE_DEMOTED) {
        node->demoted_at = now(node);
        tell_owner(node, node->owner->on_loss);
    } else if (before == ROLE_REPLICA) {
        tell_owner(node, node->owner->on_ready);
    }
    if (node->role == ROLE_DEMOTED && node->owner->review)
        set_outage(node, &outage_demoted);
}

bool node_is_failing_over(const struct node *node)
{
    return node->role == ROLE_DEMOTED && now(node) - node->demoted_at < node->owner->timeout;
}

/* Asks for a new connection, unless that would be one too many. Returns whether one is coming. */
static bool look_for_primary(struct node *node)
{
    if (node_is_failing_over(node) || now(node) - node->relinked_at >= RELINK_INTERVAL) {
        node->is_relinking = true;
        fk_redis_reconnect(node->redis);
    }
    return node->is_relinking;
}

static bool review(void *arg, fk_bytes command, fk_bytes reply)
{
    const struct node_link *link = arg;
    struct node *node = link->node;
    bool is_readonly = outage_of_reply(reply) == &outage_demoted;
    bool verdict = node->owner->review(node->owner->arg, command, is_readonly);

    if (memmem(REPLICA_PROBE, sizeof REPLICA_PROBE, command.ptr, command.len))
        return true;
    if (!verdict || !is_readonly || !is_current(link))
        return verdict && !is_readonly;
    note_role(node, true);
    return look_for_primary(node);
}

static void end_probe(struct node *node, int err, const struct outage *found)
{
    bool seeks_primary = node->role == ROLE_DEMOTED && node->owner->review;

    if (err) {
        note_error(node, err);
        if (err == -ETIMEDOUT)
            node_probe(node);
        return;
    }
    node->is_silent = false;
    set_outage(node, seeks_primary ? &outage_demoted : found);
    if (seeks_primary && now(node) - node->relinked_at >= PROBE_INTERVAL / 2)
        look_for_primary(node);
}

/* A server without HELLO counts as a primary. */
static void on_probe_reply(void *arg, int err, fk_bytes reply)
{
    struct node_link *link = arg;

    link->replies_due--;
    if (!is_current(link))
        return;
    if (!err && link->replies_seen++ == 0)
        note_role(link->node, fk_equal(frame_map_get(reply, "role"), FK_LIT("$7\r\nreplica\r\n")));
    if (!err && !link->found)
        link->found = outage_of_reply(reply);
    if (link->replies_due == 0)
        end_probe(link->node, err, link->found);
}

void node_probe(struct node *node)
{
    struct node_link *link = node->redis ? LIST_FIRST(&node->links) : NULL;
    fk_bytes probe = node->role == ROLE_PRIMARY ? FK_LIT(PROBE) : FK_LIT(REPLICA_PROBE);
    size_t count = node->role == ROLE_PRIMARY ? 2 : 3;

    if (!link || link->replies_due > 0 ||
        fk_redis_send(link->redis, on_probe_reply, link, probe, count) < 0)
        return;
    link->replies_due = count;
    link->replies_seen = 0;
    link->found = NULL;
}

static void on_link(void *arg, bool up)
{
    const struct node_link *link = arg;
    struct node *node = link->node;

    if (!is_current(link))
        return;
    if (up) {
        node->is_down = node->is_relinking = false;
        node_probe(node);
        /* While it is a replica, connections may come and go too fast to be worth a question. */
        if (!is_replica(node))
            tell_owner(node, node->owner->on_ready);
        return;
    }
    node->relinked_at = now(node);
    node->is_down = !node->is_relinking;
    tell_owner(node, node->owner->on_loss);
}

static void close_link(struct node_link *link)
{
    struct node *node = link->node;
    fk_redis *redis = link->redis;

    if (!redis)
        return;
    if (is_current(link))
        node->redis = NULL;
    else
        node->other_links--;
    link->redis = NULL;
    LIST_REMOVE(link, in_node);
    fk_redis_close(redis);
    free(link);
}

static void on_last_reply(void *arg, int err, fk_bytes reply)
{
    struct node_link *link = arg;

    if (link->done)
        link->done(link->arg, err, reply);
    close_link(link);
}

static void on_congestion(void *arg);

static int add_link(struct node *node, struct node_link **out, bool is_shared)
{
    struct node_link *link = calloc(1, sizeof *link);
    fk_redis_options options = { .url = node->url,
                                 .on_link = on_link,
                                 .may_resend = node->owner->review ? review : NULL,
                                 .on_congestion = on_congestion,
                                 .skip_select = !is_shared,
                                 .arg = link };
    int err = link ? node_open_link(node->owner, &link->redis, options) : -ENOMEM;

    if (err) {
        free(link);
        return err;
    }
    link->node = node;
    node->other_links += !is_shared || node->redis;
    if (is_shared || !node->redis)
        LIST_INSERT_HEAD(&node->links, link, in_node);
    else
        LIST_INSERT_AFTER(LIST_FIRST(&node->links), link, in_node);
    if (is_shared)
        node->redis = link->redis;
    *out = link;
    return 0;
}

/* New commands take a new link. The old one ends after a last PING. */
static void set_link_aside(struct node *node)
{
    struct node_link *old = LIST_FIRST(&node->links), *new;

    if (node->other_links >= MAX_OTHER_LINKS || add_link(node, &new, true) < 0)
        return;
    node->relinked_at = now(node);
    node->is_silent = false;
    node_probe(node);
    if (fk_redis_send(old->redis, on_last_reply, old, FK_LIT(PING), 1) < 0)
        close_link(old);
}

static void on_congestion(void *arg)
{
    const struct node_link *link = arg;

    if (is_current(link))
        set_link_aside(link->node);
}

int node_send_aside(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes command)
{
    struct node_link *link;
    int err = node->owner->closed ? -ECANCELED : add_link(node, &link, false);

    if (err)
        return err;
    link->done = done;
    link->arg = arg;
    err = fk_redis_send(link->redis, on_last_reply, link, command, 1);
    if (err)
        close_link(link);
    return err;
}

/* Redis says BUSY to every client but the one whose script is running. */
static void on_diagnosis(void *arg, int err, fk_bytes reply)
{
    struct node *node = arg;

    node->is_diagnosing = false;
    if (err || outage_of_reply(reply) != &outage_busy || !node->redis)
        return;
    if (node->outage != &outage_busy && LIST_FIRST(&node->links)->replies_due > 0)
        set_link_aside(node);
    set_outage(node, &outage_busy);
}

static void on_probe_timer(void *arg)
{
    struct node *node = arg;
    bool is_overdue = LIST_FIRST(&node->links)->replies_due > 0;

    if (is_overdue && !node->is_down && !node->is_diagnosing && node->role != ROLE_DEMOTED)
        node->is_diagnosing = node_send_aside(node, on_diagnosis, node, FK_LIT(PING)) == 0;
    node_probe(node);
}

struct node *node_new(struct node_owner *owner, const char *url)
{
    size_t size = strlen(url) + 1;
    struct node *node = calloc(1, sizeof *node + size);

    if (node) {
        node->owner = owner;
        node->probe = (fk_timer){ .run = on_probe_timer, .arg = node };
        memcpy(node->url, url, size);
    }
    return node;
}

int node_connect(struct node *node)
{
    struct node_link *link;

    if (node->redis)
        return 0;

    int err = add_link(node, &link, true);
    if (err)
        return err;
    fk_timer_start_fixed_delay(node->owner->loop, &node->probe, PROBE_INTERVAL, PROBE_INTERVAL);
    node_probe(node);
    return 0;
}

void node_hang_up(struct node *node)
{
    fk_timer_cancel(node->owner->loop, &node->probe);
    for (struct node_link *link = LIST_FIRST(&node->links), *next; link; link = next) {
        next = LIST_NEXT(link, in_node);
        close_link(link);
    }
    node->is_down = node->is_silent = false;
    node->outage = NULL;
    node->role = ROLE_UNKNOWN;
}

const struct outage *node_outage(const struct node *node)
{
    if (node_is_live(node))
        return node->outage;
    return outage_of_problem(node->is_down && node->redis ? fk_redis_problem(node->redis) : "");
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct call call = *(struct call *)arg;
    struct node *node = call.node;
    bool is_last = --((struct call *)arg)->replies_due == 0;

    if (err)
        note_error(node, err);
    if (is_last)
        fk_free(arg);
    if (call.done)
        call.done(call.arg, err, reply);
    node->calls -= is_last;
}

int node_send(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
              size_t count)
{
    if (node->owner->closed)
        return -ECANCELED;
    if (node->is_silent) {
        note_problem(node, "it has stopped answering");
        return -ENOTCONN;
    }

    struct call *call = fk_alloc(sizeof *call);
    int err = call ? node_connect(node) : -ENOMEM;
    if (!err)
        err = fk_redis_send(node->redis, on_reply, call, commands, count);
    if (err) {
        fk_free(call);
        return err;
    }
    *call = (struct call){ .node = node, .done = done, .arg = arg, .replies_due = count };
    node->calls++;
    node->used_at = now(node);
    return 0;
}
