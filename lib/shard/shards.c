/*
 * Starts and stops a loop's part in the shards, and does its work at the end of each turn: it acts
 * on changes in the table, reads the mailboxes, and sends what the turn has called and answered.
 * A loop outside a server has a table of its own, in which it owns every shard.
 */
#include "lib/shard/state.h"

#include "shm/space.h"

#include <fyke/log.h>

#include <stdlib.h>

#define DEFAULT_CALL_TIMEOUT FK_SECONDS(5)

enum { DEFAULT_COUNT = 256 };

static_assert((int)FK_MAX_SHARDS == FK__SHARDS, "the public limit is the table's");

/* The work of a turn. */

static fk__shards_state state_of(const fk__peer *peer)
{
    return (fk__shards_state)FK__LOAD(peer->shared_header->shard_state);
}

static bool takes_part(const fk__peer *peer)
{
    return peer->state == FK__PEER_ALIVE &&
           (state_of(peer) == FK__SHARDS_CALLING || state_of(peer) == FK__SHARDS_ANSWERING);
}

static int open_mailboxes(fk__shards *shards)
{
    fk__peers *peers = &shards->sharing->peers;

    FK__EACH_PEER (peer, peers) {
        if (peer == &peers->self || peer->mailbox || !takes_part(peer))
            continue;
        fk__shard_peer *added = calloc(1, sizeof *added);
        if (!added)
            return -ENOMEM;
        fk__mailbox_open(&added->mailbox, shards->sharing, peer, shards->config.wakeups);
        STAILQ_INIT(&added->sent);
        LIST_INSERT_HEAD(&shards->peers, added, link);
    }
    return 0;
}

static void follow_table(fk__shards *shards)
{
    if (fk__sharing_refresh(shards->sharing) < 0 || open_mailboxes(shards) < 0)
        fk__shards_poll_soon(shards);
    fk__offer_check(shards);
    if (!shards->has_all && state_of(&shards->sharing->peers.self) == FK__SHARDS_CALLING)
        fk__shards_take(shards);
}

static bool table_has_changed(const fk__shards *shards)
{
    return FK__LOAD(shards->config.table->changes) != shards->changes;
}

static void exchange(void *arg)
{
    fk__shards *shards = arg;
    fk__shard_peer *peer;

    shards->is_exchanging = true;
    fk__calls_receive(shards);
    if (table_has_changed(shards)) {
        shards->changes = FK__LOAD(shards->config.table->changes);
        shards->has_all = false;
        fk__copies_check(shards);
        follow_table(shards);
        fk__followers_check(shards);
    }
    fk__calls_dispatch(shards);
    LIST_FOREACH (peer, &shards->peers, link)
        if (fk__mailbox_flush(&peer->mailbox))
            fk__shards_poll_soon(shards);
    shards->is_exchanging = false;
}

static void schedule(void *shards)
{
    fk__shards_schedule(shards);
}

static void poll_table(void *shards)
{
    follow_table(shards);
    fk__shards_schedule(shards);
}

static void check_copies(void *shards)
{
    fk__copies_check(shards);
    poll_table(shards);
}

/* If it was this worker that stood still, the replies may be there. */
static void expire_calls(void *arg)
{
    fk__shards *shards = arg;

    fk__calls_receive(shards);
    fk__calls_expire(shards, fk_loop_now(shards->loop));
    fk__shards_schedule(shards);
}

static void set_asleep(const fk__shards *shards, bool asleep)
{
    fk__shared_header *own = shards->sharing->peers.own;
    uint64_t sleeps = FK__LOAD(own->sleeps);

    if (sleeps % 2 != asleep)
        FK__STORE(own->sleeps, sleeps + 1);
}

static bool may_sleep(void *arg)
{
    const fk__shards *shards = arg;
    const fk__shard_peer *peer;

    set_asleep(shards, true);
    FK__FENCE();
    LIST_FOREACH (peer, &shards->peers, link)
        if (!shards->is_short && fk__mailbox_has_work(&peer->mailbox))
            return false;
    return !table_has_changed(shards);
}

static void after_poll(void *shards)
{
    set_asleep(shards, false);
    fk__shards_schedule(shards);
}

static void on_wakeup(void *shards, unsigned events)
{
    (void)events;
    fk__shards_schedule(shards);
}

/* Stopping. */

static void set_state(fk__shards *shards, fk__shards_state state)
{
    FK__STORE(shards->sharing->peers.own->shard_state, state);
    fk__shards_announce(shards);
}

/*
 * At a stop, workers drain at their own pace. So an owner stays for those that still have clients.
 * The calls that it makes meanwhile, from its shards' timers, keep it no longer than that: the
 * shards that they are for may have ended.
 */
bool fk__shards_may_exit(fk_loop *loop)
{
    fk__shards *shards = fk__shards_of(loop);
    if (!shards)
        return true;

    bool has_calls = false, owns_any = false;
    for (const fk_shard *shard = shards->all; shard < shards->all + shards->count; shard++) {
        has_calls |= !TAILQ_EMPTY(&shard->calls);
        owns_any |= fk__number_in(fk__ownership_of(shard)) == shards->self;
    }
    if (state_of(&shards->sharing->peers.self) == FK__SHARDS_CALLING) {
        if (has_calls)
            return false;
        set_state(shards, FK__SHARDS_ANSWERING);
    }

    const fk__shard_peer *peer;
    LIST_FOREACH (peer, &shards->peers, link)
        if (fk_buf_len(&peer->mailbox.unsent) > 0 ||
            ((has_calls || owns_any) && state_of(peer->mailbox.peer) == FK__SHARDS_CALLING))
            return false;
    return true;
}

