/* Random conversations, in which either side may do anything at any time. */
#include "tests/unit/http/corpus.h"

#include <fyke/log.h>

static uint64_t seed = 1997;

static bool one_in(size_t count)
{
    return random_below(&seed, count) == 0;
}

/* The application writes something for a recent request, whether or not that makes sense. */
static void act(void)
{
    static const int statuses[] = { 200, 200, 200, 204, 103 };
    uint32_t id = (uint32_t)(rig.requests + 1 - random_below(&seed, 4));
    fk_http_chunk chunk = { .id = id, .data = FK_LIT("c"), .last = one_in(2) };
    fk_http_response response = { .id = id, .body = FK_LIT("b") };
    response.status = statuses[random_below(&seed, COUNT(statuses))];
    response.body_follows = one_in(3);
    response.close = one_in(30);

    if (one_in(100))
        fk_close(rig.app);
    else if (one_in(3))
        fk_write(rig.app, FK_MSG(fk_http_chunk, &chunk));
    else
        fk_http_respond(rig.app, &response);
}

static void act_on(const fk_http_request *request)
{
    (void)request;
    if (one_in(2))
        act();
}

static void act_in_write(void)
{
    if (one_in(4))
        act();
}

static void send_some(fk_bytes *input)
{
    if (input->len == 0) {
        *input = fk_text(one_in(20) ? refused[random_below(&seed, COUNT(refused))].request
                                    : accepted[random_below(&seed, COUNT(accepted))].request);
    }
    size_t len = one_in(2) ? input->len : random_below(&seed, input->len);
    feed_bytes(fk_slice(*input, 0, len));
    *input = fk_skip(*input, len);
}

static void converse(void)
{
    fk_bytes input = FK_LIT("");
    for (int step = 0; step < 60 && !is_closed(); step++) {
        if (one_in(60))
            fire(fk_fire_drain);
        else if (one_in(2))
            send_some(&input);
        else
            act();
        advance(one_in(30) ? FK_SECONDS(20) : 0);
    }
}

static void every_conversation_closes_once_it_is_answered(void **state)
{
    (void)state;
    fk_log_set_level(FK_LOG_ERROR);
    for (int round = 0; round < 3000; round++) {
        connect_with((fk_http_options){ .stream_bodies = one_in(2) });
        rig.on_request = rig.on_head = act_on;
        rig.on_write = act_in_write;
        converse();

        rig.on_request = rig.on_head = NULL;
        rig.on_write = NULL;
        fire(fk_fire_input_end);
        for (uint32_t id = 1; !is_closed(); id++) {
            assert_in_range(id, 1, rig.requests + 1); /* a head may have been answered */
            answer(id, "a");
            send_chunk(id, "", true);
        }
        const char *last = strstr(take_output(), CLOSE);
        assert_false(last && strstr(last, "HTTP/1.1 "));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(every_conversation_closes_once_it_is_answered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
