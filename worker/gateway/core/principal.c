#include "worker/gateway/core/principal.h"

#include "worker/gateway/core/scope.h"
#include "worker/gateway/http/url.h"

#include <openssl/crypto.h>

#include <ctype.h>

const struct principal *principal_match(const struct principal *principals, size_t count,
                                        fk_bytes token)
{
    for (const struct principal *principal = principals; principal < principals + count;
         principal++)
        if (token.len == principal->token.len &&
            CRYPTO_memcmp(token.ptr, principal->token.ptr, token.len) == 0)
            return principal;
    return NULL;
}

static bool find_bearer_token(const fk_http_request *request, fk_bytes *token)
{
    const fk_bytes *field = fk_http_find_header(request, FK_LIT("authorization"));
    fk_bytes scheme;

    if (!field)
        return false;
    *token = *field;
    fk_split(token, ' ', &scheme);
    while (token->len && token->ptr[0] == ' ')
        *token = fk_skip(*token, 1);
    return fk_equal_nocase(scheme, FK_LIT("bearer"));
}

static bool find_query_token(fk_bytes query, fk_buf *token, struct error *why)
{
    struct url_parameter parameter;

    while (url_next_parameter(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("_token")))
            return url_decode(parameter.value, token, why);
    return false;
}

const struct principal *principal_find(const struct principal *principals, size_t count,
                                       const fk_http_request *request, struct error *why)
{
    fk_buf decoded = { 0 };
    fk_bytes token;
    bool given = find_bearer_token(request, &token);

    if (!given) {
        given = find_query_token(request->query, &decoded, why);
        token = fk_buf_bytes(&decoded);
    }

    const struct principal *principal = given ? principal_match(principals, count, token) : NULL;
    if (decoded.failed)
        error_no_memory(why);
    else if (!principal && given)
        error_set(why, ERROR_UNAUTHENTICATED, "Unauthorized: the token is not valid");
    else if (!principal)
        error_set(why, ERROR_UNAUTHENTICATED,
                  "Unauthorized: send a token as 'Authorization: Bearer TOKEN'");
    fk_buf_clear(&decoded);
    return principal;
}

static void forbid(const struct command *command, const char *reason, struct error *why)
{
    char name[COMMAND_NAME_SIZE];

    for (size_t i = 0; i < sizeof name; i++)
        name[i] = (char)(command->name[i] == '|' ? ' ' : toupper((unsigned char)command->name[i]));
    error_set(why, ERROR_FORBIDDEN, "NOPERM %s is refused: %s", name, reason);
}

static bool admit_scope(const struct principal *principal, const struct command *command,
                        const struct frame *frame, struct error *why)
{
    if (principal->is_fenced && scope_leaves_database(command, frame))
        forbid(command, "it would reach beyond the token's database, and other tokens have others",
               why);
    else if (principal->read_only && scope_follows_patterns(command, frame))
        forbid(command, "the token is read-only, and must name each key that it reads", why);
    else if (!principal->backend->cluster || !scope_misses_nodes(command, frame))
        return true;
    else if (command->script == SCRIPT_HASH)
        error_set(why, ERROR_INVALID,
                  "NOSCRIPT on a cluster, a script whose key looks like a pattern needs EVAL");
    else
        error_set(why, ERROR_INVALID,
                  "CROSSSLOT the script would search only one node of the cluster: put a "
                  "hash tag in its keys and its pattern, as in {user7}:*");
    return false;
}

const struct command *principal_admit(const struct principal *principal, fk_bytes entry,
                                      struct frame *frame, struct error *why)
{
    if (entry.ptr[0] == '-') {
        fk_bytes text = fk_resp_next(&entry).text;
        error_set(why, ERROR_INVALID, "%.*s", (int)text.len, text.ptr);
        return NULL;
    }

    *frame = frame_open(entry);
    const struct command *command = command_table_find(principal->backend->table, frame);

    if (!command || command->kind == COMMAND_FORBIDDEN_NAME) {
        int shown = frame->name.len < COMMAND_NAME_SIZE ? (int)frame->name.len : COMMAND_NAME_SIZE;
        error_set(why, ERROR_INVALID, "ERR unknown command '%.*s'", shown, frame->name.ptr);
        backend_mark_stale(principal->backend); /* a module may have brought it since */
    } else if (command->kind == COMMAND_CHANGES_LINK) {
        forbid(command, "it would change a link that all clients share", why);
    } else if (principal->read_only && !command->for_readers) {
        forbid(command,
               command->may_be_for_readers ? "the token is read-only, and fyke does not know that "
                                             "the command is harmless: --allow can vouch for it"
                                           : "the token is read-only",
               why);
    } else if (command->kind == COMMAND_ADMINISTRATIVE) {
        forbid(command, "it is administrative, and fyke was not started with --allow for it", why);
    } else if (command->scope == SCOPE_OWN_KEYS || admit_scope(principal, command, frame, why)) {
        return command;
    }
    return NULL;
}
