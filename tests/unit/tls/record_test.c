/*
 * The record layer, with libssl as its peer. Every test runs for each suite, on a server and on a
 * client. Records that libssl would never send are sealed here, with the connection's own keys.
 */
#include "lib/tls/connection.h"
#include "tests/unit/tls/fixture.h"

#include <openssl/err.h>

enum { DATA = 23, ALERT = 21, HANDSHAKE = 22, CHANGE_CIPHER_SPEC = 20 };

#define KEY_UPDATE "\x18\0\0\1"
#define TICKET "\4\0\0\3xyz"

typedef struct {
    const struct tls_suite *suite;
    bool is_server; /* fyke's role */
    side fyke;
    fk_tls_peer peer;
    SSL_CTX *context;
    SSL *ssl;
    fk_buf read; /* by libssl */
    int alert, key_updates, update_requests;
} duo;

static duo current;

static struct tls_records *records(const duo *two)
{
    struct tls_connection *conn = fk_state(fk_pipeline_find(app(&two->fyke), "tls"));

    return &conn->records;
}

static void note_message(int is_output, int version, int type, const void *bytes, size_t len,
                         SSL *ssl, void *arg)
{
    const unsigned char *message = bytes;
    duo *two = arg;

    (void)version, (void)len, (void)ssl;
    if (!is_output && type == ALERT)
        two->alert = message[1];
    if (!is_output && type == HANDSHAKE && message[0] == SSL3_MT_KEY_UPDATE) {
        two->key_updates++;
        two->update_requests += message[4];
    }
}

/* Gives libssl what fyke has sent, and returns that. */
static fk_bytes to_libssl(duo *two)
{
    fk_bytes bytes = output_of(&two->fyke);
    char plain[RECORD];

    BIO_write(SSL_get_rbio(two->ssl), bytes.ptr, (int)bytes.len);
    for (int len; (len = SSL_read(two->ssl, plain, sizeof plain)) > 0;)
        fk_buf_put(&two->read, fk_view(plain, (size_t)len));
    ERR_clear_error();
    return bytes;
}

/* Takes what libssl has sent, which is lent until the next call. */
static fk_bytes from_libssl(const duo *two)
{
    static char bytes[8 * RECORD];
    int len = BIO_read(SSL_get_wbio(two->ssl), bytes, sizeof bytes);

    return fk_view(bytes, (size_t)MAX(len, 0));
}

static void exchange(duo *two)
{
    for (fk_bytes bytes; to_libssl(two), (bytes = from_libssl(two)).len;)
        fk_embedded_feed(two->fyke.channel, bytes);
}

static void disconnect(duo *two)
{
    close_side(&two->fyke);
    SSL_free(two->ssl);
    two->ssl = NULL;
    fk_buf_clear(&two->read);
}

