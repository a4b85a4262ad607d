/*
 * Gets calls to their shards and replies back, at most once and in order.
 *
 * A caller keeps each call until it is answered. It sends the call to the owner that the table
 * names, together with that ownership. The receiver runs it only if it is serving the shard under
 * the same ownership, and otherwise answers MOVED. No ownership comes back, so once one call is
 * refused, all the later ones that were sent with it are too. The caller sends nothing under a new
 * ownership until those are back, and then starts again with the oldest. Nobody forwards a call.
 *
 * Before it runs a call, the receiver notes in its header how far it has come. If it dies, its
 * callers know from that which calls may have run, and send the others to the next owner.
 *
 * A call carries its deadline, after which it is not run. So one that has timed out cannot run
 * behind a later call that its channel makes from another worker.
 */
#include "lib/shard/state.h"

#include <fyke/log.h>

#include <stdlib.h>

/* The most that is in flight to one worker. The rest waits here, where it can time out. */
enum { WINDOW_CALLS = 1024, WINDOW_BYTES = 1 << 20 };

/* The calls that wait may take 1 / WAITING_SHARE of the budget, divided among the shards. */
enum { WAITING_SHARE = 4, MIN_WAITING_BYTES = 16 << 10 };

/* Of the calls that have waited for a local shard, a turn runs this many. */
enum { CALLS_PER_TURN = 1024 };

typedef enum {
    CALL_WAITING,
    CALL_SENT,
    CALL_ABANDONED, /* it was sent and has timed out, so it only waits to be freed by its answer */
} call_state;

struct fk__call {
    TAILQ_ENTRY(fk__call) in_shard, by_age;
    STAILQ_ENTRY(fk__call) in_flight;
    fk_shard *shard;
    call_state state;
    fk__mail_kind kind;
    fk_time deadline; /* FK_NEVER for a TAKE, whose answer must not be missed */
    size_t size;
    fk__on_answer on_answer;
    void *arg;
    fk_payload request;
    alignas(8) char room[]; /* for the request's short parts */
};

static void answer(fk__shards *shards, fk__on_answer on_answer, void *arg, const fk_reply *reply)
{
    bool outer = shards->in_callback;

    shards->in_callback = true;
    if (on_answer)
        on_answer(arg, reply);
    shards->in_callback = outer;
}

static void set_unsent(fk_shard *shard, struct fk__call *call)
{
    shard->unsent = call;
    if (call && !shard->is_waiting) {
        TAILQ_INSERT_TAIL(&shard->shards->waiting, shard, link);
        shard->is_waiting = true;
    }
}

/* For a call that is in flight no more. The last of them lets those that were refused go again. */
static void land(struct fk__call *call)
{
    fk_shard *shard = call->shard;

    call->state = CALL_WAITING;
    if (--shard->in_flight == 0)
        set_unsent(shard, TAILQ_FIRST(&shard->calls));
}

/* Takes a call that is not in flight off the lists, and answers it. */
static void complete(struct fk__call *call, const fk_reply *reply)
{
    fk_shard *shard = call->shard;

    if (shard->unsent == call)
        shard->unsent = TAILQ_NEXT(call, in_shard);
    TAILQ_REMOVE(&shard->calls, call, in_shard);
    if (call->kind == FK__MAIL_CALL) {
        TAILQ_REMOVE(&shard->shards->by_age, call, by_age);
        if (reply->result == FK_CALL_TIMED_OUT || reply->result == FK_CALL_LOST)
            fk_counter_add(&fk__shard_metrics[FK__FAILED_CALLS], 1);
    }
    shard->bytes -= call->size;
    fk_drop(&call->request.head);
    fk_drop(&call->request.body);
    answer(shard->shards, call->on_answer, call->arg, reply);
}

static void fail(struct fk__call *call, int err)
{
    complete(call, &(fk_reply){ err, call->shard->number, 0, FK_LIT(""), FK_LIT("") });
}

