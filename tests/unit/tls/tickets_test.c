/* Resumption and versions, against OpenSSL's own client. */
#include "tests/unit/tls/fixture.h"

#include <openssl/ssl.h>

#define HOUR FK_SECONDS(3600)

static fk_tls_keyring shared;

typedef struct {
    int version;
    const char *identity; /* a file, or NULL */
    const char *ciphers;  /* for TLS 1.2, or NULL */
    const char *host;     /* for SNI, or NULL */
    fk_time delay;        /* between the server's first answer and the client's next message */
    SSL_SESSION *session; /* from the last visit */
    const char *shown;    /* the type of the server's key */
} visitor;

static SSL *new_client(const visitor *who)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_security_level(context, 0);
    SSL_CTX_set_min_proto_version(context, who->version);
    SSL_CTX_set_max_proto_version(context, who->version);
    assert_true(SSL_CTX_set_cipher_list(context, who->ciphers ? who->ciphers : "ALL"));
    if (who->identity) {
        assert_true(SSL_CTX_use_certificate_file(context, who->identity, SSL_FILETYPE_PEM));
        assert_true(SSL_CTX_use_PrivateKey_file(context, who->identity, SSL_FILETYPE_PEM));
    }

    SSL *ssl = SSL_new(context);
    SSL_CTX_free(context);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl);
    SSL_set_session(ssl, who->session);
    SSL_set_tlsext_host_name(ssl, (char *)who->host);
    return ssl;
}

static void exchange(SSL *ssl, const side *server, fk_time delay)
{
    char sent[8192];

    for (;;) {
        SSL_read(ssl, sent, 1);
        int len = BIO_read(SSL_get_wbio(ssl), sent, sizeof sent);
        if (len <= 0)
            return;
        fk_embedded_feed(server->channel, fk_view(sent, (size_t)len));
        fk_bytes answer = output_of(server);
        BIO_write(SSL_get_rbio(ssl), answer.ptr, (int)answer.len);
        fk_embedded_advance(server->channel, delay);
        delay = 0;
    }
}

typedef enum { REFUSED, FULL, RESUMED } outcome;

/* Each visit is to a new server, as after a reload, whose clock has run for `uptime`. */
static outcome visit(visitor *who, fk_tls_options options, fk_time uptime)
{
    side server = { 0 };
    SSL *ssl = new_client(who);

    options.handshake_timeout = FK_NEVER;
    assert_int_equal(fk_tls_new_server(&server.tls, &options), 0);
    assert_int_equal(open_side(&server, fk_tls_server(server.tls)), 0);
    fk_embedded_advance(server.channel, uptime);
    exchange(ssl, &server, who->delay);

    outcome result = !server.sessions ? REFUSED : session_of(&server).resumed ? RESUMED : FULL;
    if (result != REFUSED) {
        const char *name = session_of(&server).server_name;
        assert_string_equal(name ? name : "(none)", who->host ? who->host : "(none)");
        who->shown =
            EVP_PKEY_is_a(X509_get0_pubkey(SSL_get0_peer_certificate(ssl)), "RSA") ? "RSA" : "EC";
    }
    SSL_SESSION_free(who->session);
    who->session = result == REFUSED ? NULL : SSL_get1_session(ssl);
    SSL_set_shutdown(ssl, SSL_SENT_SHUTDOWN);
    SSL_free(ssl);
    close_side(&server);
    fk_tls_free(server.tls);
    return result;
}

#define SHARING(...) ((fk_tls_options){ IDENTITY("server"), .keyring = &shared, __VA_ARGS__ })
#define PLAIN SHARING(.ca_file = NULL)

static void servers_that_share_a_keyring_resume_each_others_sessions(void **state)
{
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    assert_int_equal(visit(who, PLAIN, 0), RESUMED);
    assert_int_equal(visit(who, PLAIN, 0), RESUMED);
    assert_int_equal(visit(who, (fk_tls_options){ IDENTITY("server") }, 0), FULL);
    assert_int_equal(visit(who, (fk_tls_options){ IDENTITY("server") }, 0), FULL);
}

