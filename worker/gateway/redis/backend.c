/*
 * A backend discovers what kind of server is at its URL, and sends commands through the matching
 * topology.
 *
 * It starts with the topology of a single Redis, the seed, and runs the discovery on each new
 * connection. If the seed turns out to be a node of a cluster, the cluster's topology takes over. A
 * worker that finds the slots in the shared cache starts with the cluster's topology.
 */
#include "worker/gateway/redis/backend.h"

#include "worker/gateway/redis/cluster.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MIN_REDISCOVERY_INTERVAL FK_SECONDS(5)
#define RETRY_INTERVAL FK_SECONDS(1)

/*
 * An empty MULTI/EXEC tests whether the ACL allows transactions. That must be known in advance: if
 * Redis refuses a MULTI, it still runs the commands pipelined after it. HELLO reveals a cluster
 * even to a user who may not see its slots. Only COMMAND must succeed.
 */
static const fk_bytes discovery = FK_LIT_INIT("*1\r\n$5\r\nMULTI\r\n"
                                              "*1\r\n$4\r\nEXEC\r\n"
                                              "*1\r\n$5\r\nHELLO\r\n"
                                              "*2\r\n$4\r\nINFO\r\n$6\r\nserver\r\n"
                                              "*3\r\n$6\r\nCONFIG\r\n$3\r\nGET\r\n"
                                              "$26\r\nclient-output-buffer-limit\r\n"
                                              "*2\r\n$7\r\nCLUSTER\r\n$5\r\nSLOTS\r\n"
                                              "*1\r\n$7\r\nCOMMAND\r\n");

static const struct outage sentinel = { .text = "the server is a Sentinel, and not a Redis",
                                        .is_permanent = true };
static const struct outage not_a_cluster = { .text = "the URL has several hosts, but no cluster",
                                             .is_permanent = true };
static const struct outage too_old = { .text = "Redis is older than 6.2", .is_permanent = true };
static const struct outage not_permitted = { .text = "Redis refuses COMMAND or CLUSTER SLOTS",
                                             .is_permanent = true };
static const struct outage no_table = { .text = "Redis has not listed its commands" };

static int closed_send(struct topology *topology, fk_redis_frame_fn *done, void *arg,
                       fk_bytes commands, size_t count)
{
    (void)topology, (void)done, (void)arg, (void)commands, (void)count;
    return -ECANCELED;
}

/* The topology of a closed backend, so that backend.h's inline functions need not test `closed`. */
static struct topology closed_topology = { .ops = &(const struct topology_ops){ .send =
                                                                                    closed_send } };

static void set_topology(struct backend *backend, struct topology *topology)
{
    topology->table = backend->table;
    topology->can_transact = &backend->can_transact;
    backend->topology = topology;
    backend->is_sharded = topology->ops->is_sharded;
}

static void set_table(struct backend *backend, struct command_table *table)
{
    command_table_free(backend->table);
    backend->table = backend->topology->table = table;
}

static void close_seed(void *arg, int err, fk_bytes reply)
{
    struct backend *backend = arg;
    struct topology *seed = backend->seed;

    (void)err, (void)reply;
    backend->seed = NULL;
    if (seed)
        seed->ops->close(seed);
}

/*
 * The seed closes after a last PING, so that its pending commands are answered first. If the PING
 * cannot be sent, backend_close() closes the seed. Returns 0 or -ENOMEM.
 */
static int switch_to_cluster(struct backend *backend, fk_bytes slots)
{
    struct topology *seed = backend->seed, *cluster;
    int err = cluster_open(&cluster, &backend->links, backend->options.url,
                           backend->options.slot_cache, slots);

    if (err)
        return err;
    cluster->has_output_buffer_limit = backend->topology->has_output_buffer_limit;
    set_topology(backend, cluster);
    if (seed)
        seed->ops->send_to(seed, NULL, close_seed, backend, FK_LIT(PING_COMMAND), 1);
    return 0;
}

static void check_version(struct backend *backend, fk_bytes version)
{
    char text[16];
    char *rest;

    snprintf(text, sizeof text, "%.*s", (int)version.len, version.ptr);
    long major = strtol(text, &rest, 10);
    long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    if (major > 0 && (major < 6 || (major == 6 && minor < 2)) && !backend->error.kind) {
        error_set(&backend->error, ERROR_UNAVAILABLE,
                  "Redis %s is too old: fyke needs 6.2 or later", text);
        backend->outage = &too_old;
    }
}

