/* Redis URLs: where a server is, and how to sign in to it. */
#ifndef LIB_REDIS_URL_H
#define LIB_REDIS_URL_H

#include <fyke/redis.h>

/* Percent-decoded, so any byte may occur. */
typedef struct {
    char bytes[FK_REDIS_URL_SIZE];
    size_t len;
} fk__credential;

typedef struct {
    char address[272];  /* as fk_connect() reads it; safe to log */
    char tls_host[272]; /* what the certificate must cover; empty without TLS */
    int database;
    fk__credential user;
    fk__credential password;
    bool user_may_be_password; /* redis://NAME@host, which clients read in both ways */
} fk__redis_url;

/* Returns what fk_redis_check_url() returns. */
const char *fk__redis_url_parse(fk__redis_url *out, const char *text);

#endif
