/* Where a command or a transaction must go. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_PLAN_H
#define WORKER_GATEWAY_REDIS_CLUSTER_PLAN_H

#include "worker/gateway/redis/cluster/slot.h"
#include "worker/gateway/redis/command_table.h"

struct plan {
    fk_bytes command;
    enum reach reach;
    enum merge merge;
    int slot;            /* for REACH_FIRST_KEY */
    size_t part_count;   /* for REACH_EACH_KEY the keys, and otherwise 1 */
    size_t members;      /* of a transaction, with MULTI and EXEC; or 0 */
    const char *refusal; /* the reply for REACH_REFUSED */
    bool runs_code;
    bool covers_all_keys;
};

struct plan plan_command(struct command_table *table, fk_bytes command);

/* For MULTI ... EXEC, `count` commands in all. */
struct plan plan_transaction(struct command_table *table, fk_bytes commands, size_t count);

#endif
