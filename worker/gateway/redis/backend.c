#include "worker/gateway/redis/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define DOUBT_INTERVAL FK_SECONDS(5)
#define RETRY_INTERVAL FK_SECONDS(1)

/*
 * An empty transaction shows whether the Redis user may have one. If MULTI were refused later on,
 * the commands behind it would run all the same. HELLO tells a cluster even to a user who may not
 * see its slots. Only COMMAND must be answered.
 */
static const fk_bytes questions = FK_LIT_INIT("*1\r\n$5\r\nMULTI\r\n"
                                              "*1\r\n$4\r\nEXEC\r\n"
                                              "*1\r\n$5\r\nHELLO\r\n"
                                              "*2\r\n$4\r\nINFO\r\n$6\r\nserver\r\n"
                                              "*3\r\n$6\r\nCONFIG\r\n$3\r\nGET\r\n"
                                              "$26\r\nclient-output-buffer-limit\r\n"
                                              "*2\r\n$7\r\nCLUSTER\r\n$5\r\nSLOTS\r\n"
                                              "*1\r\n$7\r\nCOMMAND\r\n");

/* Their answers, by how many are due after each. */
enum {
    ANSWER_COMMAND,
    ANSWER_SLOTS,
    ANSWER_LIMIT,
    ANSWER_INFO,
    ANSWER_HELLO,
    ANSWER_EXEC,
    ANSWER_MULTI,
    ANSWER_COUNT
};

static const fk_bytes ping = FK_LIT_INIT("*1\r\n$4\r\nPING\r\n");

static const struct outage sentinel = { .text = "the server is a Sentinel, and not a Redis",
                                        .is_lasting = true };
static const struct outage too_old = { .text = "Redis is older than 6.2", .is_lasting = true };
static const struct outage forbidding = { .text = "Redis refuses COMMAND or CLUSTER SLOTS",
                                          .is_lasting = true };
static const struct outage unanswered = { .text = "Redis has not listed its commands" };

int backend_send_to(struct backend *backend, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count)
{
    if (backend->closed)
        return -ECANCELED;
    if (backend->node->redis && !(backend->cluster && backend->table))
        return fk_redis_send(backend->node->redis, done, arg, commands, count);
    return cluster_send_to(backend->cluster, url, done, arg, commands, count);
}

static void on_last_reply(void *arg, int err, fk_bytes reply)
{
    const struct backend *backend = arg;

    (void)reply;
    if (err != -ECANCELED)
        node_hang_up(backend->node);
}

/* The server that the URL leads to, or a cluster's masters. */
static struct node *const *masters_of(const struct backend *backend, size_t *count)
{
    if (backend->cluster)
        return cluster_masters(backend->cluster, count);
    *count = backend->closed ? 0 : 1;
    return &backend->node;
}

static void open_cluster(struct backend *backend, fk_bytes slots)
{
    const struct backend_options *options = &backend->options;
    fk_redis_options seed = { .url = options->url,
                              .tls = options->tls,
                              .timeout = options->timeout };

    backend->cluster = cluster_new(backend->loop, &seed, options->slot_cache, slots);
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
        backend->unfit = &too_old;
    }
}

static void learn_mode(struct backend *backend, fk_bytes hello)
{
    fk_bytes mode = frame_map_get(hello, "mode");
    fk_bytes server = frame_map_get(hello, "server");
    fk_bytes version = frame_map_get(hello, "version");

    mode = frame_next(&mode);
    backend->is_cluster_node = fk_equal(mode, FK_LIT("cluster"));
    if (fk_equal(mode, FK_LIT("sentinel"))) {
        error_set(&backend->error, ERROR_UNAVAILABLE,
                  "the server is a Sentinel, which holds no data: give the address of the primary");
        backend->unfit = &sentinel;
    }
    if (fk_equal(frame_next(&server), FK_LIT("redis")) && version.len)
        check_version(backend, frame_next(&version));
}

