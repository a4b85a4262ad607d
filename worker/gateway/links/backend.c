#include "worker/gateway/links/backend.h"

#include <errno.h>
#include <stdio.h>

#define DOUBT_INTERVAL FK_SECONDS(5)
#define PROBE_INTERVAL FK_SECONDS(1)

/*
 * An empty transaction shows whether the Redis user may have one. If MULTI were refused later on,
 * the commands behind it would run all the same. HELLO tells a cluster even to a user who may not
 * see its slots.
 */
static const fk_bytes questions = FK_LIT_INIT("*1\r\n$5\r\nMULTI\r\n"
                                              "*1\r\n$4\r\nEXEC\r\n"
                                              "*1\r\n$5\r\nHELLO\r\n"
                                              "*2\r\n$7\r\nCLUSTER\r\n$5\r\nSLOTS\r\n"
                                              "*1\r\n$7\r\nCOMMAND\r\n");

/* Their answers, by how many are due after each. */
enum { ANSWER_COMMAND, ANSWER_SLOTS, ANSWER_HELLO, ANSWER_EXEC, ANSWER_MULTI, ANSWER_COUNT };

static const fk_bytes ping = FK_LIT_INIT("*1\r\n$4\r\nPING\r\n");

int backend_send_to(struct backend *backend, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count)
{
    if (backend->closed)
        return -ECANCELED;
    if (backend->redis)
        return fk_redis_send(backend->redis, done, arg, commands, count);
    return cluster_send_to(backend->cluster, url, done, arg, commands, count);
}

static void close_link(struct backend *backend)
{
    fk_redis *redis = backend->redis;

    backend->redis = NULL;
    fk_redis_close(redis);
    fk_timer_cancel(backend->loop, &backend->probe);
}

static void on_last_reply(void *arg, int err, fk_bytes reply)
{
    (void)err;
    (void)reply;
    close_link(arg);
}

static void open_cluster(struct backend *backend, fk_bytes slots)
{
    const struct backend_options *options = &backend->options;
    fk_redis_options seed = { .url = options->url,
                              .tls = options->tls,
                              .timeout = options->timeout };

    backend->cluster = cluster_new(backend->loop, &seed, options->memo, slots);
}

static void learn_slots(struct backend *backend, fk_bytes reply)
{
    if (!backend->is_cluster_node)
        memo_forget(backend->options.memo);
    if (backend->cluster)
        return;
    if (reply.ptr[0] == '*') {
        open_cluster(backend, reply);
        if (!backend->cluster)
            refuse_for_memory(&backend->obstacle);
    } else if (backend->is_cluster_node) {
        fk_bytes text = frame_next(&reply);
        refuse(&backend->obstacle, 503,
               "Redis refused CLUSTER SLOTS, and its user needs +cluster|slots: %.*s",
               (int)text.len, text.ptr);
    }
}

static void learn_table(struct backend *backend, fk_bytes reply)
{
    struct refusal *obstacle = &backend->obstacle;
    struct table *table = obstacle->status ? NULL : table_new(reply, backend->options.allowed);
    fk_resp_item item = fk_resp_next(&reply);

    if (table || obstacle->status) {
        table_free(backend->table);
        backend->table = table;
    } else if (item.kind == FK_RESP_ERROR) {
        refuse(obstacle, 503, "Redis refused COMMAND%s: %.*s",
               refusal_is_lasting(item.text) ? ", and its user needs +command" : "",
               (int)item.text.len, item.text.ptr);
    } else {
        refuse(obstacle, 503, "Redis's reply to COMMAND could not be read");
    }
    /* A cluster has links of its own. This one first serves those who wait on it. */
    if (table && backend->cluster && backend->redis)
        fk_redis_send(backend->redis, on_last_reply, backend, ping, 1);
}

/* Redis checks the user's rights before it minds a script that is running. */
static bool shows_transactions_work(fk_bytes exec_reply)
{
    return exec_reply.ptr[0] == '*' || memmem(exec_reply.ptr, exec_reply.len, "BUSY", 4);
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct backend *backend = arg;
    int question = --backend->answers_due;

    if (err == -ENOMEM && !backend->table)
        refuse_for_memory(&backend->obstacle);
    if (err)
        return;
    if (question == ANSWER_EXEC)
        backend->can_transact = shows_transactions_work(reply);
    else if (question == ANSWER_HELLO)
        backend->is_cluster_node =
            fk_equal(table_lookup(reply, "mode"), FK_LIT("$7\r\ncluster\r\n"));
    else if (question == ANSWER_SLOTS)
        learn_slots(backend, reply);
    else if (question == ANSWER_COMMAND)
        learn_table(backend, reply);
}

static int ask(struct backend *backend)
{
    if (backend->answers_due > 0)
        return 0;

    int err = backend_send_to(backend, NULL, on_answer, backend, questions, ANSWER_COUNT);
    if (err)
        return err;
    backend->answers_due = ANSWER_COUNT;
    backend->asked_at = fk_loop_now(backend->loop);
    backend->obstacle.status = 0;
    return 0;
}