static void report_refusal(struct backend *backend, const char *command, const char *permission,
                           fk_bytes reply)
{
    const struct outage *outage = outage_of_reply(reply);
    fk_bytes text = frame_next(&reply);
    bool is_permanent = reply_is_permanent_error(text);

    error_set(&backend->error, ERROR_UNAVAILABLE, "Redis refused %s%s%s: %.*s", command,
              is_permanent ? ", and its user needs " : "", is_permanent ? permission : "",
              (int)text.len, text.ptr);
    backend->outage = is_permanent ? &not_permitted : outage ? outage : &no_table;
}

/* Redis checks the ACL before it says BUSY, so BUSY also means that transactions are allowed. */
static void read_exec(struct backend *backend, fk_bytes reply)
{
    backend->can_transact = reply.ptr[0] == '*' || memmem(reply.ptr, reply.len, "BUSY", 4);
}

static void read_hello(struct backend *backend, fk_bytes reply)
{
    fk_bytes mode = frame_map_get(reply, "mode");
    fk_bytes server = frame_map_get(reply, "server");
    fk_bytes version = frame_map_get(reply, "version");

    mode = frame_next(&mode);
    backend->is_cluster_node = fk_equal(mode, FK_LIT("cluster"));
    if (fk_equal(mode, FK_LIT("sentinel"))) {
        error_set(&backend->error, ERROR_UNAVAILABLE,
                  "the server is a Sentinel, which holds no data: write the URL as "
                  "redis+sentinel://HOST:PORT/NAME");
        backend->outage = &sentinel;
    } else if (mode.len && !backend->is_cluster_node && backend->endpoint.has_several_hosts &&
               !backend->endpoint.has_sentinels) {
        /* Each link would take the first that answers, and so they might write to different ones.
         */
        error_set(&backend->error, ERROR_UNAVAILABLE,
                  "the URL has several hosts, but the server is not a node of a cluster");
        backend->outage = &not_a_cluster;
    }
    if (fk_equal(frame_next(&server), FK_LIT("redis")) && version.len)
        check_version(backend, frame_next(&version));
}

/*
 * INFO gives the version of a server older than 6.2, which has no plain HELLO. A changed run_id
 * means that Redis has restarted, or that the URL now points at another server.
 */
static void read_info(struct backend *backend, fk_bytes reply)
{
    fk_bytes run_id = frame_info_field(reply, "run_id:");

    check_version(backend, frame_info_field(reply, "redis_version:"));
    if (run_id.len == 0 || run_id.len >= sizeof backend->run_id || backend->is_cluster_node ||
        !backend->seed)
        return;
    if (backend->run_id[0] && !fk_equal(run_id, fk_text(backend->run_id)))
        backend->links.server_changed_at = backend->seed->masters[0]->disconnected_at;
    snprintf(backend->run_id, sizeof backend->run_id, "%.*s", (int)run_id.len, run_id.ptr);
}

/*
 * The flag is never cleared: it keeps a client's commands in order while some of them may be in
 * flight on single.c's read link.
 */
static void read_output_limit(struct backend *backend, fk_bytes reply)
{
    fk_bytes value = frame_map_get(reply, "client-output-buffer-limit");
    fk_bytes limits = frame_next(&value);

    backend->topology->has_output_buffer_limit |=
        fk_starts_with(limits, FK_LIT("normal ")) && !fk_starts_with(limits, FK_LIT("normal 0 0 "));
}

static const char *seed_address(const struct backend *backend)
{
    return fk_redis_address(backend->seed->masters[0]->redis);
}

static void read_slots(struct backend *backend, fk_bytes reply)
{
    if (backend->endpoint.has_sentinels && backend->seed)
        slot_cache_write(backend->options.slot_cache, backend->options.url,
                         fk_text(seed_address(backend)));
    else if (!backend->is_cluster_node)
        slot_cache_clear(backend->options.slot_cache);
    if (backend->is_sharded || backend->error.kind)
        return;
    if (reply.ptr[0] == '*' && fk_keep(&backend->slots, reply) < 0)
        error_no_memory(&backend->error);
    else if (reply.ptr[0] != '*' && backend->is_cluster_node)
        report_refusal(backend, "CLUSTER SLOTS", "+cluster|slots", reply);
}

