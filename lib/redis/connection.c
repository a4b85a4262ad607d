/* The handler on a Redis channel. It hands on only replies that are whole, valid and owed. */
#include "lib/redis/connection.h"

#include "lib/redis/cutter.h"

#include <fyke/resp.h>
#include <fyke/socket.h>

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#define LOADING_POLL FK_MS(50)
#define MIN_CONNECT_TIMEOUT FK_SECONDS(2)

enum {
    SILENT_TIMEOUTS = 3,     /* so many in a row without a byte, and the server is given up */
    MIN_PROGRESS = 512,      /* in one read; less than a packet, but a trickle earns no more time */
    HIGH_WATER = 256 * 1024, /* above an ordinary turn's commands, which thus go out in one send */
};

typedef struct {
    const fk__connection_owner *owner; /* NULL once abandoned */
    fk__handshake_step step;
    size_t owed;
    fk__cutter cutter;
    fk_time partial_since; /* when the reply that the cutter is in the middle of began */
    int err;               /* why it ends: the first cause stands */
    char problem[FK__PROBLEM_SIZE];
} connection;

static void blame(connection *self, int err, const char *problem)
{
    if (self->err)
        return;
    self->err = err;
    snprintf(self->problem, sizeof self->problem, "%s", problem);
}

static void drop(fk_ctx *ctx, int err, const char *problem)
{
    blame(fk_state(ctx), err, problem);
    fk_abort(ctx);
}

static void expect_input(fk_ctx *ctx, const connection *self)
{
    fk_time timeout = self->owner->timeout;
    fk_set_deadline(ctx,
                    timeout < FK_NEVER / SILENT_TIMEOUTS ? timeout * SILENT_TIMEOUTS : FK_NEVER);
}

void fk__connection_write(fk_ctx *ctx, fk_bytes commands, size_t count)
{
    connection *self = fk_state(ctx);

    if (self->owed == 0)
        expect_input(ctx, self);
    self->owed += count;
    fk_write_bytes(ctx, commands);
}

