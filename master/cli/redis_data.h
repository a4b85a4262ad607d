/*
 * The files of the private Redis. With `appendonly yes`, Redis loads its append-only file (AOF) and
 * nothing else, and starts empty if it finds none. These functions see that no data is passed over.
 */
#ifndef MASTER_CLI_REDIS_DATA_H
#define MASTER_CLI_REDIS_DATA_H

#include "master/cli/ownership.h"

/*
 * Call it before `program` starts in a folder. A dump.rdb with no AOF beside it becomes the AOF,
 * and data that would not be loaded is refused. `note` is the file of redis_data_note_stop(), which
 * this empties. New files go to `owner`, whose ids may be -1. Returns 0, or -errno having logged
 * why.
 */
int redis_data_prepare(const struct folder *folder, int note, const char *program,
                       struct owner owner);

/* Notes which dump.rdb Redis has left, so that the next start can tell it from a restored backup.
 */
void redis_data_note_stop(const struct folder *folder, int note);

#endif
