/* The calls that kv.c makes to its shards, which store.c answers. */
#ifndef KV_STORE_H
#define KV_STORE_H

#include <fyke/shard.h>

/* A shard moves whole, and the calls to it wait meanwhile, so there are many. */
enum { SHARDS = 512, MAX_KEY = 250, MAX_VALUE = 1 << 20 };

/* Old and new workers call each other during an upgrade, so add to these only at the end. */
enum op {
    GET,
    GETS,
    GAT,
    GATS, /* the last that takes a list of keys */
    SET,
    ADD,
    REPLACE,
    APPEND,
    PREPEND,
    CAS, /* the last that has a value */
    INCR,
    DECR,
    TOUCH,
    DELETE, /* the last that has a key */
    FLUSH_ALL,
    STATS,
    RESET_STATS,
};

enum { CURR_ITEMS, BYTES, TOTAL_ITEMS, EVICTIONS, CMD_GET, HITS, MISSES, CMD_SET, COUNTERS };

/*
 * The head of a call, whose body is the value. The reply is the text for the client, or for STATS
 * the counters. A shard's only error is -ENOMEM.
 */
struct request {
    fk_time expires; /* on the monotonic clock, which all workers share */
    uint64_t number; /* for CAS, INCR and DECR */
    uint32_t flags, hash;
    uint8_t op, key_len;
    char key[MAX_KEY];
};

extern const fk_shard_handler store_handler;

/* Whether `text` is a decimal number of at most `max`. */
bool parse_number(fk_bytes text, uint64_t max, uint64_t *out);

#endif
