/* The pace of restarts, and how a process ended. */
#include "master/process/child.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#define HEALTHY_TIME FK_SECONDS(1)
#define FIRST_DELAY FK_MS(25)
#define LOOPING_DELAY (4 * FIRST_DELAY)
#define LONGEST_DELAY FK_SECONDS(5)

void fk__backoff_note(fk__backoff *backoff, fk_time now, fk_time time_served)
{
    fk_time delay = time_served >= HEALTHY_TIME ? 0 : backoff->delay;
    backoff->not_before = now + delay;
    backoff->delay = delay ? MIN(2 * delay, LONGEST_DELAY) : FIRST_DELAY;
}

bool fk__backoff_is_looping(const fk__backoff *backoff, fk_time time_served)
{
    return backoff->delay >= LOOPING_DELAY && time_served < HEALTHY_TIME;
}

const char *fk__child_fate(int status, char text[FK__FATE_SIZE])
{
    if (WIFEXITED(status))
        snprintf(text, FK__FATE_SIZE, "exited with status %d", WEXITSTATUS(status));
    else
        snprintf(text, FK__FATE_SIZE, "was killed by signal %d (%s)%s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)), WCOREDUMP(status) ? " and dumped core" : "");
    return text;
}