static void probe_later(struct backend *backend)
{
    if (backend->options.is_watched && backend->redis)
        fk_timer_start(backend->loop, &backend->probe, PROBE_INTERVAL);
}

static void on_probed(void *arg, int err, fk_bytes reply)
{
    struct backend *backend = arg;

    (void)reply;
    backend->is_silent = err == -ETIMEDOUT;
    probe_later(backend);
}

/* A link to a Redis that hangs, or whose host has vanished, stays up until something is sent. */
static void probe(void *arg)
{
    struct backend *backend = arg;

    if (backend->is_linked && fk_redis_send(backend->redis, on_probed, backend, ping, 1) < 0)
        probe_later(backend);
}

static void on_link(void *arg, bool up)
{
    struct backend *backend = arg;

    backend->is_linked = up;
    if (!up)
        return;
    ask(backend);
    probe_later(backend);
}

int backend_open_link(const struct backend *backend, fk_redis **out, fk_redis_options options)
{
    return node_open_link(&backend->owner, out, options);
}

const char *backend_master_url(const struct backend *backend, size_t index)
{
    if (backend->cluster)
        return cluster_master_url(backend->cluster, index);
    return index == 0 ? backend->options.url : NULL;
}

int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options)
{
    fk_redis_options client = { .url = options->url, .on_link = on_link, .arg = backend };
    fk_buf slots = { 0 };

    *backend = (struct backend){
        .options = *options,
        .loop = loop,
        .owner = { .loop = loop, .tls = options->tls, .timeout = options->timeout },
        .probe = { .run = probe, .arg = backend }
    };
    if (memo_read(options->memo, options->url, &slots))
        open_cluster(backend, fk_buf_bytes(&slots));
    fk_buf_clear(&slots);
    return backend->cluster ? ask(backend) : backend_open_link(backend, &backend->redis, client);
}

void backend_close(struct backend *backend)
{
    backend->closed = true;
    close_link(backend);
    cluster_free(backend->cluster);
    backend->cluster = NULL;
    table_free(backend->table);
    backend->table = NULL;
}

int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                 size_t count)
{
    if (!backend->cluster || !backend->table || backend->closed)
        return backend_send_to(backend, NULL, done, arg, commands, count);

    struct run_order order = { .commands = commands,
                               .count = count,
                               .table = backend->table,
                               .can_transact = &backend->can_transact,
                               .done = done,
                               .arg = arg };
    return cluster_send(backend->cluster, &order);
}

bool backend_locate(struct backend *backend, fk_bytes command, char url[NODE_URL_SIZE],
                    struct refusal *why)
{
    int err = backend->closed ? -ECANCELED : 0;

    if (!err && backend->cluster)
        err = cluster_locate(backend->cluster, backend->table, command, url);
    else if (!err)
        snprintf(url, NODE_URL_SIZE, "%s", backend->options.url);
    if (err)
        backend_explain(backend, err, why);
    return !err;
}

enum redirect backend_redirect(struct backend *backend, fk_bytes reply, char url[NODE_URL_SIZE])
{
    if (!backend->cluster || backend->closed)
        return REDIRECT_NONE;
    return cluster_redirect(backend->cluster, reply, url);
}

/* Replies come in order, so a PING waits for the answers, and brings its own deadline. */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg)
{
    int err = ask(backend);

    return err ? err : backend_send_to(backend, NULL, done, arg, ping, 1);
}

void backend_doubt(struct backend *backend)
{
    if (fk_loop_now(backend->loop) - backend->asked_at >= DOUBT_INTERVAL)
        ask(backend);
}

size_t backend_count_links(const struct backend *backend, bool up)
{
    if (backend->cluster)
        return cluster_count_masters(backend->cluster, up);
    return (backend->is_linked && !backend->is_silent) == up;
}

const char *backend_ailment(const struct backend *backend)
{
    if (backend_count_links(backend, true) == 0)
        return "Redis is unreachable";
    return backend->obstacle.status && !backend->table ? "Redis refuses COMMAND or CLUSTER SLOTS"
                                                       : NULL;
}

void backend_explain(const struct backend *backend, int err, struct refusal *why)
{
    if (err == -ETIMEDOUT)
        refuse(why, 504, "Redis did not answer in time; the command may have run");
    else if (err == -ENOMEM)
        refuse(why, 503, "the command ran, but the server has no memory for its reply");
    else if (backend->closed)
        refuse(why, 503, "the server is stopping; the command may have run");
    else if (backend->cluster && err != -ECONNRESET)
        cluster_explain(backend->cluster, err, why);
    else if (err == -ENOTCONN)
        refuse(why, 503, "Redis is unreachable: %s", fk_redis_problem(backend->redis));
    else
        refuse(why, 503, "the link to Redis was lost; the command may have run");
}
