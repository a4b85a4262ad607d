/*
 * The --tls-* options. The master loads the certificates, so that only it needs the right to read
 * the keys, and the workers inherit them. The keys of session tickets are in a shared region, so
 * every worker accepts every ticket, across reloads too.
 */
#include "master/config/server_tls.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>

int fk__server_tls_add_options(fk__server_tls *self, fk__options *options)
{
    const fk_option rows[] = {
        { "tls-cert",
          "Speak TLS on the TCP addresses, with this PEM certificate and its chain. Of several, a "
          "client gets the one for the name that it asks for.",
          "FILE", .list = &self->certificates, .refuse_empty = true, .path = FK_FILE_PATH },
        { "tls-key", "The key of each --tls-cert, in their order. Default: in the same file.",
          "FILE", .list = &self->keys, .path = FK_FILE_PATH },
        { "tls-client-ca", "Admit only TLS clients with a certificate from one of these CAs.",
          "FILE", .text = &self->client_ca, .refuse_empty = true, .path = FK_FILE_PATH },
        { .name = NULL },
    };
    return fk__options_add(options, rows);
}

static bool any_is_tcp(fk_option_list addresses)
{
    for (size_t i = 0; i < addresses.count; i++) {
        fk_address address;
        if (fk_address_parse(&address, addresses.items[i]) < 0 || address.any.sa_family != AF_UNIX)
            return true;
    }
    return false;
}

const char *fk__server_tls_check(const fk__server_tls *self, fk_option_list addresses)
{
    if (self->certificates.count == 0 && self->keys.count)
        return "--tls-key needs --tls-cert";
    if (self->certificates.count == 0)
        return self->client_ca ? "--tls-client-ca needs --tls-cert" : NULL;
    if (self->keys.count && self->keys.count != self->certificates.count)
        return "give one --tls-key for each --tls-cert, or none";
    return any_is_tcp(addresses) ? NULL : "--tls-cert needs a TCP address to --listen on";
}

static int add_tls_unless_unix(fk_ctx *ctx, void *tls)
{
    fk_address address;
    int err = fk_local_address(ctx, &address);

    if (err || address.any.sa_family == AF_UNIX)
        return err;
    return fk_pipeline_add_first(ctx, fk_tls_server(tls));
}

static int log_no_memory(void)
{
    fk_log(FK_LOG_ERROR, "cannot set TLS up: %s", strerror(ENOMEM));
    return -ENOMEM;
}

static bool speaks_http2(const fk_stage *stages)
{
    for (const fk_stage *stage = stages; stage->handler; stage++) {
        const fk_handler *later =
            stage->handler->later_handler ? stage->handler->later_handler(stage->cfg, 0) : NULL;
        if (later && later->name && strcmp(later->name, "http2") == 0)
            return true;
    }
    return false;
}

static const char *const *protocols_of(const fk_server *server)
{
    static const char *const with_http2[] = { "h2", "http/1.1", "http/1.0", NULL };

    return !server->protocols && speaks_http2(server->pipeline) ? with_http2 : server->protocols;
}

static int read_files(fk__server_tls *self, const fk_server *server)
{
    size_t count = self->certificates.count;
    fk_tls_identity *identities = calloc(count, sizeof *identities);
    if (!identities)
        return log_no_memory();

    for (size_t i = 0; i < count; i++)
        identities[i] = (fk_tls_identity){ self->certificates.items[i],
                                           self->keys.count ? self->keys.items[i] : NULL };
    int err =
        fk_tls_new_server(&self->tls, &(fk_tls_options){ .identities = identities,
                                                         .identity_count = count,
                                                         .ca_file = self->client_ca,
                                                         .protocols = protocols_of(server),
                                                         .max_queued = server->socket.max_queued,
                                                         .keyring = self->keyring });
    free(identities);
    return err;
}

static int prepend_tls_stage(fk__server_tls *self, fk_server *server)
{
    size_t count = 0;
    while (server->pipeline[count].handler)
        count++;
    self->pipeline = calloc(1 + count + 1, sizeof(fk_stage));
    if (!self->pipeline)
        return log_no_memory();

    self->initializer = (fk_initializer){ add_tls_unless_unix, self->tls };
    self->pipeline[0] = (fk_stage){ .handler = &fk_initializer_handler, .cfg = &self->initializer };
    memcpy(self->pipeline + 1, server->pipeline, count * sizeof(fk_stage));
    server->pipeline = self->pipeline;
    return 0;
}

int fk__server_tls_load(fk__server_tls *self, fk_tls_keyring *keyring, fk_server *server)
{
    if (!server->pipeline)
        return 0; /* fk__endpoints_resolve() reports that */

    self->keyring = keyring;
    int err = read_files(self, server);
    return err ? err : prepend_tls_stage(self, server);
}

static void rotate(void *arg)
{
    fk__server_tls *self = arg;
    fk_time delay = fk_tls_keyring_rotate(self->keyring, fk_loop_now(self->loop));

    fk_timer_start(self->loop, &self->rotation, delay);
}

void fk__server_tls_rotate_keys(fk__server_tls *self, fk_loop *loop)
{
    self->loop = loop;
    self->rotation = (fk_timer){ .run = rotate, .arg = self };
    if (self->keyring)
        rotate(self);
}

void fk__server_tls_free(fk__server_tls *self)
{
    fk_tls_free(self->tls);
    free(self->pipeline);
}
