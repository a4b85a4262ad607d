/*
 * For LD_PRELOAD: logs each key and nonce that an AEAD is given for encrypting, by fyke or by
 * libssl. A line of the file NONCE_LOG has the pid, the cipher context, the key and the nonce. A
 * call may set only one of those two, and the other is then a dash.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NONCE_SIZE = 12 };

static void to_hex(char *text, const unsigned char *bytes, int len)
{
    for (int i = 0; bytes && i < len; i++)
        snprintf(text + 2 * (size_t)i, 3, "%02x", bytes[i]);
}

static void log_call(const EVP_CIPHER_CTX *ctx, const unsigned char *key,
                     const unsigned char *nonce)
{
    if (!EVP_CIPHER_CTX_is_encrypting(ctx) ||
        !(EVP_CIPHER_get_flags(EVP_CIPHER_CTX_get0_cipher(ctx)) & EVP_CIPH_FLAG_AEAD_CIPHER))
        return;

    char key_text[2 * EVP_MAX_KEY_LENGTH + 1] = "-", nonce_text[2 * NONCE_SIZE + 1] = "-";
    to_hex(key_text, key, EVP_CIPHER_CTX_get_key_length(ctx));
    to_hex(nonce_text, nonce, NONCE_SIZE);

    const char *path = getenv("NONCE_LOG");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (dprintf(fd, "%d %p %s %s\n", getpid(), (const void *)ctx, key_text, nonce_text) < 0)
        abort();
    close(fd);
}

int EVP_CipherInit_ex(EVP_CIPHER_CTX *ctx, const EVP_CIPHER *cipher, ENGINE *impl,
                      const unsigned char *key, const unsigned char *iv, int enc)
{
    __typeof__(EVP_CipherInit_ex) *real;

    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    int done = real(ctx, cipher, impl, key, iv, enc);
    if (done > 0)
        log_call(ctx, key, iv);
    return done;
}

int EVP_CipherInit_ex2(EVP_CIPHER_CTX *ctx, const EVP_CIPHER *cipher, const unsigned char *key,
                       const unsigned char *iv, int enc, const OSSL_PARAM params[])
{
    __typeof__(EVP_CipherInit_ex2) *real;

    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    int done = real(ctx, cipher, key, iv, enc, params);
    if (done > 0)
        log_call(ctx, key, iv);
    return done;
}