/* Sending. */

static bool has_room(const fk__shard_peer *peer)
{
    return peer->sent_count - peer->answered_count < WINDOW_CALLS &&
           peer->sent_bytes < WINDOW_BYTES;
}

/* Returns false if the shard's first unsent call has to wait. */
static bool send_next(fk_shard *shard)
{
    struct fk__call *call = shard->unsent;
    fk__ownership ownership = fk__ownership_of(shard);
    if (fk__is_moving(ownership) || (shard->in_flight > 0 && ownership != shard->sent_under))
        return false;

    fk__shard_peer *peer = fk__shard_peer_of(shard->shards, fk__number_in(ownership));
    if (!peer || !has_room(peer))
        return false;

    fk__mail mail = { (uint16_t)call->kind, (uint16_t)shard->number, 0, ownership, call->deadline };
    if (fk__mailbox_write(&peer->mailbox, mail, call->request) < 0) {
        fk__shards_poll_soon(shard->shards);
        return false;
    }
    STAILQ_INSERT_TAIL(&peer->sent, call, in_flight);
    peer->sent_count++;
    peer->sent_bytes += call->size;
    call->state = CALL_SENT;
    shard->sent_under = ownership;
    shard->in_flight++;
    shard->unsent = TAILQ_NEXT(call, in_shard);
    return true;
}

/* A TAKE finds the shard here if it lost its owner meanwhile. */
static void run_next(fk_shard *shard)
{
    struct fk__call *call = shard->unsent;
    fk__reply_buffer buffer;

    if (call->kind == FK__MAIL_TAKE) {
        fail(call, -EAGAIN);
    } else {
        fk_counter_add(&fk__shard_metrics[FK__LOCAL_CALLS], 1);
        fk__shard_run(shard, call->request, &buffer);
        complete(call, &buffer.reply);
        fk__reply_drop(&buffer.reply);
    }
    fk_free(call);
}

void fk__calls_dispatch(fk__shards *shards)
{
    size_t allowed = CALLS_PER_TURN;

    for (fk_shard *shard = TAILQ_FIRST(&shards->waiting), *next; shard; shard = next) {
        bool is_local = shard->phase == FK__SHARD_SERVING && shard->in_flight == 0;
        for (; is_local && shard->unsent && allowed > 0; allowed--)
            run_next(shard);
        while (!is_local && shard->unsent && send_next(shard))
            continue;

        next = TAILQ_NEXT(shard, link);
        if (shard->unsent && !is_local)
            continue;
        TAILQ_REMOVE(&shards->waiting, shard, link);
        shard->is_waiting = false;
        set_unsent(shard, shard->unsent);
        if (allowed == 0)
            break;
    }
    /* A callback may have called a shard that this walk had passed. */
    if (allowed < CALLS_PER_TURN && !TAILQ_EMPTY(&shards->waiting))
        fk_task_queue(shards->loop, &shards->next_turn);
}

static size_t room_for(fk_bytes part)
{
    return part.len <= FK__MAX_COPIED_PART ? roundup(part.len, sizeof(uint64_t)) : 0;
}

static int keep_part(fk_bytes *out, fk_bytes part, char *room)
{
    if (part.len > FK__MAX_COPIED_PART)
        return fk_keep(out, part);
    *out = fk_view(part.len ? memcpy(room, part.ptr, part.len) : room, part.len);
    return 0;
}

static struct fk__call *new_call(fk_payload request)
{
    struct fk__call *call =
        fk_alloc(sizeof *call + room_for(request.head) + room_for(request.body));
    if (!call)
        return NULL;

    *call = (struct fk__call){ .size = sizeof *call + request.head.len + request.body.len };
    if (keep_part(&call->request.head, request.head, call->room) == 0 &&
        keep_part(&call->request.body, request.body, call->room + room_for(request.head)) == 0)
        return call;
    fk_drop(&call->request.head);
    fk_free(call);
    return NULL;
}

