/* Finding the word that somebody meant, for the message of an option's check, say. */
#ifndef FYKE_SPELLING_H
#define FYKE_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Set `word`, and zero the rest. */
typedef struct {
    const char *word;
    const char *nearest; /* of those offered so far */
    size_t distance;     /* in letters added, dropped or changed */
} fk_spelling;

/* Considers one valid word, which is not copied. Returns whether it is the very word. */
bool fk_spelling_offer(fk_spelling *spelling, const char *valid);

/* Whether the word is no more than a slip of the nearest. */
bool fk_spelling_is_close(const fk_spelling *spelling);

#ifdef __cplusplus
}
#endif

#endif
