/* A real loop, a channel on one end of a socket, and the other end in the test's hands. */
#ifndef TESTS_UNIT_NET_FIXTURE_H
#define TESTS_UNIT_NET_FIXTURE_H

#include "lib/net/accept.h"
#include "tests/unit/pipeline/probe.h"

#include <fyke/buf.h>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static fk_loop *loop;
static int peer;
static fk_buf received; /* by the peer */
static fk_ref served;   /* the last stage, if it is APP */
static fk__listener_config listener_config;

static inline int open_loop(void **state)
{
    (void)state;
    peer = -1;
    journal[0] = '\0';
    served = (fk_ref){ 0 };
    listener_config = (fk__listener_config){ 0 };
    return fk_loop_new(&loop, NULL);
}

/* A test calls this itself, while the stages that it made are still in scope. */
static inline void free_loop(void)
{
    fk_loop_free(loop);
    loop = NULL;
    fk_buf_clear(&received);
    if (peer >= 0)
        close(peer);
}

#define LOOP_TEST(test) cmocka_unit_test_setup(test, open_loop)

static inline bool is_unmet(bool condition, fk_time end)
{
    assert_true(condition || fk_clock_now() < end);
    return !condition;
}

#define TURN_UNTIL(condition)                                                                      \
    for (fk_time end_ = fk_clock_now() + FK_SECONDS(20); is_unmet(condition, end_);)               \
    fk_loop_turn(loop, FK_MS(1))

static inline int remember(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    served = fk_ref_of(ctx);
    return 0;
}

static const fk_handler app_handler = { .name = "app", .on_added = remember };
#define APP                                                                                        \
    {                                                                                              \
        .handler = &app_handler                                                                    \
    }

static const fk_handler echo_handler = { .name = "echo", .on_read = fk_write };
#define ECHO                                                                                       \
    {                                                                                              \
        .handler = &echo_handler                                                                   \
    }

static inline fk_ctx *app(void)
{
    return fk_ref_get(served);
}

/* Serves a Unix socket pair with `listener_config`: what one end sends, the other can read at once.
 */
#define SERVE(...) assert_int_equal(serve_pair(FK_PIPELINE(__VA_ARGS__)), 0)

static inline int serve_pair(const fk_stage *pipeline)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    peer = ends[1];
    listener_config.pipeline = pipeline;
    int err = fk__socket_adopt(loop, ends[0], &listener_config, (fk_bytes){ 0 });
    journal[0] = '\0';
    return err;
}

static inline const char *address_of(fk_ref listener)
{
    static char text[FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    assert_int_equal(fk_local_address(fk_ref_get(listener), &address), 0);
    return fk_address_format(&address, text);
}

/* A connected, non-blocking socket. */
static inline int dial(const char *text)
{
    fk_address address;

    assert_int_equal(fk_address_parse(&address, text), 0);
    int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, &address.any, address.len), 0);
    assert_int_equal(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    return fd;
}

static inline void peer_sends(const char *text)
{
    assert_int_equal(send(peer, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* Adds at most `size` bytes to `received`. Returns whether the stream has ended. */
static inline bool peer_reads_up_to(size_t size)
{
    ssize_t count = read(peer, fk_buf_reserve(&received, size), size);

    assert_true(count >= 0 || errno == EAGAIN);
    fk_buf_commit(&received, count > 0 ? (size_t)count : 0);
    return count == 0;
}

static inline bool peer_is_at_end(void)
{
    return peer_reads_up_to(1 << 20);
}

static inline bool peer_has(size_t size)
{
    peer_is_at_end();
    return fk_buf_len(&received) >= size;
}

/* A stretch of one fixed random stream of 4 MiB. */
static inline fk_bytes pattern(size_t offset, size_t len)
{
    static uint64_t words[(4 << 20) / sizeof(uint64_t)];
    static uint64_t seed;

    if (!seed)
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            words[i] = random_next(&seed);
    return fk_slice(fk_view(words, sizeof words), offset, len);
}

static inline void assert_received_pattern(size_t len)
{
    assert_int_equal(fk_buf_len(&received), len);
    assert_true(fk_equal(fk_buf_bytes(&received), pattern(0, len)));
}

static inline long times_asleep(void)
{
    struct rusage usage;

    assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

/* Takes a turn, and tells whether it slept throughout: a busy machine can also make it long. */
static inline bool loop_is_idle(void)
{
    long before = times_asleep();
    fk_time start = fk_clock_now();

    fk_loop_turn(loop, FK_MS(5));
    return fk_clock_now() - start >= FK_MS(5) && times_asleep() > before;
}

#endif
