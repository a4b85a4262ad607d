/* TLS for the TCP addresses of --listen. */
#ifndef MASTER_CONFIG_SERVER_TLS_H
#define MASTER_CONFIG_SERVER_TLS_H

#include "master/config/options.h"

#include <fyke/application.h>
#include <fyke/tls.h>

/* It starts zeroed, and must not move. */
typedef struct {
    fk_option_list certificates, keys;
    const char *client_ca;

    fk_tls *tls;
    fk_tls_keyring *keyring;
    fk_initializer initializer;
    fk_stage *pipeline;
    fk_loop *loop;
    fk_timer rotation;
} fk__server_tls;

/* Adds the --tls-* options. Returns as fk__options_add() does. */
int fk__server_tls_add_options(fk__server_tls *self, fk__options *options);

/* Returns NULL, or a message on how the options contradict each other. */
const char *fk__server_tls_check(const fk__server_tls *self, fk_option_list addresses);

/*
 * With --tls-cert: reads the files, and puts TLS first in the server's pipeline. Returns 0, or
 * -errno having logged why.
 */
int fk__server_tls_load(fk__server_tls *self, fk_tls_keyring *keyring, fk_server *server);

/* Starts a timer that replaces the ticket keys on time, even if no client connects. */
void fk__server_tls_rotate_keys(fk__server_tls *self, fk_loop *loop);

void fk__server_tls_free(fk__server_tls *self);

#endif
