#include "worker/gateway/cluster/memo.h"

#include <openssl/hmac.h>

static bool sum_up(const char *url, fk_bytes slots, unsigned char *checksum)
{
    return HMAC(EVP_sha256(), url, (int)strlen(url), (const unsigned char *)slots.ptr, slots.len,
                checksum, NULL);
}

void memo_write(struct memo *memo, const char *url, fk_bytes slots)
{
    unsigned char checksum[sizeof memo->checksum];

    if (slots.len > sizeof memo->slots || !sum_up(url, slots, checksum))
        return;
    memo->len = slots.len;
    memcpy(memo->slots, slots.ptr, slots.len);
    memcpy(memo->checksum, checksum, sizeof checksum);
}

void memo_forget(struct memo *memo)
{
    if (memo->len)
        memo->len = 0;
}

bool memo_read(const struct memo *memo, const char *url, fk_buf *slots)
{
    unsigned char checksum[sizeof memo->checksum];
    size_t len = *(const volatile size_t *)&memo->len;

    if (len == 0 || len > sizeof memo->slots)
        return false;
    fk_buf_put(slots, fk_view(memo->slots, len));
    return !slots->failed && sum_up(url, fk_buf_bytes(slots), checksum) &&
           memcmp(checksum, memo->checksum, sizeof checksum) == 0;
}
