/* Which pages may open a WebSocket. Browsers send cookies with one, whatever page asks for it. */
#ifndef LIB_WEBSOCKET_ORIGIN_H
#define LIB_WEBSOCKET_ORIGIN_H

#include <fyke/http.h>

/* Whether each Origin of the request is the server's own or in `allowed`, which may be NULL. */
bool fk__ws_origin_is_allowed(const fk_ctx *ctx, const fk_http_request *request,
                              const char *const *allowed);

#endif
