/*
 * A memcached server whose data outlives reloads, upgrades and changes in the number of workers.
 * This file turns the text protocol into calls, and kv/store.c has the shards that answer them.
 *
 *   build/examples/kv --memory 1G
 *   printf 'set greeting 0 60 5\r\nhello\r\nget greeting\r\nquit\r\n' | nc 127.0.0.1 11211
 */
#include "kv/cache.h"

#include <fyke/migration.h>
#include <fyke/server.h>
#include <fyke/worker.h>

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

/* Clients choose their commands by it. This is the release of memcached that added gat. */
#define VERSION "1.5.3"

#define BAD_FORMAT "CLIENT_ERROR bad command line format\r\n"
#define BAD_EXPTIME "CLIENT_ERROR invalid exptime argument\r\n"
#define BAD_DELTA "CLIENT_ERROR invalid numeric delta argument\r\n"

/* An exptime above 30 days is a Unix time. */
enum { MAX_RELATIVE_TIME = 30 * 24 * 60 * 60, MAX_INPUT = 2 * MAX_VALUE, MAX_ARGUMENTS = 6 };

/* The tag of a call to all shards: whether the command had "noreply", or else STATS_TAG. */
enum { NOREPLY_TAG = true, STATS_TAG };

struct client {
    size_t keys_left;        /* bytes of a retrieval command's line, each key of which is a call */
    enum op op;              /* of that command */
    fk_time expires;         /* likewise */
    size_t to_discard;       /* of a value that is too large */
    uint64_t sums[COUNTERS]; /* of the shards that have answered a stats command */
    int error;               /* the last so far, of a command that makes several calls */
};

/* The commands that kv answers itself follow those of the shards. */
enum { VERBOSITY = RESET_STATS + 1, SAY_VERSION, QUIT, COMMANDS };

/*
 * A letter stands for each argument: the key, flags, exptime, length, a number, a zero, which old
 * clients send with delete, or any word. "noreply" may follow them.
 */
static const struct syntax {
    const char *name, *arguments;
    size_t required;
    const char *error; /* for a bad argument after the key */
} commands[COMMANDS] = {
    [GET] = { .name = "get" },
    [GETS] = { .name = "gets" },
    [GAT] = { .name = "gat" },
    [GATS] = { .name = "gats" },
    [SET] = { "set", "kfel", 4, BAD_FORMAT },
    [ADD] = { "add", "kfel", 4, BAD_FORMAT },
    [REPLACE] = { "replace", "kfel", 4, BAD_FORMAT },
    [APPEND] = { "append", "kfel", 4, BAD_FORMAT },
    [PREPEND] = { "prepend", "kfel", 4, BAD_FORMAT },
    [CAS] = { "cas", "kfeln", 5, BAD_FORMAT },
    [INCR] = { "incr", "kn", 2, BAD_DELTA },
    [DECR] = { "decr", "kn", 2, BAD_DELTA },
    [TOUCH] = { "touch", "ke", 2, BAD_EXPTIME },
    [DELETE] = { "delete", "k0", 1, BAD_FORMAT },
    [FLUSH_ALL] = { "flush_all", "e", 0, BAD_EXPTIME },
    [STATS] = { "stats", "w", 0, NULL },
    [VERBOSITY] = { "verbosity", "w", 0, NULL },
    [SAY_VERSION] = { "version", "", 0, NULL },
    [QUIT] = { "quit", "", 0, NULL },
};

struct command {
    struct request request;
    fk_bytes words[MAX_ARGUMENTS + 1];
    size_t count;
    uint64_t len; /* of the value */
    bool noreply;
};

/* Replies. The shards stage delivers them in order, and holds other writes until their turn. */

static void say(fk_ctx *ctx, bool noreply, const char *line)
{
    if (!noreply)
        fk_write_bytes(ctx, fk_text(line));
}

static const char *error_line(int err)
{
    return err == -ENOMEM             ? "SERVER_ERROR out of memory storing object\r\n"
           : err == FK_CALL_TIMED_OUT ? "SERVER_ERROR timed out\r\n"
                                      : "SERVER_ERROR the command may have run\r\n";
}

static void on_line(fk_ctx *ctx, const fk_reply *reply)
{
    bool noreply = reply->tag;

    if (!noreply)
        fk_write_bytes(ctx, reply->result ? fk_text(error_line(reply->result)) : reply->head);
}

