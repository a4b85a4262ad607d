/*
 * A counter in each shard. A line is a command, a shard and a number. One to a shard is answered
 * with "SHARD COUNT PID LOST VERSION SIZE" and then the stored bytes if they were asked for, or
 * with "error NAME".
 */
#include <fyke/frame.h>
#include <fyke/migration.h>
#include <fyke/server.h>
#include <fyke/worker.h>

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { PIECE = 16 << 10, MAX_PIECES = 512 };

struct counter {
    uint64_t count, lost, version;
    size_t piece_count;
    fk_bytes pieces[MAX_PIECES];
    void **ballast; /* a list of blocks, which does not move */
};

struct request {
    char command[16];
    size_t number;
};

static int count, version, oldest, faulty_shard, faulty_time;
static const char *fault = "none";
static fk_shard_handler counters;

/*
 * A fault is named for its step and its effect, such as "save-kill". That of "start" is a slot's.
 * A reload saves and restores each shard twice, and --faulty-time says which of them fails.
 */
static int meet_fault(unsigned number, const char *step)
{
    if (strncmp(fault, step, strlen(step)) != 0 || (int)number != faulty_shard || --faulty_time > 0)
        return 0;

    const char *effect = fault + strlen(step);
    if (strcmp(effect, "-refuse") == 0)
        return -EIO;
    fault = "none";
    return raise(strcmp(effect, "-stop") == 0 ? SIGSTOP : SIGKILL);
}

static void counter_start(fk_shard *shard, bool lost)
{
    ((struct counter *)fk_shard_state(shard))->lost = lost;
}

static int store(struct counter *counter, fk_bytes piece)
{
    int err = counter->piece_count < MAX_PIECES
                  ? fk_keep(&counter->pieces[counter->piece_count], piece)
                  : -ENOSPC;
    counter->piece_count += !err;
    return err;
}

static void fill_pool(struct counter *counter)
{
    for (size_t size = 128 << 10; size >= sizeof(void *); size -= size / 8) {
        for (void **block; (block = fk_alloc(size)); counter->ballast = block)
            *block = counter->ballast;
    }
    fk_log(FK_LOG_INFO, "the pool is full");
}

static int counter_call(fk_shard *shard, fk_payload payload)
{
    const struct request *request = (const void *)payload.head.ptr;
    struct counter *counter = fk_shard_state(shard);
    fk_bytes body = { 0 };
    int err = 0;

    if (strcmp(request->command, "add") == 0)
        counter->count++;
    else if (strcmp(request->command, "later") == 0)
        fk_shard_set_timer(shard, 1, FK_MS((fk_time)request->number));
    else if (strcmp(request->command, "store") == 0)
        err = store(counter, payload.body);
    else if (strcmp(request->command, "read") == 0)
        body = counter->pieces[request->number];
    else if (strcmp(request->command, "fill") == 0)
        fill_pool(counter);
    else if (strcmp(request->command, "die") == 0)
        raise(SIGKILL);

    char line[128];
    snprintf(line, sizeof line, "%u %zu %d %zu %zu %zu\n", fk_shard_number(shard), counter->count,
             getpid(), counter->lost, counter->version, counter->piece_count * PIECE);
    fk_shard_reply(shard, (fk_payload){ fk_text(line), body });
    return err;
}

static void counter_timer(fk_shard *shard, unsigned timer)
{
    ((struct counter *)fk_shard_state(shard))->count += 1000 * (uint64_t)timer;
}

static int counter_save(fk_shard *shard, unsigned state_version, fk_buf *state)
{
    const struct counter *counter = fk_shard_state(shard);

    fk_save_number(state, state_version);
    fk_save_number(state, counter->count);
    fk_save_number(state, counter->lost);
    for (size_t i = 0; i < counter->piece_count; i++)
        fk_save_bytes(state, counter->pieces[i]);
    return meet_fault(fk_shard_number(shard), "save");
}

static int counter_restore(fk_shard *shard, unsigned state_version, fk_bytes state)
{
    struct counter *counter = fk_shard_state(shard);
    fk_saved saved = { .rest = state };

    counter->version = fk_restore_number(&saved);
    counter->count = fk_restore_number(&saved);
    counter->lost = fk_restore_number(&saved);
    int err = counter->version == state_version ? 0 : -EPROTO;
    while (!err && saved.rest.len)
        err = store(counter, fk_restore_bytes(&saved));
    return err ? err : meet_fault(fk_shard_number(shard), "restore");
}

