#include "worker/gateway/protocol/base64.h"

#include <openssl/evp.h>

#ifdef __x86_64__
#include <tmmintrin.h>

/* Twelve bytes, as sixteen numbers of six bits. */
__attribute__((target("ssse3"))) static __m128i to_sextets(__m128i bytes)
{
    /* Each three bytes become a 24-bit number, whose four parts then move to a byte each. */
    __m128i groups = _mm_shuffle_epi8(
        bytes, _mm_setr_epi8(2, 1, 0, -1, 5, 4, 3, -1, 8, 7, 6, -1, 11, 10, 9, -1));

    return _mm_srli_epi32(groups, 18) | (_mm_srli_epi32(groups, 4) & _mm_set1_epi32(0x3f00)) |
           (_mm_slli_epi32(groups, 10) & _mm_set1_epi32(0x3f0000)) |
           (_mm_slli_epi32(groups, 24) & _mm_set1_epi32(0x3f000000));
}

/* The alphabet is five runs. Counting the runs that start at or below a number finds its own. */
__attribute__((target("ssse3"))) static __m128i to_letters(__m128i sextets)
{
    const __m128i offsets =
        _mm_setr_epi8('A', 'a' - 26, '0' - 52, '+' - 62, '/' - 63, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    __m128i run = _mm_setzero_si128();

    run = _mm_sub_epi8(run, _mm_cmpgt_epi8(sextets, _mm_set1_epi8(25)));
    run = _mm_sub_epi8(run, _mm_cmpgt_epi8(sextets, _mm_set1_epi8(51)));
    run = _mm_sub_epi8(run, _mm_cmpgt_epi8(sextets, _mm_set1_epi8(61)));
    run = _mm_sub_epi8(run, _mm_cmpgt_epi8(sextets, _mm_set1_epi8(62)));
    return _mm_add_epi8(sextets, _mm_shuffle_epi8(offsets, run));
}

__attribute__((target("ssse3"))) static size_t encode_with_ssse3(char *out, fk_bytes bytes)
{
    size_t done = 0;

    for (; bytes.len - done >= sizeof(__m128i); done += 12, out += sizeof(__m128i)) {
        __m128i block = _mm_loadu_si128((const void *)(bytes.ptr + done));
        _mm_storeu_si128((void *)out, to_letters(to_sextets(block)));
    }
    return done;
}

/* Returns how many bytes it has encoded, a multiple of three. */
static size_t encode_blocks(char *out, fk_bytes bytes)
{
    return __builtin_cpu_supports("ssse3") ? encode_with_ssse3(out, bytes) : 0;
}
#else
#define encode_blocks(out, bytes) 0
#endif

void base64_encode(char *out, fk_bytes bytes)
{
    size_t done = encode_blocks(out, bytes);
    fk_bytes rest = fk_skip(bytes, done);

    EVP_EncodeBlock((unsigned char *)out + base64_len(done), (const unsigned char *)rest.ptr,
                    (int)rest.len);
}