void fk__shards_stop(fk_loop *loop)
{
    fk__shards *shards = fk__shards_of(loop);
    if (!shards || shards->is_stopped)
        return;

    shards->is_stopped = true;
    set_state(shards, FK__SHARDS_STOPPED);
    fk__calls_stop(shards);
    fk__copies_check(shards); /* so that on_stop knows which have been given back */
    for (unsigned i = 0; i < shards->count; i++)
        fk__shard_stop(&shards->all[i]);

    fk__loop_set_poll_hook(loop, NULL);
    fk_watch_set(loop, &shards->wakeup, 0);
    fk_task_cancel(&shards->exchange);
    fk_task_cancel(&shards->next_turn);
    fk_task_cancel(&shards->check_copies);
    fk_timer_cancel(loop, &shards->expiry);
    fk_timer_cancel(loop, &shards->poll);
    fk_timer_cancel(loop, &shards->gather);
}

/*
 * Whoever unmaps an arena last waits for the kernel to free it, a tenth of a second or more for a
 * GiB. That would be a worker that is serving, so this one frees what it can before it exits.
 */
static void give_back_memory(fk_loop *loop)
{
    for (int i = 0; fk__loop_pool(loop) && i <= FK__IDLE_TRIMS; i++)
        fk__pool_trim(fk__loop_pool(loop));
}

static void close_shards(fk__loop_extension *extension)
{
    fk__shards *shards = (fk__shards *)extension;

    fk__shards_stop(shards->loop);
    give_back_memory(shards->loop);
    if (shards->sharing->peer_table < 0)
        free(shards->config.table);
    shards->sharing->shards = NULL;
    free(shards);
}

/* Starting. */

int fk__shards_check_handler(const fk_shard_handler *handler)
{
    fk__shard_versions versions = fk__shard_versions_of(handler);

    if (!handler->on_call || !handler->on_save || !handler->on_restore)
        fk_log(FK_LOG_ERROR, "shards need on_call, on_save and on_restore");
    else if (handler->count > FK_MAX_SHARDS)
        fk_log(FK_LOG_ERROR, "there can be at most %d shards", FK_MAX_SHARDS);
    else if (handler->call_timeout < 0)
        fk_log(FK_LOG_ERROR, "the shards' call_timeout is negative");
    else if (versions.oldest > versions.newest)
        fk_log(FK_LOG_ERROR, "the shards' oldest_state_version is above their state_version");
    else
        return handler->count ? (int)handler->count : DEFAULT_COUNT;
    return -EINVAL;
}

int fk__shards_register_metrics(void)
{
    return fk_metrics_register(fk__shard_metrics, FK__SHARD_METRICS);
}

static int create(fk__shards **out, fk_loop *loop, const fk__shard_config *config)
{
    fk__sharing *sharing = fk__sharing_of(loop);
    fk__shards *shards = sharing ? malloc(sizeof *shards + config->count * sizeof(fk_shard)) : NULL;
    if (!shards)
        return -ENOMEM;

    fk_time call_timeout = config->handler->call_timeout;
    *shards = (fk__shards){
        .extension.close = close_shards,
        .loop = loop,
        .sharing = sharing,
        .config = *config,
        .self = MAX(sharing->peers.self.number, 1),
        .count = config->count,
        .call_timeout = call_timeout ? call_timeout : DEFAULT_CALL_TIMEOUT,
        .expiry = { .run = expire_calls, .arg = shards },
        .hook = { may_sleep, after_poll, shards },
        .wakeup = { .ready = on_wakeup, .arg = shards },
        .exchange = { .run = exchange, .arg = shards },
        .next_turn = { .run = schedule, .arg = shards },
        .check_copies = { .run = check_copies, .arg = shards },
        .poll = { .run = poll_table, .arg = shards },
    };
    TAILQ_INIT(&shards->waiting);
    TAILQ_INIT(&shards->by_age);
    fk__followers_init(shards);
    for (unsigned i = 0; i < shards->count; i++)
        fk__shard_init(&shards->all[i], shards, i);
    sharing->shards = &shards->extension;
    *out = shards;
    return 0;
}

int fk__shards_attach(fk_loop *loop, const fk__shard_config *config)
{
    size_t offset = offsetof(fk__shared_header, sleeps);
    fk__shards *shards;
    int err = fk__arena_commit_header(fk__pool_arena(fk__loop_pool(loop)), offset,
                                      sizeof(fk__shared_header) - offset);
    if (err || (err = create(&shards, loop, config)))
        return err;

    shards->wakeup.fd = config->wakeups[shards->self % FK__SHARD_WAKEUPS];
    fk__loop_set_poll_hook(loop, &shards->hook);
    set_state(shards, FK__SHARDS_CALLING);
    return fk_watch_set(loop, &shards->wakeup, FK_READABLE | FK__EDGE);
}

int fk_shards_start(fk_loop *loop, const fk_shard_handler *handler)
{
    const fk__sharing *sharing = fk__sharing_of(loop);
    if (sharing && (sharing->shards || sharing->peer_table >= 0))
        return -EEXIST;

    int count = fk__shards_check_handler(handler);
    if (count < 0)
        return count;

    fk__shards *shards;
    fk__shard_table *table = aligned_alloc(alignof(fk__shard_table), sizeof *table);
    fk__shard_config config = { .handler = handler, .count = (unsigned)count, .table = table };
    int err = table ? create(&shards, loop, &config) : -ENOMEM;
    if (err) {
        free(table);
        return err;
    }

    memset(table, 0, sizeof *table);
    arc4random_buf(table->key, sizeof table->key);
    table->workers[0] = shards->self;
    set_state(shards, FK__SHARDS_CALLING);
    fk__shards_take(shards);
    return 0;
}