static void begin_connection(duo *two)
{
    disconnect(two);
    two->alert = -1;
    two->key_updates = two->update_requests = 0;
    two->ssl = SSL_new(two->context);
    SSL_set_bio(two->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (two->is_server ? SSL_set_connect_state : SSL_set_accept_state)(two->ssl);
    assert_int_equal(open_side(&two->fyke, two->is_server ? fk_tls_server(two->fyke.tls)
                                                          : fk_tls_client(&two->peer)),
                     0);
}

static void reconnect(duo *two)
{
    begin_connection(two);
    exchange(two);
    assert_string_equal(session_of(&two->fyke).cipher, SSL_get_cipher_name(two->ssl));
    assert_string_equal(session_of(&two->fyke).version, SSL_get_version(two->ssl));
}

static int set_up(void **state)
{
    duo *two = *state = &current;
    const char *file = strstr(two->suite->name, "RSA") ? "rsa" : "server";

    two->context = SSL_CTX_new(TLS_method());
    SSL_CTX_set_msg_callback(two->context, note_message);
    SSL_CTX_set_msg_callback_arg(two->context, two);
    SSL_CTX_set_max_proto_version(two->context,
                                  two->suite->is_tls13 ? TLS1_3_VERSION : TLS1_2_VERSION);
    assert_true((two->suite->is_tls13 ? SSL_CTX_set_ciphersuites
                                      : SSL_CTX_set_cipher_list)(two->context, two->suite->name));
    if (two->is_server) {
        fk_tls_new_server(&two->fyke.tls, &(fk_tls_options){ IDENTITY(file) });
    } else {
        SSL_CTX_use_certificate_chain_file(two->context, file);
        SSL_CTX_use_PrivateKey_file(two->context, file, SSL_FILETYPE_PEM);
        fk_tls_new_client(&two->fyke.tls, &(fk_tls_options){ .ca_file = "root" });
    }
    two->peer = (fk_tls_peer){ two->fyke.tls, "a.test" };
    reconnect(two);
    assert_string_equal(SSL_get_cipher_name(two->ssl), two->suite->name);
    return 0;
}

static int tear_down(void **state)
{
    duo *two = *state;

    disconnect(two);
    fk_tls_free(two->fyke.tls);
    SSL_CTX_free(two->context);
    return 0;
}

static void move(const duo *two)
{
    assert_int_equal(fk_embedded_move(two->fyke.channel, NULL), 0);
}

static void assert_fyke_can_send(duo *two, fk_bytes message)
{
    fk_buf_clear(&two->read);
    fk_write_bytes(app(&two->fyke), message);
    to_libssl(two);
    assert_true(fk_equal(fk_buf_bytes(&two->read), message));
}

static void assert_talks(duo *two, fk_bytes message)
{
    fk_buf_clear(&two->fyke.read);
    assert_int_equal(SSL_write(two->ssl, message.ptr, (int)message.len), message.len);
    exchange(two);
    assert_has_read(&two->fyke, message);
    assert_fyke_can_send(two, message);
    fk_buf_clear(&two->fyke.read);
}

/* The next record that fyke expects. In TLS 1.3, `inner` has the content, type and padding. */
static fk_bytes seal_inner(const duo *two, char type, fk_bytes inner)
{
    static char record[2 * RECORD];
    const struct tls_traffic *in = &records(two)->in;
    size_t explicit_size = two->suite->explicit_nonce_size;
    size_t length = explicit_size + inner.len + TLS_TAG_SIZE;
    char header[13] = { [8] = type, 3, 3 };

    fk_store_be(header, 8, in->sequence);
    fk_store_be(header + 11, 2, length);
    memcpy(record, header + 8, 5);
    fk_store_be(header + 11, 2, inner.len);

    struct tls_aead_input input = { .suite = two->suite, .key = in->key };
    input.additional_data = two->suite->is_tls13 ? fk_view(record, 5) : fk_view(header, 13);
    for (size_t i = 0; i < TLS_NONCE_SIZE; i++)
        input.nonce[i] = in->iv[i] ^ (i < 4 ? 0 : (unsigned char)header[i - 4]);
    memcpy(record + 5, input.nonce + 4, explicit_size);
    assert_true(fk__tls_encrypt(&input, inner, FK_LIT(""), record + 5 + explicit_size));
    return fk_view(record, 5 + length);
}

static void feed_padded(const duo *two, char type, fk_bytes content, size_t padding)
{
    char inner[RECORD + 300] = { 0 };

    memcpy(inner, content.ptr, content.len);
    inner[content.len] = type;
    fk_embedded_feed(two->fyke.channel,
                     two->suite->is_tls13
                         ? seal_inner(two, DATA, fk_view(inner, content.len + 1 + padding))
                         : seal_inner(two, type, content));
}

static void feed(const duo *two, char type, fk_bytes content)
{
    feed_padded(two, type, content, 0);
}

/* With -1 for no alert. It connects again, for the next case. */
#define assert_refused(two, expected_alert)                                                        \
    do {                                                                                           \
        to_libssl(two);                                                                            \
        assert_int_equal((two)->alert, expected_alert);                                            \
        assert_int_equal((two)->fyke.error, (two)->is_server ? -ECONNABORTED : -EPROTO);           \
        assert_int_equal(fk_buf_len(&(two)->fyke.read), 0);                                        \
        assert_int_equal((two)->fyke.input_ends, 0);                                               \
        assert_true(has_ended(&(two)->fyke));                                                      \
        reconnect(two);                                                                            \
    } while (0)

static fk_bytes record_from_libssl(const duo *two, char *copy)
{
    SSL_write(two->ssl, "hello", 5);
    fk_bytes record = from_libssl(two);
    return fk_view(memcpy(copy, record.ptr, record.len), record.len);
}

static void data_of_any_size_crosses_moves(void **state)
{
    static const size_t sizes[] = { 1, 1024, 1025, 2049, RECORD, RECORD + 1, 3 * RECORD + 7 };

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        assert_talks(*state, noise(sizes[i]));
        move(*state);
    }
}

