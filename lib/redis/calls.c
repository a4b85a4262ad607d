/* The queue of calls. */
#include "lib/redis/calls.h"

#include <fyke/resp.h>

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

static void call_back_first(fk__calls *calls, int err, fk_bytes reply)
{
    fk__call *call = calls->first;
    fk_redis_frame_fn *done = call->done;
    void *arg = call->arg;

    if (--call->replies == 0) {
        calls->first = call->next;
        fk_drop(&call->commands);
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
        calls->unsent = calls->unsent->next;
    else
        calls->unwanted += replies;
    while (replies-- > 0 && calls->first)
        call_back_first(calls, err, FK_LIT(""));
}

static fk_bytes unanswered_commands(const fk__call *call)
{
    fk_bytes commands = call->commands;

    for (size_t i = call->replies; i < call->count; i++)
        fk_resp_next_value(&commands);
    return commands;
}

fk_bytes fk__calls_next_command(const fk__calls *calls)
{
    fk_bytes commands = unanswered_commands(calls->first);

    return fk_resp_next_value(&commands);
}

static bool is_transaction(const fk__call *call)
{
    fk_bytes commands = call->commands;

    fk_resp_next(&commands);
    return fk_equal_nocase(fk_resp_next(&commands).text, FK_LIT("multi"));
}

/* Takes the call's replies. A transaction goes again whole or not at all. */
static fk_redis_verdict review_transaction(const fk__call *call, fk_bytes *replies,
                                           const fk_redis_options *options)
{
    fk_bytes commands = unanswered_commands(call);
    fk_bytes reply = FK_LIT("");
    bool is_rejected = false, is_harmless = true;

    for (size_t i = 0; i < call->replies; i++) {
        reply = fk_resp_next_value(replies);
        fk_redis_verdict verdict =
            options->review(options->arg, fk_resp_next_value(&commands), reply);
        is_rejected |= verdict == FK_REDIS_REJECTED;
        is_harmless &= verdict == FK_REDIS_HARMLESS;
    }
    if (is_rejected && fk_starts_with(reply, FK_LIT("-EXECABORT")))
        return FK_REDIS_REJECTED;
    return is_harmless ? FK_REDIS_HARMLESS : FK_REDIS_FINAL;
}

size_t fk__calls_review(const fk__calls *calls, fk_bytes replies, const fk_redis_options *options)
{
    const size_t all = replies.len;
    size_t to_give = all;

    for (size_t i = 0; i < calls->unwanted; i++)
        fk_resp_next_value(&replies);
    for (const fk__call *call = calls->first; call != calls->unsent; call = call->next) {
        bool is_whole = is_transaction(call);
        fk_bytes commands = unanswered_commands(call);

        for (size_t left = is_whole ? 1 : call->replies; left > 0; left--) {
            size_t offset = all - replies.len;
            fk_redis_verdict verdict =
                is_whole ? review_transaction(call, &replies, options)
                         : options->review(options->arg, fk_resp_next_value(&commands),
                                           fk_resp_next_value(&replies));
            if (verdict == FK_REDIS_FINAL)
                to_give = all;
            else if (verdict == FK_REDIS_REJECTED && to_give == all)
                to_give = offset;
        }
    }
    return to_give;
}

/* A transaction goes again from its MULTI, and the replies that it has had are then skipped. */
void fk__calls_rewind(fk__calls *calls)
{
    fk__call *call = calls->first;

    if (call && !is_transaction(call)) {
        call->commands = unanswered_commands(call);
        call->count = call->replies;
    }
    calls->unsent = call;
}
