/*
 * Guessing the size of the next read, as Netty's AdaptiveRecvByteBufAllocator does: up quickly
 * after a full read, and down slowly after two small ones.
 */
#ifndef LIB_NET_RECEIVE_SIZE_H
#define LIB_NET_RECEIVE_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

/* A zeroed one guesses 2 KiB. Guesses stay between 64 B and 64 KiB. */
typedef struct {
    int8_t step;
    bool was_small;
} fk__receive_size;

/* The steps are 16 bytes apart up to 512, which is step -2, and double from there. */
static inline size_t fk__receive_size_at(int step)
{
    return step >= -2 ? (size_t)512 << (step + 2) : 512 - 16 * (size_t)(-2 - step);
}

static inline size_t fk__receive_size_guess(const fk__receive_size *size)
{
    return fk__receive_size_at(size->step);
}

static inline void fk__receive_size_record(fk__receive_size *size, size_t received)
{
    enum { SMALLEST = -30, LARGEST = 5, STEPS_UP = 4 };

    if (received <= fk__receive_size_at(size->step - 1)) {
        if (size->was_small && size->step > SMALLEST)
            size->step--;
        size->was_small = !size->was_small;
    } else if (received >= fk__receive_size_at(size->step)) {
        size->step = (int8_t)MIN(size->step + STEPS_UP, LARGEST);
        size->was_small = false;
    }
}

#endif