/* A key whose shard fails is not a miss, so an error then takes the place of END. */
static void on_value(fk_ctx *ctx, const fk_reply *reply)
{
    struct client *client = fk_state(ctx);
    bool is_last_key = reply->tag;

    if (reply->result)
        client->error = reply->result;
    if (reply->head.len > 0)
        fk_write_bytes(ctx, reply->head);
    if (reply->body.len > 0)
        fk_write_bytes(ctx, reply->body);
    if (is_last_key) {
        say(ctx, false, client->error ? error_line(client->error) : "END\r\n");
        client->error = 0;
    }
}

static void write_stats(fk_ctx *ctx, const uint64_t *sums)
{
    static const char *const names[COUNTERS] = {
        "curr_items", "bytes",    "total_items", "evictions",
        "cmd_get",    "get_hits", "get_misses",  "cmd_set",
    };
    fk_buf text = { 0 };

    fk_buf_printf(&text, "STAT pid %d\r\nSTAT time %lld\r\nSTAT version %s\r\nSTAT threads %d\r\n",
                  getppid(), (long long)time(NULL), VERSION, fk_worker_count());
    for (size_t i = 0; i < COUNTERS; i++)
        fk_buf_printf(&text, "STAT %s %" PRIu64 "\r\n", names[i], sums[i]);
    fk_buf_put(&text, FK_LIT("END\r\n"));
    fk_write_bytes(ctx, text.failed ? fk_text(error_line(-ENOMEM)) : fk_buf_bytes(&text));
    fk_buf_clear(&text);
}

/* Gathers the replies of all the shards into one. */
static void on_each_shard(fk_ctx *ctx, const fk_reply *reply)
{
    struct client *client = fk_state(ctx);
    bool is_stats = reply->tag == STATS_TAG;

    if (reply->result)
        client->error = FK_CALL_LOST; /* since other shards may have run it */
    for (size_t i = 0; is_stats && i < COUNTERS && i < reply->head.len / sizeof(uint64_t); i++)
        client->sums[i] += ((const uint64_t *)reply->head.ptr)[i];
    if (reply->shard < SHARDS - 1)
        return;

    if (client->error)
        say(ctx, reply->tag == NOREPLY_TAG, error_line(client->error));
    else if (is_stats)
        write_stats(ctx, client->sums);
    else
        on_line(ctx, reply);
    memset(client->sums, 0, sizeof client->sums);
    client->error = 0;
}

/* Calls. */

static fk_bytes head_of(const struct request *request)
{
    return fk_view(request, offsetof(struct request, key) + request->key_len);
}

/* One hash chooses the shard, as fk_shard_of() would, and the place in the shard's table. */
static void call(fk_ctx *ctx, struct request *request, fk_bytes key, fk_bytes value,
                 fk_on_reply on_reply, uint64_t tag)
{
    uint64_t hash = fk_shard_hash(fk_loop_of(ctx), key);

    request->hash = (uint32_t)hash;
    request->key_len = (uint8_t)key.len;
    memcpy(request->key, key.ptr, key.len);
    fk_call(ctx, (unsigned)(hash >> 32) % SHARDS, (fk_payload){ head_of(request), value }, on_reply,
            tag);
}

/* Parsing. */

static bool is(fk_bytes word, const char *text)
{
    return fk_equal(word, fk_text(text));
}

/* Takes the first word, and the spaces around it. It is empty if there is none. */
static fk_bytes take_word(fk_bytes *rest)
{
    fk_bytes word;

    while (fk_split(rest, ' ', &word) && word.len == 0)
        continue;
    while (rest->len > 0 && rest->ptr[0] == ' ')
        *rest = fk_skip(*rest, 1);
    return word;
}

static fk_bytes without_cr(fk_bytes line)
{
    return fk_slice(line, 0, line.len - (line.len > 0 && line.ptr[line.len - 1] == '\r'));
}

static bool parse_exptime(fk_ctx *ctx, fk_bytes word, fk_time *expires)
{
    bool is_negative = fk_starts_with(word, FK_LIT("-"));
    uint64_t number;
    if (!parse_number(fk_skip(word, is_negative), UINT32_MAX, &number))
        return false;

    fk_time seconds = (fk_time)number - (number > MAX_RELATIVE_TIME ? time(NULL) : 0);
    if (number == 0)
        *expires = FK_NEVER;
    else if (is_negative || seconds <= 0)
        *expires = 0;
    else
        *expires = fk_loop_now(fk_loop_of(ctx)) + FK_SECONDS(seconds);
    return true;
}

