#include "master/cli/settings.h"

#include "master/cli/token.h"

#include <fyke/log.h>

#include <ctype.h>
#include <errno.h>

/* Redis closes a link that sends a longer value. */
enum { LARGEST_VALUE = 512 * 1024 * 1024 };

struct settings settings;

static fk_tls_identity redis_identity;
static fk_tls_options redis_tls = { .identities = &redis_identity };

static const char *unsupported;

static const char *check_token(const char *token)
{
    return token_is_usable(token) ? NULL : "one line of text, with no space at either end";
}

static const char *check_allowed(const char *name)
{
    return rules_can_allow(name) ? NULL : "a command that leaves the shared link as it is";
}

/* Browsers compare origins to the letter. */
static const char *check_origin(const char *origin)
{
    const char *host = strstr(origin, "://");
    bool fits = host && host[3] && !strchr(host + 3, '/') && !strchr(host, '*');

    for (const char *letter = origin; *letter; letter++)
        fits = fits && isgraph((unsigned char)*letter) && !isupper((unsigned char)*letter);
    if (fits || strcmp(origin, "*") == 0)
        return NULL;
    return "* or an origin such as https://example.com, in lower case and with no path";
}

static const char *check_unsupported(const char *value)
{
    (void)value;
    return "none, as this version does not support it";
}

const fk_option settings_table[] = {
    { .name = "redis",
      .value = "URL",
      .help = "redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB] or unix:PATH. Without it, fyke runs a "
              "private Redis.",
      .text = &settings.gateway.redis.url,
      .secret = true,
      .check = fk_redis_check_url },
    { .name = "redis-ca",
      .value = "FILE",
      .help = "For rediss://, the certificates to trust instead of the system's.",
      .text = &redis_tls.ca_file,
      .path = FK_FILE_PATH },
    { .name = "redis-cert",
      .value = "FILE",
      .help = "For rediss://, a client certificate.",
      .text = &redis_identity.certificate,
      .path = FK_FILE_PATH },
    { .name = "redis-key",
      .value = "FILE",
      .help = "The key of --redis-cert, unless that file holds it too.",
      .text = &redis_identity.key,
      .path = FK_FILE_PATH },
    { .name = "data-dir",
      .value = "DIR",
      .help = "Where the private Redis's data and a generated token are kept; by default "
              "~/.local/state/fyke/ADDRESS.",
      .text = &settings.data_dir },
    { .name = "token",
      .value = "TOKEN",
      .help = "What clients must send. Without it, one is generated, printed and kept.",
      .text = &settings.gateway.token,
      .secret = true,
      .check = check_token },
    { .name = "read-only-token",
      .value = "TOKEN",
      .help = "A second token, for commands that only read.",
      .text = &settings.gateway.read_only_token,
      .secret = true,
      .check = check_token },
    { .name = "redis-timeout",
      .help = "How long Redis may take to answer.",
      .preset = "5s",
      .time = &settings.gateway.redis.timeout,
      .min = FK_MS(1) },
    { .name = "max-body",
      .help = "The largest body of a request.",
      .preset = "64M",
      .size = &settings.http.max_body,
      .min = 1,
      .max = LARGEST_VALUE },
    { .name = "max-blocking",
      .help = "How many commands may block at once in each worker, each on a link of its own.",
      .preset = "256",
      .integer = &settings.gateway.max_blocking,
      .min = 1 },
    { .name = "allow",
      .value = "COMMAND",
      .help = "Lets the full token send this administrative command, such as 'CONFIG GET'.",
      .list = &settings.gateway.redis.allowed,
      .check = check_allowed },
    { .name = "cors",
      .value = "ORIGIN",
      .help = "Lets pages from this origin call the gateway; * is any.",
      .list = &settings.gateway.origins,
      .check = check_origin },
    { .name = "cache", .text = &unsupported, .check = check_unsupported },
    { .name = NULL },
};

static int usage_error(const char *objection)
{
    fk_log(FK_LOG_ERROR, "%s", objection);
    return -EINVAL;
}

/* In the master, so that a bad file stops the start and workers need no right to read the key. */
static int load_redis_tls(struct backend_options *redis)
{
    if (redis_identity.key && !redis_identity.certificate)
        return usage_error("--redis-key needs --redis-cert");
    redis_tls.identity_count = redis_identity.certificate ? 1 : 0;
    if (fk_redis_url_has_tls(redis->url)) {
        fk_tls *tls = NULL;
        int err = fk_tls_new_client(&tls, &redis_tls);
        redis->tls = tls;
        return err;
    }
    if (redis_tls.ca_file || redis_identity.certificate)
        return usage_error("--redis-ca and --redis-cert need a rediss:// URL");
    return 0;
}

int settings_check(void)
{
    const struct gateway *gateway = &settings.gateway;

    if (gateway->token && gateway->read_only_token &&
        strcmp(gateway->token, gateway->read_only_token) == 0)
        return usage_error("--read-only-token must differ from --token");
    return load_redis_tls(&settings.gateway.redis);
}
