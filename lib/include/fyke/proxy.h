/* Finding the real client of a server that is behind a proxy or a load balancer. */
#ifndef FYKE_PROXY_H
#define FYKE_PROXY_H

#include <fyke/http.h>
#include <fyke/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    fk_time timeout;   /* for the whole header; 0 is 10 s, FK_NEVER is off, below 0 is -EINVAL */
    bool only_trusted; /* refuse a sender that fk_trust_proxy() has not named */
    uint64_t reserved_[2];
} fk_proxy_options;

/*
 * Reads the header of HAProxy's PROXY protocol, version 1 or 2. It goes first in a pipeline, before
 * TLS, and is named "proxy protocol". `options` may be NULL.
 *
 * The handlers after it get on_active once the header has come. From then on fk_peer_address() is
 * the client that the header names, also after a move. It stays the proxy if the header names no
 * TCP client, as for a health check. TLVs are skipped. A connection without a valid header is
 * logged and aborted, and those handlers get neither on_active nor on_inactive.
 */
fk_stage fk_proxy_protocol(const fk_proxy_options *options);

/*
 * Adds to the proxies that this process believes, as --trusted-proxy does: an IP address, a network
 * such as 10.0.0.0/8, or "unix" for all peers on Unix sockets. Call it before any loop runs.
 * Returns 0, -EINVAL or -ENOMEM.
 */
int fk_trust_proxy(const char *network);

/* For a fk_option's `check`: NULL if fk_trust_proxy() would take the text, or what it expects. */
const char *fk_check_trusted_proxy(const char *network);

/* An IPv4 address counts the same when it is mapped into IPv6. */
bool fk_is_trusted_proxy(const fk_address *address);

/*
 * Who sent the request. That is fk_peer_address(), unless the peer is a trusted proxy: then it is
 * the last address in X-Forwarded-For that is not one, with port 0 if the entry has none. At an
 * entry that is no address, the search ends with the proxy that added it. Returns 0 or -errno.
 */
int fk_http_client_address(const fk_ctx *ctx, const fk_http_request *request, fk_address *out);

/* The same, but only if X-Forwarded-For decides it. With no trusted proxy this costs nothing. */
bool fk_http_forwarded_for(const fk_ctx *ctx, const fk_http_request *request, fk_address *out);

#ifdef __cplusplus
}
#endif

#endif
