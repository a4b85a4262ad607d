/* Suggesting the word that a user meant, as in the message of an option's check. */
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

/* Compares `word` with one valid word, which is not copied. Returns whether they are equal. */
bool fk_spelling_offer(fk_spelling *spelling, const char *valid);

/* Whether `word` looks like a typo of `nearest`: their distance is at most 2. */
bool fk_spelling_is_close(const fk_spelling *spelling);

#ifdef __cplusplus
}
#endif

#endif