/* If only COMMAND fails, an earlier table stays in use. */
static void read_commands(struct backend *backend, fk_bytes reply)
{
    struct error *error = &backend->error;
    struct command_table *table =
        error->kind ? NULL : command_table_new(reply, backend->options.allowed);

    if (table || error->kind)
        set_table(backend, table);
    else if (reply.ptr[0] == '-')
        report_refusal(backend, "COMMAND", "+command", reply);
    else
        error_set(error, ERROR_UNAVAILABLE, "Redis's reply to COMMAND could not be read");

    if (backend->table && backend->slots.len && switch_to_cluster(backend, backend->slots) < 0) {
        set_table(backend, NULL);
        error_no_memory(error);
    }
    if (!error->kind)
        backend->outage = NULL;
    else if (!backend->outage)
        backend->outage = &no_table;
}

/* In the order of `discovery`. */
static void (*const readers[])(struct backend *backend, fk_bytes reply) = {
    NULL, read_exec, read_hello, read_info, read_output_limit, read_slots, read_commands,
};
enum { DISCOVERY_SIZE = sizeof readers / sizeof *readers };

static void on_discovery_reply(void *arg, int err, fk_bytes reply)
{
    struct backend *backend = arg;
    int index = DISCOVERY_SIZE - backend->replies_due--;

    if (err == -ENOMEM && !backend->table)
        error_no_memory(&backend->error);
    if (!err && readers[index])
        readers[index](backend, reply);
    if (backend->replies_due > 0)
        return;
    fk_drop(&backend->slots);
    if (!backend->closed && !backend->table)
        fk_timer_start(backend->loop, &backend->retry, RETRY_INTERVAL);
}

static int discover(struct backend *backend)
{
    if (backend->replies_due > 0)
        return 0;

    int err =
        backend_send_to(backend, NULL, on_discovery_reply, backend, discovery, DISCOVERY_SIZE);
    if (err)
        return err;
    fk_timer_cancel(backend->loop, &backend->retry);
    backend->replies_due = DISCOVERY_SIZE;
    backend->discovered_at = fk_loop_now(backend->loop);
    backend->error.kind = ERROR_NONE;
    return 0;
}

/* Retries on a timer: load balancers send no requests to an unhealthy server. */
static void discover_or_retry(void *arg)
{
    struct backend *backend = arg;

    if (discover(backend) < 0 && !backend->closed)
        fk_timer_start(backend->loop, &backend->retry, RETRY_INTERVAL);
}

/* Replies come in order, so a PING is answered after the discovery, and has its own timeout. */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg)
{
    int err = discover(backend);

    return err ? err : backend_send_to(backend, NULL, done, arg, FK_LIT(PING_COMMAND), 1);
}

void backend_rediscover_if_due(struct backend *backend)
{
    if (fk_loop_now(backend->loop) - backend->discovered_at >= MIN_REDISCOVERY_INTERVAL)
        discover(backend);
}

/* `command` is a whole RESP array, so it can match only a whole command of the discovery. */
static bool is_discovery_command(fk_bytes command)
{
    return memmem(discovery.ptr, discovery.len, command.ptr, command.len) != NULL;
}

/* A script may have written before it got READONLY, or may return that error on its own. */
static bool may_resend(void *arg, fk_bytes text, bool was_rejected)
{
    const struct backend *backend = arg;
    struct frame frame = frame_open(text);
    const struct command *command =
        backend->table ? command_table_find(backend->table, &frame) : NULL;

    if (was_rejected)
        return command && !command->runs_code;
    return (command && command->only_reads) || is_discovery_command(text);
}

/* Uses what other workers know. Returns whether that has given the backend its topology. */
static bool open_from_cache(struct backend *backend)
{
    struct link_factory *links = &backend->links;
    fk_buf cached = { 0 };
    bool is_cached = slot_cache_read(backend->options.slot_cache, backend->options.url, &cached);
    bool is_open = false;

    if (is_cached && backend->endpoint.has_sentinels)
        snprintf(links->last_primary, sizeof links->last_primary, "%.*s", (int)fk_buf_len(&cached),
                 cached.start);
    else if (is_cached)
        is_open = switch_to_cluster(backend, fk_buf_bytes(&cached)) == 0;
    fk_buf_clear(&cached);
    return is_open;
}

