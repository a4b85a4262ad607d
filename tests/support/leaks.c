/* Turns the leak detector on, and makes a leak fail the whole test program. */
#include "tests/support/unit.h"

#include <fyke/bytes.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pid_t tester;

static void fail_if_leaked(void)
{
    if (getpid() == tester && fk_leaks_report() > 0) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

void forbid_leaks(void)
{
    if (tester)
        return;
    tester = getpid();
    setenv("FYKE_TRACE_LEAKS", "1", false);
    atexit(fail_if_leaked);
}
