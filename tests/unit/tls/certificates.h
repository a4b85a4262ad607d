/* Certificates made for the tests, in a folder that becomes the working directory. */
#ifndef TESTS_UNIT_TLS_CERTIFICATES_H
#define TESTS_UNIT_TLS_CERTIFICATES_H

#include "tests/support/unit.h"

#include <glob.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const char *file;   /* gets the certificate, the issuer's, and then the key */
    const char *names;  /* as in "DNS:a.test,IP:127.0.0.1"; NULL makes an authority */
    const char *issuer; /* a file; NULL is self-signed */
    unsigned rsa_bits;  /* 0 is an EC key */
    long seconds_left;  /* 0 is a day */
} certificate_order;

static inline void add_extension(X509 *certificate, int kind, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);

    assert_true(X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static inline X509 *unsigned_certificate(certificate_order order, EVP_PKEY *key)
{
    X509 *certificate = X509_new();

    X509_set_version(certificate, X509_VERSION_3);
    X509_set_pubkey(certificate, key);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -86400);
    X509_gmtime_adj(X509_getm_notAfter(certificate),
                    order.seconds_left ? order.seconds_left : 86400);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "O", MBSTRING_ASC,
                               (const unsigned char *)order.file, -1, -1, 0);
    if (order.names)
        add_extension(certificate, NID_subject_alt_name, order.names);
    else
        add_extension(certificate, NID_basic_constraints, "critical,CA:TRUE");
    return certificate;
}

static inline void make_certificate(certificate_order order)
{
    EVP_PKEY *key = order.rsa_bits ? EVP_RSA_gen(order.rsa_bits) : EVP_EC_gen("P-256");
    X509 *certificate = unsigned_certificate(order, key);
    X509 *issuer = NULL;
    EVP_PKEY *issuer_key = NULL;

    if (order.issuer) {
        BIO *source = BIO_new_file(order.issuer, "r");
        issuer = PEM_read_bio_X509(source, NULL, NULL, NULL);
        issuer_key = PEM_read_bio_PrivateKey(source, NULL, NULL, NULL);
        BIO_free(source);
    }
    X509_set_issuer_name(certificate, X509_get_subject_name(issuer ? issuer : certificate));
    assert_true(X509_sign(certificate, issuer ? issuer_key : key, EVP_sha256()));

    BIO *file = BIO_new_file(order.file, "w");
    assert_true(PEM_write_bio_X509(file, certificate));
    assert_true(!issuer || PEM_write_bio_X509(file, issuer));
    assert_true(PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    BIO_free(file);
    X509_free(certificate);
    X509_free(issuer);
    EVP_PKEY_free(key);
    EVP_PKEY_free(issuer_key);
}

/* The file that it was made for. */
static inline const char *file_of(const X509 *certificate)
{
    assert_non_null(certificate);
    const X509_NAME_ENTRY *entry = X509_NAME_get_entry(X509_get_subject_name(certificate), 0);
    return (const char *)ASN1_STRING_get0_data(X509_NAME_ENTRY_get_data(entry));
}

static char certificate_folder[] = "/tmp/fyke-tls-XXXXXX";

/* A group's setup: "root" vouches for "server", through an intermediate, and for "client". */
static inline int make_certificates(void **state)
{
    (void)state;
    if (!mkdtemp(certificate_folder) || chdir(certificate_folder) < 0)
        return -1;
    make_certificate((certificate_order){ .file = "root" });
    make_certificate((certificate_order){ .file = "other-root" });
    make_certificate((certificate_order){ .file = "intermediate", .issuer = "root" });
    make_certificate((certificate_order){
        .file = "server", .names = "DNS:a.test,IP:127.0.0.1,IP:::1", .issuer = "intermediate" });
    make_certificate((certificate_order){ .file = "client", .names = "DNS:me", .issuer = "root" });
    return 0;
}

static inline int remove_certificates(void **state)
{
    glob_t files;

    (void)state;
    glob("*", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        unlink(files.gl_pathv[i]);
    globfree(&files);
    return rmdir(certificate_folder);
}

#endif