/* The rest of the line that starts with `name`, or nothing. */
static fk_bytes info_field(fk_bytes info, const char *name)
{
    fk_bytes line;

    while (fk_split(&info, '\n', &line)) {
        if (fk_starts_with(line, fk_text(name))) {
            fk_bytes rest = fk_skip(line, strlen(name));
            fk_split(&rest, '\r', &line);
            return line;
        }
    }
    return FK_LIT("");
}

/* A server older than 6.2 has no plain HELLO. Another run_id means that the URL leads elsewhere. */
static void learn_identity(struct backend *backend, fk_bytes info)
{
    fk_bytes run_id = info_field(info, "run_id:");

    check_version(backend, info_field(info, "redis_version:"));
    if (run_id.len == 0 || run_id.len >= sizeof backend->run_id || backend->is_cluster_node)
        return;
    if (backend->run_id[0] && !fk_equal(run_id, fk_text(backend->run_id)))
        backend->owner.moved_at = backend->node->relinked_at;
    snprintf(backend->run_id, sizeof backend->run_id, "%.*s", (int)run_id.len, run_id.ptr);
}

/* It stays set, since reads may be under way on their own link. */
static void learn_limit(struct backend *backend, fk_bytes reply)
{
    fk_bytes value = frame_map_get(reply, "client-output-buffer-limit");
    fk_bytes limits = frame_next(&value);

    backend->limits_output |=
        fk_starts_with(limits, FK_LIT("normal ")) && !fk_starts_with(limits, FK_LIT("normal 0 0 "));
}

static void note_refusal(struct backend *backend, const char *command, const char *right,
                         fk_bytes reply)
{
    const struct outage *outage = outage_of_reply(reply);
    fk_bytes text = frame_next(&reply);
    bool is_lasting = reply_is_permanent_error(text);

    error_set(&backend->error, ERROR_UNAVAILABLE, "Redis refused %s%s%s: %.*s", command,
              is_lasting ? ", and its user needs " : "", is_lasting ? right : "", (int)text.len,
              text.ptr);
    backend->unfit = is_lasting ? &forbidding : outage ? outage : &unanswered;
}

static void learn_slots(struct backend *backend, fk_bytes reply)
{
    if (!backend->is_cluster_node)
        slot_cache_forget(backend->options.slot_cache);
    if (backend->cluster || backend->error.kind)
        return;
    if (reply.ptr[0] == '*') {
        open_cluster(backend, reply);
        if (!backend->cluster)
            error_no_memory(&backend->error);
    } else if (backend->is_cluster_node) {
        note_refusal(backend, "CLUSTER SLOTS", "+cluster|slots", reply);
    }
}

static void learn_table(struct backend *backend, fk_bytes reply)
{
    struct error *error = &backend->error;
    struct command_table *table =
        error->kind ? NULL : command_table_new(reply, backend->options.allowed);

    if (table || error->kind) {
        command_table_free(backend->table);
        backend->table = table;
    } else if (reply.ptr[0] == '-') {
        note_refusal(backend, "COMMAND", "+command", reply);
    } else {
        error_set(error, ERROR_UNAVAILABLE, "Redis's reply to COMMAND could not be read");
    }
    if (table)
        backend->unfit = NULL;
    else if (!backend->unfit)
        backend->unfit = &unanswered;
    /* A cluster has links of its own. This one first serves those who wait on it. */
    if (table && backend->cluster && backend->node->redis)
        fk_redis_send(backend->node->redis, on_last_reply, backend, ping, 1);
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

    if (question == ANSWER_COMMAND && !backend->closed)
        fk_timer_start(backend->loop, &backend->ask_again, RETRY_INTERVAL);
    if (err == -ENOMEM && !backend->table)
        error_no_memory(&backend->error);
    if (err)
        return;
    if (question == ANSWER_EXEC)
        backend->can_transact = shows_transactions_work(reply);
    else if (question == ANSWER_HELLO)
        learn_mode(backend, reply);
    else if (question == ANSWER_INFO)
        learn_identity(backend, reply);
    else if (question == ANSWER_LIMIT)
        learn_limit(backend, reply);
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
    backend->error.kind = 0;
    return 0;
}

