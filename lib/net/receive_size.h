/* Guessing the size of the next read: up quickly after a full one, down slowly after small ones. */
#ifndef LIB_NET_RECEIVE_SIZE_H
#define LIB_NET_RECEIVE_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one guesses 2 KiB. Guesses stay between 64 B and 64 KiB. */
typedef struct {
    int8_t step;
    bool was_small;
} fk__receive_size;

size_t fk__receive_size_guess(const fk__receive_size *size);
void fk__receive_size_record(fk__receive_size *size, size_t received);

#endif