static int queue_call(fk_shard *shard, fk__mail_kind kind, fk_payload request,
                      fk__on_answer on_answer, void *arg)
{
    fk__shards *shards = shard->shards;
    struct fk__call *call = new_call(request);
    if (!call)
        return -ENOMEM;

    call->shard = shard;
    call->kind = kind;
    call->on_answer = on_answer;
    call->arg = arg;
    call->deadline = FK_NEVER;
    if (kind == FK__MAIL_CALL) {
        call->deadline = fk_time_after(fk_loop_now(shards->loop), shards->call_timeout);
        TAILQ_INSERT_TAIL(&shards->by_age, call, by_age);
        fk__timer_run_by(shards->loop, &shards->expiry, call->deadline);
    }
    TAILQ_INSERT_TAIL(&shard->calls, call, in_shard);
    shard->bytes += call->size;
    if (!shard->unsent)
        set_unsent(shard, call);
    fk__shards_schedule(shards);
    return 0;
}

int fk__call(fk_shard *shard, fk__mail_kind kind, fk_payload request, fk__on_answer on_answer,
             void *arg)
{
    if (!fk__shard_is_ready(shard))
        return queue_call(shard, kind, request, on_answer, arg);

    fk__reply_buffer buffer;
    fk_counter_add(&fk__shard_metrics[FK__LOCAL_CALLS], 1);
    fk__shard_run(shard, request, &buffer);
    answer(shard->shards, on_answer, arg, &buffer.reply);
    fk__reply_drop(&buffer.reply);
    return 0;
}

bool fk__shard_is_behind(const fk_shard *shard)
{
    const fk__shards *shards = shard->shards;

    return shard->bytes >= MIN_WAITING_BYTES &&
           shard->bytes * shards->count * WAITING_SHARE >=
               FK__LOAD(shards->sharing->peers.own->header.current_budget);
}

/* Answering other workers. */

static void end_offer(fk__shards *shards)
{
    fk_shard *shard = shards->offer.shard;

    shards->offer.shard = NULL;
    fk__shard_thaw(shard);
}

void fk__offer_check(fk__shards *shards)
{
    const fk_shard *shard = shards->offer.shard;
    if (!shard)
        return;

    if (fk__ownership_of(shard) != shard->ownership ||
        !fk__shard_peer_of(shards, shards->offer.taker) ||
        fk_loop_now(shards->loop) >= shards->offer.deadline)
        end_offer(shards);
    else
        fk__shards_poll_soon(shards);
}

static int send_answer(fk__shard_peer *peer, fk__mail_kind kind, int result, fk_payload payload)
{
    return fk__mailbox_write(&peer->mailbox, (fk__mail){ .kind = (uint16_t)kind, .result = result },
                             payload);
}

/* It cannot fail, since room was reserved before the call was read. */
static void send_result(fk__shard_peer *peer, fk__mail_kind kind, int result)
{
    send_answer(peer, kind, result, (fk_payload){ 0 });
}

/* One offer at a time bounds the memory and the pause that saving takes. */
static int offer(fk_shard *shard, fk__shard_peer *taker, fk_bytes request)
{
    fk__shards *shards = shard->shards;
    fk__shard_versions versions = { 0 };
    fk_buf state = { 0 };

    fk__offer_check(shards);
    if (shards->offer.shard || fk__topics_prepare_shard_move(shards->sharing) < 0)
        return -EAGAIN;
    memcpy(&versions, request.ptr, MIN(request.len, sizeof versions));

    int err = fk__shard_save(shard, versions, &state);
    if (!err &&
        send_answer(taker, FK__MAIL_OFFER, 0, (fk_payload){ .body = fk_buf_bytes(&state) }) < 0) {
        fk__shard_thaw(shard);
        err = -EAGAIN;
    }
    fk_buf_clear(&state);
    if (err)
        return err;

    shards->offer.shard = shard;
    shards->offer.taker = taker->mailbox.peer->number;
    shards->offer.deadline =
        fk_time_after(fk_clock_now(), MAX(shards->call_timeout, FK__MOVE_TIMEOUT));
    fk__shards_poll_soon(shards);
    return 0;
}

