/* The options that `fyke serve` has beside the standard ones. */
#ifndef MASTER_CLI_SETTINGS_H
#define MASTER_CLI_SETTINGS_H

#include "worker/gateway/core/gateway.h"

#include <fyke/server.h>

struct settings {
    struct gateway gateway;
    fk_http_options http;
    const char *data_dir;
};

/* Where the table puts its values. */
extern struct settings settings;
extern const fk_option settings_table[];

/* Checks the options against each other, and reads their files. Returns 0, or -errno having logged
 * why. */
int settings_check(fk_master *master);

/*
 * Tries each Redis that the settings name. For `fyke check`, every node must be able to serve. For
 * a reload, only a refusal that waiting will not end counts. Returns 0, or -EHOSTDOWN having logged
 * why.
 */
int settings_ask_each_redis(bool is_check);

struct redis_place {
    char text[sizeof(fk_redis_endpoint) + sizeof "?db=2147483647"];
};

/* The address and database of a valid URL, without its credentials. */
struct redis_place settings_redis_place(const char *url);

#endif
