/* Sends its arguments to rpc-server all at once, and prints each reply. It needs only a loop. */
#include <fyke/completion.h>
#include <fyke/frame.h>
#include <fyke/socket.h>

#include <errno.h>
#include <stdio.h>

struct session {
    int replies_due;
    int error;
};

static void print_reply(fk_ctx *ctx, fk_msg msg)
{
    struct session *session = fk_config(ctx);
    const fk_bytes *reply = FK_AS(fk_bytes, msg);

    fwrite(reply->ptr, 1, reply->len, stdout);
    putchar('\n');
    if (--session->replies_due == 0)
        fk_abort(ctx); /* every call is answered, so there is nothing left to send */
}

static void note_error(fk_ctx *ctx, int err)
{
    ((struct session *)fk_config(ctx))->error = err;
    fk_abort(ctx);
}

static const fk_handler printer = { .name = "printer",
                                    .on_read = print_reply,
                                    .on_error = note_error };

static void stop(void *loop, int result)
{
    (void)result;
    fk_loop_stop(loop);
}

static int call_all(fk_loop *loop, const char *address, char **calls, struct session *session)
{
    const fk_stage *pipeline = FK_PIPELINE(fk_length_decoder(NULL), fk_length_prepender(NULL),
                                           { .handler = &printer, .cfg = session });
    fk_ref ref;
    int err = fk_connect(loop, address, pipeline, NULL, &ref);
    if (err)
        return err;

    fk_ctx *ctx = fk_ref_get(ref);
    for (; *calls; calls++)
        fk_write_bytes(ctx, fk_text(*calls));
    err = fk_future_listen(fk_when_closed(ctx), stop, loop);
    if (err)
        return err;
    fk_loop_run(loop);
    return session->replies_due ? session->error : 0;
}

int main(int argc, char **argv)
{
    struct session session = { .replies_due = argc - 2, .error = -ECONNRESET };
    fk_loop *loop = NULL;

    if (argc < 3) {
        fputs("usage: rpc-client ADDRESS CALL...\n", stderr);
        return 2;
    }
    int err = fk_loop_new(&loop, NULL);
    if (!err)
        err = call_all(loop, argv[1], argv + 2, &session);
    fk_loop_free(loop);
    if (err)
        fprintf(stderr, "rpc-client: %s: %s\n", argv[1], strerror(-err));
    return err ? 1 : 0;
}
