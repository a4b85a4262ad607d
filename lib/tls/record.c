/*
 * Frames, seals and opens records, and handles the alerts and handshake messages that follow the
 * handshake. It follows RFC 8446 (4.6, 5 and 6) for TLS 1.3, and RFC 5246 (6 and 7.2), RFC 5288 and
 * RFC 7905 for TLS 1.2. With only AEAD ciphers, the versions differ in little:
 *
 *                 the record's body                       the additional data
 *     TLS 1.3     AEAD(content, type, padding)            the header
 *     TLS 1.2     8 bytes of nonce if GCM, AEAD(content)  sequence, type, version, content's length
 *
 * Only seal() encrypts, and it uses up the sequence number first, so no nonce is used twice.
 */
#include "lib/tls/record.h"

#include <errno.h>
#include <openssl/err.h>
#include <sys/param.h>

enum {
    SEQUENCE_SIZE = 8,
    AES_BLOCK = 16,
    MESSAGE_LENGTH_MASK = 0xffffff,
    MAX_IGNORED_MESSAGE = 132 * 1024, /* the largest ticket or hello that the formats allow */
    SMALL_RECORD = 1024,              /* copying this much is cheaper than another call of EVP */
};

bool fk__tls_derive_keys(const struct tls_suite *suite, struct tls_traffic *traffic)
{
    const struct tls_label labels[] = { { "tls13 key", traffic->key, suite->key_size },
                                        { "tls13 iv", traffic->iv, TLS_NONCE_SIZE } };

    return fk__tls_expand(suite, traffic->secret, labels, 2);
}

/* RFC 8446, 7.2. After a failure the keys must not be used. */
static bool update_keys(const struct tls_suite *suite, struct tls_traffic *traffic)
{
    struct tls_traffic next = { 0 };
    const struct tls_label label = { "tls13 traffic upd", next.secret, suite->secret_size };
    bool derived =
        fk__tls_expand(suite, traffic->secret, &label, 1) && fk__tls_derive_keys(suite, &next);

    fk__tls_forget_key(suite, traffic->key);
    *traffic = next;
    explicit_bzero(&next, sizeof next);
    return derived;
}

void fk__tls_wipe_records(struct tls_records *records)
{
    if (records->suite) {
        fk__tls_forget_key(records->suite, records->in.key);
        fk__tls_forget_key(records->suite, records->out.key);
    }
    explicit_bzero(&records->in, sizeof records->in);
    explicit_bzero(&records->out, sizeof records->out);
    records->sending = TLS_SEND_NOTHING;
}

/* What a record's body has beyond its content and padding. */
static size_t overhead(const struct tls_suite *suite)
{
    return (size_t)suite->explicit_nonce_size + suite->is_tls13 + TLS_TAG_SIZE;
}

/* The AEAD's input for a record, with the storage for TLS 1.2's additional data. */
struct protection {
    struct tls_aead_input input;
    char pseudo_header[SEQUENCE_SIZE + TLS_HEADER_SIZE];
};

/* Uses up a sequence number for the record with this header. */
static void next_protection(struct protection *out, const struct tls_suite *suite,
                            struct tls_traffic *traffic, const char *header)
{
    char *pseudo = out->pseudo_header;

    fk_store_be(pseudo, SEQUENCE_SIZE, traffic->sequence++);
    out->input.suite = suite;
    out->input.key = traffic->key;
    memcpy(out->input.nonce, traffic->iv, TLS_NONCE_SIZE);
    for (size_t i = 0; i < SEQUENCE_SIZE; i++)
        out->input.nonce[TLS_NONCE_SIZE - SEQUENCE_SIZE + i] ^= (unsigned char)pseudo[i];

    if (suite->is_tls13) {
        out->input.additional_data = fk_view(header, TLS_HEADER_SIZE);
        return;
    }
    memcpy(pseudo + SEQUENCE_SIZE, header, 3);
    fk_store_be(pseudo + SEQUENCE_SIZE + 3, 2, fk_load_be(header + 3, 2) - overhead(suite));
    out->input.additional_data = fk_view(pseudo, sizeof out->pseudo_header);
}

