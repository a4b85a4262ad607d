/*
 * An asynchronous Redis client. All callers on a loop share its one link, which is written once per
 * turn and reconnects by itself. Commands run in the order of the calls, and one that may have run
 * is never sent again. Commands that block or change the link (BLPOP, SELECT, SUBSCRIBE) would harm
 * the other callers: give them a client of their own.
 *
 * A call that returned 0 gets its callback on the loop, never inside the call. Its `err` is one of:
 *   -ENOTCONN    the link could not be made, and the command was not sent: see fk_redis_problem()
 *   -ECONNRESET  the link was lost, and the command may have run
 *   -ETIMEDOUT   no reply came in time, and the command may have run or may yet
 *   -ENOMEM      the command ran, but its reply did not fit in memory
 *   -ECANCELED   the client was closed
 */
#ifndef FYKE_REDIS_H
#define FYKE_REDIS_H

#include <fyke/bytes.h>
#include <fyke/loop.h>
#include <fyke/tls.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_redis fk_redis;
struct redisReply;

typedef struct {
    /*
     * redis[s]://[[user][:password]@]host[:port][/db] or unix:PATH; NULL is redis://127.0.0.1.
     * Of several hosts, separated by commas, the first that answers is used.
     *
     * With redis[s]+sentinel://[[user][:password]@]host[:port],.../name[/db] the hosts are
     * Sentinels, and the client follows the primary that they have for that name. The clients of a
     * loop that have the same URL share their connections to the Sentinels.
     */
    const char *url;
    /*
     * For rediss:// alone: from fk_tls_new_client(), and not to be freed before the client. Without
     * it, the client reads the system's trusted certificates as it opens.
     */
    const fk_tls *tls;
    /* May be NULL. What the servers' certificates must cover, in place of their hosts. */
    const char *tls_name;
    /* May be NULL. For CLIENT LIST: up to 63 bytes, and no space. A server may refuse it. */
    const char *client_name;
    /*
     * From a call to its last reply; 0 is 5 s. It starts again whenever more of a long command or
     * reply has crossed the link.
     */
    fk_time timeout;
    /* May be NULL. Called when the link has become ready for commands, and when it is lost. */
    void (*on_link)(void *arg, bool up);
    /*
     * Makes the client one for subscribing: the "message" and "pmessage" arrays, lent, come here.
     * Name one channel in each SUBSCRIBE or UNSUBSCRIBE, so that it has one reply. Subscriptions
     * end with the link, and a message that does not fit in memory ends the link.
     */
    void (*on_message)(void *arg, fk_bytes message);
    void *arg;

    /* The rest is for proxies and other programs with many clients. All may be left 0. */

    /* Sends PING when nothing was sent for so long, so that no idle timer closes the link. */
    fk_time keepalive;
    /*
     * Checked at each `keepalive`: an idle connection that began before this time of the loop is
     * replaced. Clients that share the variable all follow a server that has moved.
     */
    const fk_time *stale_before;
    /*
     * Lets commands be sent again on a new connection after a READONLY reply. Returns whether
     * `command`, which got `reply`, has changed nothing. It may be asked twice, and must not close
     * the client. See "Failover" in docs/redis-client.md.
     */
    bool (*may_resend)(void *arg, fk_bytes command, fk_bytes reply);
    /* Called repeatedly once a single command or reply has occupied the link for 100 ms. */
    void (*on_congestion)(void *arg);
    /*
     * Called when the Sentinels name another primary while the link is up. Nothing more is sent to
     * the former one, which has 500 ms to answer what it has got.
     */
    void (*on_failover)(void *arg);
    /* A former result of fk_redis_address(), which is tried if no Sentinel answers at the start. */
    const char *last_primary;
    /* Ignores the URL's database. SCRIPT KILL needs this: a busy Redis refuses SELECT. */
    bool skip_select;

    uint64_t reserved_[8];
} fk_redis_options;

/*
 * NULL if the URL can be used, or else what was expected of it. Fits the `check` of an fk_option.
 */
const char *fk_redis_check_url(const char *url);