static void run_for_peer(fk_shard *shard, fk__shard_peer *peer, fk_payload request)
{
    fk__reply_buffer buffer;
    fk_reply *reply = &buffer.reply;

    FK__STORE(peer->mailbox.out->calls_begun, peer->received_count);
    atomic_signal_fence(memory_order_seq_cst); /* a kill is a signal */
    fk_counter_add(&fk__shard_metrics[FK__REMOTE_CALLS], 1);
    fk__shard_run(shard, request, &buffer);
    if (send_answer(peer, FK__MAIL_REPLY, reply->result, (fk_payload){ reply->head, reply->body }) <
        0)
        send_result(peer, FK__MAIL_REPLY, FK_CALL_LOST);
    fk__reply_drop(reply);
}

/*
 * A shard that is this worker's again is served first, or MOVED could refuse an ownership under
 * which later calls run.
 */
static void serve(fk__shards *shards, fk__shard_peer *peer, fk__mail mail, fk_payload request,
                  fk_time now)
{
    fk_shard *shard = &shards->all[mail.shard < shards->count ? mail.shard : 0];
    int err = 0;

    peer->received_count++;
    if (shard == shards->offer.shard)
        fk__offer_check(shards);
    if (shard->phase == FK__SHARD_MOVED)
        fk__shard_take_back(shard);
    if (shard->phase != FK__SHARD_SERVING || shard->ownership != mail.ownership)
        send_result(peer, FK__MAIL_MOVED, 0);
    else if (now >= mail.deadline)
        err = FK_CALL_TIMED_OUT;
    else if (mail.kind == FK__MAIL_TAKE)
        err = offer(shard, peer, request.head);
    else
        run_for_peer(shard, peer, request);
    if (err)
        send_result(peer, FK__MAIL_REPLY, err);
}

/* Receiving. */

/* The oldest call that the peer has not answered, or NULL if that one was abandoned. */
static struct fk__call *take_sent(fk__shard_peer *peer)
{
    struct fk__call *call = STAILQ_FIRST(&peer->sent);
    if (!call)
        return NULL;

    STAILQ_REMOVE_HEAD(&peer->sent, in_flight);
    peer->answered_count++;
    peer->sent_bytes -= call->size;
    if (call->state == CALL_ABANDONED) {
        fk_free(call);
        return NULL;
    }
    land(call);
    return call;
}

static void take_answer(fk__shard_peer *peer, fk__mail mail, fk_payload payload)
{
    struct fk__call *call = take_sent(peer);
    if (!call || mail.kind == FK__MAIL_MOVED)
        return;

    complete(call, &(fk_reply){ mail.result, call->shard->number, 0, payload.head, payload.body });
    fk_free(call);
}

/* The calls of a worker that has ended are not run: nobody can know whether they were made. */
static void read_mailbox(fk__shards *shards, fk__shard_peer *peer, bool has_ended)
{
    uint64_t end = fk__mailbox_head(&peer->mailbox);
    if (peer->mailbox.read == end)
        return;

    fk_time now = fk_clock_now();
    fk__mail mail;
    fk_payload payload;
    while (has_ended || fk__mailbox_reserve(&peer->mailbox) == 0) {
        if (!fk__mailbox_read(&peer->mailbox, end, &mail, &payload))
            return;
        if (mail.kind >= FK__MAIL_REPLY)
            take_answer(peer, mail, payload);
        else if (!has_ended)
            serve(shards, peer, mail, payload, now);
        fk_drop(&payload.head);
        fk_drop(&payload.body);
    }
    shards->is_short = true;
    fk__shards_poll_soon(shards);
}