static void resumed_session_has_the_right_sequence_numbers(void **state)
{
    duo *two = *state;

    SSL_SESSION *session = SSL_get1_session(two->ssl);
    SSL_shutdown(two->ssl);
    begin_connection(two);
    SSL_set_session(two->ssl, session);
    SSL_SESSION_free(session);
    exchange(two);
    move(two);
    assert_true(session_of(&two->fyke).resumed);
    assert_talks(two, noise(100));
}

static void record_can_move_after_any_byte(void **state)
{
    duo *two = *state;
    char copy[64] = "";
    fk_bytes record = record_from_libssl(two, copy);

    for (size_t at = 0; at < record.len; at++) {
        assert_has_read(&two->fyke, FK_LIT(""));
        fk_embedded_feed(two->fyke.channel, fk_slice(record, at, 1));
        move(two);
    }
    assert_has_read(&two->fyke, FK_LIT("hello"));
}

static void forged_records_are_refused(void **state)
{
    duo *two = *state;
    char copy[64] = "";

    for (size_t i = 0; i < 3; i++) {
        fk_bytes record = record_from_libssl(two, copy);
        const size_t places[] = { 5, record.len - TLS_TAG_SIZE - 1, record.len - 1 };
        copy[places[i]] ^= 1;
        fk_embedded_feed(two->fyke.channel, record);
        assert_refused(two, SSL_AD_BAD_RECORD_MAC);
    }

    fk_bytes record = record_from_libssl(two, copy);
    copy[2] = 1;
    fk_embedded_feed(two->fyke.channel, record);
    assert_refused(two, two->suite->is_tls13 ? SSL_AD_BAD_RECORD_MAC : SSL_AD_PROTOCOL_VERSION);

    record = record_from_libssl(two, copy);
    copy[0] = ALERT;
    fk_embedded_feed(two->fyke.channel, record);
    assert_refused(two, two->suite->is_tls13 ? SSL_AD_UNEXPECTED_MESSAGE : SSL_AD_BAD_RECORD_MAC);
}

static void cut_records_are_refused(void **state)
{
    duo *two = *state;
    char copy[64] = "";

    fk_bytes record = record_from_libssl(two, copy);
    copy[4]--;
    fk_embedded_feed(two->fyke.channel, fk_slice(record, 0, record.len - 1));
    assert_refused(two, SSL_AD_BAD_RECORD_MAC);

    fk_embedded_feed(two->fyke.channel, FK_LIT("\x17\3\3\0\0"));
    assert_refused(two, SSL_AD_BAD_RECORD_MAC);
    fk_embedded_feed(two->fyke.channel, FK_LIT("\x17\3\3\0\x0fshorter than 16"));
    assert_refused(two, SSL_AD_BAD_RECORD_MAC);
}

static void replayed_and_reordered_records_are_refused(void **state)
{
    duo *two = *state;
    char copy[64] = "";

    fk_bytes record = record_from_libssl(two, copy);
    fk_embedded_feed(two->fyke.channel, record);
    assert_has_read(&two->fyke, FK_LIT("hello"));
    fk_buf_clear(&two->fyke.read);
    move(two);
    fk_embedded_feed(two->fyke.channel, record);
    assert_refused(two, SSL_AD_BAD_RECORD_MAC);

    record_from_libssl(two, copy);
    fk_embedded_feed(two->fyke.channel, record_from_libssl(two, copy));
    assert_refused(two, SSL_AD_BAD_RECORD_MAC);
}

