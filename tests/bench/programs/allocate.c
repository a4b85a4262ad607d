/* allocate pool|buffer: times the pool alone, or counted buffers on it. */
#include "lib/buffer/block.h"
#include "tests/bench/peers/churn.h"

#include <fyke/buf.h>

enum { BUDGET = 256 << 20 };

static fk__pool *pool;

static char *replace_block(size_t slot, size_t size)
{
    static struct {
        char *start;
        size_t size;
    } blocks[CHURN_LIVE];

    if (blocks[slot].start)
        fk__pool_free(pool, blocks[slot].start, blocks[slot].size);
    blocks[slot].size = size;
    return blocks[slot].start = fk__pool_alloc(pool, &blocks[slot].size);
}

static char *replace_buffer(size_t slot, size_t size)
{
    static fk_buf buffers[CHURN_LIVE];

    fk_buf_clear(&buffers[slot]);
    return fk_buf_reserve(&buffers[slot], size);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "expected pool or buffer");
    int arena;
    if (fk__arena_create(BUDGET, &arena) < 0 || fk__pool_open(&pool, arena) < 0)
        errx(1, "cannot make a pool");

    fk__block_use_pool(pool);
    if (strcmp(argv[1], "pool") == 0)
        churn(replace_block);
    else
        churn(replace_buffer);
    return 0;
}
