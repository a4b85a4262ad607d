/* Turns the leak detector on, and makes a leak fail the whole test program. */
#include "lib/buffer/trace.h"
#include "tests/support/unit.h"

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
    fk__tracing = true;
    atexit(fail_if_leaked);
}
