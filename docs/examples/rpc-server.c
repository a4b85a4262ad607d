/*
 * A server for calls that block. Each call and each reply is text after a 4-byte length. The
 * handler runs on an executor's threads, so the loop serves others meanwhile and replies stay in
 * order. Try it with: rpc-client 127.0.0.1:7002 "sleep 500" "echo hello"
 */
#include <fyke/frame.h>
#include <fyke/offload.h>
#include <fyke/server.h>

#include <time.h>

/* Stands for a database driver, a disk or anything else that blocks. */
static fk_bytes call_sleep(fk_bytes digits)
{
    bool valid = digits.len >= 1 && digits.len <= 4;
    long ms = 0;

    for (size_t i = 0; valid && i < digits.len; i++) {
        valid = digits.ptr[i] >= '0' && digits.ptr[i] <= '9';
        ms = 10 * ms + (digits.ptr[i] - '0');
    }
    if (!valid)
        return FK_LIT("error: sleep takes 0 to 9999 milliseconds");
    nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * 1000000 }, NULL);
    return FK_LIT("done");
}

static void answer(fk_ctx *ctx, fk_msg msg)
{
    fk_bytes argument = *FK_AS(fk_bytes, msg);
    fk_bytes name;

    fk_split(&argument, ' ', &name);
    if (fk_equal(name, FK_LIT("echo")))
        fk_write_bytes(ctx, argument);
    else if (fk_equal(name, FK_LIT("sleep")))
        fk_write_bytes(ctx, call_sleep(argument));
    else
        fk_write_bytes(ctx, FK_LIT("error: the calls are echo and sleep"));
}

/* A drain waits its turn like any event, so the calls before it are answered first. */
static const fk_handler calls = { .name = "calls", .on_read = answer, .on_drain = fk_close };

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:7002",
        .pipeline = FK_PIPELINE(fk_length_decoder(NULL), fk_length_prepender(NULL),
                                FK_OFFLOAD(NULL, .handler = &calls)),
    };
    return fk_serve(argc, argv, &server);
}
