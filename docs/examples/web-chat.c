/* A chat room across all the workers. Open http://127.0.0.1:8081/ in two windows. */
#include <fyke/log.h>
#include <fyke/server.h>
#include <fyke/topic.h>
#include <fyke/websocket.h>

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

#define ROOM FK_LIT("chat")

/* The assembler seeks the file in the current folder, and in those given with -Wa,-I. */
extern const char page[];
__asm__(".pushsection .rodata; page: .incbin \"web-chat.html\"; .byte 0; .popsection");

static char policy[512];

/* The SHA-256, in base64, of what the page has between two tags. */
static bool hash_element(unsigned char *out, const char *open_tag, const char *close_tag)
{
    const char *start = strstr(page, open_tag);
    const char *end = start ? strstr(start += strlen(open_tag), close_tag) : NULL;
    unsigned char digest[SHA256_DIGEST_LENGTH];

    return end && SHA256((const unsigned char *)start, (size_t)(end - start), digest) &&
           EVP_EncodeBlock(out, digest, sizeof digest);
}

/* The browser is to run the page's own script and style, and nothing else. */
static bool make_policy(void)
{
    unsigned char script[2 * SHA256_DIGEST_LENGTH];
    unsigned char style[sizeof script];

    return hash_element(script, "<script type=\"module\">", "</script>") &&
           hash_element(style, "<style>", "</style>") &&
           snprintf(policy, sizeof policy,
                    "default-src 'none'; script-src 'sha256-%.44s'; style-src 'sha256-%.44s'; "
                    "connect-src 'self'; base-uri 'none'; form-action 'none'; "
                    "frame-ancestors 'none'",
                    script, style) < (int)sizeof policy;
}

static void route(fk_ctx *ctx, const fk_http_request *request)
{
    fk_http_header header = { FK_LIT("Content-Security-Policy"), fk_text(policy) };

    if (!fk_equal(request->path, FK_LIT("/"))) {
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .status = 404 });
    } else if (!fk_ws_is_requested(request)) {
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                                  .content_type = "text/html; charset=utf-8",
                                                  .headers = &header,
                                                  .header_count = 1,
                                                  .body = fk_text(page) });
    } else if (fk_ws_accept(ctx, request)) {
        fk_join(ctx, ROOM);
        fk_log(FK_LOG_INFO, "somebody has joined");
    }
}

static void broadcast(fk_ctx *ctx, const fk_ws_message *message)
{
    fk_bytes frame;
    int err = fk_ws_encode(&frame, message);

    if (err)
        fk_fail(ctx, err);
    else
        fk_publish(ctx, ROOM, frame);
    fk_drop(&frame);
}

static void chat_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_ws_message *message = FK_AS(fk_ws_message, msg);

    if (!message)
        route(ctx, FK_AS(fk_http_request, msg));
    else if (message->binary)
        fk_ws_close(ctx, FK_WS_UNSUPPORTED_DATA, "this chat is for text");
    else
        broadcast(ctx, message);
}

/* Such as FK_TOPIC_GAP. The page tells its user, and connects again. */
static void chat_error(fk_ctx *ctx, int err)
{
    fk_ws_close(ctx, FK_WS_TRY_AGAIN_LATER, "");
    fk_fire_error(ctx, err);
}

static const fk_handler chat = {
    .name = "chat",
    .on_read = chat_read,
    .on_error = chat_error,
    .on_save = fk_save_nothing,
};

int main(int argc, char **argv)
{
    if (!make_policy()) {
        fk_log(FK_LOG_ERROR, "cannot hash the page's script and style");
        return 1;
    }
    fk_ws_options options = { .max_message = 8192 };
    fk_server server = {
        .listen = "127.0.0.1:8081",
        .pipeline = FK_PIPELINE(fk_http_server(NULL), fk_ws_server(&options), fk_topics(NULL),
                                { .handler = &chat }),
    };
    return fk_serve(argc, argv, &server);
}
