/*
 * The groups are in a balanced tree and not a hash table, so that clients cannot slow it down by
 * their choice of topic names. Each membership is in its group's list and in its channel's.
 */
#include "lib/share/groups.h"

#include <fyke/topic.h>

#include <search.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    fk_bytes a = ((const fk__group *)left)->name, b = ((const fk__group *)right)->name;

    if (a.len != b.len)
        return a.len < b.len ? -1 : 1;
    return a.len ? memcmp(a.ptr, b.ptr, a.len) : 0;
}

fk__group *fk__groups_find(const fk__groups *groups, fk_bytes name)
{
    fk__group **found = tfind(&(fk__group){ .name = name }, &groups->tree, compare);

    return found ? *found : NULL;
}

static fk__group *find_or_add(fk__groups *groups, fk_bytes name)
{
    fk__group *group = fk__groups_find(groups, name);
    if (group)
        return group;

    group = fk_alloc(sizeof *group + name.len);
    if (!group)
        return NULL;
    *group = (fk__group){ .name = fk_view(group + 1, name.len) };
    if (name.len)
        memcpy(group + 1, name.ptr, name.len);
    if (tsearch(group, &groups->tree, compare))
        return group;
    fk_free(group);
    return NULL;
}

fk__membership *fk__memberships_find(const fk__memberships *channel, fk_bytes name)
{
    fk__membership *membership = channel->first;

    while (membership && !fk_equal(membership->group->name, name))
        membership = membership->next;
    return membership;
}

static size_t count(const fk__memberships *channel)
{
    size_t total = 0;

    for (const fk__membership *membership = channel->first; membership;
         membership = membership->next)
        total++;
    return total;
}

int fk__groups_join(fk__groups *groups, fk__memberships *channel, fk_bytes name, fk_time since)
{
    if (name.len > FK_MAX_TOPIC_NAME)
        return -ENAMETOOLONG;
    if (fk__memberships_find(channel, name))
        return 0;
    if (count(channel) == FK_MAX_MEMBERSHIPS)
        return -EMLINK;

    fk__membership *membership = fk_alloc(sizeof *membership);
    fk__group *group = membership ? find_or_add(groups, name) : NULL;
    if (!group) {
        fk_free(membership);
        return -ENOMEM;
    }
    *membership = (fk__membership){ .next = channel->first,
                                    .group = group,
                                    .subscriber = channel->in_any.subscriber,
                                    .since = since };
    LIST_INSERT_HEAD(&group->members, membership, in_group);
    if (!channel->first)
        LIST_INSERT_HEAD(&groups->everyone.members, &channel->in_any, in_group);
    channel->first = membership;
    return 0;
}

static void unlink_membership(fk__groups *groups, fk__membership *membership)
{
    if (groups->cursor == membership)
        groups->cursor = LIST_NEXT(membership, in_group);
    LIST_REMOVE(membership, in_group);
}

void fk__groups_leave(fk__groups *groups, fk__memberships *channel, fk_bytes name)
{
    fk__membership **link = &channel->first;
    while (*link && !fk_equal((*link)->group->name, name))
        link = &(*link)->next;

    fk__membership *membership = *link;
    if (!membership)
        return;
    *link = membership->next;
    unlink_membership(groups, membership);
    if (!channel->first)
        unlink_membership(groups, &channel->in_any);
    if (LIST_EMPTY(&membership->group->members)) {
        tdelete(membership->group, &groups->tree, compare);
        fk_free(membership->group);
    }
    fk_free(membership);
}
