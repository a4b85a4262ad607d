/* The echo example with its buffers from malloc(), to show what the pool is worth. */
#include "lib/buffer/block.h"

#include <fyke/server.h>

/* No option does this. It lasts until the turn ends, so only a turn's first read uses the pool. */
static void echo_read(fk_ctx *ctx, fk_msg msg)
{
    fk__block_use_pool(NULL);
    fk_write(ctx, msg);
}

int main(int argc, char **argv)
{
    static const fk_handler echo = { .name = "echo", .on_read = echo_read };

    return fk_serve(argc, argv, &(fk_server){ .pipeline = FK_PIPELINE({ .handler = &echo }) });
}
