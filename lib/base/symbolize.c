/*
 * Finds the file and offset of a code address in the dynamic linker's list, and its source line
 * with addr2line. It allocates nothing and takes no lock, since the process may have crashed in
 * either.
 */
#include "lib/base/symbolize.h"

#include "lib/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* addr2line gets this many addresses at once, and this long to answer. */
enum { MAX_BATCH = 32, MAX_SECONDS = 2 };

typedef char offset_text[sizeof((fk__code_location *)0)->offset];

/* The last one that is loaded below the address. A program that is not a PIE counts as at 0. */
static const struct link_map *module_of(uintptr_t address)
{
    const struct link_map *best = NULL;

    for (const struct link_map *module = _r_debug.r_map; module; module = module->l_next)
        if (module->l_addr <= address && (!best || module->l_addr > best->l_addr))
            best = module;
    return best;
}

static void format_offset(offset_text out, const struct link_map *module, uintptr_t address)
{
    snprintf(out, sizeof(offset_text), "%#jx",
             (uintmax_t)(address - (module ? module->l_addr : 0)));
}

void fk__code_locate(fk__code_location *out, uintptr_t address)
{
    const struct link_map *module = module_of(address);

    *out = (fk__code_location){ .file = "?" };
    if (module && module->l_name[0])
        snprintf(out->file, sizeof out->file, "%s", module->l_name);
    else if (readlink("/proc/self/exe", out->file, sizeof out->file - 1) < 0)
        out->file[0] = '?';
    format_offset(out->offset, module, address);
}

static _Noreturn void run_addr2line(char **argv, int output)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(MAX_SECONDS);
    dup2(output, STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO); /* its complaints are not log lines */
    execvp(argv[0], argv);
    _exit(127);
}

/* Stores what addr2line says, or nothing if it cannot be run. */
static void look_up(char **argv, char *text, size_t size)
{
    int ends[2];

    text[0] = '\0';
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    pid_t child = _Fork();
    if (child == 0)
        run_addr2line(argv, ends[1]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));

    ssize_t len = read(ends[0], text, size - 1);
    text[len < 0 ? 0 : len] = '\0';
    close(ends[0]);
    close(ends[1]);
}

/* addr2line gives each address a line, and then an indented one for each function that inlines it.
 */
static void log_frame(char **text, const char *file, const char *offset)
{
    const char *line = strsep(text, "\n");

    if (!line || line[0] == '\0' || line[0] == '?')
        fk__log_always(FK_LOG_ERROR, "    %s %s", file, offset);
    else if (strchr(line, '?'))
        fk__log_always(FK_LOG_ERROR, "    %.*s at %s %s", (int)strcspn(line, " "), line, file,
                       offset);
    else
        fk__log_always(FK_LOG_ERROR, "    %s", line);
    while (*text && **text == ' ')
        fk__log_always(FK_LOG_ERROR, "    %s", strsep(text, "\n"));
}

/* The address of the call, since what follows it may be on another line. */
static uintptr_t call_of(const void *frame)
{
    return (uintptr_t)frame - 1;
}

/* Logs the first frames, as far as they are in one file. Returns how many that is. */
static size_t log_batch(void *const *frames, size_t count)
{
    enum { OPTIONS = 3 };
    const struct link_map *module = module_of(call_of(frames[0]));
    fk__code_location location;
    offset_text offsets[MAX_BATCH];
    char *argv[OPTIONS + MAX_BATCH + 1] = { (char[]){ "addr2line" }, (char[]){ "-fipsCe" },
                                            location.file };
    size_t taken = 0;

    fk__code_locate(&location, call_of(frames[0]));
    for (; taken < count && taken < MAX_BATCH && frames[taken] &&
           module_of(call_of(frames[taken])) == module;
         taken++) {
        format_offset(offsets[taken], module, call_of(frames[taken]));
        argv[OPTIONS + taken] = offsets[taken];
    }

    char text[8192];
    char *rest = text;
    look_up(argv, text, sizeof text);
    for (size_t i = 0; i < taken; i++)
        log_frame(&rest, location.file, offsets[i]);
    return taken;
}

void fk__code_log_stack(void *const *frames, size_t count)
{
    for (size_t i = 0; i < count && frames[i];)
        i += log_batch(frames + i, count - i);
}
