/* The outcome does not depend on where the input is split. */
#include "lib/http/parser.h"
#include "tests/unit/http/corpus.h"

static const fk_http_options variants[] = {
    { .stream_bodies = false },
    { .stream_bodies = true },
    { .max_target = 8, .max_head = 48, .max_body = 8 },
};

/* Answers to streamed requests would race with their bodies, so those are left to the end. */
static void start(fk_http_options options)
{
    connect_with(options);
    rig.on_request = options.stream_bodies ? NULL : answer_at_once;
}

/* Returns what the application and the client saw, to be freed. */
static char *finish(void)
{
    fire(fk_fire_input_end);
    for (uint32_t id = 1; !is_closed(); id++) {
        assert_in_range(id, 1, rig.requests);
        answer(id, "a");
    }
    note(&rig.input, fk_text(take_output()));
    for (size_t i = 0; i < rig.input.len; i++) {
        if (rig.input.text[i] == '\0')
            rig.input.text[i] = '@';
    }
    return strdup(take(&rig.input));
}

static char *outcome_when_whole(fk_bytes input, fk_http_options options)
{
    start(options);
    feed_bytes(input);
    return finish();
}

static void assert_outcome(const char *expected)
{
    char *outcome = finish();
    assert_string_equal(outcome, expected);
    free(outcome);
}

static void check_every_split(fk_bytes input, fk_http_options options)
{
    char *whole = outcome_when_whole(input, options);
    for (size_t cut = 1; cut < input.len; cut++) {
        start(options);
        feed_bytes(fk_slice(input, 0, cut));
        feed_bytes(fk_skip(input, cut));
        assert_outcome(whole);
    }
    start(options);
    for (size_t i = 0; i < input.len; i++)
        feed_bytes(fk_slice(input, i, 1));
    assert_outcome(whole);
    free(whole);
}

static void the_corpus_reads_the_same_at_every_split(void **state)
{
    (void)state;
    for (size_t v = 0; v < COUNT(variants); v++) {
        for (size_t i = 0; i < COUNT(accepted); i++)
            check_every_split(fk_text(accepted[i].request), variants[v]);
        for (size_t i = 0; i < COUNT(refused); i++)
            check_every_split(fk_text(refused[i].request), variants[v]);
    }
}

/* A few valid requests, with up to two bytes changed and perhaps the end cut off. */
static fk_bytes random_input(uint64_t *seed, char *room)
{
    static const char likely[] = "\r\n \t:;,\"\\019afH/?";
    char *end = room;
    for (size_t count = 1 + random_below(seed, 4); count > 0; count--)
        end = stpcpy(end, accepted[random_below(seed, COUNT(accepted))].request);

    size_t len = (size_t)(end - room);
    for (size_t count = random_below(seed, 3); count > 0; count--) {
        char byte = likely[random_below(seed, sizeof likely)];
        if (random_below(seed, 4) == 0)
            byte = (char)random_next(seed);
        room[random_below(seed, len)] = byte;
    }
    return fk_view(room, random_below(seed, 4) ? len : random_below(seed, len));
}

static void damaged_pipelines_read_the_same_in_random_pieces(void **state)
{
    (void)state;
    uint64_t seed = 9112;
    for (size_t round = 0; round < 6000; round++) {
        char room[2048];
        fk_bytes input = random_input(&seed, room);
        fk_http_options options = variants[round % COUNT(variants)];
        char *whole = outcome_when_whole(input, options);

        start(options);
        while (input.len > 0) {
            size_t len = 1 + random_below(&seed, input.len < 40 ? input.len : 40);
            feed_bytes(fk_slice(input, 0, len));
            input = fk_skip(input, len);
        }
        assert_outcome(whole);
        free(whole);
    }
}

/* Each byte is overwritten once it is parsed, so a second look at it would be an error. */
static void a_trickled_head_is_not_scanned_again(void **state)
{
    (void)state;
    char text[] = "OPTIONS /a/long/target/of/some/blocks HTTP/1.1\r\n"
                  "A-Long-Field-Name: and a value of several blocks of bytes\r\nHost: h\r\n";
    struct http_limits limits = { .max_target = 100, .max_head = 100 };
    struct http_head head;
    struct http_head_parser parser = { 0 };
    size_t lookback = strlen("HTTP/1.1\r");

    for (size_t len = 1; len < sizeof text; len++) {
        assert_int_equal(fk__http_parse_head(&head, &parser, fk_view(text, len), &limits),
                         HTTP_INCOMPLETE);
        if (len > lookback)
            text[len - lookback - 1] = '\0';
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(the_corpus_reads_the_same_at_every_split),
        HTTP_TEST(damaged_pipelines_read_the_same_in_random_pieces),
        HTTP_TEST(a_trickled_head_is_not_scanned_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