static void counter_stop(fk_shard *shard)
{
    struct counter *counter = fk_shard_state(shard);

    while (counter->piece_count > 0)
        fk_drop(&counter->pieces[--counter->piece_count]);
    for (void **block; (block = counter->ballast); fk_free(block))
        counter->ballast = *block;
}

static void say(fk_ctx *ctx, const char *first, int second, int third, int fourth)
{
    char line[64];

    snprintf(line, sizeof line, "%s %d %d %d\n", first, second, third, fourth);
    fk_write_bytes(ctx, fk_text(line));
}

static void on_reply(fk_ctx *ctx, const fk_reply *reply)
{
    if (reply->result < 0) {
        fk_write_bytes(ctx, FK_LIT("error "));
        fk_write_bytes(ctx, fk_text(strerrorname_np(-reply->result)));
        fk_write_bytes(ctx, FK_LIT("\n"));
    } else {
        fk_write_bytes(ctx, reply->head);
        fk_write_bytes(ctx, reply->body);
    }
}

static void client_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    char line[64], piece[PIECE];
    struct request request = { 0 };
    unsigned shard = 0;

    snprintf(line, sizeof line, "%.*s", (int)bytes->len, bytes->ptr);
    // NOLINTNEXTLINE(cert-err34-c): what is missing stays 0
    sscanf(line, "%15s %u %zu", request.command, &shard, &request.number);

    fk_payload payload = { .head = fk_view(&request, sizeof request) };
    if (strcmp(request.command, "store") == 0)
        payload.body = fk_view(memset(piece, (int)request.number, PIECE), PIECE);
    if (strcmp(request.command, "where") == 0)
        say(ctx, "worker", getpid(), fk_worker_slot(), fk_worker_count());
    else if (strcmp(request.command, "follow") == 0)
        fk_follow(ctx, shard);
    else if (strcmp(request.command, "all") == 0)
        fk_call_all(ctx, payload, on_reply, 0);
    else if (strcmp(request.command, "quit") == 0)
        fk_close(ctx);
    else
        fk_call(ctx, shard, payload, on_reply, 0);
}

static const fk_handler client = { .name = "client",
                                   .on_read = client_read,
                                   .on_save = fk_save_nothing };

static int configure(fk_master *master, void *server)
{
    (void)master;
    ((fk_server *)server)->shards = count ? &counters : NULL;
    counters.count = (unsigned)count;
    counters.state_version = (unsigned)version;
    counters.oldest_state_version = (unsigned)oldest;
    return 0;
}

static int start_worker(fk_loop *loop, void *arg)
{
    (void)loop, (void)arg;
    return meet_fault((unsigned)fk_worker_slot(), "start");
}

static void log_drain(fk_loop *loop, void *arg)
{
    (void)loop, (void)arg;
    fk_log(FK_LOG_INFO, "slot %d %s", fk_worker_slot(),
           fk_worker_is_retiring() ? "retires" : "stops");
}

int main(int argc, char **argv)
{
    counters = (fk_shard_handler){ .state_size = sizeof(struct counter),
                                   .on_start = counter_start,
                                   .on_call = counter_call,
                                   .on_timer = counter_timer,
                                   .on_save = counter_save,
                                   .on_restore = counter_restore,
                                   .on_stop = counter_stop };
    fk_server server = {
        .pipeline = FK_PIPELINE(fk_line_decoder(NULL), fk_shards(), { .handler = &client }),
        .arg = &server,
        .on_configure = configure,
        .on_worker_start = start_worker,
        .on_worker_drain = log_drain,
        .options = FK_OPTIONS({ .name = "count", .integer = &count, .preset = "8" },
                              { .name = "state", .integer = &version },
                              { .name = "oldest", .integer = &oldest },
                              { .name = "may-start-empty", .on = &counters.may_start_empty },
                              { .name = "timeout", .time = &counters.call_timeout, .preset = "1m" },
                              { .name = "fault", .text = &fault },
                              { .name = "faulty-shard", .integer = &faulty_shard },
                              { .name = "faulty-time", .integer = &faulty_time }),
    };
    return fk_serve(argc, argv, &server);
}
