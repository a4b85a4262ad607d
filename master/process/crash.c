/*
 * Logs the signal, the handler, the event and a backtrace, and then lets the signal do what it
 * would have done: dump core, or start AddressSanitizer's report. The handler and the event are
 * those that the stall detector has noted, so this costs nothing until a crash.
 *
 * All of it runs in a signal handler, in a process whose heap and stack may be damaged. So it
 * allocates nothing, and survives faults of its own. Its only lock is the log's, which expires.
 */
#include "master/process/crash.h"

#include "lib/base/log.h"
#include "lib/base/symbolize.h"
#include "lib/pipeline/event.h"
#include "shm/poison.h"

#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_FRAMES = 32 };

static const int crash_signals[] = { FK__FAULT_SIGNALS, SIGABRT };
static struct sigaction previous[NSIG];

static _Atomic pid_t reporter; /* the thread that crashed first */
static sigjmp_buf after_fault; /* where it goes on if a step of its report faults */
static void *frames[MAX_FRAMES];

/* Whether an instruction raised the signal, and will do so again if the handler returns. */
static bool is_fault(const siginfo_t *info)
{
    return info->si_code > 0 && info->si_signo != SIGTRAP;
}

static void log_cause(const siginfo_t *info)
{
    const char *name;
    unsigned event;
    char address[48] = "";
    char place[160] = "outside any handler";

    if (fk__stall_running(&name, &event))
        snprintf(place, sizeof place, "in handler \"%.64s\", event %s", name ? name : "",
                 fk__event_name(event));
    if (is_fault(info) && (info->si_signo == SIGSEGV || info->si_signo == SIGBUS))
        snprintf(address, sizeof address, " at address 0x%jx", (uintmax_t)(uintptr_t)info->si_addr);
    if (info->si_signo == SIGABRT && info->si_code == SI_USER && info->si_pid == getppid())
        fk__log_always(FK_LOG_ERROR, "aborted by its parent while %s", place);
    else
        fk__log_always(FK_LOG_ERROR, "crashed with signal %d (%s)%s, %s", info->si_signo,
                       sigdescr_np(info->si_signo), address, place);
}

/*
 * After a call through a bad pointer, the unwinder cannot start where the thread is. So this takes
 * the thread back to the call, in the context that the unwinder reads.
 */
static void undo_bad_call(const siginfo_t *info, mcontext_t *machine)
{
    uintptr_t address = (uintptr_t)info->si_addr;

    if (!is_fault(info) || info->si_signo != SIGSEGV)
        return;
#if defined(__x86_64__)
    if ((uintptr_t)machine->gregs[REG_RIP] == address) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a saved register is an integer
        machine->gregs[REG_RIP] = *(const greg_t *)machine->gregs[REG_RSP] - 1;
        machine->gregs[REG_RSP] += (greg_t)sizeof(greg_t);
    }
#elif defined(__aarch64__)
    if (machine->pc == address)
        machine->pc = machine->regs[30] - 4;
#else
    (void)address, (void)machine;
#endif
}

/* It leaves out the signal handler's own frames, which end with the one that it returns to. */
static void log_backtrace(const void *handlers_caller)
{
    size_t first = 0;

    while (first < MAX_FRAMES - 1 && frames[first] != handlers_caller)
        first++;
    if (++first == MAX_FRAMES || !frames[first])
        return;
    frames[first] = (char *)frames[first] + 1; /* it is the instruction itself, not the next one */
    fk__code_log_stack(frames + first, MAX_FRAMES - first);
}

static void report(const siginfo_t *info, mcontext_t *machine, const void *handlers_caller)
{
    const mcontext_t original = *machine;

    if (sigsetjmp(after_fault, true) == 0)
        log_cause(info);
    if (sigsetjmp(after_fault, true) == 0) {
        undo_bad_call(info, machine);
        backtrace(frames, MAX_FRAMES); /* after a fault, those that it has found are still there */
    }
    *machine = original;
    if (sigsetjmp(after_fault, true) == 0)
        log_backtrace(handlers_caller);
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    pid_t first = 0;

    if (!atomic_compare_exchange_strong(&reporter, &first, gettid())) {
        if (first == gettid())
            siglongjmp(after_fault, 1);
        for (;;) /* the first thread is about to end the process */
            pause();
    }
    report(info, &((ucontext_t *)context)->uc_mcontext, __builtin_return_address(0));

    /* The signal stays blocked until this returns, so a core dump shows the place of the crash. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, number);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    for (size_t i = 0; i < sizeof crash_signals / sizeof *crash_signals; i++)
        sigaction(crash_signals[i], &previous[crash_signals[i]], NULL);
    if (!is_fault(info))
        raise(number);
}

/* A handler of the program's own may recover from a fault. AddressSanitizer's never does. */
void fk__crash_report_install(void)
{
    static fk__signal_stack stack;
    const struct sigaction action = { .sa_sigaction = on_crash,
                                      .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER };

    backtrace(&(void *){ NULL }, 1); /* the first call loads the unwinder, which allocates */
    fk__thread_use_signal_stack(&stack);
    for (size_t i = 0; i < sizeof crash_signals / sizeof *crash_signals; i++) {
        struct sigaction current;
        sigaction(crash_signals[i], NULL, &current);
        if (current.sa_sigaction == on_crash)
            continue;
        previous[crash_signals[i]] = current;
        if (current.sa_handler == SIG_DFL || fk__under_asan())
            sigaction(crash_signals[i], &action, NULL);
    }
}
