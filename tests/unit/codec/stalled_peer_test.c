/* What depends on the queue of a real socket: the chunked writer, and observing output. */
#include "tests/support/unit.h"

#include <fyke/chunked.h>
#include <fyke/idle.h>
#include <fyke/listener.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { HIGH_WATER = 64 * 1024, CHUNK = 8192, NOT_DONE = 1 };

struct download {
    size_t size, pulled;
    int result;
    int writability_events, idle_events;
    fk_listener listener;
    fk_stage pipeline[3];
    fk_loop *loop;
    int client;
};

static ssize_t pull(void *arg, char *room, size_t size)
{
    struct download *download = arg;

    if (download->pulled == download->size)
        return 0;
    memset(room, 'x', size);
    download->pulled += size;
    return (ssize_t)size;
}

static void finish(void *arg, int err)
{
    ((struct download *)arg)->result = err;
}

static void on_active(fk_ctx *ctx)
{
    fk_write_source(ctx, &(fk_source){ pull, finish, fk_config(ctx) });
    fk_write_bytes(ctx, FK_LIT("!"));
    fk_close(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    struct download *download = fk_config(ctx);

    assert_int_equal(writable, download->writability_events++ % 2);
}

static const fk_handler sender = { .on_active = on_active, .on_writability = on_writability };

/* Over a Unix socket, all that the kernel has taken can be counted at the client. */
static void start(struct download *download, size_t size, fk_stage codec, const fk_handler *handler)
{
    char folder[] = "/tmp/fyke-XXXXXX", text[64];
    fk_address address;
    fk_ref listener;

    assert_non_null(mkdtemp(folder));
    snprintf(text, sizeof text, "unix:%s/socket", folder);
    *download = (struct download){
        .size = size,
        .result = NOT_DONE,
        .listener = { .address = text, .pipeline = download->pipeline },
        .pipeline = { codec, { .handler = handler, .cfg = download } },
        .client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0),
    };
    assert_int_equal(fk_loop_new(&download->loop, NULL), 0);
    assert_int_equal(fk_listen(download->loop, &download->listener, &listener), 0);
    assert_int_equal(fk_local_address(fk_ref_get(listener), &address), 0);
    assert_int_equal(connect(download->client, &address.any, address.len), 0);
    unlink(strchr(text, '/'));
    rmdir(folder);
}

static void a_huge_source_waits_for_the_peer_and_stops_when_it_leaves(void **state)
{
    struct download download;
    int arrived;

    (void)state;
    start(&download, 1 << 30, fk_chunked_writer(NULL), &sender);
    for (int turn = 0; turn < 1000; turn++)
        fk_loop_turn(download.loop, 0);
    assert_int_equal(ioctl(download.client, FIONREAD, &arrived), 0);
    assert_in_range(download.pulled - (size_t)arrived, 1, HIGH_WATER + CHUNK);

    size_t pulled = download.pulled;
    close(download.client);
    while (download.result == NOT_DONE)
        fk_loop_turn(download.loop, FK_SECONDS(1));
    assert_true(download.result == -EPIPE || download.result == -ECONNRESET);
    assert_int_equal(download.pulled, pulled);
    fk_loop_free(download.loop);
}

static void a_later_write_and_the_close_follow_the_last_chunk(void **state)
{
    struct download download;
    char received[16 * 1024], last = 0;
    size_t total = 0;

    (void)state;
    start(&download, 4 << 20, fk_chunked_writer(NULL), &sender);
    for (ssize_t len; (len = read(download.client, received, sizeof received)) != 0;) {
        fk_loop_turn(download.loop, 0);
        if (len > 0) {
            total += (size_t)len;
            last = received[len - 1];
        }
    }
    assert_int_equal(total, download.size + 1);
    assert_int_equal(last, '!');
    assert_int_equal(download.result, 0);
    close(download.client);
    fk_loop_free(download.loop);
}

static void write_it_all(fk_ctx *ctx)
{
    size_t size = ((struct download *)fk_config(ctx))->size;
    void *zeros = calloc(1, size);

    fk_write_bytes(ctx, fk_view(zeros, size));
    free(zeros);
}

static void count_idle_event(fk_ctx *ctx, fk_msg event)
{
    ((struct download *)fk_config(ctx))->idle_events += FK_AS(fk_idle, event) != NULL;
}

/* In each turn the socket sends more, and a period has passed. */
static void read_slowly(struct download *download, int turns)
{
    char received[16 * 1024];

    for (int turn = 0; turn < turns; turn++) {
        while (read(download->client, received, sizeof received) > 0)
            continue;
        usleep(1000);
        fk_loop_turn(download->loop, 0);
    }
}

static void observed_output_is_idle_again_only_when_it_stops_moving(void **state)
{
    static const fk_handler writer = { .on_active = write_it_all, .on_event = count_idle_event };

    (void)state;
    for (int observe = 0; observe <= 1; observe++) {
        fk_idle_options options = { .writer = FK_MS(1), .observe_output = observe };
        struct download download;

        start(&download, 32 << 20, fk_idle_detector(&options), &writer);
        while (download.idle_events == 0)
            fk_loop_turn(download.loop, FK_SECONDS(1));
        read_slowly(&download, 3);
        assert_int_equal(download.idle_events, observe ? 1 : 4);
        while (download.idle_events < 5)
            fk_loop_turn(download.loop, FK_SECONDS(1));
        close(download.client);
        fk_loop_free(download.loop);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_huge_source_waits_for_the_peer_and_stops_when_it_leaves),
        cmocka_unit_test(a_later_write_and_the_close_follow_the_last_chunk),
        cmocka_unit_test(observed_output_is_idle_again_only_when_it_stops_moving),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
