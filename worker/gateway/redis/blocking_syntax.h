/* Reads and rewrites the arguments of blocking commands, so that a command can be resent. */
#ifndef WORKER_GATEWAY_REDIS_BLOCKING_SYNTAX_H
#define WORKER_GATEWAY_REDIS_BLOCKING_SYNTAX_H

#include <fyke/buf.h>
#include <fyke/clock.h>

/* Whether the command is one of Redis's own, whose arguments are known. */
bool blocking_is_known(fk_bytes command);

/* Whether it is WAIT or WAITAOF, which waits for what its link wrote and takes nothing. */
bool blocking_awaits_writes(fk_bytes command);

/* Whether a command that can block does so with these arguments: XREAD needs its BLOCK. */
bool blocking_is_asked_for(fk_bytes command);

/* The command's timeout, or FK_NEVER if it has none or it is unknown. */
fk_time blocking_timeout(fk_bytes command);

/* Appends the command, which must have a timeout, with that timeout replaced. */
void blocking_put_with_timeout(fk_buf *out, fk_bytes command, fk_time timeout);

/* The streams of an XREAD, as arguments in RESP. Both are empty for another command. */
struct blocking_streams {
    fk_bytes keys;
    fk_bytes ids; /* they end the command */
};

struct blocking_streams blocking_streams(fk_bytes command);

#endif
