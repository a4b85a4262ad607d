/* Which of a loop's channels are in which topics. A group is Netty's ChannelGroup, with a name. */
#ifndef LIB_SHARE_GROUPS_H
#define LIB_SHARE_GROUPS_H

#include <fyke/bytes.h>
#include <fyke/clock.h>

#include <bsd/sys/queue.h>

typedef struct fk__membership {
    LIST_ENTRY(fk__membership) in_group;
    struct fk__membership *next; /* of the same channel */
    struct fk__group *group;
    struct fk__subscriber *subscriber;
    fk_time since;
} fk__membership;

/* A topic that has members on this loop. */
typedef struct fk__group {
    fk_bytes name;
    LIST_HEAD(, fk__membership) members;
} fk__group;

/* Starts zeroed. */
typedef struct {
    void *tree;
    fk__group everyone;     /* each channel that is in any topic, once */
    fk__membership *cursor; /* the next in a walk over a group, kept valid as members leave */
} fk__groups;

/* One channel's part. Starts zeroed but for `in_any.subscriber`. */
typedef struct {
    fk__membership *first;
    fk__membership in_any;
} fk__memberships;

/* Returns 0, -ENAMETOOLONG, -EMLINK or -ENOMEM. */
int fk__groups_join(fk__groups *groups, fk__memberships *channel, fk_bytes name, fk_time since);
void fk__groups_leave(fk__groups *groups, fk__memberships *channel, fk_bytes name);

/* Each returns NULL if there is none. */
fk__group *fk__groups_find(const fk__groups *groups, fk_bytes name);
fk__membership *fk__memberships_find(const fk__memberships *channel, fk_bytes name);

#endif
