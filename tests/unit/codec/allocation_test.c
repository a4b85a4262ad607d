#include "tests/support/allocation.h"
#include "tests/unit/codec/transcript.h"

#include <fyke/chunked.h>
#include <fyke/frame.h>
#include <fyke/idle.h>
#include <fyke/string.h>
#include <fyke/timeout.h>

struct sources {
    int started, reads, done;
};

static ssize_t read_dot(void *arg, char *room, size_t size)
{
    (void)size;
    *room = '.';
    return ++((struct sources *)arg)->reads % 2;
}

static void count_done(void *arg, int err)
{
    (void)err;
    ((struct sources *)arg)->done++;
}

static void answer(fk_ctx *ctx, fk_msg msg)
{
    struct sources *sources = fk_config(ctx);

    sources->started++;
    fk_write_source(ctx, &(fk_source){ read_dot, count_done, sources });
    fk_write_format(ctx, "<%s>", FK_AS(fk_string, msg)->text);
}

static void converse(void *decoder)
{
    static const fk_handler answerer = { .on_read = answer };
    static const fk_idle_options idle = { .all = FK_SECONDS(1) };
    static const fk_prepender_options prepender = { .width = 1 };
    struct sources sources = { 0 };
    const fk_stage *pipeline =
        FK_PIPELINE(fk_write_timeout(NULL), fk_idle_detector(&idle), fk_chunked_writer(NULL),
                    fk_length_prepender(&prepender), *(fk_stage *)decoder, fk_read_timeout(NULL),
                    fk_string_codec(), { .handler = &answerer, .cfg = &sources });
    fk_embedded *channel;

    if (fk_embedded_new(&channel, pipeline) < 0) {
        assert_true(allocation_has_failed());
        return;
    }
    fk_embedded_feed(channel, FK_LIT("\3a"));
    fk_embedded_feed(channel, FK_LIT("b\n"));

    fk_bytes output = fk_embedded_output(channel);
    if (!memmem(output.ptr, output.len, "ab", 2))
        assert_true(allocation_has_failed() &&
                    (fk_embedded_next_error(channel) == -ENOMEM || !fk_embedded_head(channel)));
    fk_embedded_free(channel);
    assert_int_equal(sources.done, sources.started);
}

static void no_failed_allocation_leaks_or_goes_unreported(void **state)
{
    fk_stage decoders[] = {
        fk_line_decoder(NULL),
        fk_delimiter_decoder(&(fk_delimiter_options){ .delimiters = { FK_LIT("\n") } }),
        fk_fixed_decoder(&(fk_fixed_options){ .length = 4 }),
        fk_length_decoder(&(fk_length_options){ .width = 1 }),
    };

    (void)state;
    for (size_t i = 0; i < sizeof decoders / sizeof *decoders; i++)
        fail_each_allocation(converse, &decoders[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_failed_allocation_leaks_or_goes_unreported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