static bool parse_argument(fk_ctx *ctx, struct command *command, char letter, fk_bytes word)
{
    uint64_t flags;

    switch (letter) {
    case 'k':
        return word.len <= MAX_KEY;
    case 'f':
        if (!parse_number(word, UINT32_MAX, &flags))
            return false;
        command->request.flags = (uint32_t)flags;
        return true;
    case 'e':
        return parse_exptime(ctx, word, &command->request.expires);
    case 'l':
        return parse_number(word, INT32_MAX, &command->len);
    case 'n':
        return parse_number(word, UINT64_MAX, &command->request.number);
    default:
        return letter == 'w' || is(word, "0");
    }
}

/* Returns false, having answered, if `line` does not have the command's arguments. */
static bool parse(fk_ctx *ctx, struct command *command, fk_bytes line)
{
    const struct syntax *syntax = &commands[command->request.op];
    size_t count = 0;

    while (line.len > 0 && count <= MAX_ARGUMENTS)
        command->words[count++] = take_word(&line);
    command->noreply =
        count > (command->request.op <= DELETE) && is(command->words[count - 1], "noreply");
    command->count = count - command->noreply;
    if (command->count < syntax->required || command->count > strlen(syntax->arguments)) {
        say(ctx, false, "ERROR\r\n");
        return false;
    }
    for (size_t i = 0; i < command->count; i++) {
        if (!parse_argument(ctx, command, syntax->arguments[i], command->words[i])) {
            say(ctx, command->noreply, syntax->arguments[i] == 'k' ? BAD_FORMAT : syntax->error);
            return false;
        }
    }
    return true;
}

/* Commands. */

/* Returns false, having answered, if `line` does not hold keys. It is left at the first of them. */
static bool begin_retrieval(fk_ctx *ctx, enum op op, fk_bytes *line)
{
    struct client *client = fk_state(ctx);
    const char *error = line->len == 0 ? "ERROR\r\n" : NULL;

    if (!error && (op == GAT || op == GATS) &&
        !parse_exptime(ctx, take_word(line), &client->expires))
        error = BAD_EXPTIME;
    for (fk_bytes rest = *line; !error && rest.len > MAX_KEY;)
        if (take_word(&rest).len > MAX_KEY)
            error = BAD_FORMAT;
    client->op = op;
    if (error || line->len == 0)
        say(ctx, false, error ? error : "END\r\n");
    return !error && line->len > 0;
}

/* One key at a time, so that a client that asks for more than it reads can be paused. */
static size_t retrieve_next(fk_ctx *ctx, fk_bytes in)
{
    struct client *client = fk_state(ctx);
    struct request request = { .op = (uint8_t)client->op, .expires = client->expires };
    fk_bytes rest = without_cr(fk_slice(in, 0, client->keys_left - 1));
    fk_bytes key = take_word(&rest);
    size_t used = rest.len > 0 ? (size_t)(rest.ptr - in.ptr) : client->keys_left;

    client->keys_left -= used;
    call(ctx, &request, key, FK_LIT(""), on_value, client->keys_left == 0);
    return used;
}

/* Returns how much of `data` is the value, or -1 if not all of it has come. */
static ssize_t run_storage(fk_ctx *ctx, struct command *command, fk_bytes data)
{
    fk_bytes key = command->words[0];
    size_t len = command->len;

    if (len > MAX_VALUE) {
        ((struct client *)fk_state(ctx))->to_discard = len + 2;
        if (command->request.op == SET) /* the old value is stale */
            call(ctx, &(struct request){ .op = DELETE }, key, FK_LIT(""), on_line, true);
        say(ctx, command->noreply, "SERVER_ERROR object too large for cache\r\n");
        return 0;
    }
    if (data.len < len + 2) {
        cache_make_room(fk_loop_of(ctx), 2 * data.len); /* for the input buffer to double */
        return -1;
    }
    if (is(fk_slice(data, len, 2), "\r\n"))
        call(ctx, &command->request, key, fk_slice(data, 0, len), on_line, command->noreply);
    else
        say(ctx, command->noreply, "CLIENT_ERROR bad data chunk\r\n");
    return (ssize_t)len + 2;
}