static void ask(fk_ctx *ctx, const connection *self)
{
    fk_buf command = { 0 };

    fk__handshake_ask(self->step, &self->owner->url, &command);
    if (command.failed)
        drop(ctx, -ENOMEM, strerror(ENOMEM));
    else
        fk__connection_write(ctx, fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
}

static void advance_handshake(fk_ctx *ctx)
{
    connection *self = fk_state(ctx);
    if (!self->owner)
        return;

    self->step = fk__handshake_next(self->step, &self->owner->url);
    if (self->step == FK__HANDSHAKE_DONE)
        self->owner->on_writable(self->owner->arg);
    else
        ask(ctx, self);
}

static void judge_handshake(fk_ctx *ctx, connection *self, fk_bytes reply)
{
    char problem[FK__PROBLEM_SIZE];
    int err = fk__handshake_judge(self->step, reply, problem);

    if (err && self->step == FK__HANDSHAKE_TRY_PASSWORD) {
        self->step = FK__HANDSHAKE_AUTH;
        ask(ctx, self);
    } else if (err == -EAGAIN) {
        fk_set_deadline(ctx, LOADING_POLL);
        self->owner->on_loading(self->owner->arg, problem);
    } else if (err) {
        drop(ctx, err, problem);
    } else {
        advance_handshake(ctx);
    }
}

/* Redis hangs up after this reply, so a command that was sent next would be lost. */
static bool is_last_word(fk_bytes reply)
{
    return fk_starts_with(reply, FK_LIT("-ERR Protocol error"));
}

static void take_reply(fk_ctx *ctx, connection *self, int err, fk_bytes reply)
{
    if (--self->owed == 0 && !err && is_last_word(reply))
        drop(ctx, -ECONNRESET, "the server refused a command as too large or malformed");
    if (self->step == FK__HANDSHAKE_DONE)
        self->owner->on_reply(self->owner->arg, err, reply);
    else if (err)
        drop(ctx, err, strerror(-err));
    else
        judge_handshake(ctx, self, reply);
}

/* Redis speaks out of turn only to say why it is about to close. */
static void drop_for_unsolicited(fk_ctx *ctx, int err, fk_bytes reply)
{
    char problem[FK__PROBLEM_SIZE] = "the server sent a reply that nobody asked for";

    if (!err && reply.ptr[0] == '-')
        fk__quote_error(fk_resp_next(&reply).text, problem);
    drop(ctx, -EPROTO, problem);
}

static bool is_message(fk_bytes reply)
{
    if (fk_resp_next(&reply).kind != FK_RESP_ARRAY)
        return false;

    fk_bytes kind = fk_resp_next(&reply).text;
    return fk_equal(kind, FK_LIT("message")) || fk_equal(kind, FK_LIT("pmessage"));
}

/* `*due` is how many replies these bytes can still hold. */
static void take_next(fk_ctx *ctx, connection *self, fk_bytes *in, size_t *due)
{
    bool subscribes = self->owner->on_message && self->step == FK__HANDSHAKE_DONE;
    fk_bytes reply;
    int err = fk__cut(&self->cutter, in, &reply);

    if (err == -EAGAIN && (subscribes || *due > 0))
        return;
    if (subscribes && err == 0 && is_message(reply)) {
        self->owner->on_message(self->owner->arg, reply);
    } else if (subscribes && err == -ENOMEM) {
        drop(ctx, err, "a message does not fit in memory"); /* or was it a reply? */
    } else if (*due == 0) {
        drop_for_unsolicited(ctx, err, reply);
    } else if (err == -EPROTO) {
        drop(ctx, err, "the server does not speak Redis's protocol, RESP2");
    } else {
        --*due;
        take_reply(ctx, self, err, reply);
    }
    fk__cutter_release(&self->cutter);
}

static bool is_within_reply(const connection *self)
{
    return self->cutter.gathered.end || self->cutter.discarding;
}

static void report_progress(fk_ctx *ctx, connection *self, size_t read_size)
{
    if (!self->cutter.discarding && fk_buf_len(&self->cutter.gathered) <= read_size)
        self->partial_since = fk_loop_now(fk_loop_of(ctx));
    if (read_size >= MIN_PROGRESS && self->owner && !self->err && self->step == FK__HANDSHAKE_DONE)
        self->owner->on_progress(self->owner->arg, self->partial_since);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    connection *self = fk_state(ctx);
    fk_bytes in = *FK_AS(fk_bytes, msg);

    /* Counted now, since these bytes cannot answer what a callback is yet to send. */
    size_t due = self->owed;
    if (self->owner && self->step == FK__HANDSHAKE_DONE)
        expect_input(ctx, self);

    while (in.len > 0 && self->owner && !self->err)
        take_next(ctx, self, &in, &due);
    if (is_within_reply(self))
        report_progress(ctx, self, FK_AS(fk_bytes, msg)->len);
}

static void on_deadline(fk_ctx *ctx)
{
    const connection *self = fk_state(ctx);

    if (self->owed > 0)
        drop(ctx, -ETIMEDOUT, "the server does not answer");
    else if (self->owner && self->step != FK__HANDSHAKE_DONE)
        ask(ctx, self);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    const connection *self = fk_state(ctx);

    if (writable && self->owner && self->step == FK__HANDSHAKE_DONE)
        self->owner->on_writable(self->owner->arg);
}

static void on_input_end(fk_ctx *ctx)
{
    drop(ctx, -ECONNRESET, "the server closed the connection");
}

static void on_error(fk_ctx *ctx, int err)
{
    char problem[FK__PROBLEM_SIZE];

    if (fk_tls_problem(ctx)) {
        snprintf(problem, sizeof problem, "TLS failed: %s", fk_tls_problem(ctx));
        drop(ctx, err, problem);
        return;
    }
    drop(ctx, err, err == -ENXIO ? "the host name is not known" : strerror(-err));
}

static int on_added(fk_ctx *ctx, const void *owner)
{
    connection *self = fk_state(ctx);
    self->owner = owner;
    return 0;
}

static void on_removed(fk_ctx *ctx)
{
    connection *self = fk_state(ctx);

    fk__cutter_release(&self->cutter);
    blame(self, -ESHUTDOWN, strerror(ESHUTDOWN)); /* only the loop closes it without a cause */
    if (self->owner)
        self->owner->on_end(self->owner->arg, self->err, self->problem);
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

int fk__connection_open(fk_ref *out, fk_loop *loop, const fk__connection_owner *owner)
{
    /* No caller can make the socket fail: commands wait elsewhere, and silence has a deadline. */
    fk_socket_options options = {
        .high_water = HIGH_WATER,
        .max_queued = SIZE_MAX,
        .write_timeout = FK_NEVER,
        .connect_timeout = MAX(owner->timeout, MIN_CONNECT_TIMEOUT),
    };
    const fk_stage *secure =
        FK_PIPELINE(fk_tls_client(&owner->peer), { .handler = &handler, .cfg = owner });
    const fk_stage *pipeline = owner->peer.tls ? secure : secure + 1;
    return fk_connect(loop, owner->url.address, pipeline, &options, out);
}

void fk__connection_abandon(fk_ref ref)
{
    fk_ctx *ctx = fk_ref_get(ref);
    if (!ctx)
        return;

    connection *self = fk_state(ctx);
    self->owner = NULL;
    drop(ctx, -ECANCELED, "");
}

fk_ctx *fk__connection_if_writable(fk_ref ref)
{
    fk_ctx *ctx = fk_ref_get(ref);
    if (!ctx)
        return NULL;

    const connection *self = fk_state(ctx);
    bool usable = self->step == FK__HANDSHAKE_DONE && fk_is_open(ctx) && fk_is_writable(ctx);
    return usable ? ctx : NULL;
}

size_t fk__connection_check_output(fk_ref ref, size_t before)
{
    fk_ctx *ctx = fk_ref_get(ref);
    size_t queued = ctx ? fk_queued_output(ctx) : 0;

    if (ctx && queued < before)
        expect_input(ctx, fk_state(ctx));
    return queued;
}