/* Whether the URL can be used and asks for TLS. */
bool fk_redis_url_has_tls(const char *url);

/* Where a URL leads. It holds no credentials, so it is safe to log. */
typedef struct {
    /*
     * HOST:PORT or unix:PATH, as fk_connect() reads it. Of several hosts it is the first. With
     * Sentinels it is HOST:PORT/NAME.
     */
    char address[272];
    int database;
    bool tls;
    bool has_sentinels;
    bool has_several_hosts;
    uint64_t reserved_[2];
} fk_redis_endpoint;

/* Returns 0, or -EINVAL if the URL cannot be used. */
int fk_redis_url_endpoint(fk_redis_endpoint *out, const char *url);

/*
 * An address as the log shows it. A socket that is given as unix:/proc/self/fd/N/NAME, to get past
 * the limit on a socket's path, is shown in the folder that N stands for.
 */
typedef struct {
    char text[512];
} fk_redis_label;

fk_redis_label fk_redis_address_label(const char *address);

/* The longest URL, with its NUL. Some providers use signed tokens as passwords. */
enum { FK_REDIS_URL_SIZE = 4096 };

/*
 * Writes the URL of another server, at HOST:PORT, with the credentials, database and TLS of `url`:
 * a node that a cluster has named, say. Its certificate may cover the host name in `url` instead of
 * its own. `out` may be `url`. Returns 0, or -EINVAL with `out` as it was.
 */
int fk_redis_url_with_address(char out[FK_REDIS_URL_SIZE], const char *url, const char *address);

/*
 * Makes a client, which starts to connect. `options` is copied, with its texts. Returns 0, -EINVAL
 * or -ENOMEM.
 */
int fk_redis_open(fk_redis **out, fk_loop *loop, const fk_redis_options *options);

/*
 * Gives the calls that are waiting -ECANCELED, at once, and frees the client. A call made from one
 * of their callbacks returns -ECANCELED. Any callback may close. Close before freeing the loop.
 */
void fk_redis_close(fk_redis *redis);

/*
 * The loop's own client for these options, which is opened at first use and closed with the loop.
 * It is found by the options' address, so they must be static. NULL if it cannot be opened.
 */
fk_redis *fk_redis_local(fk_loop *loop, const fk_redis_options *options);

/*
 * Makes a new connection, with the host's name resolved again, once the commands that were sent are
 * answered. No call fails for it. It does nothing while the link is down.
 */
void fk_redis_reconnect(fk_redis *redis);

/* Why the link last failed, without the password; lent until the caller returns to the loop. */
const char *fk_redis_problem(const fk_redis *redis);

/*
 * The server that the link is connected to or last tried, as HOST:PORT or unix:PATH. It is empty
 * until the Sentinels have named one. Lent in the same way.
 */
const char *fk_redis_address(const fk_redis *redis);

/* The reply is lent, and NULL if `err` is not 0. An error from Redis is a reply. */
typedef void fk_redis_reply_fn(void *arg, int err, const struct redisReply *reply);

/*
 * Sends one command, given in hiredis's format: each %s or %b is one argument, whatever it holds.
 * A reply nested deeper than hiredis reads (7 levels in 0.14) is the error -EPROTO.
 * Returns 0, -EINVAL for a bad format or an empty command, -ENOTCONN for a NULL client, or -ENOMEM.
 */
int fk_redis_command(fk_redis *redis, fk_redis_reply_fn *done, void *arg, const char *format, ...);

/* The reply is one whole RESP value, lent, or empty if `err` is not 0. */
typedef void fk_redis_frame_fn(void *arg, int err, fk_bytes reply);

/*
 * Sends `count` commands, already in RESP and lent, with no other caller's between them. `done` is
 * called exactly `count` times, in order, unless it is NULL. They are not checked: a wrong count or
 * an empty command would give callers each other's replies. With `keepalive` or `may_resend`, a
 * MULTI ... EXEC must be one call. Returns 0, -EINVAL if there are no commands, or -ENOMEM.
 */
int fk_redis_send(fk_redis *redis, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                  size_t count);

#ifdef __cplusplus
}
#endif

#endif
