/* The commands that a job has on the shared link at one time, and their replies. */
#ifndef WORKER_GATEWAY_CORE_WINDOW_H
#define WORKER_GATEWAY_CORE_WINDOW_H

#include "worker/gateway/core/progress.h"

enum route { REFUSED, SHARED_LINK, OWN_LINK, CACHE, KILL, UNKNOWN_SCRIPT };

/* Also readies the entry for sending. Unless `cached` is NULL, it may receive the reply, kept. */
enum route round_route(struct job *job, fk_bytes entry, fk_bytes *cached, struct error *why);

/* How many commands the next round may have. */
size_t round_limit(const struct job *job);

/* Each begins a round or halts the job. `size` is the bytes of the next `count` entries. */
void round_send(struct job *job, size_t size, size_t count);
void round_send_transaction(struct job *job);
void round_send_kill(struct job *job);
void round_await_table(struct job *job);

/* Once a reply is in the answer, makes the status 503 if it says that Redis cannot serve. */
void round_judge_reply(struct job *job, fk_bytes reply);

/* For UNKNOWN_SCRIPT: looks the job's scripts up in Redis. No entry gets that route again. */
void round_read_markers(struct job *job);

#endif
