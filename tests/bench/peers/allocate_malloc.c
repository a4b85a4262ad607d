/* Times malloc() and free(): the C library's, or mimalloc's when it is linked with that. */
#include "tests/bench/peers/churn.h"

#include <stdlib.h>

static char *replace(size_t slot, size_t size)
{
    static char *blocks[CHURN_LIVE];

    free(blocks[slot]);
    return blocks[slot] = malloc(size);
}

int main(void)
{
    churn(replace);
    return 0;
}
