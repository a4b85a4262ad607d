/*
 * An input is a line of changes, three bytes each, and then what a client sends. The channel is
 * saved in the middle of that, and restored from the changed state.
 */
#include "lib/pipeline/migration.h"
#include "tests/fuzz/server/parts.h"

#include <fyke/frame.h>
#include <fyke/websocket.h>

#include <errno.h>

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (!request)
        fk_write(ctx, msg);
    else if (fk_ws_is_requested(request))
        fk_ws_accept(ctx, request);
    else
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .body = request->body });
}

static void damage(fk_buf *state, fk_bytes changes)
{
    while (changes.len >= 3 && fk_buf_len(state)) {
        size_t at = choose(&changes, 256);
        at = (at << 8 | choose(&changes, 256)) % fk_buf_len(state);
        unsigned change = choose(&changes, 256);
        if (change)
            state->start[at] = (char)(state->start[at] ^ (char)change);
        else
            fk_buf_truncate(state, at);
    }
}

static void restore_and_finish(const fk_stage *stages, fk_bytes state, bool is_intact,
                               fk_bytes input)
{
    fk_embedded *channel;

    CHECK(fk_embedded_new(&channel, stages) == 0);
    int err = fk_channel_restore(fk_embedded_head(channel), stages, state);
    CHECK(err == 0 || (!is_intact && (err == -EPROTO || err == -EPROTONOSUPPORT)));
    fk_embedded_advance(channel, 0);
    CHECK(!err || !fk_embedded_head(channel));

    fk_embedded_set_writable(channel, true);
    fk_embedded_feed(channel, input);
    end_input(channel);
    CHECK(!is_intact || !fk_embedded_head(channel));
    fk_embedded_advance(channel, FK_SECONDS(100));
    fk_embedded_free(channel);
}

void fuzz_saved_channel(fk_bytes input)
{
    static const fk_handler echo = { .name = "echo",
                                     .on_read = on_read,
                                     .on_save = fk_save_nothing };
    const fk_stage *pipelines[] = {
        FK_PIPELINE(fk_http_server(NULL), fk_ws_server(NULL), { .handler = &echo }),
        FK_PIPELINE(fk_line_decoder(NULL), fk_length_decoder(NULL), { .handler = &echo }),
    };
    const fk_stage *stages = pipelines[choose(&input, COUNT(pipelines))];
    size_t later = choose(&input, 256);
    fk_bytes changes;
    fk_buf state = { 0 };
    fk_embedded *channel;

    fk_split(&input, '\n', &changes);
    CHECK(fk_embedded_new(&channel, stages) == 0);
    fk_embedded_feed(channel, take(&input, input.len > later ? input.len - later : 0));

    fk_ctx *head = fk_embedded_head(channel);
    if (head && fk_channel_save(head, stages, &state) == 0) {
        damage(&state, changes);
        struct splitter copy = in_one_piece(fk_buf_bytes(&state));
        while (next_piece(&copy))
            restore_and_finish(stages, copy.piece, changes.len < 3, input);
    }
    fk_buf_clear(&state);
    fk_embedded_free(channel);
}
