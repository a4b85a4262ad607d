/*
 * The switchboard is the master's end of the control socket. A caller is a connected command, and a
 * line is the place that it takes. The socket and each caller are records of the estate, so a
 * caller that waits for a reload gets its answer from the program that the master has become.
 */
#ifndef MASTER_CONTROL_SWITCHBOARD_H
#define MASTER_CONTROL_SWITCHBOARD_H

#include "master/control/wire.h"
#include "master/estate/estate.h"

#include <fyke/loop.h>

enum { FK__MAX_CALLERS = 32 };

/* The data of a caller's record. */
typedef struct {
    enum {
        FK__CALLER_SILENT,
        FK__CALLER_ASKING,
        FK__CALLER_BEFORE_RELOAD,
        FK__CALLER_IN_RELOAD,
        FK__CALLER_AFTER_RELOAD,
        FK__CALLER_BEFORE_SCALING,
        FK__CALLER_IN_SCALING,
        FK__CALLER_IN_STOP,
    } stage;
    fk_time since;
    char request[FK__REQUEST_SIZE];
    int workers, former_workers;
    char failure[1024]; /* of the reload, or empty */
} fk__caller;

typedef struct {
    fk_watch watch;
    fk__record *record;
} fk__line;

/* A zeroed one is closed. */
typedef struct {
    fk_loop *loop;
    fk__estate *estate;
    fk__line door; /* the listening socket */
    fk__line lines[FK__MAX_CALLERS];
    int busy_lines;
    bool is_ringing;
} fk__switchboard;

/* Takes over the estate's socket and callers, or makes a socket. Returns 0 or -errno. */
int fk__switchboard_open(fk__switchboard *shared_header, fk_loop *loop, fk__estate *estate,
                         const char *program);

/* Writes the card, without which no command finds the socket. Returns 0 or -errno. */
int fk__switchboard_publish(const fk__switchboard *shared_header, fk_bytes card);

/* Between turns: accepts callers, and reads requests. Returns when to call again, or FK_NEVER. */
fk_time fk__switchboard_listen(fk__switchboard *shared_header, fk_time now);

/* The caller on a line, or NULL. */
static inline fk__caller *fk__line_caller(const fk__line *line)
{
    return line->record ? (fk__caller *)(void *)line->record->data : NULL;
}

/* Answers, and frees the line. */
void fk__switchboard_answer(fk__switchboard *shared_header, fk__line *line, int status,
                            fk_bytes text);

/* Removes the socket and the card, and hangs up on whoever is left. */
void fk__switchboard_close(fk__switchboard *shared_header);

/* The news of a reload, which needs no open switchboard. `failure` is NULL for a success. */
void fk__callers_note_reload_start(fk__estate *estate);
void fk__callers_note_reload_end(fk__estate *estate, const char *failure);

#endif