/* Sealing. */

static void fail_output(struct tls_records *records, fk_buf *out)
{
    records->sending = TLS_SEND_NOTHING;
    out->failed = true;
}

static void seal(struct tls_records *records, char type, fk_bytes content, fk_buf *out)
{
    if (records->sending == TLS_SEND_NOTHING)
        return;

    const struct tls_suite *suite = records->suite;
    size_t length = content.len + overhead(suite), explicit_size = suite->explicit_nonce_size;
    char *header = fk_buf_reserve(out, TLS_HEADER_SIZE + length);
    if (!header || records->out.sequence == UINT64_MAX) {
        fail_output(records, out);
        return;
    }
    fk_store_be(header, 1, suite->is_tls13 ? SSL3_RT_APPLICATION_DATA : (uint64_t)type);
    fk_store_be(header + 1, 2, TLS1_2_VERSION);
    fk_store_be(header + 3, 2, length);

    struct protection protection;
    next_protection(&protection, suite, &records->out, header);
    if (explicit_size) {
        memcpy(header + TLS_HEADER_SIZE, protection.input.nonce + TLS_NONCE_SIZE - SEQUENCE_SIZE,
               SEQUENCE_SIZE);
        records->out.blocks += howmany(content.len + TLS_TAG_SIZE, AES_BLOCK);
    }

    char *text = header + TLS_HEADER_SIZE + explicit_size;
    fk_bytes trailer = fk_view(&type, suite->is_tls13);
    if (trailer.len && content.len <= SMALL_RECORD) {
        memcpy(text, content.ptr, content.len);
        text[content.len] = type;
        content = fk_view(text, content.len + 1);
        trailer.len = 0;
    }
    if (fk__tls_encrypt(&protection.input, content, trailer, text))
        fk_buf_commit(out, TLS_HEADER_SIZE + length);
    else
        fail_output(records, out);
}

static void require(struct tls_records *records, enum tls_sending sending)
{
    records->sending = MAX(records->sending, sending);
}

static void seal_key_update(struct tls_records *records, char request, fk_buf *out)
{
    const char message[] = { SSL3_MT_KEY_UPDATE, 0, 0, 1, request };

    seal(records, SSL3_RT_HANDSHAKE, fk_view(message, sizeof message), out);
    if (records->sending == TLS_SEND_NOTHING)
        return;
    records->sending = TLS_SEND_DATA;
    if (!update_keys(records->suite, &records->out))
        fail_output(records, out);
}

/* The peer may have asked too, and a request does not count as the answer (RFC 8446, 4.6.3). */
static void seal_key_updates(struct tls_records *records, fk_buf *out)
{
    bool asks = records->sending == TLS_SEND_KEY_UPDATE_REQUEST;

    seal_key_update(records, SSL_KEY_UPDATE_NOT_REQUESTED, out);
    if (asks)
        seal_key_update(records, SSL_KEY_UPDATE_REQUESTED, out);
}

void fk__tls_seal_data(struct tls_records *records, fk_bytes plain, fk_buf *out)
{
    if (records->out.sequence >= TLS_RECORDS_PER_KEY && records->suite->is_tls13)
        require(records, TLS_SEND_KEY_UPDATE);
    if (records->sending != TLS_SEND_DATA)
        seal_key_updates(records, out);
    records->idle_records = 0;
    seal(records, SSL3_RT_APPLICATION_DATA, plain, out);
}

void fk__tls_seal_alert(struct tls_records *records, uint8_t alert, fk_buf *out)
{
    bool is_warning = alert == SSL_AD_CLOSE_NOTIFY || alert == SSL_AD_NO_RENEGOTIATION;
    const uint8_t content[] = { is_warning ? SSL3_AL_WARNING : SSL3_AL_FATAL, alert };

    seal(records, SSL3_RT_ALERT, fk_view(content, sizeof content), out);
    if (alert != SSL_AD_NO_RENEGOTIATION)
        records->sending = TLS_SEND_NOTHING;
}

