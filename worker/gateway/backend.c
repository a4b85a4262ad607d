#include "worker/gateway/backend.h"

#include <errno.h>

#define DOUBT_INTERVAL FK_SECONDS(5)

/*
 * An empty transaction shows whether the Redis user may have one. If MULTI were refused later on,
 * the commands behind it would run all the same.
 */
static const fk_bytes questions = FK_LIT_INIT("*1\r\n$5\r\nMULTI\r\n"
                                              "*1\r\n$4\r\nEXEC\r\n"
                                              "*2\r\n$7\r\nCLUSTER\r\n$5\r\nSLOTS\r\n"
                                              "*1\r\n$7\r\nCOMMAND\r\n");

/* Their answers, by how many are due after each. */
enum { ANSWER_COMMAND, ANSWER_CLUSTER, ANSWER_EXEC, ANSWER_MULTI, ANSWER_COUNT };

static void learn_table(struct backend *backend, fk_bytes reply)
{
    struct table *table = backend->is_cluster ? NULL : table_new(reply, backend->options.allowed);
    fk_resp_item item = fk_resp_next(&reply);
    struct refusal *obstacle = &backend->obstacle;

    if (table || backend->is_cluster) {
        table_free(backend->table);
        backend->table = table;
    }
    if (backend->is_cluster)
        refuse(obstacle, 501, "Redis is a cluster, which is not supported");
    else if (!table && item.kind == FK_RESP_ERROR)
        refuse(obstacle, 503, "Redis refused COMMAND, and its user needs +command: %.*s",
               (int)item.text.len, item.text.ptr);
    else if (!table)
        refuse(obstacle, 503, "Redis's reply to COMMAND could not be read");
}

static void on_answer(void *arg, int err, fk_bytes reply)
{
    struct backend *backend = arg;
    int question = --backend->answers_due;

    if (err)
        return;
    if (question == ANSWER_EXEC)
        backend->can_transact = reply.ptr[0] == '*';
    else if (question == ANSWER_CLUSTER)
        backend->is_cluster = reply.ptr[0] == '*';
    else if (question == ANSWER_COMMAND)
        learn_table(backend, reply);
}

static int ask(struct backend *backend)
{
    if (backend->answers_due > 0)
        return 0;

    int err = backend_send(backend, on_answer, backend, questions, ANSWER_COUNT);
    if (err)
        return err;
    backend->answers_due = ANSWER_COUNT;
    backend->asked_at = fk_loop_now(backend->loop);
    backend->obstacle.status = 0;
    return 0;
}

static void on_link(void *arg, bool up)
{
    if (up)
        ask(arg);
}

int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options)
{
    fk_redis_options client = {
        .url = options->url, .timeout = options->timeout, .on_link = on_link, .arg = backend
    };

    *backend = (struct backend){ .options = *options, .loop = loop };
    return fk_redis_open(&backend->redis, loop, &client);
}

void backend_close(struct backend *backend)
{
    fk_redis *redis = backend->redis;

    backend->redis = NULL;
    fk_redis_close(redis);
    table_free(backend->table);
    backend->table = NULL;
}

int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                 size_t count)
{
    return backend->redis ? fk_redis_send(backend->redis, done, arg, commands, count) : -ECANCELED;
}

/* Replies come in order, so a PING waits for the answers, and brings its own deadline. */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg)
{
    int err = ask(backend);

    return err ? err : backend_send(backend, done, arg, FK_LIT("*1\r\n$4\r\nPING\r\n"), 1);
}

void backend_doubt(struct backend *backend)
{
    if (fk_loop_now(backend->loop) - backend->asked_at >= DOUBT_INTERVAL)
        ask(backend);
}

void backend_explain(const struct backend *backend, int err, struct refusal *why)
{
    if (err == -ETIMEDOUT)
        refuse(why, 504, "Redis did not answer in time; the command may have run");
    else if (err == -ENOMEM)
        refuse(why, 503, "the command ran, but the server has no memory for its reply");
    else if (!backend->redis)
        refuse(why, 503, "the server is stopping; the command may have run");
    else if (err == -ENOTCONN)
        refuse(why, 503, "Redis is unreachable: %s", fk_redis_problem(backend->redis));
    else
        refuse(why, 503, "the link to Redis was lost; the command may have run");
}
