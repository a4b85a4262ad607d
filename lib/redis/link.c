/*
 * The connections of a link: the channel handler that frames replies, the handshake, and when and
 * where to connect again. Only replies that are whole, valid and due reach the client.
 */
#include "lib/redis/link.h"

#include "lib/redis/framer.h"

#include <fyke/log.h>
#include <fyke/resp.h>
#include <fyke/socket.h>

#include <bsd/string.h>
#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

/* From the start of one attempt to the start of the next. */
#define MIN_BACKOFF FK_MS(50)
#define MAX_BACKOFF FK_SECONDS(2)
#define MAX_RECONNECT_DELAY FK_MS(400)

#define WAITING_POLL FK_MS(50)
#define MIN_CONNECT_TIMEOUT FK_SECONDS(2)

/* For each answer in the handshake, while the URL has other hosts to try. */
#define HOST_TIMEOUT FK_SECONDS(1)

enum {
    SILENT_TIMEOUTS = 3,     /* so many in a row without a byte end the connection */
    MIN_PROGRESS = 512,      /* bytes in one read; a mere trickle does not extend a timeout */
    HIGH_WATER = 256 * 1024, /* above an ordinary turn's commands, which thus go out in one send */
};

/* In this order. Steps that the URL does not call for are skipped. */
typedef enum {
    STEP_START,
    STEP_TRY_PASSWORD, /* tries the NAME of redis://NAME@host as a password */
    STEP_AUTH,
    STEP_SELECT,
    STEP_PING,
    STEP_NAME,
    STEP_PING_AGAIN, /* after a refused name: a proxy may hang up behind its error */
    STEP_ROLE,       /* asks with HELLO, which unlike ROLE no ACL can deny */
    STEP_DONE,
} handshake_step;

typedef struct {
    fk__link *link; /* NULL once the link has detached this connection */
    handshake_step step;
    fk__framer framer;
    fk_time partial_since; /* when the framer's unfinished reply began */
    int err;               /* the first reason to end the connection */
    char problem[FK__PROBLEM_SIZE];
} connection;

static fk_time since_last_attempt(const fk__link *link)
{
    return fk_loop_now(link->loop) - link->attempted_at;
}

static void retry_after(fk__link *link, fk_time delay)
{
    fk_timer_start(link->loop, &link->retry, delay - since_last_attempt(link));
}

static void set_problem(fk__link *link, const char *problem)
{
    snprintf(link->problem, sizeof link->problem, "%s", problem);
}

static void log_state(const fk__link *link, fk_log_level level, const char *state,
                      const char *problem)
{
    if (link->log_as && *link->address)
        fk_log(level, "%s at %s is %s%s", link->log_as, fk_redis_address_label(link->address).text,
               state, problem);
    else if (link->log_as)
        fk_log(level, "%s is %s%s", link->log_as, state, problem);
}

static void log_outage(fk__link *link, const char *problem)
{
    set_problem(link, problem);
    if (!link->outage_is_logged)
        log_state(link, FK_LOG_WARN, "unavailable: ", problem);
    link->outage_is_logged = true;
}

/* Whether another of the URL's hosts is tried if this attempt fails. */
static bool has_more_hosts(const fk__link *link)
{
    return !link->primary && link->failed_hosts + 1 < link->url.host_count;
}

static bool awaits_promotion(const fk__link *link)
{
    return link->primary && link->primary->is_being_promoted;
}

/* Only a connection that lasted resets the delay, so a server that hangs up is not hammered. */
static void back_off(fk__link *link)
{
    if (since_last_attempt(link) > MAX_BACKOFF)
        link->backoff = MIN_BACKOFF;
    retry_after(link, link->backoff);
    link->backoff = MIN(2 * link->backoff, MAX_BACKOFF);
}

