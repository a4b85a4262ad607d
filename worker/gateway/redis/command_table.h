/* The commands that a server has, as its reply to COMMAND lists them. */
#ifndef WORKER_GATEWAY_REDIS_COMMAND_TABLE_H
#define WORKER_GATEWAY_REDIS_COMMAND_TABLE_H

#include "worker/gateway/redis/command.h"
#include "worker/gateway/redis/frame.h"

struct command_table;

/*
 * `named` holds the commands in --allow, each of which gets an entry of its own if the server has
 * its parent. Returns NULL if the reply lists no command, or if there is no memory.
 */
struct command_table *command_table_new(fk_bytes reply, fk_option_list named);
void command_table_free(struct command_table *table);

/* The entry of the frame's subcommand, or else of its command, or NULL. Case does not matter. */
struct command *command_table_find(struct command_table *table, const struct frame *frame);

#endif