/* Opening. */

static const struct tls_opened nothing = { .kind = TLS_DATA };

static struct tls_opened refuse(uint8_t alert, const char *problem)
{
    return (struct tls_opened){ .kind = TLS_BAD_RECORD, .alert = alert, .problem = problem };
}

static struct tls_opened refuse_type(void)
{
    return refuse(SSL_AD_UNEXPECTED_MESSAGE, "a record is of an unexpected type");
}

/* TLS 1.3 ignores the version, though the tag covers it. Its padding counts towards the size. */
static inline struct tls_opened check_header(const struct tls_records *records, const char *header)
{
    const struct tls_suite *suite = records->suite;
    size_t length = fk_load_be(header + 3, 2);

    if (header[0] != SSL3_RT_APPLICATION_DATA &&
        (suite->is_tls13 || (header[0] != SSL3_RT_ALERT && header[0] != SSL3_RT_HANDSHAKE)))
        return refuse_type();
    if (!suite->is_tls13 && fk_load_be(header + 1, 2) != TLS1_2_VERSION)
        return refuse(SSL_AD_PROTOCOL_VERSION, "a record has the wrong version");
    if (length > records->max_plain + overhead(suite))
        return refuse(SSL_AD_RECORD_OVERFLOW, "a record is too large");
    if (length < (size_t)suite->explicit_nonce_size + TLS_TAG_SIZE)
        return refuse(SSL_AD_BAD_RECORD_MAC, "a record is too short for its tag");
    return nothing;
}

size_t fk__tls_record_size(const struct tls_records *records, const char header[TLS_HEADER_SIZE])
{
    bool is_refused = check_header(records, header).problem;

    return TLS_HEADER_SIZE + (is_refused ? 0 : fk_load_be(header + 3, 2));
}

/* Bounds the work that a peer can cause without the application seeing any of it. */
static struct tls_opened count_idle_record(struct tls_records *records, struct tls_opened opened)
{
    if (++records->idle_records > TLS_MAX_IDLE_RECORDS)
        return refuse(SSL_AD_UNEXPECTED_MESSAGE, "too many records in a row have no data");
    return opened;
}

static struct tls_opened read_alert(struct tls_records *records, fk_bytes content)
{
    if (content.len != 2)
        return refuse(SSL_AD_DECODE_ERROR, "an alert is not two bytes long");

    uint8_t level = (uint8_t)content.ptr[0], alert = (uint8_t)content.ptr[1];
    if (alert == SSL_AD_CLOSE_NOTIFY && (records->suite->is_tls13 || level == SSL3_AL_WARNING))
        return (struct tls_opened){ .kind = TLS_CLOSE_NOTIFY };
    if (records->suite->is_tls13 ? alert == SSL_AD_USER_CANCELLED : level == SSL3_AL_WARNING)
        return count_idle_record(records, nothing);
    if (!records->suite->is_tls13 && level != SSL3_AL_FATAL)
        return refuse(SSL_AD_ILLEGAL_PARAMETER, "an alert has an unknown level");

    const char *name =
        ERR_reason_error_string(ERR_PACK(ERR_LIB_SSL, 0, SSL_AD_REASON_OFFSET + alert));
    return (struct tls_opened){ .kind = TLS_PEER_FAILED,
                                .problem = name ? name : "the peer sent an unknown alert" };
}

/* The answer to a request waits for the next data, so many requests get one (RFC 8446, 4.6.3). */
static struct tls_opened read_key_update(struct tls_records *records, fk_bytes rest)
{
    if (rest.len > 1)
        return refuse(SSL_AD_UNEXPECTED_MESSAGE, "a KeyUpdate does not end its record");
    if (*rest.ptr != SSL_KEY_UPDATE_NOT_REQUESTED && *rest.ptr != SSL_KEY_UPDATE_REQUESTED)
        return refuse(SSL_AD_ILLEGAL_PARAMETER, "a KeyUpdate has an unknown request");
    if (*rest.ptr == SSL_KEY_UPDATE_REQUESTED)
        require(records, TLS_SEND_KEY_UPDATE);
    records->message_header = records->message_header_len = 0;
    if (!update_keys(records->suite, &records->in))
        return refuse(SSL_AD_INTERNAL_ERROR, "memory is short");
    return count_idle_record(records, nothing);
}

