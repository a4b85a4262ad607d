/*
 * The HTTP codec. An input is a byte of options, and then what a client sends.
 *
 * llhttp must find the same requests in it, and in the output one response for each, in order.
 * Neither may change when the input is split, the channel moves, or the answers come late.
 */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/http/witness.h"

#include <errno.h>

enum { MAX_REQUESTS = 200 };

struct exchange {
    fk_msg head;
    fk_buf body;
    bool answered;
};

/* It outlives the handlers, which a move replaces. */
struct application {
    struct exchange exchanges[MAX_REQUESTS + 1];
    size_t count; /* of whole requests; a streamed one may follow them */
    bool answers_late;
};

static const fk_http_request *head_of(const struct exchange *exchange)
{
    return FK_AS(fk_http_request, exchange->head);
}

static void answer(fk_ctx *ctx, struct exchange *exchange)
{
    const fk_http_request *request = head_of(exchange);

    if (!exchange->answered) {
        exchange->answered = true;
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .body = request->path });
    }
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct application *app = fk_config(ctx);
    struct exchange *exchange = &app->exchanges[app->count];
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);

    if (request)
        CHECK(!exchange->head.type && fk_msg_keep(&exchange->head, msg) == 0);
    else
        CHECK(chunk && exchange->head.type && chunk->id == head_of(exchange)->id);
    fk_buf_put(&exchange->body, request ? request->body : chunk->data);
    if (request ? request->body_follows : !chunk->last)
        return;
    app->count++;
    if (!app->answers_late)
        answer(ctx, exchange);
}

/* The newest is first. Answers end a pause, which lets more requests in. */
static void answer_all(fk_embedded *channel, struct application *app)
{
    for (size_t done = 0; done < app->count && fk_embedded_head(channel);) {
        done = app->count;
        for (size_t i = done; i-- > 0;)
            answer(fk_pipeline_end(fk_embedded_head(channel)), &app->exchanges[i]);
        fk_embedded_advance(channel, 0);
    }
}

static int take_final_response(fk_bytes *output, bool has_body, fk_buf *body)
{
    int status = take_response(output, has_body, body);

    return status == 100 ? take_response(output, has_body, body) : status;
}

static void confirm_answer(fk_bytes *output, const fk_http_request *request)
{
    bool has_body = !fk_equal(request->method, FK_LIT("HEAD"));
    fk_buf body = { 0 };

    CHECK(take_final_response(output, has_body, &body) == 200);
    CHECK_SAME(fk_buf_bytes(&body), has_body ? request->path : FK_LIT(""));
    fk_buf_clear(&body);
}

/* No input goes unanswered: what is left after the requests is refused, with a cause. */
static void confirm_ending(fk_bytes input, fk_bytes output, bool kept_alive, fk_buf *transcript)
{
    for (int i = 0; i < 4 && starts_with(input, "\r\n"); i++)
        take(&input, 2);
    if (output.len == 0) {
        CHECK(!kept_alive || input.len == 0 || fk_equal(input, FK_LIT("\r")));
        return;
    }

    bool has_body = !starts_with(input, "HEAD ");
    fk_buf body = { 0 };
    int status = take_final_response(&output, has_body, &body);
    CHECK(kept_alive && input.len > 0 && status >= 400 && output.len == 0);
    CHECK(!has_body || starts_with(fk_buf_bytes(&body), "{\"error\":\""));
    note_number(transcript, "error", status);
    note(transcript, "cause", fk_buf_bytes(&body));
    fk_buf_clear(&body);
}

static void confirm(const struct application *app, fk_bytes input, fk_bytes output,
                    fk_buf *transcript)
{
    bool kept_alive = true;

    for (size_t i = 0; i < app->count; i++) {
        fk_http_request request = *head_of(&app->exchanges[i]);
        request.body = fk_buf_bytes(&app->exchanges[i].body);
        CHECK(kept_alive);
        kept_alive = confirm_request(&input, &request);
        confirm_answer(&output, &request);
    }
    note_number(transcript, "requests", (int64_t)app->count);
    note(transcript, "unfinished", fk_buf_bytes(&app->exchanges[app->count].body));
    confirm_ending(input, output, kept_alive, transcript);
}

static void converse(const fk_http_options *options, struct splitter input, fk_buf *transcript)
{
    static const fk_handler handler = { .on_read = on_read, .on_save = fk_save_nothing };
    struct application app = { .answers_late = sometimes(&input, 2) };
    const fk_stage *pipeline = FK_PIPELINE(fk_http_server(options), { &handler, &app, NULL });
    fk_bytes sent = input.rest;
    fk_embedded *channel;

    CHECK(fk_embedded_new(&channel, pipeline) == 0);
    while (next_piece(&input)) {
        fk_embedded_feed(channel, input.piece);
        if (sometimes(&input, 32))
            answer_all(channel, &app);
        int err = sometimes(&input, 8) ? fk_embedded_move(channel, NULL) : 0;
        CHECK(err == 0 || err == -EAGAIN || err == -EPIPE);
    }
    end_input(channel);
    answer_all(channel, &app);
    CHECK(!fk_embedded_head(channel) && fk_embedded_next_error(channel) == 0);

    confirm(&app, sent, fk_embedded_output(channel), transcript);
    for (size_t i = 0; i <= app.count; i++) {
        fk_msg_drop(&app.exchanges[i].head);
        fk_buf_clear(&app.exchanges[i].body);
    }
    fk_embedded_free(channel);
}

void fuzz(fk_bytes input)
{
    unsigned flags = choose(&input, 4);
    fk_http_options options = { .stream_bodies = flags & 1 };
    fk_buf whole = { 0 }, split = { 0 };

    if (flags & 2) {
        options.max_target = 20;
        options.max_head = 80;
        options.max_body = 30;
    }
    input = take(&input, MAX_REQUESTS * strlen("G / HTTP/1.1\r\n\r\n"));
    converse(&options, in_one_piece(input), &whole);
    converse(&options, in_pieces(input), &split);
    CHECK_SAME(fk_buf_bytes(&whole), fk_buf_bytes(&split));
    fk_buf_clear(&whole);
    fk_buf_clear(&split);
}
