/* A loop with one client on it, and a record of what its callbacks were given. */
#ifndef TESTS_UNIT_REDIS_FIXTURE_H
#define TESTS_UNIT_REDIS_FIXTURE_H

#include "lib/loop/state.h"
#include "tests/support/unit.h"

#include <fyke/log.h>
#include <fyke/redis.h>
#include <fyke/resp.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE FK_SECONDS(20)

enum { BUDGET = 32 << 20, MAX_RESULTS = 64 };

typedef struct {
    int err;
    size_t len;
    char text[64]; /* the start of the reply */
} result;

static struct {
    fk_loop *loop;
    fk_redis *redis;
    char folder[32];
    char socket[64]; /* a path in the folder, for the server */
    int ups, downs;
    result results[MAX_RESULTS];
    size_t recorded, checked;
} the;

#define TURN_UNTIL(condition)                                                                      \
    for (fk_time end = fk_clock_now() + PATIENCE; !(condition); fk_loop_turn(the.loop, FK_MS(2)))  \
    assert_true(fk_clock_now() < end)

static inline int set_up(void **state)
{
    (void)state;
    memset(&the, 0, sizeof the);
    snprintf(the.folder, sizeof the.folder, "/tmp/fyke-redis-XXXXXX");
    assert_non_null(mkdtemp(the.folder));
    snprintf(the.socket, sizeof the.socket, "%s/socket", the.folder);
    fk_log_set_level(FK_LOG_ERROR);
    return fk_loop_new(&the.loop, &(fk_loop_options){ .memory = BUDGET });
}

static inline void close_client(void)
{
    fk_redis_close(the.redis);
    the.redis = NULL;
}

static inline int tear_down(void)
{
    close_client();
    fk_loop_turn(the.loop, 0);
    assert_int_equal(fk__pool_in_use(the.loop->pool), 0);
    fk_loop_free(the.loop);
    unlink(the.socket);
    return rmdir(the.folder);
}

static inline void count_link_changes(void *arg, bool up)
{
    (void)arg;
    ++*(up ? &the.ups : &the.downs);
}

/* The URL is made of `credentials`, such as "user:password@", the socket and `database`. */
static inline void open_client(const char *credentials, int database, fk_time timeout)
{
    char url[256];

    snprintf(url, sizeof url, "unix://%s%s?db=%d", credentials, the.socket, database);
    fk_redis_options options = { .url = url, .timeout = timeout, .on_link = count_link_changes };
    assert_int_equal(fk_redis_open(&the.redis, the.loop, &options), 0);
}

static inline void record(void *arg, int err, fk_bytes reply)
{
    (void)arg;
    assert_true(the.recorded - the.checked < MAX_RESULTS);
    result *next = &the.results[the.recorded++ % MAX_RESULTS];
    *next = (result){ .err = err, .len = reply.len };
    if (reply.len)
        memcpy(next->text, reply.ptr,
               reply.len < sizeof next->text ? reply.len : sizeof next->text - 1);
}

/* One call with a command for each line of `script`, whose words are the arguments. */
static inline void call_with(fk_redis_frame_fn *done, const char *script)
{
    fk_buf commands = { 0 };
    size_t count = 0;

    for (fk_bytes lines = fk_text(script), line; lines.len; count++) {
        fk_bytes words[8];
        size_t word_count = 0;
        fk_split(&lines, '\n', &line);
        while (line.len)
            fk_split(&line, ' ', &words[word_count++]);
        fk_resp_put_command(&commands, words, word_count);
    }
    assert_int_equal(fk_redis_send(the.redis, done, NULL, fk_buf_bytes(&commands), count), 0);
    fk_buf_clear(&commands);
}

static inline void call(const char *script)
{
    call_with(record, script);
}

static inline const result *next_result(void)
{
    TURN_UNTIL(the.recorded > the.checked);
    return &the.results[the.checked++ % MAX_RESULTS];
}

#define expect_result(error, reply)                                                                \
    do {                                                                                           \
        const result *got = next_result();                                                         \
        assert_int_equal(got->err, error);                                                         \
        assert_string_equal(got->text, reply);                                                     \
    } while (0)
#define expect_reply(reply) expect_result(0, reply)
#define expect_failure(error) expect_result(error, "")
#define expect_problem(words) assert_non_null(strstr(fk_redis_problem(the.redis), words))

#endif