/* For a message whose header has just been read. */
static struct tls_opened begin_message(struct tls_records *records)
{
    uint32_t type = records->message_header >> 24;
    uint32_t length = records->message_header & MESSAGE_LENGTH_MASK;
    bool is_tls13 = records->suite->is_tls13, is_server = records->is_server;
    struct tls_opened malformed = refuse(SSL_AD_DECODE_ERROR, "a message has the wrong length");
    struct tls_opened renegotiation = { .kind = TLS_RENEGOTIATION };

    if (is_tls13 && type == SSL3_MT_KEY_UPDATE)
        return length == 1 ? nothing : malformed;
    if (is_tls13 && !is_server && type == SSL3_MT_NEWSESSION_TICKET)
        return length > 0 && length <= MAX_IGNORED_MESSAGE ? count_idle_record(records, nothing)
                                                           : malformed;
    if (!is_tls13 && !is_server && type == SSL3_MT_HELLO_REQUEST)
        return length == 0 ? count_idle_record(records, renegotiation) : malformed;
    if (!is_tls13 && is_server && type == SSL3_MT_CLIENT_HELLO)
        return length <= MAX_IGNORED_MESSAGE ? count_idle_record(records, renegotiation)
                                             : malformed;
    return refuse(SSL_AD_UNEXPECTED_MESSAGE, "an unexpected message follows the handshake");
}

/* Only a KeyUpdate's body matters. Those of tickets and hellos are skipped, so none is stored. */
static struct tls_opened read_messages(struct tls_records *records, fk_bytes rest)
{
    struct tls_opened result = nothing;

    while (rest.len && !result.problem) {
        if (records->message_header_len < SSL3_HM_HEADER_LENGTH) {
            records->message_header = records->message_header << 8 | (uint8_t)*rest.ptr;
            rest = fk_skip(rest, 1);
            if (++records->message_header_len < SSL3_HM_HEADER_LENGTH)
                continue;
            result = begin_message(records);
        } else if (records->message_header >> 24 == SSL3_MT_KEY_UPDATE) {
            return read_key_update(records, rest);
        } else {
            size_t skipped = MIN(rest.len, records->message_header & MESSAGE_LENGTH_MASK);
            records->message_header -= (uint32_t)skipped;
            rest = fk_skip(rest, skipped);
        }
        if ((records->message_header & MESSAGE_LENGTH_MASK) == 0)
            records->message_header = records->message_header_len = 0;
    }
    return result;
}

static struct tls_opened read_content(struct tls_records *records, char type, fk_bytes content)
{
    if (records->message_header_len && records->suite->is_tls13 && type != SSL3_RT_HANDSHAKE)
        return refuse(SSL_AD_UNEXPECTED_MESSAGE, "a record interrupts a handshake message");
    if (type == SSL3_RT_APPLICATION_DATA) {
        if (content.len == 0)
            return count_idle_record(records, nothing);
        records->idle_records = 0;
        return (struct tls_opened){ .kind = TLS_DATA, .len = (uint16_t)content.len };
    }
    if (type != SSL3_RT_ALERT && type != SSL3_RT_HANDSHAKE)
        return refuse_type();
    if (content.len == 0)
        return refuse(SSL_AD_UNEXPECTED_MESSAGE, "an alert or a handshake record is empty");
    return type == SSL3_RT_ALERT ? read_alert(records, content) : read_messages(records, content);
}

