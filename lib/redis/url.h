/* Redis URLs: where a server is, and how to sign in to it. */
#ifndef LIB_REDIS_URL_H
#define LIB_REDIS_URL_H

#include <fyke/bytes.h>

/* Large enough for the signed tokens that some providers use as passwords. */
enum { FK__REDIS_URL_SIZE = 4096 };

/* Percent-decoded, so any byte may occur. */
typedef struct {
    char bytes[FK__REDIS_URL_SIZE];
    size_t len;
} fk__credential;

typedef struct {
    char address[272];  /* as fk_connect() reads it; safe to log */
    char tls_host[272]; /* what the certificate must cover; empty without TLS */
    int database;
    fk__credential user;
    fk__credential password;
} fk__redis_url;

/* Returns what fk_redis_check_url() returns. */
const char *fk__redis_url_parse(fk__redis_url *out, const char *text);

#endif