static void run_without_key(fk_ctx *ctx, struct command *command)
{
    struct request *request = &command->request;
    bool is_bare = command->count == 0 && !command->noreply;

    if (request->op == STATS && is(command->words[0], "reset"))
        request->op = RESET_STATS;
    if (request->expires == FK_NEVER) /* to flush_all, 0 means at once */
        request->expires = 0;

    if (request->op == FLUSH_ALL || request->op == RESET_STATS || (request->op == STATS && is_bare))
        fk_call_all(ctx, (fk_payload){ .head = head_of(request) }, on_each_shard,
                    request->op == STATS ? STATS_TAG : command->noreply);
    else if (request->op == VERBOSITY && !is_bare)
        say(ctx, command->noreply, "OK\r\n");
    else if (request->op == SAY_VERSION && is_bare)
        say(ctx, false, "VERSION " VERSION "\r\n");
    else if (request->op == QUIT && is_bare)
        fk_close(ctx);
    else
        say(ctx, false, "ERROR\r\n");
}

/* For any command but a retrieval. Returns as run_storage() does. */
static ssize_t run(fk_ctx *ctx, uint8_t op, fk_bytes line, fk_bytes data)
{
    struct command command = { .request.op = op, .words = { FK_LIT_INIT("") } };

    if (op == COMMANDS)
        say(ctx, false, "ERROR\r\n");
    else if (!parse(ctx, &command, line))
        return 0;
    else if (op <= CAS)
        return run_storage(ctx, &command, data);
    else if (op <= DELETE)
        call(ctx, &command.request, command.words[0], FK_LIT(""), on_line, command.noreply);
    else
        run_without_key(ctx, &command);
    return 0;
}

/* The handler. */

static ssize_t client_decode(fk_ctx *ctx, fk_bytes in)
{
    struct client *client = fk_state(ctx);
    fk_bytes line, data = in;

    if (client->keys_left > 0)
        return (ssize_t)retrieve_next(ctx, in);
    if (client->to_discard > 0) {
        size_t used = in.len < client->to_discard ? in.len : client->to_discard;
        client->to_discard -= used;
        return (ssize_t)used;
    }
    if (!fk_split(&data, '\n', &line))
        return 0;

    size_t line_size = line.len + 1;
    line = without_cr(line);
    fk_bytes name = take_word(&line);
    uint8_t op = GET;
    while (op < COMMANDS && !(commands[op].name && is(name, commands[op].name)))
        op++;

    if (op > GATS) {
        ssize_t used = run(ctx, op, line, data);
        return used < 0 ? 0 : (ssize_t)line_size + used;
    }
    if (begin_retrieval(ctx, op, &line))
        client->keys_left = line_size - (size_t)(line.ptr - in.ptr);
    return (ssize_t)(line_size - client->keys_left);
}

static int client_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_limit_input(ctx, MAX_INPUT);
    return 0;
}

static void client_error(fk_ctx *ctx, int err)
{
    if (err != -EMSGSIZE) {
        fk_fire_error(ctx, err);
        return;
    }
    say(ctx, false, "CLIENT_ERROR line too long\r\n");
    fk_close(ctx);
}

/* A channel moves only when its calls are answered, so there are no sums to save. */
static int client_save(fk_ctx *ctx, fk_buf *state)
{
    const struct client *client = fk_state(ctx);

    fk_save_number(state, client->keys_left);
    fk_save_number(state, client->op);
    fk_save_number(state, (uint64_t)client->expires);
    fk_save_number(state, client->to_discard);
    fk_save_number(state, (uint64_t)client->error);
    return 0;
}

static int client_restore(fk_ctx *ctx, fk_bytes state)
{
    struct client *client = fk_state(ctx);
    fk_saved saved = { .rest = state };

    client->keys_left = fk_restore_number(&saved);
    client->op = (enum op)fk_restore_number(&saved);
    client->expires = (fk_time)fk_restore_number(&saved);
    client->to_discard = fk_restore_number(&saved);
    client->error = (int)fk_restore_number(&saved);
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}

static const fk_handler client_handler = {
    .name = "kv",
    .state_size = sizeof(struct client),
    .on_added = client_added,
    .on_decode = client_decode,
    .on_error = client_error,
    .on_drain = fk_close,
    .on_save = client_save,
    .on_restore = client_restore,
    .state_version = 1,
};

int main(int argc, char **argv)
{
    fk_server server = {
        .listen = "127.0.0.1:11211",
        .pipeline = FK_PIPELINE(fk_shards(), { .handler = &client_handler }),
        .shards = &store_handler,
    };
    return fk_serve(argc, argv, &server);
}
