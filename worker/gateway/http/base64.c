/* Encodes 24 bytes at a time with AVX2 where the CPU has it. OpenSSL encodes the rest. */
#include "worker/gateway/http/base64.h"

#include <openssl/evp.h>

static void encode_portably(char *out, fk_bytes bytes)
{
    EVP_EncodeBlock((unsigned char *)out, (const unsigned char *)bytes.ptr, (int)bytes.len);
}

#ifdef __x86_64__
#include <immintrin.h>

#define WITH_AVX2 __attribute__((target("avx2")))

/* Each half of a vector loads 16 bytes and uses 12, so a block reads 4 bytes past its end. */
enum { BLOCK = 24, BLOCK_READ = 28, BLOCK_LETTERS = 32 };

/* Splits each group of three bytes into four numbers of six bits, one to a byte. */
WITH_AVX2 static inline __m256i to_sextets(const char *block)
{
    __m128i order = _mm_setr_epi8(2, 1, 0, -1, 5, 4, 3, -1, 8, 7, 6, -1, 11, 10, 9, -1);
    __m256i bytes = _mm256_loadu2_m128i((const void *)(block + BLOCK / 2), (const void *)block);
    __m256i groups = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));

    return _mm256_srli_epi32(groups, 18) |
           (_mm256_srli_epi32(groups, 4) & _mm256_set1_epi32(0x3f00)) |
           (_mm256_slli_epi32(groups, 10) & _mm256_set1_epi32(0x3f0000)) |
           (_mm256_slli_epi32(groups, 24) & _mm256_set1_epi32(0x3f000000));
}

/* The alphabet is five ranges. Finds the range of each number, and adds that range's offset. */
WITH_AVX2 static inline __m256i to_letters(__m256i sextets)
{
    __m128i offsets =
        _mm_setr_epi8('A', 'a' - 26, '0' - 52, '+' - 62, '/' - 63, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    __m256i run = _mm256_setzero_si256();

    run = _mm256_sub_epi8(run, _mm256_cmpgt_epi8(sextets, _mm256_set1_epi8(25)));
    run = _mm256_sub_epi8(run, _mm256_cmpgt_epi8(sextets, _mm256_set1_epi8(51)));
    run = _mm256_sub_epi8(run, _mm256_cmpgt_epi8(sextets, _mm256_set1_epi8(61)));
    run = _mm256_sub_epi8(run, _mm256_cmpgt_epi8(sextets, _mm256_set1_epi8(62)));
    return _mm256_add_epi8(sextets, _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(offsets), run));
}

/* Returns how many bytes it has encoded. */
WITH_AVX2 static size_t encode_blocks(char *out, fk_bytes bytes)
{
    size_t done = 0;

    for (; bytes.len - done >= BLOCK_READ; done += BLOCK, out += BLOCK_LETTERS)
        _mm256_storeu_si256((void *)out, to_letters(to_sextets(bytes.ptr + done)));
    return done;
}

void base64_encode(char *out, fk_bytes bytes)
{
    size_t done = __builtin_cpu_supports("avx2") ? encode_blocks(out, bytes) : 0;

    encode_portably(out + base64_len(done), fk_skip(bytes, done));
}
#else
void base64_encode(char *out, fk_bytes bytes)
{
    encode_portably(out, bytes);
}
#endif