int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options)
{
    struct node_group group = { .links = &backend->links,
                                .on_ready = discover_or_retry,
                                .may_resend = may_resend,
                                .arg = backend };

    *backend = (struct backend){
        .options = *options,
        .loop = loop,
        .links = { .loop = loop,
                   .tls = options->tls,
                   .tls_name = options->tls_name,
                   .client_name = options->client_name,
                   .timeout = options->timeout,
                   .on_master_lost = options->on_master_lost,
                   .arg = options->arg },
        .topology = &closed_topology,
        .retry = { .run = discover_or_retry, .arg = backend },
    };
    fk_redis_url_endpoint(&backend->endpoint, options->url);
    if (open_from_cache(backend))
        return discover(backend);

    int err = single_open(&backend->seed, &group, options->url);
    if (!err)
        set_topology(backend, backend->seed);
    backend->closed = err != 0;
    return err;
}

void backend_close(struct backend *backend)
{
    struct topology *topology = backend->topology;

    if (!topology || backend->closed)
        return;
    backend->closed = true;
    backend->topology = &closed_topology;
    fk_timer_cancel(backend->loop, &backend->retry);
    if (topology != backend->seed)
        topology->ops->close(topology);
    close_seed(backend, 0, FK_LIT(""));
    set_table(backend, NULL);
}

int backend_send_to(struct backend *backend, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count)
{
    struct topology *topology = backend->topology;

    return backend->closed ? -ECANCELED
                           : topology->ops->send_to(topology, url, done, arg, commands, count);
}

bool backend_is_kill(fk_bytes command)
{
    struct frame frame = frame_open(command);

    return (fk_equal_nocase(frame.name, FK_LIT("script")) ||
            fk_equal_nocase(frame.name, FK_LIT("function"))) &&
           frame.count >= 2 && fk_equal_nocase(frame_next_keyword(&frame.args), FK_LIT("kill"));
}

/* In rising priority: the client gets the reply with the highest result among the masters. */
enum kill_result { KILL_PENDING, KILL_NOT_BUSY, KILL_FAILED, KILL_SUCCEEDED };

struct kill {
    fk_redis_frame_fn *done;
    void *arg;
    size_t replies_due;
    enum kill_result result;
    int err;
    fk_bytes reply; /* kept */
};

static void on_kill_reply(void *arg, int err, fk_bytes reply)
{
    struct kill *kill = arg;
    enum kill_result result = fk_starts_with(reply, FK_LIT("-NOTBUSY")) ? KILL_NOT_BUSY
                              : err || reply.ptr[0] == '-'              ? KILL_FAILED
                                                                        : KILL_SUCCEEDED;

    if (result > kill->result) {
        fk_drop(&kill->reply);
        kill->result = result;
        kill->err = err ? err : fk_keep(&kill->reply, reply);
    }
    if (--kill->replies_due > 0)
        return;
    kill->done(kill->arg, kill->err, kill->reply);
    fk_drop(&kill->reply);
    fk_free(kill);
}

int backend_kill(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes command)
{
    const struct topology *topology = backend->topology;
    struct kill *kill = fk_alloc(sizeof *kill);

    if (!kill)
        return -ENOMEM;
    *kill = (struct kill){ .done = done, .arg = arg };
    for (size_t i = 0; i < topology->master_count; i++)
        kill->replies_due +=
            node_send_out_of_band(topology->masters[i], on_kill_reply, kill, command) == 0;
    if (kill->replies_due > 0)
        return 0;
    fk_free(kill);
    return topology->master_count ? -ENOMEM : -EHOSTDOWN;
}

/* Whether the URL named a replica from the start, so that READONLY is the right answer. */
static bool url_points_at_replica(const struct backend *backend)
{
    return !backend->is_sharded && backend->seed && backend->seed->masters[0]->role == ROLE_REPLICA;
}

enum error_kind backend_classify_error(struct backend *backend, fk_bytes reply,
                                       bool may_be_from_script)
{
    const struct topology *topology = backend->topology;
    const struct outage *outage = outage_of_reply(reply);

    if (!outage || backend->closed || (outage == &outage_demoted && url_points_at_replica(backend)))
        return ERROR_INVALID;
    for (size_t i = 0; i < topology->master_count; i++)
        if (topology->masters[i]->outage == outage)
            return ERROR_UNAVAILABLE;
    for (size_t i = 0; i < topology->master_count; i++)
        node_probe(topology->masters[i]);
    return may_be_from_script ? ERROR_INVALID : ERROR_UNAVAILABLE;
}

