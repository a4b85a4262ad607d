/* What a new connection says before any caller's command, and what the answers mean. */
#ifndef LIB_REDIS_HANDSHAKE_H
#define LIB_REDIS_HANDSHAKE_H

#include "lib/redis/url.h"

#include <fyke/buf.h>

enum { FK__PROBLEM_SIZE = 256 };

typedef enum {
    FK__HANDSHAKE_START,
    FK__HANDSHAKE_TRY_PASSWORD, /* tries the NAME of redis://NAME@host as a password */
    FK__HANDSHAKE_AUTH,
    FK__HANDSHAKE_SELECT,
    FK__HANDSHAKE_PING,
    FK__HANDSHAKE_DONE,
} fk__handshake_step;

/* The next step that the URL calls for. */
fk__handshake_step fk__handshake_next(fk__handshake_step step, const fk__redis_url *url);

/* Appends the step's command. */
void fk__handshake_ask(fk__handshake_step step, const fk__redis_url *url, fk_buf *out);

/*
 * Returns 0 if the reply passes the step. Otherwise it writes why not, never with the password, and
 * returns -EAGAIN if Redis is still loading its data, or -ECONNREFUSED.
 */
int fk__handshake_judge(fk__handshake_step step, fk_bytes reply, char problem[FK__PROBLEM_SIZE]);

/* Writes what an error from Redis says, without any arguments that it echoes. */
void fk__quote_error(fk_bytes error, char problem[FK__PROBLEM_SIZE]);

#endif