static void ticket_outlives_two_rotations_but_not_three(void **state)
{
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    assert_int_equal(visit(who, PLAIN, 2 * HOUR), RESUMED);
    assert_int_equal(visit(who, PLAIN, 5 * HOUR), FULL);
    assert_int_equal(visit(who, PLAIN, 8 * HOUR), FULL);
}

static void resuming_does_not_prolong_a_session(void **state)
{
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    assert_int_equal(visit(who, PLAIN, HOUR), RESUMED);
    assert_int_equal(visit(who, PLAIN, 2 * HOUR), RESUMED);
    assert_int_equal(visit(who, PLAIN, 3 * HOUR), FULL);

    who->delay = FK_SECONDS(2); /* the key is overwritten during the handshake */
    assert_int_equal(visit(who, PLAIN, 6 * HOUR - FK_SECONDS(1)), RESUMED);
    assert_int_equal(visit(who, PLAIN, 6 * HOUR + FK_SECONDS(1)), FULL);
}

static bool has_same_ticket(const SSL_SESSION *a, const SSL_SESSION *b)
{
    const unsigned char *tickets[2];
    size_t lens[2];

    SSL_SESSION_get0_ticket(a, &tickets[0], &lens[0]);
    SSL_SESSION_get0_ticket(b, &tickets[1], &lens[1]);
    return fk_equal(fk_view(tickets[0], lens[0]), fk_view(tickets[1], lens[1]));
}

static void only_tls_1_3_renews_its_tickets(void **state)
{
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    SSL_SESSION *first = SSL_SESSION_dup(who->session);
    assert_int_equal(visit(who, PLAIN, 0), RESUMED);
    assert_int_equal(has_same_ticket(first, who->session), who->version == TLS1_2_VERSION);
    SSL_SESSION_free(first);
}

/* visit() checks that the server reports the name in the latest hello. */
static void only_tls_1_3_resumes_under_another_name(void **state)
{
    static const char *const hosts[] = { "b.test", NULL, "a.test" };
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) {
        who->host = hosts[i];
        assert_int_equal(visit(who, PLAIN, 0), who->version == TLS1_3_VERSION ? RESUMED : FULL);
        assert_int_equal(visit(who, PLAIN, 0), RESUMED);
    }
}

static void session_resumes_only_under_the_rules_that_admitted_it(void **state)
{
    visitor *who = *state;

    assert_int_equal(visit(who, PLAIN, 0), FULL);
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), REFUSED);
    assert_int_equal(visit(who, SHARING(.ca_file = "root", .optional_certificate = true), 0), FULL);
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), REFUSED);

    who->identity = "client";
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), FULL);
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), RESUMED);
    assert_int_equal(visit(who, SHARING(.ca_file = "other-root"), 0), REFUSED);
}

static time_t seconds_ahead;

/* OpenSSL's calendar, for certificates. */
time_t time(time_t *timer)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += seconds_ahead;
    return timer ? *timer = now.tv_sec : now.tv_sec;
}

static void session_does_not_outlive_the_client_certificate(void **state)
{
    visitor *who = *state;

    make_certificate((certificate_order){ "brief", "DNS:me", "root", .seconds_left = 600 });
    who->identity = "brief";
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), FULL);
    seconds_ahead += 300;
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), RESUMED);
    seconds_ahead += 600;
    assert_int_equal(visit(who, SHARING(.ca_file = "root"), 0), REFUSED);
}

static size_t words_in_common(const fk_tls_keyring *a, const fk_tls_keyring *b)
{
    size_t count = 0;

    for (size_t i = 0; i < sizeof a->words_ / sizeof *a->words_; i++)
        count += a->words_[i] && a->words_[i] == b->words_[i];
    return count;
}

