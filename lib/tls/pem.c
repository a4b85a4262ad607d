/* Reads certificates and keys from PEM files. Each error names the file and the cause. */
#include "lib/tls/pem.h"

#include <fyke/log.h>

#include <errno.h>
#include <openssl/err.h>
#include <sys/stat.h>

const char *fk__openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return reason ? reason : "unknown error in OpenSSL";
}

static int log_file_error(int err, const char *role, const char *path, const char *cause)
{
    fk_log(FK_LOG_ERROR, "cannot use the TLS %s %s: %s", role, path, cause);
    ERR_clear_error();
    return err;
}

static int open_file(FILE **out, const char *role, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return log_file_error(-EISDIR, role, path, strerror(EISDIR));

    ERR_clear_error();
    *out = fopen(path, "re");
    return *out ? 0 : log_file_error(-errno, role, path, strerror(errno));
}

/* Without it, OpenSSL would ask at the terminal. */
static int deny_passphrase(char *passphrase, int size, int writing, void *asked)
{
    (void)passphrase, (void)size, (void)writing;
    *(bool *)asked = true;
    return -1;
}

/* Returns NULL, or what is wrong. */
static const char *read_certificates(fk__certificates *certificates, FILE *file)
{
    X509 *each;

    while ((each = PEM_read_X509(file, NULL, deny_passphrase, &(bool){ false }))) {
        if (!sk_X509_push(certificates, each)) {
            X509_free(each);
            return strerror(ENOMEM);
        }
    }
    if (ERR_GET_REASON(ERR_peek_error()) != PEM_R_NO_START_LINE)
        return "a certificate in it is damaged";
    ERR_clear_error();
    return sk_X509_num(certificates) > 0 ? NULL : "it holds no certificate in PEM format";
}

int fk__certificates_read(fk__certificates **out, const char *role, const char *path)
{
    FILE *file;
    int err = open_file(&file, role, path);
    if (err)
        return err;

    *out = sk_X509_new_null();
    const char *cause = *out ? read_certificates(*out, file) : strerror(ENOMEM);
    fclose(file);
    return cause ? log_file_error(-EBADMSG, role, path, cause) : 0;
}

void fk__certificates_free(fk__certificates *certificates)
{
    sk_X509_pop_free(certificates, X509_free);
}

static int read_key(EVP_PKEY **out, const char *path)
{
    FILE *file;
    int err = open_file(&file, "key", path);
    if (err)
        return err;

    bool encrypted = false;
    *out = PEM_read_PrivateKey(file, NULL, deny_passphrase, &encrypted);
    fclose(file);
    if (*out)
        return 0;
    return log_file_error(-ENOKEY, "key", path,
                          encrypted ? "it is encrypted with a passphrase"
                                    : "it holds no private key in PEM format");
}

/* OpenSSL checks the strength of keys and signatures only when they are given to a connection. */
static int check_usable(const fk__identity *identity, const char *path, SSL_CTX *context)
{
    SSL *ssl = SSL_new(context);
    bool usable = ssl && fk__identity_use(identity, ssl);

    SSL_free(ssl);
    if (!usable)
        return log_file_error(-EKEYREJECTED, "certificate", path, fk__openssl_reason());
    if (X509_cmp_current_time(X509_get0_notAfter(identity->leaf)) < 0)
        fk_log(FK_LOG_WARN, "the TLS certificate %s has expired", path);
    return 0;
}

int fk__identity_read(fk__identity *out, const fk_tls_identity *files, SSL_CTX *context)
{
    const char *key_path = files->key ? files->key : files->certificate;
    int err = fk__certificates_read(&out->intermediates, "certificate", files->certificate);
    if (!err)
        err = read_key(&out->key, key_path);
    if (err)
        return err;

    out->leaf = sk_X509_shift(out->intermediates);
    if (X509_check_private_key(out->leaf, out->key))
        return check_usable(out, files->certificate, context);
    fk_log(FK_LOG_ERROR, "cannot use the TLS key %s: it does not match the first certificate in %s",
           key_path, files->certificate);
    ERR_clear_error();
    return -EKEYREJECTED;
}

void fk__identity_free(fk__identity *identity)
{
    X509_free(identity->leaf);
    fk__certificates_free(identity->intermediates);
    EVP_PKEY_free(identity->key);
}
