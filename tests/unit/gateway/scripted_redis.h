/*
 * A backend on a scripted Redis. A test sees each command that arrives, and chooses its reply:
 *
 *     open_backend();
 *     send_commands("GET k");
 *     reply(expect_command("GET k"), "$1\r\nv\r\n");
 *     expect_result(0, "$1\r\nv\r\n");
 *
 * The servers run on the test's thread, and the loop's clock moves only in pass(). What the backend
 * sends for itself (PING, HELLO, COMMAND...) gets a canned reply, and the test does not see it.
 */
#ifndef TESTS_UNIT_GATEWAY_SCRIPTED_REDIS_H
#define TESTS_UNIT_GATEWAY_SCRIPTED_REDIS_H

#include "lib/loop/internal.h"
#include "lib/loop/state.h"
#include "lib/redis/framer.h"
#include "tests/support/unit.h"
#include "worker/gateway/redis/backend.h"

#include <fyke/address.h>
#include <fyke/log.h>
#include <fyke/resp.h>

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The backend's timeout, on the loop's clock. */
#define REDIS_TIMEOUT FK_SECONDS(5)

enum { MAX_SERVERS = 4, MAX_PEERS = 256, MAX_CANNED = 16, MAX_RESULTS = 64, TEXT_SIZE = 512 };

/* The commands that the servers list, in the form of Redis 6.2's reply to COMMAND. */
static const struct {
    const char *name;
    const char *flag;
    int arity;
    int first_key;
} listed_commands[] = {
    { "get", "readonly", 2, 1 },       { "mget", "readonly", -2, 1 },
    { "pttl", "readonly", 2, 1 },      { "set", "write", -3, 1 },
    { "incr", "write", 2, 1 },         { "del", "write", -2, 1 },
    { "blpop", "write", -3, 1 },       { "lpush", "write", -3, 1 },
    { "echo", "fast", 2, 0 },          { "eval", "noscript", -3, 0 },
    { "evalsha", "noscript", -3, 0 },  { "script", "noscript", -2, 0 },
    { "function", "noscript", -2, 0 }, { "publish", "pubsub", 3, 0 },
    { "subscribe", "pubsub", -2, 0 },  { "multi", "fast", 1, 0 },
    { "exec", "noscript", 1, 0 },      { "ping", "fast", -1, 0 },
    { "keys", "readonly", 2, 0 },      { "config", "admin", -2, 0 },
    { "wait", "noscript", 3, 0 },
};

#define HELLO_REPLY(mode, role)                                                                    \
    "*8\r\n+server\r\n+redis\r\n+version\r\n+7.0.0\r\n+mode\r\n+" mode "\r\n+role\r\n" role "\r\n"
#define HELLO_PRIMARY HELLO_REPLY("standalone", "$6\r\nmaster")
#define HELLO_REPLICA HELLO_REPLY("standalone", "$7\r\nreplica")
#define HELLO_CLUSTER HELLO_REPLY("cluster", "$6\r\nmaster")

struct server {
    int listener;
    int port;
    struct {
        const char *command, *reply;
    } canned[MAX_CANNED];
};

/* A server's end of one connection. */
struct peer {
    struct server *server;
    int fd;          /* -1 once either side has closed it */
    char in[8192];   /* the commands that are not answered yet */
    size_t len;      /* of `in` */
    size_t expected; /* how many of them expect_command() has passed */
};

struct result {
    int err;
    char reply[TEXT_SIZE];
};

static struct {
    fk_loop *loop;
    struct backend backend;
    bool backend_is_open;
    struct slot_cache slot_cache;
    char folder[32];
    char url[96]; /* of servers[0], which is on a Unix socket */
    char command_table[4096];
    struct server servers[MAX_SERVERS];
    size_t server_count;
    struct peer peers[MAX_PEERS]; /* in the order in which they connected */
    size_t peer_count;
    struct result results[MAX_RESULTS];
    size_t recorded, checked;
} the;

/*
 * Sets the reply to a command, given whole as in "CLUSTER SLOTS". With NULL the test sees that
 * command like any other. Neither text is copied.
 */
static inline void set_canned_reply(struct server *server, const char *command, const char *reply)
{
    size_t i = 0;

    while (server->canned[i].command && strcmp(server->canned[i].command, command) != 0)
        assert_true(++i < MAX_CANNED);
    server->canned[i].command = command;
    server->canned[i].reply = reply;
}