static void rotation_alone_overwrites_every_key_in_three_hours(void **state)
{
    fk_tls_keyring ring = { 0 };
    fk_time now = HOUR / 4;

    (void)state;
    assert_int_equal(fk_tls_keyring_rotate(&ring, now), HOUR - now);
    const fk_tls_keyring first = ring;
    now += fk_tls_keyring_rotate(&ring, now);
    assert_memory_equal(&ring, &first, sizeof ring);

    for (size_t left = 3; left-- > 0;) {
        now += fk_tls_keyring_rotate(&ring, now);
        fk_tls_keyring_rotate(&ring, 0); /* a process whose clock lags undoes nothing */
        assert_int_equal(words_in_common(&ring, &first), 10 * left);
    }
}

static void old_versions_and_weak_ciphers_are_refused(void **state)
{
    static const fk_tls_identity both[] = { { "server", NULL }, { "rsa", NULL } };
    const fk_tls_options options = { .identities = both, .identity_count = 2 };
    visitor *who = *state;

    assert_int_equal(visit(&(visitor){ .version = TLS1_VERSION }, options, 0), REFUSED);
    assert_int_equal(visit(&(visitor){ .version = TLS1_1_VERSION }, options, 0), REFUSED);
    who->ciphers = "ALL:COMPLEMENTOFALL:!ECDHE+AESGCM:!ECDHE+CHACHA20";
    assert_int_equal(visit(who, options, 0), REFUSED);
}

static void client_gets_the_type_of_key_that_it_can_use(void **state)
{
    static const fk_tls_identity both[] = { { "server", NULL }, { "rsa", NULL } };
    const fk_tls_options options = { .identities = both, .identity_count = 2 };
    visitor *who = *state;

    who->ciphers = "aRSA";
    assert_int_equal(visit(who, options, 0), FULL);
    assert_string_equal(who->shown, "RSA");
    who->ciphers = "aECDSA";
    assert_int_equal(visit(who, options, 0), FULL);
    assert_string_equal(who->shown, "EC");
}

static int with_version(void **state, int version)
{
    static visitor who;

    who = (visitor){ .version = version, .host = "a.test" };
    shared = (fk_tls_keyring){ 0 };
    *state = &who;
    return 0;
}

static int with_1_2(void **state)
{
    return with_version(state, TLS1_2_VERSION);
}

static int with_1_3(void **state)
{
    return with_version(state, TLS1_3_VERSION);
}

static int forget(void **state)
{
    SSL_SESSION_free(((visitor *)*state)->session);
    return 0;
}

static int make_more_certificates(void **state)
{
    int err = make_certificates(state);

    make_certificate((certificate_order){ .file = "rsa", .names = "DNS:a.test", .rsa_bits = 2048 });
    return err;
}

#define IN_1_2(test) cmocka_unit_test_setup_teardown(test, with_1_2, forget)
#define IN_BOTH(test) IN_1_2(test), cmocka_unit_test_setup_teardown(test, with_1_3, forget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH(servers_that_share_a_keyring_resume_each_others_sessions),
        IN_BOTH(ticket_outlives_two_rotations_but_not_three),
        IN_BOTH(resuming_does_not_prolong_a_session),
        IN_BOTH(only_tls_1_3_renews_its_tickets),
        IN_BOTH(only_tls_1_3_resumes_under_another_name),
        IN_BOTH(session_resumes_only_under_the_rules_that_admitted_it),
        IN_BOTH(session_does_not_outlive_the_client_certificate),
        cmocka_unit_test(rotation_alone_overwrites_every_key_in_three_hours),
        IN_1_2(old_versions_and_weak_ciphers_are_refused),
        IN_1_2(client_gets_the_type_of_key_that_it_can_use),
    };
    return cmocka_run_group_tests(tests, make_more_certificates, remove_certificates);
}