struct tls_opened fk__tls_open_record(struct tls_records *records, fk_bytes record, char *plain)
{
    const struct tls_suite *suite = records->suite;
    struct tls_opened refusal = check_header(records, record.ptr);
    if (refusal.problem)
        return refusal;
    if (records->in.sequence == UINT64_MAX)
        return refuse(SSL_AD_UNEXPECTED_MESSAGE, "the sequence numbers are used up");

    struct protection protection;
    next_protection(&protection, suite, &records->in, record.ptr);
    if (suite->explicit_nonce_size)
        memcpy(protection.input.nonce + TLS_NONCE_SIZE - SEQUENCE_SIZE,
               record.ptr + TLS_HEADER_SIZE, SEQUENCE_SIZE);

    fk_bytes sealed = fk_skip(record, TLS_HEADER_SIZE + (size_t)suite->explicit_nonce_size);
    int err = fk__tls_decrypt(&protection.input, sealed, plain);
    if (err)
        return err == -ENOMEM ? refuse(SSL_AD_INTERNAL_ERROR, "memory is short")
                              : refuse(SSL_AD_BAD_RECORD_MAC, "a record's tag is wrong");

    size_t len = sealed.len - TLS_TAG_SIZE;
    if (!suite->is_tls13)
        return read_content(records, record.ptr[0], fk_view(plain, len));

    if (records->in.sequence == TLS_RECORDS_PER_KEY)
        require(records, TLS_SEND_KEY_UPDATE_REQUEST);
    while (len > 0 && plain[len - 1] == 0)
        len--;
    return len ? read_content(records, plain[len - 1], fk_view(plain, len - 1)) : refuse_type();
}

/* Moving. */

static void save_traffic(const struct tls_traffic *traffic, fk_buf *state)
{
    fk_save_number(state, traffic->sequence);
    fk_save_bytes(state, fk_view(traffic->key, sizeof traffic->key));
    fk_save_bytes(state, fk_view(traffic->iv, sizeof traffic->iv));
    fk_save_bytes(state, fk_view(traffic->secret, sizeof traffic->secret));
}

void fk__tls_save_records(const struct tls_records *records, fk_buf *state)
{
    fk_buf_make_secret(state);
    fk_save_number(state, records->suite->id);
    save_traffic(&records->in, state);
    save_traffic(&records->out, state);
    fk_save_number(state, records->message_header);
    fk_save_number(state, records->message_header_len);
    fk_save_number(state, records->idle_records);
    fk_save_number(state, records->max_plain);
    fk_save_number(state, records->sending);
}

static uint64_t restore_at_most(fk_saved *saved, uint64_t max)
{
    uint64_t number = fk_restore_number(saved);

    saved->failed |= number > max;
    return saved->failed ? 0 : number;
}

static void restore_array(fk_saved *saved, unsigned char *array, size_t size)
{
    fk_bytes bytes = fk_restore_bytes(saved);

    saved->failed |= bytes.len != size;
    if (!saved->failed)
        memcpy(array, bytes.ptr, size);
}

static void restore_traffic(struct tls_traffic *traffic, fk_saved *saved)
{
    traffic->sequence = fk_restore_number(saved);
    restore_array(saved, traffic->key, sizeof traffic->key);
    restore_array(saved, traffic->iv, sizeof traffic->iv);
    restore_array(saved, traffic->secret, sizeof traffic->secret);
}

bool fk__tls_restore_records(struct tls_records *records, fk_saved *saved)
{
    records->suite = fk__tls_suite(fk_restore_number(saved));
    restore_traffic(&records->in, saved);
    restore_traffic(&records->out, saved);
    records->message_header = (uint32_t)restore_at_most(saved, UINT32_MAX);
    records->message_header_len = (uint8_t)restore_at_most(saved, SSL3_HM_HEADER_LENGTH);
    records->idle_records = (uint8_t)restore_at_most(saved, TLS_MAX_IDLE_RECORDS);
    records->max_plain = (uint16_t)restore_at_most(saved, TLS_RECORD_SIZE);
    records->sending = (enum tls_sending)restore_at_most(saved, TLS_SEND_NOTHING);
    return !saved->failed && records->suite && records->max_plain > 0;
}
