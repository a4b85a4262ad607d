/* Standard error goes to a memfd, which unlike a pipe never blocks its writer. */
#include "tests/support/log.h"

#include "tests/support/unit.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int original;

void capture_log(void)
{
    int file = memfd_create("log", 0);

    original = dup(STDERR_FILENO);
    assert_int_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

const char *captured_log(void)
{
    static char text[64 << 10];
    ssize_t len = pread(STDERR_FILENO, text, sizeof text - 1, 0);

    dup2(original, STDERR_FILENO);
    close(original);
    assert_in_range(len, 0, sizeof text - 2);
    text[len] = '\0';
    return text;
}

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in:\n%s", part, text);
}

void assert_aborts(void (*misuse)(void *arg), void *arg, const char *rule)
{
    int status = 0;

    capture_log();
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
        misuse(arg);
        _exit(0);
    }
    waitpid(child, &status, 0);
    assert_contains(captured_log(), rule);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
