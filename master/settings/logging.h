/* The log of a server: its options, and what its processes share. */
#ifndef MASTER_SETTINGS_LOGGING_H
#define MASTER_SETTINGS_LOGGING_H

#include "master/estate/estate.h"
#include "master/options/options.h"

#include <fyke/loop.h>

typedef struct {
    int level, format;
    bool access;
    fk_timer tick;
} fk__logging;

int fk__logging_add_options(fk__logging *self, fk__options *options);

/* Applies the options, and joins the log of earlier masters. Returns 0 or -errno. */
int fk__logging_start(const fk__logging *self, fk__estate *estate);

/* If the log is a file, opens the path that it had at the start. Returns whether it did. */
bool fk__logging_reopen(const fk__estate *estate);

/* From now on, says what was dropped or left out even if no other line follows. */
void fk__logging_attend(fk__logging *self, fk_loop *loop);

/* Says it at once, before the exit. */
void fk__logging_finish(void);

#endif
