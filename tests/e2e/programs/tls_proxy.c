/* The proxy example itself, with TLS to its upstream, whose certificate it does not check. */
#include <fyke/socket.h>
#include <fyke/tls.h>

#include <stdlib.h>

static fk_stage tls_stage(void)
{
    static fk_tls *tls;
    static fk_tls_peer peer = { .host = "localhost" };

    if (!tls && fk_tls_new_client(&tls, &(fk_tls_options){ .skip_verification = true }) < 0)
        abort();
    peer.tls = tls;
    return fk_tls_client(&peer);
}

#define fk_connect(loop, address, stages, ...)                                                     \
    fk_connect(loop, address, FK_PIPELINE(tls_stage(), (stages)[0]), __VA_ARGS__)
#define fk_restore_channel(loop, saved, stages, ...)                                               \
    fk_restore_channel(loop, saved, FK_PIPELINE(tls_stage(), (stages)[0]), __VA_ARGS__)

#include "docs/examples/proxy.c" /* NOLINT(bugprone-suspicious-include) */
