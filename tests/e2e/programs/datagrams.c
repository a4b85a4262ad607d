/*
 * A UDP server, and a TCP echo beside it. It answers each datagram with --word, its slot, its
 * process id and the datagram. Some datagrams are commands:
 *   fail    fails the channel, and gets no answer
 *   huge    is answered with more than a datagram holds
 *   pause   pauses the channel for good
 *   hold    is answered only when the worker leaves
 * A worker does not start while the file --broken names its slot, except in a trial.
 */
#include <fyke/server.h>
#include <fyke/udp.h>
#include <fyke/worker.h>

#include <unistd.h>

static const char *word, *broken;
static bool is_trial;

static void answer(fk_ctx *ctx, const fk_datagram *request)
{
    fk_buf reply = { 0 };
    fk_buf_printf(&reply, "%s %d %d ", word, fk_worker_slot(), getpid());
    fk_buf_put(&reply, request->bytes);
    fk_datagram_reply(ctx, request, fk_buf_bytes(&reply));
    fk_buf_clear(&reply);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    static const char huge[65520];
    const fk_datagram *request = FK_AS(fk_datagram, msg);

    if (fk_equal(request->bytes, FK_LIT("fail")))
        fk_fail(ctx, -EPROTO);
    else if (fk_equal(request->bytes, FK_LIT("huge")))
        fk_datagram_reply(ctx, request, fk_view(huge, sizeof huge));
    else if (fk_equal(request->bytes, FK_LIT("pause")))
        fk_pause(ctx);
    else if (fk_equal(request->bytes, FK_LIT("hold")))
        fk_msg_keep(fk_state(ctx), msg);
    else
        answer(ctx, request);
}

static void on_drain(fk_ctx *ctx)
{
    fk_set_deadline(ctx, FK_MS(20));
}

static void answer_held(fk_ctx *ctx)
{
    const fk_msg *held = fk_state(ctx);

    if (held->type)
        answer(ctx, held->body);
    fk_close(ctx);
}

static void on_removed(fk_ctx *ctx)
{
    fk_msg_drop(fk_state(ctx));
}

static int on_configure(fk_master *master, void *arg)
{
    (void)arg;
    is_trial = fk_master_is_trial(master);
    return 0;
}

static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)loop, (void)arg;
    FILE *file = broken && !is_trial ? fopen(broken, "re") : NULL;
    if (!file)
        return 0;

    bool is_broken = getc(file) == '0' + fk_worker_slot();
    fclose(file);
    return is_broken ? -EIO : 0;
}

int main(int argc, char **argv)
{
    static const fk_handler echo = { .name = "echo", .on_read = fk_write, .on_drain = fk_close };
    static const fk_handler answerer = { .name = "answerer",
                                         .state_size = sizeof(fk_msg),
                                         .on_removed = on_removed,
                                         .on_read = on_read,
                                         .on_drain = on_drain,
                                         .on_deadline = answer_held };
    fk_listener further[] = { { .pipeline = FK_PIPELINE({ .handler = &answerer }) }, { 0 } };
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &echo }),
        .udp_pipeline = further[0].pipeline,
        .socket.max_datagram = 1000,
        .listeners = further,
        .options =
            FK_OPTIONS({ "word", .preset = "plain", .text = &word }, { "broken", .text = &broken },
                       { "further", .text = &further[0].address }),
        .on_configure = on_configure,
        .on_worker_start = on_worker_start,
    };
    return fk_serve(argc, argv, &server);
}
