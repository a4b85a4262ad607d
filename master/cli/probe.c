#include "master/cli/probe.h"

struct asking {
    struct backend backend;
    struct probe probe;
    bool done;
};

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct asking *asking = arg;

    (void)reply;
    asking->done = true;
    asking->probe = (struct probe){ asking->backend.cluster != NULL, asking->backend.obstacle };
    if (err)
        backend_explain(&asking->backend, err, &asking->probe.failure);
}

struct probe probe_redis(const struct backend_options *redis)
{
    static struct memo no_memo;
    struct backend_options options = *redis;
    struct asking asking = { 0 };
    fk_loop *loop = NULL;

    options.memo = &no_memo;
    memo_forget(&no_memo);
    int err = fk_loop_new(&loop, &(fk_loop_options){ .memory = 16 * 1024 * 1024 });
    if (!err)
        err = backend_open(&asking.backend, loop, &options);
    if (!err)
        err = backend_await_table(&asking.backend, on_table, &asking);
    while (!err && !asking.done)
        fk_loop_turn(loop, FK_NEVER);
    if (err)
        refuse(&asking.probe.failure, 503, "%s", strerror(-err));
    if (loop) {
        backend_close(&asking.backend);
        fk_loop_free(loop);
    }
    return asking.probe;
}
