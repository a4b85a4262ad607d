/* The queue of calls. */
#include "lib/redis/calls.h"

#include <assert.h>

void fk__calls_add(fk__calls *calls, fk__call *call)
{
    if (calls->first)
        calls->last->next = call;
    else
        calls->first = call;
    calls->last = call;
    if (!calls->unsent)
        calls->unsent = call;
}

void fk__calls_mark_sent(fk__calls *calls)
{
    fk_drop(&calls->unsent->commands);
    calls->unsent = calls->unsent->next;
}

static void call_back_first(fk__calls *calls, int err, fk_bytes reply)
{
    fk__call *call = calls->first;
    fk_redis_frame_fn *done = call->done;
    void *arg = call->arg;

    if (--call->replies == 0) {
        calls->first = call->next;
        fk_free(call);
    }
    if (done)
        done(arg, err, reply);
}

void fk__calls_answer(fk__calls *calls, int err, fk_bytes reply)
{
    if (calls->unwanted > 0) {
        calls->unwanted--;
        return;
    }
    assert(calls->first && calls->first != calls->unsent && "a reply follows its command");
    call_back_first(calls, err, reply);
}

void fk__calls_fail_first(fk__calls *calls, int err)
{
    size_t replies = calls->first->replies;

    if (calls->first == calls->unsent)
        fk__calls_mark_sent(calls);
    else
        calls->unwanted += replies;
    while (replies-- > 0 && calls->first)
        call_back_first(calls, err, FK_LIT(""));
}