void backend_describe_error(const struct backend *backend, int err, struct error *error)
{
    const struct topology *topology = backend->topology;

    if (err == -ETIMEDOUT)
        error_set(error, ERROR_TIMEOUT, "Redis did not answer in time; the command may have run");
    else if (err == -ENOMEM)
        error_set(error, ERROR_UNAVAILABLE,
                  "the command ran, but the server has no memory for its reply");
    else if (err == -EROFS)
        error_set(
            error, ERROR_UNAVAILABLE,
            "READONLY Redis is a replica; the command may have run, for its subscribers only");
    else if (backend->closed)
        error_set(error, ERROR_UNAVAILABLE, "the server is stopping; the command may have run");
    else if (!topology->ops->describe_error(topology, err, error))
        error_set(
            error, ERROR_UNAVAILABLE, "the link to Redis was lost%s; the command may have run",
            topology->has_output_buffer_limit ? ", perhaps for Redis's client-output-buffer-limit"
                                              : "");
}

int backend_open_link(const struct backend *backend, fk_redis **out, fk_redis_options options)
{
    return link_factory_open(&backend->links, out, options);
}

bool backend_locate(struct backend *backend, fk_bytes command, char url[NODE_URL_SIZE],
                    struct error *error)
{
    struct topology *topology = backend->topology;
    const char *found;

    if (backend->closed)
        return error_set(error, ERROR_UNAVAILABLE, "the server is stopping");

    int err = topology->ops->locate(topology, command, &found);
    if (err)
        backend_describe_error(backend, err, error);
    else
        snprintf(url, NODE_URL_SIZE, "%s", found);
    return !err;
}

enum redirect backend_redirect(struct backend *backend, fk_bytes reply, char url[NODE_URL_SIZE])
{
    struct topology *topology = backend->topology;

    return backend->closed ? REDIRECT_NONE : topology->ops->redirect(topology, reply, url);
}

fk_time backend_retry_delay(const struct backend *backend)
{
    return backend->topology->ops->retry_delay;
}

const char *backend_master_url(const struct backend *backend, size_t index)
{
    const struct topology *topology = backend->topology;

    return index < topology->master_count ? topology->masters[index]->url : NULL;
}

const char *backend_node_url(const struct backend *backend, size_t index)
{
    const struct topology *topology = backend->topology;

    return topology->ops->node_url ? topology->ops->node_url(topology, index) : NULL;
}

size_t backend_count_links(const struct backend *backend, bool up)
{
    size_t count = 0;

    for (size_t i = 0; i < backend->topology->master_count; i++)
        count += (node_outage(backend->topology->masters[i]) == NULL) == up;
    return count;
}

bool backend_is_reconnecting(const struct backend *backend, const char *url)
{
    for (size_t i = 0; i < backend->topology->master_count; i++) {
        const struct node *node = backend->topology->masters[i];
        if (strcmp(node->url, url) == 0)
            return node->is_down || node->reconnect != RECONNECT_NONE;
    }
    return false;
}

bool backend_has_failed_over(const struct backend *backend, fk_time since)
{
    const struct topology *topology = backend->topology;

    return !backend->is_sharded && topology->master_count > 0 &&
           (topology->masters[0]->role == ROLE_DEMOTED || since < backend->links.server_changed_at);
}

const char *backend_unhealthy_reason(const struct backend *backend)
{
    const struct topology *topology = backend->topology;

    if (backend->closed)
        return "the server is stopping";
    if (topology->master_count == 0)
        return "the cluster has no master";
    if (backend_count_links(backend, true) == 0)
        return node_outage(topology->masters[0])->text;
    return backend->table || !backend->outage ? NULL : backend->outage->text;
}

/*
 * The seed is still open, since the caller's PING precedes the one that closes it. The seed's first
 * health probe has been answered, since it precedes the discovery.
 */
struct backend_diagnosis backend_diagnose(const struct backend *backend, int err)
{
    const struct outage *outage = node_outage(backend->seed->masters[0]);
    struct backend_diagnosis diagnosis = {
        .is_cluster = backend->is_cluster_node || backend->is_sharded,
        .is_replica = url_points_at_replica(backend) && !backend->is_cluster_node,
        .unserved_slots = backend->topology->unserved_slots,
    };

    if (backend->endpoint.has_sentinels)
        snprintf(diagnosis.primary, sizeof diagnosis.primary, "%s", seed_address(backend));
    if (err) {
        backend_describe_error(backend, err, &diagnosis.failure);
    } else if (backend->error.kind) {
        diagnosis.failure = backend->error;
        outage = backend->outage;
    } else if (outage) {
        error_set(&diagnosis.failure, ERROR_UNAVAILABLE, "%s", outage->text);
    }
    diagnosis.is_permanent = outage && outage->is_permanent;
    return diagnosis;
}
