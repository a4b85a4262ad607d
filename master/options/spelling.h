/* Finding the word that somebody meant. */
#ifndef MASTER_OPTIONS_SPELLING_H
#define MASTER_OPTIONS_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

/* Set `word`, and zero the rest. */
typedef struct {
    const char *word;
    const char *nearest; /* of those offered so far */
    size_t distance;     /* in letters added, dropped or changed */
} fk__spelling;

/* Considers one valid word, which is not copied. Returns whether it is the very word. */
bool fk__spelling_offer(fk__spelling *spelling, const char *valid);

/* Whether the word is no more than a slip of the nearest. */
bool fk__spelling_is_close(const fk__spelling *spelling);

#endif
