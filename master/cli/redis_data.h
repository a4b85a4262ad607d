/* The private Redis's files in the data folder. */
#ifndef MASTER_CLI_REDIS_DATA_H
#define MASTER_CLI_REDIS_DATA_H

#include "master/cli/data_dir.h"

/* The master locks this file. Between runs it holds the fingerprint of dump.rdb. */
#define MASTER_LOCK "fyke.lock"

/* flock(1) locks this file for as long as Redis runs. */
#define REDIS_LOCK "redis.lock"

/* Both are -1 without --user. */
struct owner {
    uid_t uid;
    gid_t gid;
};

/*
 * Call it before `program` starts in a folder, with MASTER_LOCK open and locked. It chowns the
 * files to `owner`, makes an AOF of a lone dump.rdb, and refuses data that Redis would not load.
 * Returns 0, or -errno having logged why.
 */
int redis_data_prepare(const struct data_dir *dir, int lock_fd, const char *program,
                       struct owner owner);

/* Refuses the same data as redis_data_prepare(), but changes nothing. */
int redis_data_check(const struct data_dir *dir, const char *program);

/* Call it after Redis has stopped. The next start can then tell its dump from a restored backup. */
void redis_data_record_dump(const struct data_dir *dir, int lock_fd);

#endif
