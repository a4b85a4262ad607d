#include "tests/unit/codec/transcript.h"

#include <fyke/chunked.h>
#include <fyke/file.h>
#include <fyke/socket.h>

#include <sys/mman.h>
#include <unistd.h>

enum { NOT_DONE = 1 };

/* Gives `rest`, and then returns `last`. */
struct script {
    fk_bytes rest;
    ssize_t last;
    int reads;
    int result;
};

static ssize_t read_script(void *arg, char *room, size_t size)
{
    struct script *script = arg;
    size_t len = size < script->rest.len ? size : script->rest.len;

    assert_int_equal(script->result, NOT_DONE);
    script->reads++;
    memcpy(room, script->rest.ptr, len);
    script->rest = fk_skip(script->rest, len);
    return len ? (ssize_t)len : script->last;
}

static void end_script(void *arg, int err)
{
    struct script *script = arg;

    assert_int_equal(script->result, NOT_DONE);
    script->result = err;
}

static fk_embedded *open_channel(void)
{
    static const fk_chunked_options options = { .chunk_size = 4, .max_queued = 1000 };
    fk_embedded *channel;

    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(fk_chunked_writer(&options))), 0);
    return channel;
}

static fk_ctx *end_of(fk_embedded *channel)
{
    return fk_pipeline_end(fk_embedded_head(channel));
}

static void play(fk_embedded *channel, struct script *script, const char *text, ssize_t last)
{
    *script = (struct script){ fk_text(text), last, 0, NOT_DONE };
    fk_write_source(end_of(channel), &(fk_source){ read_script, end_script, script });
    fk_embedded_advance(channel, 0);
}

static void write_file(fk_embedded *channel, off_t offset, size_t len)
{
    int fd = memfd_create("digits", 0);

    assert_int_equal(write(fd, "0123456789", 10), 10);
    fk_embedded_write(channel, FK_MSG(fk_file_region, &(fk_file_region){ fd, offset, len }));
    close(fd);
}

static void assert_failed(fk_embedded *channel, int err)
{
    fk_embedded_advance(channel, 0);
    assert_int_equal(fk_embedded_next_error(channel), err);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
}

static void a_source_is_written_in_chunks(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script;

    (void)state;
    play(channel, &script, "abcdef", 0);
    assert_bytes(*FK_AS(fk_bytes, fk_embedded_next_written(channel)), FK_LIT("abcd"));
    assert_bytes(*FK_AS(fk_bytes, fk_embedded_next_written(channel)), FK_LIT("ef"));
    assert_int_equal(script.result, 0);
    fk_embedded_free(channel);
}

static void everything_waits_for_room_and_keeps_its_order(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script;

    (void)state;
    fk_embedded_set_writable(channel, false);
    fk_write_bytes(end_of(channel), FK_LIT("<"));
    write_file(channel, 2, 7);
    fk_write_bytes(end_of(channel), FK_LIT("|"));
    play(channel, &script, "abcdef", 0);
    write_file(channel, 0, 0);
    write_file(channel, 0, 1);
    fk_close(end_of(channel));
    fk_write_bytes(end_of(channel), FK_LIT("too late"));
    assert_bytes(fk_embedded_output(channel), FK_LIT("<"));
    assert_int_equal(script.reads, 0);

    fk_embedded_advance(channel, FK_SECONDS(100));
    fk_embedded_set_writable(channel, true);
    assert_bytes(fk_embedded_output(channel), FK_LIT("2345678|abcdef0"));
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
}

static void a_dry_source_is_asked_again_after_a_flush(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script;

    (void)state;
    play(channel, &script, "ab", -EAGAIN);
    fk_write_bytes(end_of(channel), FK_LIT("."));
    fk_embedded_advance(channel, FK_SECONDS(1000));
    assert_bytes(fk_embedded_output(channel), FK_LIT("ab"));

    script = (struct script){ FK_LIT("cd"), 0, 0, NOT_DONE };
    fk_flush(end_of(channel));
    assert_bytes(fk_embedded_output(channel), FK_LIT("cd."));
    fk_embedded_free(channel);
}

static void a_close_does_not_wait_for_ever_on_a_dry_source(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script;

    (void)state;
    play(channel, &script, "", -EAGAIN);
    fk_close(end_of(channel));
    assert_true(fk_is_paused(end_of(channel)));
    for (int second = 0; second < 59; second++) {
        fk_embedded_advance(channel, FK_SECONDS(1));
        fk_flush(end_of(channel));
    }
    assert_int_equal(script.result, NOT_DONE);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(script.result, -ETIMEDOUT);
    assert_failed(channel, -ETIMEDOUT);
}