/* For an attempt whose failure is no outage, so that calls go on waiting. */
static void retry_in_silence(fk__link *link, const char *problem, fk_time delay)
{
    set_problem(link, problem);
    link->state = FK__LINK_WAITING;
    link->replies_due = 0;
    link->retry_is_fixed = true;
    retry_after(link, delay);
}

/* Returns whether the failed attempt is followed by another before the client hears of it. */
static bool try_again(fk__link *link, const char *problem)
{
    bool has_more = has_more_hosts(link);

    link->host = (link->host + 1) % link->url.host_count;
    link->failed_hosts = has_more ? link->failed_hosts + 1 : 0;
    if (has_more || awaits_promotion(link))
        retry_in_silence(link, problem, has_more ? 0 : WAITING_POLL);
    return has_more || awaits_promotion(link);
}

static void on_connection_end(fk__link *link, int err, const char *problem)
{
    bool was_up = link->state == FK__LINK_UP;

    if (!was_up && err != -ESHUTDOWN && try_again(link, problem))
        return;
    link->state = FK__LINK_DOWN;
    link->replies_due = 0;
    if (err == -ESHUTDOWN) {
        set_problem(link, problem);
        retry_after(link, FK_NEVER); /* only a new call may keep the loop from ending */
    } else {
        log_outage(link, problem);
        back_off(link);
    }
    if (was_up && link->events->on_lost)
        link->events->on_lost(link->arg);
    else if (!was_up && link->events->on_connect_failed)
        link->events->on_connect_failed(link->arg, err);
}

static void fail(fk_ctx *ctx, int err, const char *problem)
{
    connection *self = fk_state(ctx);

    if (!self->err) {
        self->err = err;
        snprintf(self->problem, sizeof self->problem, "%s", problem);
    }
    fk_abort(ctx);
}

/* Copies an error from Redis, but not the arguments that it echoes: one may be the password. */
static const char *quote_error(fk_bytes error, char problem[FK__PROBLEM_SIZE])
{
    fk_bytes echo = FK_LIT(", with args");
    const char *end = memmem(error.ptr, error.len, echo.ptr, echo.len);
    size_t len = end ? (size_t)(end - error.ptr) : error.len;

    snprintf(problem, FK__PROBLEM_SIZE, "%.*s", (int)MIN(len, FK__PROBLEM_SIZE), error.ptr);
    return problem;
}

static void restart_silence_deadline(fk_ctx *ctx, const fk__link *link)
{
    fk_time timeout = link->options->timeout;

    fk_set_deadline(ctx,
                    timeout < FK_NEVER / SILENT_TIMEOUTS ? timeout * SILENT_TIMEOUTS : FK_NEVER);
}

void fk__link_write(fk__link *link, fk_ctx *ctx, fk_bytes commands, size_t count)
{
    if (link->state != FK__LINK_UP && has_more_hosts(link))
        fk_set_deadline(ctx, HOST_TIMEOUT);
    else if (link->replies_due == 0)
        restart_silence_deadline(ctx, link);
    link->replies_due += count;
    fk_write_bytes(ctx, commands);
}

static handshake_step next_step(handshake_step step, const fk__link *link)
{
    const fk__redis_url *url = &link->url;

    if (step == STEP_START && url->user_may_be_password)
        return STEP_TRY_PASSWORD;
    if (step == STEP_START && (url->user.len || url->password.len))
        return STEP_AUTH;
    if (step < STEP_SELECT && url->database != 0)
        return STEP_SELECT;
    if (step < STEP_PING)
        return STEP_PING;
    if (step < STEP_NAME && *link->client_name)
        return STEP_NAME;
    if (step == STEP_NAME && !*link->client_name)
        return STEP_PING_AGAIN;
    return step < STEP_ROLE && link->primary ? STEP_ROLE : STEP_DONE;
}