static void on_ready(void *backend)
{
    ask(backend);
}

/* No request may come to make it ask, since a balancer sends none to an unhealthy server. */
static void ask_again(void *arg)
{
    struct backend *backend = arg;

    if (!backend->table)
        ask(backend);
}

static bool only_reads(const struct command *command)
{
    return command && command->only_reads;
}

/* A script may have written before it met READONLY, or may have made that reply up. */
static bool review(void *arg, fk_bytes text, bool is_readonly_reply)
{
    const struct backend *backend = arg;
    struct frame frame = frame_open(text);
    const struct command *command =
        backend->table ? command_table_find(backend->table, &frame) : NULL;

    if (is_readonly_reply)
        return command && !command->runs_code;
    return only_reads(command) || memmem(questions.ptr, questions.len, text.ptr, text.len);
}

int backend_open_link(const struct backend *backend, fk_redis **out, fk_redis_options options)
{
    options.stale_before = &backend->owner.moved_at;
    return node_open_link(&backend->owner, out, options);
}

const char *backend_master_url(const struct backend *backend, size_t index)
{
    size_t count;
    struct node *const *masters = masters_of(backend, &count);

    return index < count ? masters[index]->url : NULL;
}

int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options)
{
    fk_buf slots = { 0 };

    *backend = (struct backend){ .options = *options,
                                 .loop = loop,
                                 .ask_again = { .run = ask_again, .arg = backend },
                                 .owner = { .loop = loop,
                                            .tls = options->tls,
                                            .timeout = options->timeout,
                                            .on_ready = on_ready,
                                            .review = review,
                                            .arg = backend } };
    reads_init(&backend->reads, &backend->owner, options->url);
    backend->node = node_new(&backend->owner, options->url);
    if (!backend->node)
        return -ENOMEM;
    if (slot_cache_read(options->slot_cache, options->url, &slots))
        open_cluster(backend, fk_buf_bytes(&slots));
    fk_buf_clear(&slots);
    backend->node->is_down = !backend->cluster;
    return backend->cluster ? ask(backend) : node_connect(backend->node);
}

void backend_close(struct backend *backend)
{
    backend->closed = backend->owner.closed = true;
    if (backend->node)
        node_hang_up(backend->node);
    fk_timer_cancel(backend->loop, &backend->ask_again);
    reads_close(&backend->reads);
    cluster_free(backend->cluster);
    backend->cluster = NULL;
    free(backend->node);
    backend->node = NULL;
    command_table_free(backend->table);
    backend->table = NULL;
}

static bool all_only_read(struct command_table *table, fk_bytes commands)
{
    while (commands.len) {
        struct frame frame = frame_open(fk_resp_next_value(&commands));
        if (!only_reads(command_table_find(table, &frame)))
            return false;
    }
    return true;
}

