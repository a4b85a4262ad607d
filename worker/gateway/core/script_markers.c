#include "worker/gateway/core/script_markers.h"

#include <openssl/crypto.h>

#include <errno.h>
#include <stdio.h>

/* One more marker follows those of the bits, and shows that they were all written. */
enum { BITS = 4 * SCRIPT_HASH_LEN, LAST_MARKER = BITS, MARKER_SIZE = 64, MAX_HASHES = 32 };

/* For each hash, SCRIPT EXISTS is given that hash and then its markers. */
enum { WORDS_PER_HASH = 1 + BITS + 1 };

struct query {
    const struct principal *principal;
    fk_redis_frame_fn *done;
    void *arg;
    bool predates_shebang;
    size_t count;
    union script_hash hashes[MAX_HASHES];
};

static union script_hash name_markers(const struct principal *principal,
                                      union script_hash for_client)
{
    const union script_hash both[] = { principal->scripts.secret, for_client };

    return scripts_hash(fk_view(both, sizeof both));
}

static fk_bytes format_marker(char text[MARKER_SIZE], const union script_hash *name, int index)
{
    int len = snprintf(text, MARKER_SIZE, "-- fyke %.*s %d", SCRIPT_HASH_LEN, name->text, index);

    return fk_view(text, (size_t)len);
}

static bool has_bit(const union script_hash *hash, int bit)
{
    return OPENSSL_hexchar2int((unsigned char)hash->text[bit / 4]) & (1 << bit % 4);
}

static void ignore_reply(void *arg, int err, fk_bytes reply)
{
    (void)arg;
    (void)err;
    (void)reply;
}

void markers_write(const struct principal *principal, const struct script_pair *pair)
{
    union script_hash name = name_markers(principal, pair->for_client);
    char text[MARKER_SIZE];
    fk_buf commands = { 0 };
    size_t count = 0;
    const char *url;

    for (int index = 0; index <= LAST_MARKER; index++) {
        if (index != LAST_MARKER && !has_bit(&pair->for_redis, index))
            continue;
        fk_bytes words[] = { FK_LIT("SCRIPT"), FK_LIT("LOAD"), format_marker(text, &name, index) };
        fk_resp_put_command(&commands, words, 3);
        count++;
    }
    for (size_t i = 0; !commands.failed && (url = backend_master_url(principal->backend, i)); i++)
        backend_send_to(principal->backend, url, ignore_reply, NULL, fk_buf_bytes(&commands),
                        count);
    fk_buf_clear(&commands);
}

static bool next_exists(fk_bytes *answers)
{
    return fk_resp_next(answers).number == 1;
}

/* Takes the answers about one hash. Returns whether Redis has the script, under either hash. */
static bool read_pair(fk_bytes *answers, struct script_pair *pair)
{
    bool is_unmended = next_exists(answers);

    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++) {
        int digit = 0;
        for (int bit = 0; bit < 4; bit++)
            digit |= next_exists(answers) << bit;
        pair->for_redis.text[i] = "0123456789abcdef"[digit];
    }
    if (is_unmended)
        pair->for_redis = pair->for_client;
    return next_exists(answers) || is_unmended;
}

/* If the Redis user may not ask, the hashes are taken as they are, so that it is not asked again.
 */
static void on_answers(void *arg, int err, fk_bytes reply)
{
    struct query *query = arg;
    fk_bytes answers = reply;
    fk_resp_item head = fk_resp_next(&answers);
    bool is_refused = !err && head.kind == FK_RESP_ERROR && reply_is_permanent_error(head.text);
    bool is_whole =
        !err && head.kind == FK_RESP_ARRAY && (size_t)head.number == query->count * WORDS_PER_HASH;

    for (size_t i = 0; i < query->count; i++) {
        struct script_pair pair = { query->hashes[i], query->hashes[i] };
        if (is_refused || (is_whole && read_pair(&answers, &pair)))
            scripts_trust(&query->principal->scripts, query->predates_shebang, &pair);
    }
    query->done(query->arg, err, reply);
    fk_free(query);
}

static void add_once(struct query *query, const union script_hash *hash)
{
    for (size_t i = 0; i < query->count; i++)
        if (memcmp(query->hashes[i].text, hash->text, SCRIPT_HASH_LEN) == 0)
            return;
    query->hashes[query->count++] = *hash;
}

static void add_unknown_hashes(struct query *query, fk_bytes entry)
{
    const struct principal *principal = query->principal;
    struct frame frame;
    struct error why;
    const struct command *command = principal_admit(principal, entry, &frame, &why);
    if (!command)
        return;

    fk_bytes hashes = scripts_hashes_of(command, frame.args);
    union script_hash hash;
    while (query->count < MAX_HASHES &&
           scripts_next_unknown(&principal->scripts, command, &hashes, &hash)) {
        query->predates_shebang = command->predates_shebang;
        add_once(query, &hash);
    }
}

static void put_question(const struct query *query, fk_buf *command)
{
    char text[MARKER_SIZE];

    frame_put_argument(command, FK_LIT("SCRIPT"));
    frame_put_argument(command, FK_LIT("EXISTS"));
    for (size_t i = 0; i < query->count; i++) {
        union script_hash name = name_markers(query->principal, query->hashes[i]);
        frame_put_argument(command, fk_view(query->hashes[i].text, SCRIPT_HASH_LEN));
        for (int index = 0; index <= LAST_MARKER; index++) {
            union script_hash marker = scripts_hash(format_marker(text, &name, index));
            frame_put_argument(command, fk_view(marker.text, SCRIPT_HASH_LEN));
        }
    }
    frame_end_command(command, 0, 2 + query->count * WORDS_PER_HASH);
}

int markers_read(const struct principal *principal, fk_bytes entries, fk_redis_frame_fn *done,
                 void *arg)
{
    struct query *query = fk_alloc(sizeof *query);
    fk_buf command = { 0 };

    if (!query)
        return -ENOMEM;
    *query = (struct query){ .principal = principal, .done = done, .arg = arg };
    while (entries.len && query->count < MAX_HASHES)
        add_unknown_hashes(query, fk_resp_next_value(&entries));
    put_question(query, &command);

    int err = command.failed ? -ENOMEM
                             : backend_send_to(principal->backend, NULL, on_answers, query,
                                               fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
    if (err)
        fk_free(query);
    return err;
}