static void send_step(fk_ctx *ctx, const connection *self)
{
    const fk__redis_url *url = &self->link->url;
    char digits[sizeof "-2147483648"];
    fk_bytes args[3] = { FK_LIT("AUTH") };
    size_t count = 1;
    fk_buf command = { 0 };

    if (self->step == STEP_PING || self->step == STEP_PING_AGAIN) {
        args[0] = FK_LIT("PING");
    } else if (self->step == STEP_ROLE) {
        args[0] = FK_LIT("HELLO");
    } else if (self->step == STEP_NAME) {
        args[0] = FK_LIT("CLIENT");
        args[count++] = FK_LIT("SETNAME");
        args[count++] = fk_text(self->link->client_name);
    } else if (self->step == STEP_SELECT) {
        snprintf(digits, sizeof digits, "%d", url->database);
        args[0] = FK_LIT("SELECT");
        args[count++] = fk_text(digits);
    } else if (url->user.len) {
        args[count++] = fk_view(url->user.bytes, url->user.len);
    }
    if (self->step == STEP_AUTH)
        args[count++] = fk_view(url->password.bytes, url->password.len);

    fk_resp_put_command(&command, args, count);
    if (command.failed)
        fail(ctx, -ENOMEM, strerror(ENOMEM));
    else
        fk__link_write(self->link, ctx, fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
}

static void advance_handshake(fk_ctx *ctx)
{
    connection *self = fk_state(ctx);
    fk__link *link = self->link;
    if (!link)
        return;

    self->step = next_step(self->step, link);
    if (self->step != STEP_DONE) {
        send_step(ctx, self);
        return;
    }
    if (link->outage_is_logged)
        log_state(link, FK_LOG_INFO, "available again", "");
    link->outage_is_logged = false;
    link->failed_hosts = 0;
    link->state = FK__LINK_UP;
    link->events->on_up(link->arg);
}

static bool has_code(fk_resp_item reply, const char *code)
{
    fk_bytes first_word;

    fk_split(&reply.text, ' ', &first_word);
    return reply.kind == FK_RESP_ERROR && fk_equal(first_word, fk_text(code));
}

/* Some errors refuse PING on a working connection, where other commands may yet succeed. */
static bool passes_step(handshake_step step, fk_resp_item reply)
{
    if (step == STEP_PING_AGAIN)
        return true;
    if (reply.kind == FK_RESP_STATUS)
        return step != STEP_ROLE &&
               fk_equal(reply.text, step == STEP_PING ? FK_LIT("PONG") : FK_LIT("OK"));
    return step == STEP_PING && (has_code(reply, "NOPERM") || has_code(reply, "MISCONF") ||
                                 has_code(reply, "BUSY") || has_code(reply, "MASTERDOWN"));
}

/* on_deadline() repeats the step. */
static void wait_in_silence(fk_ctx *ctx, fk__link *link, const char *problem)
{
    fk_set_deadline(ctx, WAITING_POLL);
    link->state = FK__LINK_WAITING;
    set_problem(link, problem);
}

static void wait_for_server(fk_ctx *ctx, fk__link *link, const char *problem)
{
    wait_in_silence(ctx, link, problem);
    if (!awaits_promotion(link))
        log_outage(link, problem);
}

__attribute__((noinline)) static void on_handshake_reply(fk_ctx *ctx, connection *self,
                                                         fk_bytes bytes)
{
    fk_bytes role = self->step == STEP_ROLE ? fk__reply_field(bytes, "role") : FK_LIT("");
    fk_resp_item reply = fk_resp_next(&bytes);
    bool is_primary = fk_equal(role, FK_LIT("master"));
    char problem[FK__PROBLEM_SIZE];

    if (is_primary && !self->link->events->confirm_primary(self->link->arg)) {
        wait_in_silence(ctx, self->link, "no Sentinel has confirmed the primary yet");
    } else if (is_primary || passes_step(self->step, reply)) {
        advance_handshake(ctx);
    } else if (role.len) {
        wait_for_server(ctx, self->link, "the server that the Sentinels name is a replica");
    } else if (self->step == STEP_NAME) {
        if (!has_code(reply, "BUSY"))
            *self->link->client_name = '\0';
        advance_handshake(ctx);
    } else if (self->step == STEP_TRY_PASSWORD) {
        self->step = STEP_AUTH;
        send_step(ctx, self);
    } else if (has_code(reply, "LOADING")) {
        wait_for_server(ctx, self->link, quote_error(reply.text, problem));
    } else if (has_code(reply, "NOAUTH")) {
        fail(ctx, -ECONNREFUSED, "Redis wants a password, and the URL has none (NOAUTH)");
    } else if (reply.kind == FK_RESP_ERROR) {
        fail(ctx, -ECONNREFUSED, quote_error(reply.text, problem));
    } else {
        fail(ctx, -ECONNREFUSED, "the server does not answer like Redis");
    }
}

static void deliver_reply(fk_ctx *ctx, connection *self, int err, fk_bytes reply)
{
    fk__link *link = self->link;

    /* Redis hangs up after this reply, so a command that was sent next would be lost. */
    if (--link->replies_due == 0 && !err && reply.ptr[0] == '-' &&
        fk_starts_with(reply, FK_LIT("-ERR Protocol error")))
        fail(ctx, -ECONNRESET, "the server refused a command as too large or malformed");
    if (self->step == STEP_DONE)
        link->events->on_reply(link->arg, err, reply);
    else if (err)
        fail(ctx, err, strerror(-err));
    else
        on_handshake_reply(ctx, self, reply);
}

/* Redis sends an unsolicited error only to say why it is closing the connection. */
__attribute__((noinline)) static void fail_on_unsolicited(fk_ctx *ctx, int err, fk_bytes reply)
{
    char problem[FK__PROBLEM_SIZE] = "the server sent a reply that nobody asked for";

    if (!err && reply.ptr[0] == '-')
        quote_error(fk_resp_next(&reply).text, problem);
    fail(ctx, -EPROTO, problem);
}

static bool is_message(fk_bytes reply)
{
    if (fk_resp_next(&reply).kind != FK_RESP_ARRAY)
        return false;

    fk_bytes kind = fk_resp_next(&reply).text;
    return fk_equal(kind, FK_LIT("message")) || fk_equal(kind, FK_LIT("pmessage"));
}

/* Takes one reply or message from `*in`. `*due` is how many replies those bytes can still hold. */
static void read_next(fk_ctx *ctx, connection *self, fk_bytes *in, size_t *due)
{
    const fk_redis_options *options = self->link->options;
    bool subscribes = options->on_message && self->step == STEP_DONE;
    fk_bytes reply;
    int err = fk__framer_next(&self->framer, in, &reply);

    if (err == -EAGAIN && (subscribes || *due > 0))
        return;
    if (subscribes && err == 0 && is_message(reply)) {
        options->on_message(options->arg, reply);
    } else if (subscribes && err == -ENOMEM) {
        /* What was skipped may be a message or a reply, so later replies cannot be matched. */
        fail(ctx, err, "a message does not fit in memory");
    } else if (*due == 0) {
        fail_on_unsolicited(ctx, err, reply);
    } else if (err == -EPROTO) {
        fail(ctx, err, "the server does not speak Redis's protocol, RESP2");
    } else {
        --*due;
        deliver_reply(ctx, self, err, reply);
    }
    fk__framer_release(&self->framer);
}

static void report_progress(fk_ctx *ctx, connection *self, size_t read_size)
{
    if (!self->framer.discarding && fk_buf_len(&self->framer.partial) <= read_size)
        self->partial_since = fk_loop_now(fk_loop_of(ctx));
    if (read_size >= MIN_PROGRESS && self->link && !self->err && self->step == STEP_DONE &&
        self->link->events->on_progress)
        self->link->events->on_progress(self->link->arg, self->partial_since);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    connection *self = fk_state(ctx);
    fk_bytes in = *FK_AS(fk_bytes, msg);
    if (!self->link)
        return;

    /* Counted first, since these bytes cannot answer a command that a callback is yet to send. */
    size_t due = self->link->replies_due;
    if (self->step == STEP_DONE)
        restart_silence_deadline(ctx, self->link);

    while (in.len > 0 && self->link && !self->err)
        read_next(ctx, self, &in, &due);
    if (self->framer.partial.end || self->framer.discarding)
        report_progress(ctx, self, FK_AS(fk_bytes, msg)->len);
}

static void on_deadline(fk_ctx *ctx)
{
    const connection *self = fk_state(ctx);

    if (self->link && self->link->replies_due > 0)
        fail(ctx, -ETIMEDOUT, "the server does not answer");
    else if (self->link && self->step != STEP_DONE)
        send_step(ctx, self);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    const connection *self = fk_state(ctx);

    if (writable && self->link && self->step == STEP_DONE && self->link->events->on_writable)
        self->link->events->on_writable(self->link->arg);
}

static void on_input_end(fk_ctx *ctx)
{
    fail(ctx, -ECONNRESET, "the server closed the connection");
}

static void on_error(fk_ctx *ctx, int err)
{
    char problem[FK__PROBLEM_SIZE];

    if (fk_tls_problem(ctx)) {
        snprintf(problem, sizeof problem, "TLS failed: %s", fk_tls_problem(ctx));
        fail(ctx, err, problem);
    } else {
        fail(ctx, err, err == -ENXIO ? "the host name is not known" : strerror(-err));
    }
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    connection *self = fk_state(ctx);

    self->link = (fk__link *)cfg;
    return 0;
}

/* Some proxies hang up on a command that they do not know. */
static bool was_lost_for_its_name(const connection *self)
{
    return (self->step == STEP_NAME || self->step == STEP_PING_AGAIN) &&
           !awaits_promotion(self->link);
}

static void on_removed(fk_ctx *ctx)
{
    connection *self = fk_state(ctx);

    fk__framer_release(&self->framer);
    if (!self->link)
        return;
    if (!self->err) { /* only a loop that shuts down closes it without a reason */
        on_connection_end(self->link, -ESHUTDOWN, strerror(ESHUTDOWN));
    } else if (was_lost_for_its_name(self)) {
        *self->link->client_name = '\0';
        retry_in_silence(self->link, self->problem, 0);
    } else {
        on_connection_end(self->link, self->err, self->problem);
    }
}

static const fk_handler handler = {
    .name = "redis",
    .state_size = sizeof(connection),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_active = advance_handshake,
    .on_read = on_read,
    .on_input_end = on_input_end,
    .on_writability = on_writability,
    .on_error = on_error,
    .on_deadline = on_deadline,
};

static int connect_to_address(fk__link *link)
{
    /* No caller can make the socket fail: commands wait in the client, and silence times out. */
    fk_socket_options options = {
        .high_water = HIGH_WATER,
        .max_queued = SIZE_MAX,
        .write_timeout = FK_NEVER,
        .connect_timeout =
            has_more_hosts(link) ? HOST_TIMEOUT : MAX(link->options->timeout, MIN_CONNECT_TIMEOUT),
    };
    char host[FK__ADDRESS_SIZE];
    fk_tls_aliased_peer server = { .peer = { link->options->tls, link->tls_name } };

    if (link->url.tls && !*link->tls_name) {
        fk__redis_host_of(host, link->address);
        server.peer.host = host;
        server.alias = *link->url.tls_alias ? link->url.tls_alias : NULL;
    }
    const fk_stage *with_tls =
        FK_PIPELINE(fk_tls_aliased_client(&server), { .handler = &handler, .cfg = link });
    return fk_connect(link->loop, link->address, link->url.tls ? with_tls : with_tls + 1, &options,
                      &link->connection);
}

static void start_connecting(void *arg)
{
    fk__link *link = arg;
    const fk__primary *primary = link->primary;

    link->attempts++;
    link->attempted_at = fk_loop_now(link->loop);
    link->retry_is_fixed = false;
    link->state = FK__LINK_DOWN;
    strlcpy(link->address,
            primary ? primary->address : fk__redis_url_address(&link->url, link->host),
            sizeof link->address);
    if (!primary || *primary->address) {
        int err = connect_to_address(link);
        if (err)
            on_connection_end(link, err, strerror(-err));
    } else if (*primary->problem) {
        on_connection_end(link, -EHOSTUNREACH, primary->problem);
    } else {
        link->state = FK__LINK_WAITING;
        set_problem(link, "no Sentinel has named the primary yet");
    }
}

/* Ends the connection, if there is one, without an event. */
static void detach_connection(fk__link *link)
{
    fk_ctx *ctx = fk_ref_get(link->connection);

    link->connection = (fk_ref){ 0 };
    link->replies_due = 0;
    if (ctx) {
        ((connection *)fk_state(ctx))->link = NULL;
        fk_abort(ctx);
    }
}

void fk__link_open(fk__link *link)
{
    const fk_redis_options *options = link->options;

    if (options->skip_select)
        link->url.database = 0;
    strlcpy(link->tls_name, options->tls_name ? options->tls_name : "", sizeof link->tls_name);
    strlcpy(link->client_name, options->client_name ? options->client_name : "",
            sizeof link->client_name);
    link->retry = (fk_timer){ .run = start_connecting, .arg = link };
    link->backoff = MIN_BACKOFF;
    set_problem(link, "no connection has been made yet");
    start_connecting(link);
}

void fk__link_close(fk__link *link)
{
    detach_connection(link);
    fk_timer_cancel(link->loop, &link->retry);
}

void fk__link_restart(fk__link *link)
{
    fk__link_close(link);
    link->backoff = MIN_BACKOFF;
    start_connecting(link);
}

fk_time fk__link_reconnect_delay(const fk__link *link)
{
    if (since_last_attempt(link) > MAX_BACKOFF)
        return MIN_BACKOFF;
    return MIN(MAX(2 * link->reconnect_delay, MIN_BACKOFF), MAX_RECONNECT_DELAY);
}

void fk__link_reconnect(fk__link *link)
{
    detach_connection(link);
    link->state = FK__LINK_DOWN;
    link->reconnect_delay = fk__link_reconnect_delay(link);
    link->retry_is_fixed = true;
    retry_after(link, link->reconnect_delay);
    if (link->events->on_lost)
        link->events->on_lost(link->arg);
}

void fk__link_retry_soon(fk__link *link)
{
    if (link->retry_is_fixed || !fk_timer_is_pending(&link->retry))
        return;
    link->retry_is_fixed = true;
    retry_after(link, MIN_BACKOFF);
}

fk_ctx *fk__link_writable_connection(const fk__link *link)
{
    fk_ctx *ctx = link->state == FK__LINK_UP ? fk_ref_get(link->connection) : NULL;

    return ctx && fk_is_open(ctx) && fk_is_writable(ctx) ? ctx : NULL;
}

size_t fk__link_check_output(const fk__link *link, size_t before)
{
    fk_ctx *ctx = fk_ref_get(link->connection);
    size_t queued = ctx ? fk_queued_output(ctx) : 0;

    if (ctx && queued < before)
        restart_silence_deadline(ctx, link);
    return queued;
}

fk_bytes fk__reply_field(fk_bytes reply, const char *name)
{
    if (fk_resp_next(&reply).kind != FK_RESP_ARRAY)
        return FK_LIT("");
    while (reply.len && !fk_equal(fk_resp_next(&reply).text, fk_text(name)))
        fk_resp_next_value(&reply);
    return fk_resp_next(&reply).text;
}
