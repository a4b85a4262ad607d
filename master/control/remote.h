/* A running server, as a command sees it. */
#ifndef MASTER_CONTROL_REMOTE_H
#define MASTER_CONTROL_REMOTE_H

#include "master/control/figures.h"
#include "master/control/wire.h"

#include <sys/types.h>

typedef struct {
    int folder;
    char stem[FK__STEM_SIZE];
    pid_t pid; /* 0 if it is in a namespace that this process cannot see */
    char *card;
} fk__remote;

/* Returns 0, or -errno: -ESRCH if it is not running. Clears away the files of a dead master. */
int fk__remote_open(fk__remote *remote, int folder, const char *stem);
void fk__remote_close(fk__remote *remote);

/*
 * Returns the answer's status, with a text to free(). Or returns -ESRCH if the server is gone,
 * -ECONNRESET if it hung up, -ETIMEDOUT or another -errno. A deadline may be FK_NEVER.
 */
int fk__remote_ask(const fk__remote *remote, const char *request, fk_time deadline, char **text);

/* Returns 0 with figures to free(), or as above. */
int fk__remote_figures(const fk__remote *remote, fk_time deadline, fk__figures **out);

/* Waits for the master's process to end. Returns 0 or -ETIMEDOUT. */
int fk__remote_await_end(const fk__remote *remote, fk_time deadline);

/* Takes the next line off the rest of a card. Returns false at its end. */
bool fk__card_next(const char **rest, fk_bytes *label, fk_bytes *text);

#endif
