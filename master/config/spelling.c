/*
 * Finds the valid word nearest to a misspelt one, by Levenshtein distance over the first 64 bytes.
 */
#include <fyke/spelling.h>

#include <string.h>
#include <sys/param.h>

enum { LONGEST = 64, MAX_TYPO_DISTANCE = 2 };

static size_t distance_between(const char *word, const char *valid)
{
    size_t len = strnlen(valid, LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= len; j++)
        row[j] = j;

    for (size_t i = 0; word[i] && i < LONGEST; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= len; j++) {
            size_t changed = diagonal + (word[i] != valid[j - 1]);
            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[len];
}

bool fk_spelling_offer(fk_spelling *spelling, const char *valid)
{
    size_t distance = distance_between(spelling->word, valid);
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = valid;
        spelling->distance = distance;
    }
    return strcmp(spelling->word, valid) == 0;
}

bool fk_spelling_is_close(const fk_spelling *spelling)
{
    return spelling->nearest && spelling->distance <= MAX_TYPO_DISTANCE;
}
