/*
 * Guessing the size of the next read, as Netty's AdaptiveRecvByteBufAllocator does: up quickly
 * after a full read, and down slowly after two small ones. It never goes below a packet's worth,
 * since the buffer lasts only for the read, and a second system call costs more than a larger one.
 */
#ifndef LIB_NET_RECEIVE_SIZE_H
#define LIB_NET_RECEIVE_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

/* A zeroed one guesses 2 KiB, which is the least. The most is 64 KiB. */
typedef struct {
    uint8_t step;
    bool was_small;
} fk__receive_size;

static inline size_t fk__receive_size_guess(const fk__receive_size *size)
{
    return (size_t)2048 << size->step;
}

static inline void fk__receive_size_record(fk__receive_size *size, size_t received)
{
    enum { LARGEST = 5, STEPS_UP = 4 };
    size_t guess = fk__receive_size_guess(size);

    if (received <= guess / 2) {
        if (size->was_small && size->step > 0)
            size->step--;
        size->was_small = !size->was_small;
    } else if (received >= guess) {
        size->step = (uint8_t)MIN(size->step + STEPS_UP, LARGEST);
        size->was_small = false;
    }
}

#endif
