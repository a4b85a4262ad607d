/* Size classes: 16, 32, 48, 64, and then four equal steps to each doubling. */
#ifndef SHM_SIZE_CLASS_H
#define SHM_SIZE_CLASS_H

#include <stddef.h>

/* The index of the smallest class that holds `size` bytes. */
static inline unsigned fk__class_of(size_t size)
{
    size_t last = size - (size != 0);
    unsigned step_log2 = 61 - (unsigned)__builtin_clzll(last | 64);
    return 4 * (step_log2 - 4) + (unsigned)(last >> step_log2);
}

static inline size_t fk__class_size(unsigned index)
{
    if (index < 4)
        return 16 * ((size_t)index + 1);
    return (size_t)(5 + index % 4) << (3 + index / 4);
}

#endif
