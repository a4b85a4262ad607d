/* Certificates and keys as people really have them, and the errors for those that cannot serve. */
#include "tests/support/log.h"
#include "tests/unit/tls/fixture.h"

/* The text of a file, good until the next call. */
static char *text_of(const char *path)
{
    static char text[8192];
    FILE *file = fopen(path, "r");

    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static void save(const char *path, const char *text, size_t len)
{
    FILE *file = fopen(path, "w");

    assert_int_equal(fwrite(text, 1, len, file), len);
    fclose(file);
}

static void make_bad_files(void)
{
    const char *text = text_of("server");
    const char *key = strstr(text, "-----BEGIN PRIVATE");

    save("chain", text, (size_t)(key - text));
    save("cut-short", text, (size_t)(key - text) - 100);
    save("key", key, strlen(key));
    save("empty", "", 0);
    make_certificate((certificate_order){ .file = "weak", .names = "DNS:a", .rsa_bits = 1024 });

    EVP_PKEY *locked = EVP_EC_gen("P-256");
    BIO *file = BIO_new_file("locked", "w");
    PEM_write_bio_PrivateKey(file, locked, EVP_aes_128_cbc(), (const unsigned char *)"word", 4,
                             NULL, NULL);
    BIO_free(file);
    EVP_PKEY_free(locked);
}

static void assert_refused(fk_tls_options options, const char *message)
{
    fk_tls *tls = NULL;

    capture_log();
    int err = fk_tls_new_server(&tls, &options);
    assert_contains(captured_log(), message);
    assert_true(err < 0);
    assert_null(tls);
}

static void errors_name_the_file_and_the_cause(void **state)
{
    static const struct {
        fk_tls_identity files;
        const char *message;
    } cases[] = {
        { { "missing", "key" }, "certificate missing: No such file or directory" },
        { { "chain", "missing" }, "key missing: No such file or directory" },
        { { ".", "key" }, "certificate .: Is a directory" },
        { { "empty", "key" }, "certificate empty: it holds no certificate in PEM format" },
        { { "key", "chain" }, "certificate key: it holds no certificate in PEM format" },
        { { "cut-short", "key" }, "certificate cut-short: a certificate in it is damaged" },
        { { "chain", NULL }, "key chain: it holds no private key in PEM format" },
        { { "chain", "locked" }, "key locked: it is encrypted with a passphrase" },
        { { "chain", "client" }, "key client: it does not match the first certificate in chain" },
        { { "weak", NULL }, "certificate weak: ee key too small" },
    };

    (void)state;
    make_bad_files();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const fk_tls_identity identities[] = { { "chain", "key" }, cases[i].files };
        assert_refused((fk_tls_options){ .identities = identities, .identity_count = 2 },
                       cases[i].message);
    }
    assert_refused((fk_tls_options){ IDENTITY("server"), .ca_file = "empty" }, "CA file empty: it");
    assert_refused((fk_tls_options){ 0 }, "a TLS server needs a certificate");
    assert_refused(
        (fk_tls_options){ IDENTITY("server"), .protocols = (const char *[]){ "", NULL } },
        "a protocol's name has 1 to 255 bytes");
}

static void save_as_on_windows(FILE *file, const char *text, const char *end)
{
    for (; text < end; text++) {
        if (*text == '\n')
            fputc('\r', file);
        fputc(*text, file);
    }
}

static void file_may_have_a_bom_crlf_notes_and_the_key_first(void **state)
{
    const char *text = text_of("server");
    const char *key = strstr(text, "-----BEGIN PRIVATE");
    FILE *file = fopen("untidy", "w");
    pair ends;

    (void)state;
    fputs("\xef\xbb\xbf", file);
    save_as_on_windows(file, key, key + strlen(key));
    fputs("\r\nsubject=a.test\r\n", file);
    save_as_on_windows(file, text, key - 1);
    fclose(file);
    configure(&ends, (fk_tls_options){ IDENTITY("untidy") }, (fk_tls_options){ .ca_file = "root" },
              "a.test");
    connect_both(&ends);

    assert_int_equal(ends.client.sessions, 1);
    free_both(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_name_the_file_and_the_cause),
        cmocka_unit_test(file_may_have_a_bom_crlf_notes_and_the_key_first),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
