/* The commands that a server has, as its reply to COMMAND lists them. */
#ifndef WORKER_GATEWAY_COMMANDS_TABLE_H
#define WORKER_GATEWAY_COMMANDS_TABLE_H

#include "worker/gateway/commands/rules.h"
#include "worker/gateway/protocol/frame.h"

struct table;

/* Returns NULL if the reply lists no command, or if there is no memory. */
struct table *table_new(fk_bytes reply, fk_option_list allowed);
void table_free(struct table *table);

/* The entry of the frame's subcommand, or else of its command, or NULL. Case does not matter. */
const struct command *table_find(struct table *table, const struct frame *frame);

/* The value under a name in a RESP array of names and values, or nothing. */
fk_bytes table_lookup(fk_bytes map, const char *name);

#endif
