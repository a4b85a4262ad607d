/* The opening handshake (RFC 6455, section 4.2). */
#include "lib/websocket/connection.h"
#include "lib/websocket/origin.h"

#include <fyke/log.h>

#include <openssl/evp.h>
#include <openssl/sha.h>

#define CAUSE(text) "{\"error\":\"" text "\"}"
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

/* Of 16 and of 20 bytes in base64. */
enum { KEY_DIGITS = 22, KEY_LEN = 24, PROOF_LEN = 28 };

struct refusal {
    int status; /* 0 is none */
    const char *body;
};

/* What a 426 asks for. The first is also in a 101. */
static const fk_http_header terms[] = {
    { FK_LIT_INIT("Upgrade"), FK_LIT_INIT("websocket") },
    { FK_LIT_INIT("Sec-WebSocket-Version"), FK_LIT_INIT("13") },
};

static fk_bytes trim(fk_bytes text)
{
    while (text.len > 0 && (text.ptr[0] == ' ' || text.ptr[0] == '\t'))
        text = fk_skip(text, 1);
    while (text.len > 0 && (text.ptr[text.len - 1] == ' ' || text.ptr[text.len - 1] == '\t'))
        text.len--;
    return text;
}

/* Whether any field of this name has the item in its list. */
static bool lists(const fk_http_request *request, fk_bytes name, fk_bytes item,
                  bool (*equal)(fk_bytes, fk_bytes))
{
    for (size_t i = 0; i < request->header_count; i++) {
        if (!fk_equal_nocase(request->headers[i].name, name))
            continue;
        for (fk_bytes rest = request->headers[i].value, each; rest.len > 0;) {
            fk_split(&rest, ',', &each);
            if (equal(trim(each), item))
                return true;
        }
    }
    return false;
}

/* Empty if the field is missing or repeated. */
static fk_bytes only_value(const fk_http_request *request, fk_bytes name)
{
    const fk_bytes *first = fk_http_find_header(request, name);

    for (size_t i = 0; first && i < request->header_count; i++)
        if (&request->headers[i].value != first && fk_equal_nocase(request->headers[i].name, name))
            return FK_LIT("");
    return first ? *first : FK_LIT("");
}

static fk_bytes key_of(const fk_http_request *request)
{
    return only_value(request, FK_LIT("Sec-WebSocket-Key"));
}

static bool is_key(fk_bytes text)
{
    return text.len == KEY_LEN && fk_equal(fk_skip(text, KEY_DIGITS), FK_LIT("==")) &&
           strspn(text.ptr, BASE64_DIGITS) == KEY_DIGITS;
}

bool fk_ws_is_requested(const fk_http_request *request)
{
    return lists(request, terms[0].name, terms[0].value, fk_equal_nocase);
}

static struct refusal judge(const fk_ctx *stage, const fk_http_request *request)
{
    fk_bytes version = only_value(request, terms[1].name);

    if (!fk_ws_is_requested(request))
        return (struct refusal){ 426, CAUSE("this address is for WebSocket clients") };
    if (!fk_equal(request->method, FK_LIT("GET")))
        return (struct refusal){ 400, CAUSE("the method of a WebSocket upgrade must be GET") };
    if (!request->may_switch)
        return (struct refusal){ 400, CAUSE("an upgrade needs HTTP/1.1, Connection: Upgrade and "
                                            "no body") };
    if (version.len == 0)
        return (struct refusal){ 400, CAUSE("Sec-WebSocket-Version is missing or repeated") };
    if (!fk_equal(version, terms[1].value))
        return (struct refusal){ 426, CAUSE("the only Sec-WebSocket-Version supported is 13") };
    if (!is_key(key_of(request)))
        return (struct refusal){ 400, CAUSE("Sec-WebSocket-Key is not 16 bytes in base64, once") };
    if (!fk__ws_origin_is_allowed(stage, request, ws_options(stage).origins))
        return (struct refusal){ 403, CAUSE("pages from this Origin may not connect") };
    return (struct refusal){ 0 };
}

static bool refuse(fk_ctx *ctx, const fk_http_request *request, struct refusal refusal)
{
    fk_http_response response = {
        .id = request->id,
        .status = refusal.status,
        .content_type = "application/json",
        .headers = terms,
        .header_count = refusal.status == 426 ? sizeof terms / sizeof *terms : 0,
        .body = fk_text(refusal.body),
    };
    fk_http_respond(ctx, &response);
    return false;
}

/* Returns false if OpenSSL has no memory. */
static bool make_proof(unsigned char proof[PROOF_LEN + 1], fk_bytes key)
{
    unsigned char text[KEY_LEN + sizeof KEY_SUFFIX];
    unsigned char digest[SHA_DIGEST_LENGTH];

    memcpy(mempcpy(text, key.ptr, KEY_LEN), KEY_SUFFIX, sizeof KEY_SUFFIX);
    return SHA1(text, sizeof text - 1, digest) && EVP_EncodeBlock(proof, digest, sizeof digest);
}

static const char *choose_protocol(const fk_http_request *request, const char *const *protocols)
{
    for (; protocols && *protocols; protocols++)
        if (lists(request, FK_LIT("Sec-WebSocket-Protocol"), fk_text(*protocols), fk_equal))
            return *protocols;
    return NULL;
}

/* The pause holds back frames that came early, until the caller has set itself up. */
static bool switch_protocols(fk_ctx *ctx, fk_ctx *stage, const fk_http_request *request,
                             fk_bytes proof)
{
    struct ws_connection *conn = fk_state(stage);
    const char *protocol = choose_protocol(request, ws_options(stage).protocols);
    const fk_http_header fields[] = {
        terms[0],
        { FK_LIT("Sec-WebSocket-Accept"), proof },
        { FK_LIT("Sec-WebSocket-Protocol"), fk_text(protocol ? protocol : "") },
    };
    fk_http_response response = {
        .id = request->id,
        .status = 101,
        .headers = fields,
        .header_count = protocol ? 3 : 2,
    };

    fk_pause(stage);
    fk_http_respond(ctx, &response);
    fk_resume(stage);
    if (conn->phase != WS_OPEN)
        return false;
    conn->protocol = protocol;
    return true;
}

bool fk_ws_accept(fk_ctx *ctx, const fk_http_request *request)
{
    fk_ctx *stage = fk_pipeline_find(ctx, WS_STAGE_NAME);
    if (!stage) {
        fk_log(FK_LOG_ERROR, "websocket: accepting needs fk_ws_server() in the pipeline");
        return refuse(ctx, request, (struct refusal){ 500, CAUSE("the server has no WebSocket") });
    }

    struct refusal refusal = judge(stage, request);
    if (refusal.status)
        return refuse(ctx, request, refusal);

    unsigned char proof[PROOF_LEN + 1];
    if (!make_proof(proof, key_of(request)))
        return refuse(ctx, request, (struct refusal){ 503, CAUSE("the server is out of memory") });
    return switch_protocols(ctx, stage, request, fk_view(proof, PROOF_LEN));
}

const char *fk_ws_protocol(const fk_ctx *ctx)
{
    fk_ctx *stage = fk_pipeline_find(ctx, WS_STAGE_NAME);
    const struct ws_connection *conn = stage ? fk_state(stage) : NULL;

    return conn ? conn->protocol : NULL;
}
