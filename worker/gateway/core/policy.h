/* What a principal may do: which commands it may send, and which channels it may use. */
#ifndef WORKER_GATEWAY_CORE_POLICY_H
#define WORKER_GATEWAY_CORE_POLICY_H

#include "worker/gateway/core/principal.h"
#include "worker/gateway/redis/command_table.h"
#include "worker/gateway/redis/message.h"

/*
 * Checks one entry of a batch: a command, or the RESP error that a parser put in its place. Returns
 * the command's table entry, having filled in `frame`, or NULL. The backend must have its table.
 */
const struct command *policy_check_command(const struct principal *principal, fk_bytes entry,
                                           struct frame *frame, struct error *error);

/* Checks what a transaction publishes in total, since Redis sends nothing until it has all run. */
bool policy_check_transaction(const struct principal *principal, fk_bytes commands,
                              struct error *error);

/* Refuses a channel or a pattern from which the principal could receive nothing. */
bool policy_check_subscription(const struct principal *principal, fk_bytes name,
                               struct error *error);

/* Called for each message, since a pattern may match any channel. */
bool policy_may_receive(const struct principal *principal, struct channel_info channel);

/* Turns each FLUSHALL in a batch into FLUSHDB, for a principal that is confined to one database. */
void policy_narrow_flushes(fk_buf *entries);

/* What follows from a command's name and flags, whatever its arguments are. */
enum rule {
    RULE_UNDECIDED,
    RULE_ACCEPT,
    RULE_CHECK_ARGUMENTS,
    RULE_FORBIDDEN_NAME, /* Redis takes it for an attack, and closes the link */
    RULE_CHANGES_LINK,
    RULE_READ_ONLY,
    RULE_UNKNOWN_READ, /* only the server's flag says that it is a read */
    RULE_ADMINISTRATIVE,
};

/* `allowed` is the value of --allow. */
enum rule policy_rule(const struct command *command, bool read_only, fk_option_list allowed);

/* Whether --allow can take this name. Nothing may change a shared link. */
bool policy_can_allow(const char *name);

#endif
