/* Members leave in waves, so that the rings need not hold a whole reload's messages. */
#include "lib/share/transit.h"

#include "shm/ring.h"

#include <errno.h>
#include <sys/param.h>

#define CHECK_INTERVAL FK_MS(2)
#define WAVE FK_MS(50)
#define GIVE_UP FK_SECONDS(2) /* on members that were closed on the way */

static void check(void *arg)
{
    fk__transit *transit = arg;
    fk_loop *loop = transit->sharing->loop;
    fk_time since_save = fk_loop_now(loop) - transit->last_save;
    uint64_t adopted = fk__ring_count_adoptions(&transit->sharing->peers);

    /* A member that was saved in this turn is counted only at its end. */
    transit->count -= MIN(transit->count, adopted);
    if (since_save == 0 || (transit->count > 0 && since_save < GIVE_UP)) {
        fk_timer_start(loop, &transit->check, CHECK_INTERVAL);
        return;
    }
    transit->count = 0;
    fk__transit_announce(transit);
    fk_loop_release(loop);
}

void fk__transit_init(fk__transit *transit, fk__sharing *sharing)
{
    *transit = (fk__transit){ .sharing = sharing, .check = { .run = check, .arg = transit } };
}

void fk__transit_close(fk__transit *transit)
{
    fk_timer_cancel(transit->sharing->loop, &transit->check);
}

int fk__transit_hold(fk__transit *transit)
{
    fk_loop *loop = transit->sharing->loop;
    fk_time now = fk_loop_now(loop);

    if (!fk_timer_is_pending(&transit->check)) {
        fk__ring_count_adoptions(&transit->sharing->peers); /* those that came too late */
        transit->first_save = now;
        fk_timer_start(loop, &transit->check, CHECK_INTERVAL);
        fk_loop_hold(loop);
    }
    if (now - transit->first_save > WAVE)
        return -EAGAIN;
    transit->last_save = now;
    return 0;
}

void fk__transit_announce(fk__transit *transit)
{
    fk__ring_announce(&transit->sharing->peers, fk_timer_is_pending(&transit->check));
}