static void oversize_records_are_refused(void **state)
{
    duo *two = *state;

    feed(two, DATA, noise(RECORD + 1));
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
    fk_embedded_feed(two->fyke.channel, FK_LIT("\x17\3\3"));
    fk_embedded_feed(two->fyke.channel, FK_LIT("\xff\xff"));
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
}

static void records_and_messages_of_other_types_are_refused(void **state)
{
    duo *two = *state;

    fk_embedded_feed(two->fyke.channel, FK_LIT("\x14\3\3\0\1\1"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, CHANGE_CIPHER_SPEC, FK_LIT("\1"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, 24, FK_LIT("a heartbeat"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, HANDSHAKE, FK_LIT(""));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, HANDSHAKE, FK_LIT("\x0d\0\0\3abc")); /* CertificateRequest */
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, HANDSHAKE, two->suite->is_tls13 ? FK_LIT("\0\0\0\0") : FK_LIT(KEY_UPDATE "\0"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

static void records_without_data_are_bounded(void **state)
{
    duo *two = *state;

    assert_talks(two, noise(10)); /* a client has had tickets */
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < TLS_MAX_IDLE_RECORDS; i += 2) {
            feed(two, DATA, FK_LIT(""));
            feed(two, ALERT, FK_LIT("\1\x5a")); /* user_canceled */
        }
        if (round == 0)
            feed(two, DATA, FK_LIT("data"));
    }
    assert_has_read(&two->fyke, FK_LIT("data"));
    fk_buf_clear(&two->fyke.read);
    move(two);
    feed(two, DATA, FK_LIT(""));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

static void alerts_end_the_connection(void **state)
{
    duo *two = *state;

    feed(two, ALERT, FK_LIT("\2\x50"));
    assert_string_equal(two->fyke.problem, "tlsv1 alert internal error");
    assert_refused(two, -1);
    feed(two, ALERT, FK_LIT("\2\xee"));
    assert_refused(two, -1);
    feed(two, ALERT, FK_LIT(""));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, ALERT, FK_LIT("\1"));
    assert_refused(two, SSL_AD_DECODE_ERROR);
    feed(two, ALERT, FK_LIT("\1\0\1\0"));
    assert_refused(two, SSL_AD_DECODE_ERROR);

    feed(two, ALERT, FK_LIT("\1\x50")); /* TLS 1.3 has no warnings */
    if (!two->suite->is_tls13)
        feed(two, ALERT, FK_LIT("\3\x50"));
    assert_refused(two, two->suite->is_tls13 ? -1 : SSL_AD_ILLEGAL_PARAMETER);
}

static void keep_sending(fk_ctx *ctx)
{
    (void)ctx;
}

static void queued_output_is_dropped_only_if_the_alert_is_the_peers(void **state)
{
    static const fk_handler full_socket = { .name = "full socket", .on_close = keep_sending };
    duo *two = *state;

    for (int is_own = 0; is_own <= 1; is_own++) {
        assert_int_equal(
            fk_pipeline_add_before(app(&two->fyke), "tls", (fk_stage){ .handler = &full_socket }),
            0);
        feed(two, ALERT, is_own ? FK_LIT("malformed") : FK_LIT("\2\x50"));
        assert_int_equal(two->fyke.error, two->is_server ? -ECONNABORTED : -EPROTO);
        assert_int_equal(has_ended(&two->fyke), !is_own);
        reconnect(two);
    }
}

static void close_notify_goes_both_ways(void **state)
{
    duo *two = *state;

    SSL_shutdown(two->ssl);
    exchange(two);
    move(two);
    fk_embedded_feed(two->fyke.channel, FK_LIT("whatever follows is ignored"));
    assert_int_equal(two->fyke.input_ends, 1);
    fk_close(app(&two->fyke));
    to_libssl(two);
    assert_int_equal(two->alert, SSL_AD_CLOSE_NOTIFY);
    assert_int_equal(two->fyke.error, 0);
}

static void clients_limit_on_records_is_kept(void **state)
{
    duo *two = *state;

    SSL_CTX_set_tlsext_max_fragment_length(two->context, TLSEXT_max_fragment_length_512);
    reconnect(two);
    move(two);
    assert_talks(two, noise(5000));
    feed(two, DATA, noise(513));
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
    fk_embedded_feed(two->fyke.channel, FK_LIT("\x17\3\3\4\0")); /* only a header, for 1 KiB */
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
    if (!two->suite->is_tls13)
        return;

    SSL_set_block_padding(two->ssl, 4096);
    assert_talks(two, noise(10));
    feed_padded(two, DATA, FK_LIT("x"), 512);
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
}

/* TLS 1.3. */

static void padding_is_removed(void **state)
{
    duo *two = *state;

    SSL_set_block_padding(two->ssl, 4096);
    assert_talks(two, FK_LIT("ends in zeros\0\0"));
    feed_padded(two, DATA, FK_LIT("x"), RECORD - 1);
    assert_has_read(&two->fyke, FK_LIT("x"));
    fk_buf_clear(&two->fyke.read);

    feed_padded(two, DATA, FK_LIT("x"), RECORD);
    assert_refused(two, SSL_AD_RECORD_OVERFLOW);
    feed_padded(two, 0, FK_LIT(""), 10);
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    fk_embedded_feed(two->fyke.channel, seal_inner(two, DATA, FK_LIT("")));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

static void update_keys(duo *two, int request)
{
    assert_true(SSL_key_update(two->ssl, request) && SSL_do_handshake(two->ssl));
    exchange(two);
}

static void requests_for_new_keys_get_one_answer_before_the_next_data(void **state)
{
    duo *two = *state;

    update_keys(two, SSL_KEY_UPDATE_NOT_REQUESTED);
    assert_talks(two, noise(10));
    assert_int_equal(two->key_updates, 0);

    update_keys(two, SSL_KEY_UPDATE_REQUESTED);
    update_keys(two, SSL_KEY_UPDATE_REQUESTED);
    move(two);
    assert_talks(two, noise(10));
    assert_talks(two, noise(10));
    assert_int_equal(two->key_updates, 1);
    assert_int_equal(two->update_requests, 0);

    for (int i = 0; i <= TLS_MAX_IDLE_RECORDS; i++)
        update_keys(two, SSL_KEY_UPDATE_REQUESTED);
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

/* libssl cannot skip to the limit, so only the number and the sizes of records show it. */
static void keys_are_replaced_before_the_limit_of_aes_gcm(void **state)
{
    duo *two = *state;

    records(two)->out.sequence = TLS_RECORDS_PER_KEY - 1;
    fk_write_bytes(app(&two->fyke), FK_LIT("x"));
    assert_int_equal(output_of(&two->fyke).len, RECORD_OVERHEAD + 1);

    fk_write_bytes(app(&two->fyke), FK_LIT("x"));
    assert_int_equal(output_of(&two->fyke).len, RECORD_OVERHEAD + 5 + RECORD_OVERHEAD + 1);
    assert_int_equal(records(two)->out.sequence, 1);
}

static void peer_that_reaches_the_limit_is_asked_for_new_keys(void **state)
{
    duo *two = *state;

    records(two)->in.sequence = TLS_RECORDS_PER_KEY - 1;
    feed(two, DATA, FK_LIT("x"));
    assert_fyke_can_send(two, noise(10));
    assert_int_equal(two->update_requests, 1);
}

static void peer_that_asks_for_new_keys_at_the_limit_is_answered(void **state)
{
    duo *two = *state;

    records(two)->in.sequence = TLS_RECORDS_PER_KEY - 1;
    feed(two, HANDSHAKE, FK_LIT(KEY_UPDATE "\1"));
    move(two);
    assert_fyke_can_send(two, noise(10));
    assert_int_equal(two->key_updates - two->update_requests, 1);
}

static void key_update_may_be_split_but_not_malformed(void **state)
{
    duo *two = *state;

    for (size_t at = 0; at < 5; at++) {
        feed(two, HANDSHAKE, fk_slice(FK_LIT(KEY_UPDATE "\1"), at, 1));
        move(two);
    }
    assert_int_equal(records(two)->in.sequence, 0);
    assert_fyke_can_send(two, noise(10));
    assert_int_equal(two->key_updates, 1);

    feed(two, HANDSHAKE, FK_LIT(KEY_UPDATE "\2"));
    assert_refused(two, SSL_AD_ILLEGAL_PARAMETER);
    feed(two, HANDSHAKE, FK_LIT("\x18\0\0\2\0\0"));
    assert_refused(two, SSL_AD_DECODE_ERROR);
    feed(two, HANDSHAKE, FK_LIT("\x18\0\0\0"));
    assert_refused(two, SSL_AD_DECODE_ERROR);
    feed(two, HANDSHAKE, FK_LIT(KEY_UPDATE "\0" KEY_UPDATE "\0"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
    feed(two, HANDSHAKE, FK_LIT(KEY_UPDATE));
    feed(two, DATA, FK_LIT("in between"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

static void tickets_are_for_clients_which_skip_them(void **state)
{
    duo *two = *state;

    feed(two, HANDSHAKE, FK_LIT(TICKET TICKET "\4\0\0\3a"));
    if (two->is_server) {
        assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
        return;
    }
    move(two);
    feed(two, HANDSHAKE, FK_LIT("bc" KEY_UPDATE "\0"));
    assert_int_equal(records(two)->in.sequence, 0);
    feed(two, HANDSHAKE, FK_LIT("\4\2\x10\1")); /* 132 KiB and one byte */
    assert_refused(two, SSL_AD_DECODE_ERROR);
}

static void tickets_without_data_are_bounded(void **state)
{
    duo *two = *state;

    assert_talks(two, noise(10));
    for (int i = 0; i < TLS_MAX_IDLE_RECORDS; i += 2)
        feed(two, HANDSHAKE, FK_LIT(TICKET TICKET));
    move(two);
    feed(two, HANDSHAKE, FK_LIT(TICKET));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);
}

/* TLS 1.2. */

static void renegotiation_is_refused_with_a_warning(void **state)
{
    duo *two = *state;

    feed(two, HANDSHAKE, two->is_server ? FK_LIT("\1\0\0\3a") : FK_LIT("\0\0\0\0"));
    feed(two, DATA, FK_LIT("data"));
    assert_has_read(&two->fyke, FK_LIT("data"));
    to_libssl(two);
    assert_int_equal(two->alert, SSL_AD_NO_RENEGOTIATION);

    reconnect(two);
    assert_true(SSL_renegotiate(two->ssl));
    SSL_do_handshake(two->ssl);
    exchange(two);
    assert_int_equal(two->alert, SSL_AD_NO_RENEGOTIATION);
    assert_int_equal(two->fyke.sessions, 1);
}

static void sequence_numbers_never_wrap(void **state)
{
    duo *two = *state;

    records(two)->in.sequence = UINT64_MAX;
    feed(two, DATA, FK_LIT("x"));
    assert_refused(two, SSL_AD_UNEXPECTED_MESSAGE);

    records(two)->out.sequence = UINT64_MAX;
    fk_write_bytes(app(&two->fyke), FK_LIT("x"));
    assert_int_equal(output_of(&two->fyke).len, 0);
    assert_true(has_ended(&two->fyke));
}

static void explicit_nonces_continue_from_that_of_finished(void **state)
{
    duo *two = *state;
    uint64_t finished = 0;

    begin_connection(two);
    while (!two->fyke.sessions || !SSL_is_init_finished(two->ssl)) {
        fk_bytes flight = to_libssl(two);
        if (flight.len)
            finished = fk_load_be(flight.ptr + flight.len - 40, 8);
        fk_embedded_feed(two->fyke.channel, from_libssl(two));
    }
    for (uint64_t sequence = 1; sequence <= 3; sequence++) {
        fk_write_bytes(app(&two->fyke), FK_LIT("x"));
        assert_int_equal(fk_load_be(to_libssl(two).ptr + 5, 8), finished ^ sequence);
    }
}

/* Each record takes a block for every 16 bytes begun, and one for its tag. */
static void connection_ends_at_the_limit_of_aes_gcm(void **state)
{
    duo *two = *state;

    assert_int_equal(records(two)->out.blocks, 0);
    records(two)->out.blocks = TLS_BLOCKS_PER_KEY - 1025 - 3 - 1;
    assert_fyke_can_send(two, noise(RECORD));
    assert_fyke_can_send(two, noise(17));
    assert_fyke_can_send(two, noise(1));
    move(two);
    fk_write_bytes(app(&two->fyke), FK_LIT("x"));
    assert_int_equal(output_of(&two->fyke).len, 0);
    assert_int_equal(two->fyke.error, -EKEYEXPIRED);
    assert_true(has_ended(&two->fyke));
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static int run_for_current_suite(void)
{
    const struct CMUnitTest both[] = {
        TEST(data_of_any_size_crosses_moves),
        TEST(record_can_move_after_any_byte),
        TEST(forged_records_are_refused),
        TEST(cut_records_are_refused),
        TEST(replayed_and_reordered_records_are_refused),
        TEST(oversize_records_are_refused),
        TEST(records_and_messages_of_other_types_are_refused),
        TEST(records_without_data_are_bounded),
        TEST(alerts_end_the_connection),
        TEST(queued_output_is_dropped_only_if_the_alert_is_the_peers),
        TEST(close_notify_goes_both_ways),
    };
    const struct CMUnitTest server[] = {
        TEST(resumed_session_has_the_right_sequence_numbers),
        TEST(clients_limit_on_records_is_kept),
    };
    const struct CMUnitTest tls13[] = {
        TEST(padding_is_removed),
        TEST(requests_for_new_keys_get_one_answer_before_the_next_data),
        TEST(keys_are_replaced_before_the_limit_of_aes_gcm),
        TEST(peer_that_reaches_the_limit_is_asked_for_new_keys),
        TEST(peer_that_asks_for_new_keys_at_the_limit_is_answered),
        TEST(key_update_may_be_split_but_not_malformed),
        TEST(tickets_are_for_clients_which_skip_them),
    };
    const struct CMUnitTest tls13_client[] = { TEST(tickets_without_data_are_bounded) };
    const struct CMUnitTest tls12[] = {
        TEST(renegotiation_is_refused_with_a_warning),
        TEST(sequence_numbers_never_wrap),
    };
    const struct CMUnitTest tls12_gcm[] = {
        TEST(explicit_nonces_continue_from_that_of_finished),
        TEST(connection_ends_at_the_limit_of_aes_gcm),
    };

    print_message("%s, on a %s\n", current.suite->name, current.is_server ? "server" : "client");
    int failed = cmocka_run_group_tests(both, NULL, NULL);
    if (current.is_server)
        failed += cmocka_run_group_tests(server, NULL, NULL);
    else if (current.suite->is_tls13)
        failed += cmocka_run_group_tests(tls13_client, NULL, NULL);
    if (current.suite->explicit_nonce_size)
        failed += cmocka_run_group_tests(tls12_gcm, NULL, NULL);
    return failed + (current.suite->is_tls13 ? cmocka_run_group_tests(tls13, NULL, NULL)
                                             : cmocka_run_group_tests(tls12, NULL, NULL));
}

/* The suites are those that the handshake offers, so the record layer must know each of them. */
int main(void)
{
    fk_tls *tls;
    if (make_certificates(NULL) || fk_tls_new_client(&tls, &(fk_tls_options){ .ca_file = "root" }))
        return EXIT_FAILURE;
    make_certificate((certificate_order){
        .file = "rsa", .names = "DNS:a.test", .issuer = "root", .rsa_bits = 2048 });

    const STACK_OF(SSL_CIPHER) *offered = SSL_CTX_get_ciphers(tls->ssl_ctx);
    int failed = 0;
    for (int i = 0; i < 2 * sk_SSL_CIPHER_num(offered) && !failed; i++) {
        uint16_t id = SSL_CIPHER_get_protocol_id(sk_SSL_CIPHER_value(offered, i / 2));
        current = (duo){ .suite = fk__tls_suite(id), .is_server = i % 2 };
        failed = current.suite ? run_for_current_suite() : 1;
    }
    fk_tls_free(tls);
    return remove_certificates(NULL) || failed;
}
