/*
 * A WebSocket server that reaches into its TLS handler, for a client that can neither choose a
 * suite nor start a key update. It offers only --suite, and the message "update" makes it update
 * the keys of both directions. It answers "SUITE KEY MESSAGE", where KEY stands for the client's.
 */
#include "lib/tls/connection.h"
#include "lib/tls/context.h"

#include <fyke/server.h>
#include <fyke/websocket.h>

static const char *suite;

static struct tls_connection *connection_of(fk_ctx *ctx)
{
    return fk_state(fk_pipeline_find(ctx, "tls"));
}

static bool is_tls13(void)
{
    return fk_starts_with(fk_text(suite), FK_LIT("TLS_"));
}

static void offer_one_suite(fk_ctx *ctx)
{
    SSL_CTX *settings = connection_of(ctx)->tls->ssl_ctx;
    bool is_set = is_tls13() ? SSL_CTX_set_ciphersuites(settings, suite)
                             : SSL_CTX_set_cipher_list(settings, suite) &&
                                   SSL_CTX_set_max_proto_version(settings, TLS1_2_VERSION);

    if (!is_set)
        fk_abort(ctx);
}

static void answer(fk_ctx *ctx, fk_bytes message)
{
    struct tls_records *records = &connection_of(ctx)->records;
    fk_tls_session session = { .cipher = "none" };
    fk_buf text = { 0 };

    if (is_tls13() && fk_equal(message, FK_LIT("update")))
        records->sending = TLS_SEND_KEY_UPDATE_REQUEST;
    fk_tls_session_of(ctx, &session);
    fk_buf_printf(&text, "%s ", session.cipher);
    for (size_t i = 0; i < sizeof records->in.iv; i++)
        fk_buf_printf(&text, "%02x", records->in.iv[i]);
    fk_buf_put(&text, FK_LIT(" "));
    fk_buf_put(&text, message);
    fk_ws_send_text(ctx, fk_buf_bytes(&text));
    fk_buf_clear(&text);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (request)
        fk_ws_accept(ctx, request);
    else
        answer(ctx, FK_AS(fk_ws_message, msg)->data);
}

int main(int argc, char **argv)
{
    static const fk_handler one_suite = {
        .name = "one-suite",
        .on_active = offer_one_suite,
        .on_read = on_read,
        .on_save = fk_save_nothing,
    };
    const fk_ws_options any_origin = { .origins = (const char *const[]){ "*", NULL } };
    fk_server server = {
        .pipeline =
            FK_PIPELINE(fk_http_server(NULL), fk_ws_server(&any_origin), { .handler = &one_suite }),
        .options = FK_OPTIONS({ "suite", .text = &suite }),
    };
    return fk_serve(argc, argv, &server);
}