static void what_waits_is_bounded(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script;

    (void)state;
    play(channel, &script, "", -EAGAIN);
    for (int i = 0; i < 1000; i++)
        fk_write_bytes(end_of(channel), FK_LIT(""));
    assert_failed(channel, -ENOBUFS);
    assert_int_equal(script.result, -ENOBUFS);
}

static void nothing_follows_a_source_that_fails(void **state)
{
    fk_embedded *channel = open_channel();
    struct script broken, next;

    (void)state;
    fk_embedded_set_writable(channel, false);
    play(channel, &broken, "ab", -EIO);
    play(channel, &next, "cd", 0);
    fk_embedded_set_writable(channel, true);
    assert_bytes(fk_embedded_output(channel), FK_LIT("ab"));
    assert_failed(channel, -EIO);
    assert_int_equal(broken.result, -EIO);
    assert_int_equal(next.result, -EIO);
    assert_int_equal(next.reads, 0);
}

static void a_region_longer_than_its_file_is_an_error(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    write_file(channel, 5, 6);
    assert_failed(channel, -ENODATA);
}

static void a_source_is_told_once_however_it_is_cut_short(void **state)
{
    fk_embedded *channel = open_channel();
    struct script script, late;

    (void)state;
    play(channel, &script, "ab", -EAGAIN);
    fk_abort(end_of(channel));
    play(channel, &late, "cd", 0);
    assert_failed(channel, 0);
    assert_int_equal(script.reads, 2);
    assert_int_equal(script.result, -EPIPE);
    assert_int_equal(late.result, -EPIPE);

    channel = open_channel();
    play(channel, &script, "ab", -EAGAIN);
    assert_int_equal(fk_pipeline_remove(end_of(channel), "chunked"), 0);
    assert_failed(channel, -ECANCELED);
    assert_int_equal(script.result, -ECANCELED);
}

static void writes_that_wait_count_as_queued_output(void **state)
{
    (void)state;
    fk_embedded *channel = open_channel();
    struct script script;

    play(channel, &script, "", -EAGAIN);
    fk_write_bytes(end_of(channel), FK_LIT("12345"));
    assert_int_equal(fk_queued_output(end_of(channel)), 5);
    script.last = 0;
    fk_flush(end_of(channel));
    assert_int_equal(fk_queued_output(end_of(channel)), 0);
    fk_embedded_free(channel);
}

static size_t lines_left;

static void produce(fk_ctx *ctx, bool writable)
{
    for (; writable && lines_left > 0 && fk_is_writable(ctx); fk_flush(ctx)) {
        lines_left--;
        fk_write_bytes(ctx, FK_LIT("line\n"));
    }
}

static fk_embedded *open_with_producer(struct script *dry)
{
    static const fk_handler producer = { .name = "producer", .on_writability = produce };
    fk_embedded *channel;

    lines_left = 5000;
    assert_int_equal(
        fk_embedded_new(&channel, FK_PIPELINE(fk_chunked_writer(NULL), { .handler = &producer })),
        0);
    play(channel, dry, "", -EAGAIN);
    return channel;
}

static void a_producer_waits_behind_a_dry_source(void **state)
{
    (void)state;
    struct script script;
    fk_embedded *channel = open_with_producer(&script);

    produce(end_of(channel), true);
    assert_true(lines_left > 0);
    script = (struct script){ FK_LIT("a"), 0, 0, NOT_DONE };
    fk_flush(end_of(channel));
    assert_int_equal(fk_embedded_output(channel).len, 1 + 5000 * strlen("line\n"));
    fk_embedded_free(channel);
}

static void a_producer_stops_during_a_close_that_still_times_out(void **state)
{
    (void)state;
    struct script script;
    fk_embedded *channel = open_with_producer(&script);

    fk_close(end_of(channel));
    produce(end_of(channel), true);
    assert_int_equal(lines_left, 4999);
    fk_embedded_advance(channel, FK_SECONDS(60));
    assert_failed(channel, -ETIMEDOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_is_written_in_chunks),
        cmocka_unit_test(everything_waits_for_room_and_keeps_its_order),
        cmocka_unit_test(a_dry_source_is_asked_again_after_a_flush),
        cmocka_unit_test(a_close_does_not_wait_for_ever_on_a_dry_source),
        cmocka_unit_test(what_waits_is_bounded),
        cmocka_unit_test(writes_that_wait_count_as_queued_output),
        cmocka_unit_test(a_producer_waits_behind_a_dry_source),
        cmocka_unit_test(a_producer_stops_during_a_close_that_still_times_out),
        cmocka_unit_test(nothing_follows_a_source_that_fails),
        cmocka_unit_test(a_region_longer_than_its_file_is_an_error),
        cmocka_unit_test(a_source_is_told_once_however_it_is_cut_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