int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                 size_t count)
{
    if (backend->limits_output && !backend->cluster && backend->table &&
        node_is_live(backend->node) && all_only_read(backend->table, commands))
        return reads_send(&backend->reads, done, arg, commands, count);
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

bool backend_is_kill(fk_bytes command)
{
    struct frame frame = frame_open(command);

    return frame.count >= 2 &&
           (fk_equal_nocase(frame.name, FK_LIT("script")) ||
            fk_equal_nocase(frame.name, FK_LIT("function"))) &&
           fk_equal_nocase(frame_next(&frame.args), FK_LIT("kill"));
}

struct kill {
    fk_redis_frame_fn *done;
    void *arg;
    size_t replies_due;
    int rank; /* of the outcome so far */
    int err;
    fk_bytes reply; /* kept */
};

/* The client hears of a success, or else of a failure, and of NOTBUSY only if all said so. */
static void on_killed(void *arg, int err, fk_bytes reply)
{
    struct kill *kill = arg;
    int rank = fk_starts_with(reply, FK_LIT("-NOTBUSY")) ? 1 : err || reply.ptr[0] == '-' ? 2 : 3;

    if (rank > kill->rank) {
        fk_drop(&kill->reply);
        kill->rank = rank;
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
    size_t count;
    struct node *const *masters = masters_of(backend, &count);
    struct kill *kill = fk_alloc(sizeof *kill);

    if (!kill)
        return -ENOMEM;
    *kill = (struct kill){ .done = done, .arg = arg };
    for (size_t i = 0; i < count; i++)
        kill->replies_due += node_send_aside(masters[i], on_killed, kill, command) == 0;
    if (kill->replies_due > 0)
        return 0;
    fk_free(kill);
    return count ? -ENOMEM : -EHOSTDOWN;
}

enum error_kind backend_judge_error(struct backend *backend, fk_bytes reply,
                                    bool may_be_from_script)
{
    const struct outage *outage = outage_of_reply(reply);
    size_t count;
    struct node *const *masters = masters_of(backend, &count);
    bool is_confirmed = false;

    if (!outage || backend->closed)
        return ERROR_INVALID;
    if (outage == &outage_demoted && backend->node->role == ROLE_REPLICA)
        return ERROR_INVALID;
    for (size_t i = 0; i < count; i++)
        is_confirmed |= masters[i]->outage == outage;
    for (size_t i = 0; i < count && !is_confirmed; i++)
        node_probe(masters[i]);
    return is_confirmed || !may_be_from_script ? ERROR_UNAVAILABLE : ERROR_INVALID;
}

bool backend_is_failing_over(struct backend *backend, fk_bytes reply)
{
    if (backend->cluster || backend->closed ||
        (outage_of_reply(reply) != &outage_demoted &&
         !fk_starts_with(reply, FK_LIT("-UNBLOCKED force"))))
        return false;
    node_probe(backend->node);
    return backend->node->role == ROLE_PRIMARY || node_is_failing_over(backend->node);
}

bool backend_locate(struct backend *backend, fk_bytes command, char url[NODE_URL_SIZE],
                    struct error *why)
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

void backend_mark_stale(struct backend *backend)
{
    if (fk_loop_now(backend->loop) - backend->asked_at >= DOUBT_INTERVAL)
        ask(backend);
}

size_t backend_count_links(const struct backend *backend, bool up)
{
    size_t count, matching = 0;
    struct node *const *masters = masters_of(backend, &count);

    for (size_t i = 0; i < count; i++)
        matching += !node_outage(masters[i]) == up;
    return matching;
}

const char *backend_health(const struct backend *backend)
{
    size_t count;
    struct node *const *masters = masters_of(backend, &count);

    if (backend->closed)
        return "the server is stopping";
    if (backend_count_links(backend, true) == 0)
        return count ? node_outage(masters[0])->text : "the cluster has no master";
    return backend->table || !backend->unfit ? NULL : backend->unfit->text;
}

void backend_explain(const struct backend *backend, int err, struct error *why)
{
    if (err == -ETIMEDOUT)
        error_set(why, ERROR_TIMEOUT, "Redis did not answer in time; the command may have run");
    else if (err == -ENOMEM)
        error_set(why, ERROR_UNAVAILABLE,
                  "the command ran, but the server has no memory for its reply");
    else if (backend->closed)
        error_set(why, ERROR_UNAVAILABLE, "the server is stopping; the command may have run");
    else if (backend->cluster && err != -ECONNRESET)
        cluster_explain(backend->cluster, err, why);
    else if (err == -ENOTCONN)
        error_set(why, ERROR_UNAVAILABLE, "Redis is unreachable: %s",
                  fk_redis_problem(backend->node->redis));
    else if (err == -EMSGSIZE)
        error_set(why, ERROR_UNAVAILABLE,
                  "Redis closed the link twice for this command: its reply is probably larger than "
                  "Redis's client-output-buffer-limit");
    else
        error_set(why, ERROR_UNAVAILABLE, "the link to Redis was lost%s; the command may have run",
                  backend->limits_output ? ", perhaps for Redis's client-output-buffer-limit" : "");
}
