/*
 * Timers, in a pairing heap: its links are in the timers, so starting one cannot fail.
 * `prev_` is the left sibling, the parent of a first child, or the root itself; NULL if not
 * pending. `period_` is 0 for one shot, positive for a fixed rate and negative for a fixed delay.
 */
#include "lib/loop/state.h"

#include <assert.h>

static bool precedes(const fk_timer *a, const fk_timer *b)
{
    return a->deadline_ != b->deadline_ ? a->deadline_ < b->deadline_ : a->order_ < b->order_;
}

/* Joins two heaps, of which only the first may be empty. */
static fk_timer *meld(fk_timer *a, fk_timer *b)
{
    fk_timer *root = a && precedes(a, b) ? a : b;
    fk_timer *child = root == a ? b : a;

    if (child) {
        child->prev_ = root;
        child->sibling_ = root->child_;
        if (root->child_)
            root->child_->prev_ = child;
        root->child_ = child;
    }
    root->prev_ = root;
    root->sibling_ = NULL;
    return root;
}

/* In pairs from the left, then all from the right: that is what keeps the heap shallow. */
static fk_timer *meld_siblings(fk_timer *first)
{
    fk_timer *pairs = NULL;
    fk_timer *root = NULL;

    while (first) {
        fk_timer *second = first->sibling_;
        fk_timer *rest = second ? second->sibling_ : NULL;
        fk_timer *pair = meld(second, first);
        pair->sibling_ = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        fk_timer *rest = pairs->sibling_;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

static void take_out(fk_loop *loop, fk_timer *timer)
{
    fk_timer *children = meld_siblings(timer->child_);

    if (timer == loop->next_timer) {
        loop->next_timer = children;
    } else {
        fk_timer *prev = timer->prev_;
        *(prev->child_ == timer ? &prev->child_ : &prev->sibling_) = timer->sibling_;
        if (timer->sibling_)
            timer->sibling_->prev_ = prev;
        if (children)
            loop->next_timer = meld(loop->next_timer, children);
    }
    timer->child_ = timer->sibling_ = timer->prev_ = NULL;
}

bool fk_timer_is_pending(const fk_timer *timer)
{
    return timer->prev_ != NULL;
}

void fk_timer_cancel(fk_loop *loop, fk_timer *timer)
{
    fk__loop_assert_thread(loop);
    if (loop->repeating == timer)
        loop->repeating = NULL;
    if (fk_timer_is_pending(timer))
        take_out(loop, timer);
}

static void start_at(fk_loop *loop, fk_timer *timer, fk_time deadline, fk_time period)
{
    assert(timer->run && "a timer needs a function");
    fk_timer_cancel(loop, timer);
    timer->deadline_ = deadline;
    timer->period_ = period;
    timer->order_ = loop->timers_started++;
    loop->next_timer = meld(loop->next_timer, timer);
}

void fk_timer_start(fk_loop *loop, fk_timer *timer, fk_time delay)
{
    start_at(loop, timer, fk_time_after(fk__loop_clock(loop), delay), 0);
}

void fk_timer_start_fixed_rate(fk_loop *loop, fk_timer *timer, fk_time delay, fk_time period)
{
    assert(period > 0 && "a repeating timer needs a period above 0");
    start_at(loop, timer, fk_time_after(fk__loop_clock(loop), delay), period);
}

void fk_timer_start_fixed_delay(fk_loop *loop, fk_timer *timer, fk_time delay, fk_time gap)
{
    assert(gap > 0 && "a repeating timer needs a gap above 0");
    start_at(loop, timer, fk_time_after(fk__loop_clock(loop), delay), -gap);
}

void fk__timer_run_by(fk_loop *loop, fk_timer *timer, fk_time deadline)
{
    if (!fk_timer_is_pending(timer) || deadline < timer->deadline_)
        start_at(loop, timer, deadline, 0);
}

static void run(fk_loop *loop, fk_timer *timer)
{
    void (*function)(void *arg) = timer->run; /* it may free the timer */

    take_out(loop, timer);
    loop->repeating = timer->period_ ? timer : NULL;
    function(timer->arg);
    fk__stall_check("timer", (uintptr_t)function);
    if (!loop->repeating)
        return;

    fk_time period = timer->period_;
    fk_time next = period > 0 ? fk_time_after(timer->deadline_, period)
                              : fk_time_after(fk__loop_clock(loop), -period);
    start_at(loop, timer, next, period);
}

/* Timers started or repeated meanwhile wait for the next turn, so they cannot starve sockets. */
void fk__timers_run_due(fk_loop *loop)
{
    uint64_t started = loop->timers_started;

    while (loop->next_timer && loop->next_timer->deadline_ <= loop->now &&
           loop->next_timer->order_ < started)
        run(loop, loop->next_timer);
}
