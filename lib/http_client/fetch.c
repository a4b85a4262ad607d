/* fk_http_fetch(): a streamed call whose response is gathered, within a size and a time. */
#include "lib/http_client/state.h"

#include <errno.h>

struct fetch {
    fk_http_call *call;
    fk_loop *loop;
    fk_timer deadline;
    size_t max_body;
    fk_http_fetch_fn *done;
    void *arg;
    fk_msg head; /* kept, once it has come, unless the whole body came with it */
    fk_buf body;
};

static void finish(struct fetch *fetch, int err, const fk_http_response *response)
{
    fk_timer_cancel(fetch->loop, &fetch->deadline);
    fetch->done(fetch->arg, err, response);
    fk_loop_release(fetch->loop);
    fk_msg_drop(&fetch->head);
    fk_buf_clear(&fetch->body);
    fk_free(fetch);
}

static void give_up(struct fetch *fetch, int err, const char *cause)
{
    fk__http_set_problem(fetch->call, err, cause);
    fk_http_call_cancel(fetch->call);
    finish(fetch, err, NULL);
}

static void on_deadline(void *fetch)
{
    give_up(fetch, -ETIMEDOUT, "the server took too long to answer");
}

static void on_response(void *arg, const fk_http_response *response)
{
    struct fetch *fetch = arg;

    if (response->status == 101) {
        give_up(fetch, -EPROTO, "the server has switched protocols");
    } else if ((response->body_follows ? response->length : response->body.len) > fetch->max_body) {
        give_up(fetch, -EMSGSIZE, "the body is too large");
    } else if (response->body_follows) {
        if (fk_msg_keep(&fetch->head, FK_MSG(fk_http_response, response)) < 0)
            give_up(fetch, -ENOMEM, NULL);
    } else if (response->status >= 200) {
        fk_http_call_cancel(fetch->call); /* it is complete, so this only spares us on_end */
        finish(fetch, 0, response);
    }
}

static void on_chunk(void *arg, const fk_http_chunk *chunk)
{
    struct fetch *fetch = arg;

    if (chunk->data.len > fetch->max_body - fk_buf_len(&fetch->body)) {
        give_up(fetch, -EMSGSIZE, "the body is too large");
        return;
    }
    fk_buf_put(&fetch->body, chunk->data);
    if (fetch->body.failed)
        give_up(fetch, -ENOMEM, NULL);
}

static void on_end(void *arg, int err)
{
    struct fetch *fetch = arg;
    if (err) {
        finish(fetch, err, NULL);
        return;
    }

    fk_http_response response = *FK_AS(fk_http_response, fetch->head);
    response.body_follows = false;
    response.body = fk_buf_len(&fetch->body) ? fk_buf_bytes(&fetch->body) : FK_LIT("");
    finish(fetch, 0, &response);
}

int fk_http_fetch(fk_http_client *client, fk_http_fetch_fn *done, void *arg,
                  const fk_http_request *request)
{
    static const fk_http_call_handler handler = { .on_response = on_response,
                                                  .on_chunk = on_chunk,
                                                  .on_end = on_end };
    if (!client)
        return -ENOTCONN;
    if (request->body_follows)
        return -EINVAL;
    struct fetch *fetch = fk_alloc(sizeof *fetch);
    if (!fetch)
        return -ENOMEM;

    *fetch = (struct fetch){ .loop = client->loop,
                             .deadline = { .run = on_deadline, .arg = fetch },
                             .max_body = client->options.max_body,
                             .done = done,
                             .arg = arg };
    int err = fk_http_call_start(&fetch->call, client, request, &handler, fetch);
    if (err) {
        fk_free(fetch);
        return err;
    }
    fk_timer_start(client->loop, &fetch->deadline, client->options.timeout);
    fk_loop_hold(client->loop);
    return 0;
}
