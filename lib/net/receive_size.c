/* The steps are 16 bytes apart up to 512, and double from there. Step 0 is 2 KiB. */
#include "lib/net/receive_size.h"

#include <sys/param.h>

enum { SMALLEST = -30, FIRST_DOUBLING = -2, LARGEST = 5, STEPS_UP = 4 };

static size_t size_at(int step)
{
    if (step >= FIRST_DOUBLING)
        return (size_t)512 << (step - FIRST_DOUBLING);
    return 512 - 16 * (size_t)(FIRST_DOUBLING - step);
}

size_t fk__receive_size_guess(const fk__receive_size *size)
{
    return size_at(size->step);
}

void fk__receive_size_record(fk__receive_size *size, size_t received)
{
    if (received <= size_at(size->step - 1)) {
        if (size->was_small && size->step > SMALLEST)
            size->step--;
        size->was_small = !size->was_small;
    } else if (received >= size_at(size->step)) {
        size->step = (int8_t)MIN(size->step + STEPS_UP, LARGEST);
        size->was_small = false;
    }
}