/* The first `begun` calls that were ever sent to the peer may have run. The others go again. */
static void close_peer(fk__shard_peer *peer, uint64_t begun)
{
    while (!STAILQ_EMPTY(&peer->sent)) {
        struct fk__call *call = take_sent(peer);
        if (call && peer->answered_count <= begun) {
            fail(call, FK_CALL_LOST);
            fk_free(call);
        }
    }
    LIST_REMOVE(peer, link);
    fk__mailbox_close(&peer->mailbox);
    free(peer);
}

void fk__calls_receive(fk__shards *shards)
{
    fk__shard_peer *peer, *next;

    shards->is_short = false;
    LIST_FOREACH_SAFE (peer, &shards->peers, link, next) {
        bool has_ended = fk__mailbox_has_ended(&peer->mailbox);
        read_mailbox(shards, peer, has_ended);
        if (has_ended)
            close_peer(peer, fk__mailbox_calls_begun(&peer->mailbox));
    }
}

void fk__calls_expire(fk__shards *shards, fk_time now)
{
    struct fk__call *call;

    while ((call = TAILQ_FIRST(&shards->by_age)) && call->deadline <= now) {
        if (call->state == CALL_SENT) {
            land(call);
            call->state = CALL_ABANDONED;
            fail(call, FK_CALL_LOST);
        } else {
            fail(call, FK_CALL_TIMED_OUT);
            fk_free(call);
        }
    }
    if (call)
        fk__timer_run_by(shards->loop, &shards->expiry, call->deadline);
}

void fk__calls_stop(fk__shards *shards)
{
    fk__shard_peer *peer, *next;

    if (shards->offer.shard)
        end_offer(shards);
    LIST_FOREACH_SAFE (peer, &shards->peers, link, next)
        close_peer(peer, UINT64_MAX);
    for (unsigned i = 0; i < shards->count; i++) {
        for (struct fk__call *call; (call = TAILQ_FIRST(&shards->all[i].calls));) {
            fail(call, FK_CALL_TIMED_OUT);
            fk_free(call);
        }
    }
}

/* Calls without a channel. */

int fk__shard_find(fk_loop *loop, unsigned number, fk_shard **out)
{
    fk__shards *shards = fk__shards_of(loop);
    if (!shards)
        return -ENOENT;
    if (number >= shards->count)
        return -EINVAL;
    *out = &shards->all[number];
    return shards->is_stopped ? -ESHUTDOWN : 0;
}

int fk_loop_call(fk_loop *loop, unsigned shard, fk_payload request,
                 void (*on_reply)(void *arg, const fk_reply *reply), void *arg)
{
    fk_shard *callee;
    int err = fk__shard_find(loop, shard, &callee);
    if (err)
        return err;
    return fk__shard_is_behind(callee) ? -EAGAIN
                                       : fk__call(callee, FK__MAIL_CALL, request, on_reply, arg);
}

struct promised_call {
    fk_promise *promise;
    fk_buf *reply;
};

static void keep_promise(void *arg, const fk_reply *reply)
{
    struct promised_call *call = arg;

    if (call->reply) {
        fk_buf_put(call->reply, reply->head);
        fk_buf_put(call->reply, reply->body);
    }
    fk_promise_complete(call->promise,
                        call->reply && call->reply->failed ? FK_CALL_LOST : reply->result);
    fk_promise_free(call->promise);
    fk_free(call);
}

fk_future *fk_future_call(fk_loop *loop, unsigned shard, fk_payload request, fk_buf *reply)
{
    struct promised_call *call = fk_alloc(sizeof *call);
    fk_promise *promise = call ? fk_promise_new(loop) : NULL;
    if (!promise) {
        fk_free(call);
        return NULL;
    }

    fk_future *future = fk_promise_future(promise);
    *call = (struct promised_call){ promise, reply };
    int err = fk_loop_call(loop, shard, request, keep_promise, call);
    if (err)
        keep_promise(call, &(fk_reply){ .result = err });
    return future;
}
