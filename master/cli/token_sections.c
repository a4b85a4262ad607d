#include "master/cli/token_sections.h"

#include "master/cli/settings.h"
#include "master/cli/token.h"

#include <stdlib.h>

enum { NO_ROLE = -1, ROLE_FULL, ROLE_READ_ONLY };

static const char *add_token(fk_section *section, const char *label, void *arg)
{
    struct gateway *gateway = &settings.gateway;
    struct gateway_token token = { .name = label };
    int role = NO_ROLE;
    const fk_option *keys =
        FK_OPTIONS({ .name = "token", .text = &token.token, .secret = true, .check = token_check },
                   { .name = "role",
                     .choice = &role,
                     .choices = (const char *[]){ "full", "read-only", NULL } },
                   { .name = "redis",
                     .text = &token.url,
                     .path = FK_SOCKET_PATH,
                     .secret = true,
                     .check = fk_redis_check_url });

    (void)arg;
    if (fk_section_read(section, keys) < 0 || !token.token)
        return "needs a token";
    if (role == NO_ROLE)
        return "needs a role: full or read-only";
    token.read_only = role == ROLE_READ_ONLY;

    struct gateway_token *tokens =
        reallocarray(gateway->more_tokens, gateway->more_count + 1, sizeof *tokens);
    if (!tokens)
        return "does not fit in memory";
    tokens[gateway->more_count++] = token;
    gateway->more_tokens = tokens;
    return NULL;
}

const fk_section_kind token_sections[] = { { "token", add_token }, { NULL, NULL } };
