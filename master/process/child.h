/* What workers and the companion have in common: they die, and are started again. */
#ifndef MASTER_PROCESS_CHILD_H
#define MASTER_PROCESS_CHILD_H

#include <fyke/clock.h>

#include <stdbool.h>

/* A zeroed one allows a start at once. */
typedef struct {
    fk_time not_before;
    fk_time delay; /* after the next failure */
} fk__backoff;

/* Notes a death, or a start that failed. Only one that follows another closely is made to wait. */
void fk__backoff_note(fk__backoff *backoff, fk_time now, fk_time time_served);

/* Whether several in a row have died young, and the present one has yet to do better. */
bool fk__backoff_is_looping(const fk__backoff *backoff, fk_time time_served);

enum { FK__FATE_SIZE = 96 };

/* Words for a status from waitpid(), such as "exited with status 1". Returns `text`. */
const char *fk__child_fate(int status, char text[FK__FATE_SIZE]);

#endif
