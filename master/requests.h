/* What the master does for those who call its control socket. */
#ifndef MASTER_REQUESTS_H
#define MASTER_REQUESTS_H

#include <fyke/server.h>

/* Once there is a loop. A server that cannot have a control socket says so, and goes on. */
void fk__requests_open(fk_master *master);

/* Between turns: takes requests, and reports on those that are done. Returns when to call again. */
fk_time fk__requests_attend(fk_master *master, fk_time now);

/* When the server has ended. */
void fk__requests_close(fk_master *master);

#endif
