#include "worker/gateway/redis/cluster/slot_cache.h"

#include <openssl/hmac.h>

static bool sum_up(const char *url, fk_bytes slots, unsigned char *checksum)
{
    return HMAC(EVP_sha256(), url, (int)strlen(url), (const unsigned char *)slots.ptr, slots.len,
                checksum, NULL);
}

void slot_cache_write(struct slot_cache *slot_cache, const char *url, fk_bytes slots)
{
    unsigned char checksum[sizeof slot_cache->checksum];

    if (slots.len > sizeof slot_cache->slots || !sum_up(url, slots, checksum))
        return;
    slot_cache->len = slots.len;
    memcpy(slot_cache->slots, slots.ptr, slots.len);
    memcpy(slot_cache->checksum, checksum, sizeof checksum);
}

void slot_cache_forget(struct slot_cache *slot_cache)
{
    if (slot_cache->len)
        slot_cache->len = 0;
}

bool slot_cache_read(const struct slot_cache *slot_cache, const char *url, fk_buf *slots)
{
    unsigned char checksum[sizeof slot_cache->checksum];
    size_t len = *(const volatile size_t *)&slot_cache->len;

    if (len == 0 || len > sizeof slot_cache->slots)
        return false;
    fk_buf_put(slots, fk_view(slot_cache->slots, len));
    return !slots->failed && sum_up(url, fk_buf_bytes(slots), checksum) &&
           memcmp(checksum, slot_cache->checksum, sizeof checksum) == 0;
}