static inline struct server *listen_at(fk_address *address, socklen_t size)
{
    assert_true(the.server_count < MAX_SERVERS);
    struct server *server = &the.servers[the.server_count++];

    server->listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(server->listener, &address->any, size), 0);
    assert_int_equal(listen(server->listener, MAX_PEERS), 0);
    set_canned_reply(server, "PING", "+PONG\r\n");
    set_canned_reply(server, "HELLO", HELLO_PRIMARY);
    set_canned_reply(server, "DBSIZE", ":0\r\n");
    set_canned_reply(server, "INFO server", "$10\r\nrun_id:a\r\n\r\n");
    set_canned_reply(server, "CONFIG GET client-output-buffer-limit", "*0\r\n");
    set_canned_reply(server, "CLUSTER SLOTS", "-ERR cluster support is disabled\r\n");
    set_canned_reply(server, "COMMAND", the.command_table);
    return server;
}

/* Another server, on a free port of 127.0.0.1. */
static inline struct server *add_server(void)
{
    fk_address address = { .ipv4 = { .sin_family = AF_INET,
                                     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
    socklen_t size = sizeof address.ipv4;
    struct server *server = listen_at(&address, size);

    assert_int_equal(getsockname(server->listener, &address.any, &size), 0);
    assert_int_equal(setsockopt(server->listener, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, 4), 0);
    server->port = ntohs(address.ipv4.sin_port);
    return server;
}

/* Writes a peer's nth unanswered command as words. Returns its end in `in`, or 0 without one. */
static inline size_t read_command(const struct peer *peer, size_t n, char text[TEXT_SIZE])
{
    size_t end = 0, size = 0;

    for (size_t i = 0; i <= n; i++, end += size)
        if (end == peer->len ||
            fk__scan(&(fk__scanner){ 0 }, fk_view(peer->in + end, peer->len - end), &size) < 0)
            return 0;

    fk_bytes words = fk_view(peer->in + end - size, size);
    fk_resp_next(&words);
    for (int len = 0; words.len && len < TEXT_SIZE;) {
        fk_bytes word = fk_resp_next(&words).text;
        len += snprintf(text + len, (size_t)(TEXT_SIZE - len), "%s%.*s", len ? " " : "",
                        (int)word.len, word.ptr);
    }
    return end;
}

/* The canned reply to a peer's nth unanswered command, or NULL. An empty transaction has one. */
static inline const char *canned_reply(const struct peer *peer, size_t n, const char *command)
{
    char next[TEXT_SIZE];

    if (strcmp(command, "MULTI") == 0 && read_command(peer, n + 1, next) && !strcmp(next, "EXEC"))
        return "+OK\r\n*0\r\n";
    for (size_t i = 0; i < MAX_CANNED && peer->server->canned[i].command; i++)
        if (strcmp(peer->server->canned[i].command, command) == 0)
            return peer->server->canned[i].reply;
    return NULL;
}

/* Writes to the client without answering a command: a published message, say. */
static inline void write_to(struct peer *peer, const char *bytes)
{
    ssize_t sent = send(peer->fd, bytes, strlen(bytes), MSG_NOSIGNAL);

    assert_true(sent == (ssize_t)strlen(bytes) || errno == EPIPE || errno == ECONNRESET);
}

static inline void remove_commands(struct peer *peer, size_t count)
{
    char text[TEXT_SIZE];
    size_t end = read_command(peer, count - 1, text);

    assert_true(end > 0);
    memmove(peer->in, peer->in + end, peer->len -= end);
    peer->expected -= peer->expected < count ? peer->expected : count;
}

static inline void close_peer(struct peer *peer)
{
    if (peer->fd >= 0)
        close(peer->fd);
    peer->fd = -1;
    peer->len = peer->expected = 0;
}

/* Reads, and sends the canned replies that are next in order. Returns whether it did anything. */
static inline bool serve_peer(struct peer *peer)
{
    char command[TEXT_SIZE];

    assert_true(peer->len < sizeof peer->in);
    ssize_t got = read(peer->fd, peer->in + peer->len, sizeof peer->in - peer->len);
    bool was_busy = got >= 0 || errno != EAGAIN;
    if (got > 0)
        peer->len += (size_t)got;
    else if (was_busy)
        close_peer(peer);

    for (const char *canned;
         read_command(peer, 0, command) && (canned = canned_reply(peer, 0, command));) {
        write_to(peer, canned);
        remove_commands(peer, strcmp(command, "MULTI") == 0 ? 2 : 1);
        was_busy = true;
    }
    return was_busy;
}

static inline bool serve(void)
{
    bool was_busy = false;

    for (struct server *server = the.servers; server < the.servers + the.server_count; server++) {
        for (int fd; (fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
            assert_true(the.peer_count < MAX_PEERS);
            the.peers[the.peer_count++] = (struct peer){ .server = server, .fd = fd };
            was_busy = true;
        }
    }
    for (size_t i = 0; i < the.peer_count; i++)
        was_busy |= the.peers[i].fd >= 0 && serve_peer(&the.peers[i]);
    return was_busy;
}

/* Runs the loop and the servers until both are idle. The clock stands still. */
static inline void run_until_idle(void)
{
    for (int idle = 0; idle < 2; idle = serve() ? 0 : idle + 1)
        fk__loop_advance(the.loop, 0);
}

/* The same, until a condition holds. The limit in real time only ends a test that has failed. */
#define RUN_UNTIL(condition)                                                                       \
    for (fk_time end = fk_clock_now() + FK_SECONDS(20); run_until_idle(), !(condition);)           \
    assert_true(fk_clock_now() < end)

/* Moves the clock in steps of 50 ms, between which the servers send their canned replies. */
static inline void pass(fk_time time)
{
    for (run_until_idle(); time > 0; time -= FK_MS(50)) {
        fk__loop_advance(the.loop, time < FK_MS(50) ? time : FK_MS(50));
        run_until_idle();
    }
}

/* The place of a peer's next command that is neither canned nor expected yet, or -1. */
static inline int find_unexpected(const struct peer *peer, char command[TEXT_SIZE])
{
    for (size_t n = peer->expected; read_command(peer, n, command); n++) {
        if (!canned_reply(peer, n, command))
            return (int)n;
        n += strcmp(command, "MULTI") == 0;
    }
    return -1;
}

static inline struct peer *take_command(const char *expected)
{
    char command[TEXT_SIZE];

    for (struct peer *peer = the.peers; peer < the.peers + the.peer_count; peer++) {
        int n = find_unexpected(peer, command);
        if (n >= 0 && strcmp(command, expected) == 0) {
            peer->expected = (size_t)n + 1;
            return peer;
        }
    }
    return NULL;
}

static inline void expect_no_command(void)
{
    char command[TEXT_SIZE];

    run_until_idle();
    for (size_t i = 0; i < the.peer_count; i++)
        if (find_unexpected(&the.peers[i], command) >= 0)
            fail_msg("connection %zu has the command \"%s\"", i, command);
}

/* Waits until `expected`, such as "GET k", is next on some connection, and returns that. */
static inline struct peer *expect_command(const char *expected)
{
    fk_time end = fk_clock_now() + FK_SECONDS(20);
    struct peer *peer;

    while (run_until_idle(), !(peer = take_command(expected))) {
        if (fk_clock_now() > end) {
            expect_no_command();
            fail_msg("\"%s\" has not arrived", expected);
        }
    }
    return peer;
}

/* Answers the peer's oldest command with one RESP value. */
static inline void reply(struct peer *peer, const char *value)
{
    assert_true(peer->expected > 0);
    write_to(peer, value);
    remove_commands(peer, 1);
    run_until_idle();
}

/* The client connects again once pass() has let its back-off go by. */
static inline void disconnect(struct peer *peer)
{
    close_peer(peer);
    run_until_idle();
}

/* Closes the server's connections, and refuses new ones. */
static inline void stop_server(struct server *server)
{
    if (server->listener >= 0)
        close(server->listener);
    server->listener = -1;
    for (size_t i = 0; i < the.peer_count; i++)
        if (the.peers[i].server == server)
            close_peer(&the.peers[i]);
    run_until_idle();
}

static inline size_t count_open_connections(void)
{
    size_t count = 0;

    run_until_idle();
    for (size_t i = 0; i < the.peer_count; i++)
        count += the.peers[i].fd >= 0;
    return count;
}

/* Opens `the.backend` on servers[0], which by then has answered all that has a canned reply. */
static inline void open_backend(void)
{
    struct backend_options options = { .url = the.url,
                                       .timeout = REDIS_TIMEOUT,
                                       .slot_cache = &the.slot_cache };

    the.backend_is_open = true;
    assert_int_equal(backend_open(&the.backend, the.loop, &options), 0);
    run_until_idle();
}

static inline void close_backend(void)
{
    if (the.backend_is_open)
        backend_close(&the.backend);
    the.backend_is_open = false;
}

/* Appends a command for each line of `script`, as in "SET k v\nGET k". Returns how many. */
static inline size_t put_commands(fk_buf *out, const char *script)
{
    size_t count = 0;

    for (fk_bytes lines = fk_text(script), line; lines.len; count++) {
        fk_bytes words[16];
        size_t word_count = 0;
        for (fk_split(&lines, '\n', &line); line.len;)
            fk_split(&line, ' ', &words[word_count++]);
        fk_resp_put_command(out, words, word_count);
    }
    return count;
}

/* A callback that keeps each result for expect_result(). */
static inline void record_result(void *arg, int err, fk_bytes value)
{
    struct result *result = &the.results[the.recorded++ % MAX_RESULTS];

    (void)arg;
    assert_true(the.recorded - the.checked <= MAX_RESULTS);
    result->err = err;
    snprintf(result->reply, TEXT_SIZE, "%.*s", (int)value.len, value.len ? value.ptr : "");
}

/* One backend_send(), to record_result(). */
static inline void send_commands(const char *script)
{
    fk_buf commands = { 0 };
    size_t count = put_commands(&commands, script);

    assert_int_equal(
        backend_send(&the.backend, record_result, NULL, fk_buf_bytes(&commands), count), 0);
    fk_buf_clear(&commands);
}

#define expect_result(error, value)                                                                \
    do {                                                                                           \
        RUN_UNTIL(the.recorded > the.checked);                                                     \
        const struct result *got = &the.results[the.checked++ % MAX_RESULTS];                      \
        assert_int_equal(got->err, error);                                                         \
        assert_string_equal(got->reply, value);                                                    \
    } while (0)

#define expect_no_result() (run_until_idle(), assert_int_equal(the.recorded, the.checked))

/* Makes the loop and servers[0]. A test may change canned replies before open_backend(). */
static inline int set_up_scripted_redis(void **state)
{
    const size_t count = sizeof listed_commands / sizeof *listed_commands;
    fk_address address = { .local.sun_family = AF_UNIX };

    (void)state;
    memset(&the, 0, sizeof the);
    FILE *table = fmemopen(the.command_table, sizeof the.command_table, "w");
    fprintf(table, "*%zu\r\n", count);
    for (size_t i = 0; i < count; i++)
        fprintf(table, "*4\r\n+%s\r\n:%d\r\n*1\r\n+%s\r\n:%d\r\n", listed_commands[i].name,
                listed_commands[i].arity, listed_commands[i].flag, listed_commands[i].first_key);
    assert_int_equal(fclose(table), 0);

    snprintf(the.folder, sizeof the.folder, "/tmp/fyke-redis-XXXXXX");
    assert_non_null(mkdtemp(the.folder));
    snprintf(the.url, sizeof the.url, "unix:%s/socket", the.folder);
    snprintf(address.local.sun_path, sizeof address.local.sun_path, "%s/socket", the.folder);
    listen_at(&address, sizeof address.local);

    fk_log_set_level(FK_LOG_ERROR);
    assert_int_equal(fk_loop_new(&the.loop, &(fk_loop_options){ .memory = 32 << 20 }), 0);
    the.loop->now = FK_SECONDS(1000);
    the.loop->manual_clock = true;
    return 0;
}

/* Fails the test if it has leaked a buffer. */
static inline int tear_down_scripted_redis(void **state)
{
    (void)state;
    close_backend();
    for (size_t i = 0; i < the.server_count; i++)
        stop_server(&the.servers[i]);
    assert_int_equal(fk__pool_in_use(the.loop->pool), 0);
    fk_loop_free(the.loop);
    unlink(the.url + strlen("unix:"));
    return rmdir(the.folder);
}

#define SCRIPTED_TEST(test)                                                                        \
    cmocka_unit_test_setup_teardown(test, set_up_scripted_redis, tear_down_scripted_redis)

#endif
