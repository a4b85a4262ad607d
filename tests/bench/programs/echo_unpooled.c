/* The echo example with its buffers from malloc(), to show what the pool is worth. */
#include "lib/loop/state.h"

#include <fyke/server.h>

/* No option does this. A loop that has no pool uses the heap from its next turn on. */
static int hide_pool(fk_loop *loop, void *hidden)
{
    *(fk__pool **)hidden = loop->pool;
    loop->pool = NULL;
    return 0;
}

static void restore_pool(fk_loop *loop, void *hidden)
{
    loop->pool = *(fk__pool **)hidden;
}

int main(int argc, char **argv)
{
    static const fk_handler echo = { .name = "echo", .on_read = fk_write };
    fk__pool *hidden = NULL;
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &echo }),
        .arg = &hidden,
        .on_worker_start = hide_pool,
        .on_worker_stop = restore_pool,
    };

    return fk_serve(argc, argv, &server);
}
