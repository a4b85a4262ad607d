/*
 * The Redis behind one URL, as a worker sees it. The interface is the same for one server and for a
 * cluster.
 */
#ifndef WORKER_GATEWAY_REDIS_BACKEND_H
#define WORKER_GATEWAY_REDIS_BACKEND_H

#include "worker/gateway/redis/slot_cache.h"
#include "worker/gateway/redis/topology.h"

struct backend_options {
    const char *url;
    const fk_tls *tls;       /* for rediss:// */
    const char *tls_name;    /* may be NULL */
    const char *client_name; /* how the links' names start, or NULL for no names */
    fk_time timeout;
    struct slot_cache *slot_cache;
    fk_option_list allowed;                             /* administrative commands */
    void (*on_master_lost)(void *arg, const char *url); /* as in struct link_factory */
    void *arg;
};

struct backend {
    /* Others may read this group of fields. */
    struct backend_options options;
    fk_loop *loop;
    bool closed;
    /*
     * Keys are spread over several servers. So commands keep their order only within one call, and
     * an error of one command says nothing of the others.
     */
    bool is_sharded;
    bool can_transact;           /* the Redis user may send MULTI and EXEC */
    struct command_table *table; /* NULL until discovered; may be replaced when the loop runs */
    struct error error;          /* why there is no table, unless its kind is ERROR_NONE */

    fk_redis_endpoint endpoint; /* of the URL */
    struct link_factory links;
    struct topology *topology;
    struct topology *seed; /* the server at the URL, until a cluster has taken over its work */

    /* Discovery. */
    int replies_due;
    fk_time discovered_at;
    fk_timer retry;              /* pending if there is no table, or a discovery was not sent */
    const struct outage *outage; /* `error` as text without secrets; kept across a retry */
    fk_bytes slots;              /* kept from the reply to CLUSTER SLOTS until the last reply */
    bool is_cluster_node;
    char run_id[48];
};

/* Starts to connect. Returns 0 or -errno. Either way, call backend_close(). */
int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options);

/* Fails the commands under way, and all later ones. */
void backend_close(struct backend *backend);

/*
 * For when there is no table: calls `done` once after an attempt to discover it, or with an error.
 * Returns 0 or -errno.
 */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg);

/*
 * Call if the table may be out of date. Runs the discovery again, unless one ran in the last 5 s.
 */
void backend_rediscover_if_due(struct backend *backend);

/* As fk_redis_send(), for commands that are in the table, or for one MULTI ... EXEC. */
static inline int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg,
                               fk_bytes commands, size_t count)
{
    return backend->topology->ops->send(backend->topology, done, arg, commands, count);
}

/* Call it before sending a client's PUBLISH. Other calls are then spared the search for one. */
static inline void backend_expect_publish(struct backend *backend)
{
    backend->topology->expects_publish = true;
}

/*
 * Whether the commands of one backend_send() may overtake those of an earlier one, which are on
 * another link. A client's commands must then wait until its earlier ones are answered.
 */
static inline bool backend_may_reorder(const struct backend *backend)
{
    return backend->topology->has_output_buffer_limit || backend->topology->group.extra_links > 0;
}

/*
 * As fk_redis_send(), with no redirects, to the server at `url`, or to any if that is NULL. With
 * Sentinels, `url` may be that of a former master.
 */
int backend_send_to(struct backend *backend, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count);

/* Whether a command is SCRIPT KILL or FUNCTION KILL, and so is for backend_kill(). */
bool backend_is_kill(fk_bytes command);

/*
 * As backend_send(), to every master, on new links so that no running script delays it. Needs no
 * table.
 */
int backend_kill(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes command);

/*
 * Whether an error reply means that Redis cannot serve (ERROR_UNAVAILABLE), or that the command is
 * wrong (ERROR_INVALID). A script can return any error, so its reply counts as the former only if
 * the health probe has found the same.
 */
enum error_kind backend_classify_error(struct backend *backend, fk_bytes reply,
                                       bool may_be_from_script);

/* Describes an `err` that a function here has returned or passed to a callback. */
void backend_describe_error(const struct backend *backend, int err, struct error *error);

/* Opens a link of the caller's own, as link_factory_open() does. Close it with fk_redis_close(). */
int backend_open_link(const struct backend *backend, fk_redis **out, fk_redis_options options);

/*
 * For such a link: the URL of the server for one command in RESP. If `command` is empty, that is a
 * live server on which all workers agree. There must be a table.
 */
bool backend_locate(struct backend *backend, fk_bytes command, char url[NODE_URL_SIZE],
                    struct error *error);

/* Reads a reply from the server at `url`. After MOVED or ASK, `url` is where to send next. */
enum redirect backend_redirect(struct backend *backend, fk_bytes reply, char url[NODE_URL_SIZE]);

/* How long to wait after REDIRECT_LATER. */
fk_time backend_retry_delay(const struct backend *backend);

/*
 * The URL of each master in turn, from index 0, and then NULL. A single Redis is one master. The
 * URL is lent until the caller returns to the loop.
 */
const char *backend_master_url(const struct backend *backend, size_t index);

/* The same for all the masters and replicas that a cluster has named. */
const char *backend_node_url(const struct backend *backend, size_t index);

/* Whether a connection that was made at `since` may be to a single Redis's former master. */
bool backend_has_failed_over(const struct backend *backend, fk_time since);

/* Whether a command for the master at `url` would wait for a new connection. */
bool backend_is_reconnecting(const struct backend *backend, const char *url);

/* How many masters can serve, or how many cannot. */
size_t backend_count_links(const struct backend *backend, bool up);

/*
 * Why the backend cannot serve, as text without secrets, or NULL if it is healthy. A cluster is
 * healthy while any master is: all gateways see the same cluster, so a load balancer has no better
 * gateway to choose.
 */
const char *backend_unhealthy_reason(const struct backend *backend);

struct backend_diagnosis {
    bool is_cluster;
    bool is_replica;
    char primary[sizeof((fk_redis_endpoint){ 0 }.address)]; /* that the Sentinels name, or "" */
    size_t unserved_slots;
    struct error failure; /* its kind is ERROR_NONE if the server would serve the gateway */
    bool is_permanent;    /* waiting will not end the failure */
};

/*
 * What is known of the server at the URL. Call it from the first callback of
 * backend_await_table(), with that `err`, on a backend whose slot cache was empty.
 */
struct backend_diagnosis backend_diagnose(const struct backend *backend, int err);

#endif
