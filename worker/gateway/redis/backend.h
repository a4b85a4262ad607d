/* One Redis or one cluster, as a worker sees it: the links that clients share, and its commands. */
#ifndef WORKER_GATEWAY_REDIS_BACKEND_H
#define WORKER_GATEWAY_REDIS_BACKEND_H

#include "worker/gateway/redis/cluster/cluster.h"
#include "worker/gateway/redis/cluster/node.h"
#include "worker/gateway/redis/command_table.h"
#include "worker/gateway/redis/error.h"
#include "worker/gateway/redis/reads.h"

#include <fyke/redis.h>

struct backend_options {
    const char *url;
    const fk_tls *tls; /* for rediss:// */
    fk_time timeout;
    struct slot_cache *slot_cache;
    fk_option_list allowed; /* administrative commands */
};

/* Others only read the fields. */
struct backend {
    struct backend_options options;
    fk_loop *loop;
    struct node_owner owner;
    struct node *node;       /* at the URL; it has no link once a cluster has taken over */
    struct cluster *cluster; /* NULL for a single Redis */
    bool closed;

    /* Learnt on each new link. The table may be replaced whenever the loop runs. */
    struct command_table *table;
    bool can_transact;
    bool is_cluster_node;
    bool limits_output;         /* Redis closes a link on which too much waits for a client */
    struct error error;         /* why there is no table, if its status is not 0 */
    const struct outage *unfit; /* the same for anyone to see, kept while it asks again */
    char run_id[48];
    int answers_due;
    fk_time asked_at;
    fk_timer ask_again; /* while there is no table */

    struct reads reads; /* used only if Redis limits output */
};

/* Starts to connect. Returns 0 or -errno. */
int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options);

/* Fails the commands under way, and all later ones. */
void backend_close(struct backend *backend);

/*
 * Opens a link of the caller's own to `options.url`, as fk_redis_open() does. The backend supplies
 * the TLS settings, and the timeout if that is 0. The link is kept alive while it is idle, and
 * is made anew after a failover. Close it with fk_redis_close().
 */
int backend_open_link(const struct backend *backend, fk_redis **out, fk_redis_options options);

/*
 * The URL of each master in turn, from index 0, and then NULL. A single Redis is one master, and so
 * is a cluster until there is a table. The URL is lent until the caller returns to the loop.
 */
const char *backend_master_url(const struct backend *backend, size_t index);

/*
 * As fk_redis_send(), for commands that are in the table, or for one MULTI ... EXEC. On a cluster,
 * order is kept only within one call, and an error says nothing of the other commands.
 */
int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                 size_t count);

/*
 * Whether the commands of one backend_send() may overtake those of an earlier one, which are on
 * another link. A client's commands must then wait until its earlier ones are answered.
 */
static inline bool backend_may_reorder(const struct backend *backend)
{
    return backend->limits_output || (backend->node && backend->node->other_links > 0);
}

/* Whether a command is SCRIPT KILL or FUNCTION KILL, and so is for backend_kill(). */
bool backend_is_kill(fk_bytes command);

/* As backend_send(), to every master, past any script that is running. It needs no table. */
int backend_kill(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes command);

/*
 * The HTTP status for an error reply: 503 if it is the server that cannot serve, or else 400. A
 * script can return any error, so its own counts only if the probe has found the same.
 */
enum error_kind backend_judge_error(struct backend *backend, fk_bytes reply,
                                    bool may_be_from_script);

/* Whether a failover has turned away a blocking command, which a new link may soon serve. */
bool backend_is_failing_over(struct backend *backend, fk_bytes reply);

/*
 * For when there is no table: calls `done` once after an attempt to learn it, or with an error.
 * Returns 0 or -errno.
 */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg);

/*
 * For a link of the caller's own: the URL of the server for one command in RESP, or of any live
 * server if `command` is empty: workers agree on that one. There must be a table.
 */
bool backend_locate(struct backend *backend, fk_bytes command, char url[NODE_URL_SIZE],
                    struct error *why);

/* As fk_redis_send(), with no redirects, on the shared link to such a URL, or to any if NULL. */
int backend_send_to(struct backend *backend, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count);

/* Judges a reply from the server at `url`. After MOVED or ASK, `url` is where to send next. */
enum redirect backend_redirect(struct backend *backend, fk_bytes reply, char url[NODE_URL_SIZE]);

/* What was learnt may be out of date: asks again, unless that was done a moment ago. */
void backend_mark_stale(struct backend *backend);

/* How many masters can serve, or how many cannot. */
size_t backend_count_links(const struct backend *backend, bool up);

/* Why it cannot serve, in words that anyone may see, or NULL. A cluster can while any master can.
 */
const char *backend_health(const struct backend *backend);

/* Puts an error of any of the above into words. */
void backend_explain(const struct backend *backend, int err, struct error *why);

#endif
