/* Which addresses a name in --listen stands for, and which of them exclude each other. */
#ifndef MASTER_LISTENERS_ADDRESSES_H
#define MASTER_LISTENERS_ADDRESSES_H

#include <fyke/address.h>

#include <stdbool.h>

enum { FK__MAX_ADDRESSES = 16 };

/*
 * Looks up those that this machine has, each once. For port 0, or if it has none, there is just
 * one. Returns how many, or -errno.
 */
int fk__addresses_find(fk_address found[FK__MAX_ADDRESSES], const char *text);

bool fk__addresses_are_same(const fk_address *left, const fk_address *right);

/* Whether they have one port, and one of them is the wildcard that covers the other. */
bool fk__addresses_overlap(const fk_address *left, const fk_address *right);

/* Whether listening on one rules out the other. */
bool fk__addresses_clash(const fk_address *left, const fk_address *right);

#endif
