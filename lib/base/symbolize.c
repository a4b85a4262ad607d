/*
 * Finds the file and offset of a code address with dladdr1(), and its source line with addr2line.
 */
#include "lib/base/symbolize.h"

#include <fyke/log.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void fk__code_locate(fk__code_location *out, uintptr_t address)
{
    struct link_map *module = NULL;
    Dl_info unused;

    *out = (fk__code_location){ .file = "?" };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): C has no other way from a function to a void *
    dladdr1((void *)address, &unused, (void **)&module, RTLD_DL_LINKMAP);
    if (module && module->l_name[0])
        snprintf(out->file, sizeof out->file, "%s", module->l_name);
    else if (readlink("/proc/self/exe", out->file, sizeof out->file - 1) < 0)
        out->file[0] = '?';
    snprintf(out->offset, sizeof out->offset, "%#jx",
             (uintmax_t)(address - (module ? module->l_addr : 0)));
}

/* Stores what addr2line says, or nothing if it cannot be run. */
static void look_up(fk__code_location *location, char *text, size_t size)
{
    char *argv[] = { (char[]){ "addr2line" }, (char[]){ "-fipse" }, location->file,
                     location->offset, 0 };
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t child;

    text[0] = '\0';
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (posix_spawnp(&child, argv[0], &actions, NULL, argv, environ) == 0)
        waitpid(child, NULL, 0);
    posix_spawn_file_actions_destroy(&actions);

    ssize_t len = read(ends[0], text, size - 1);
    text[len < 0 ? 0 : len] = '\0';
    close(ends[0]);
    close(ends[1]);
}

void fk__code_log(uintptr_t address)
{
    fk__code_location location;
    char text[2048];
    char *rest = text;

    fk__code_locate(&location, address);
    look_up(&location, text, sizeof text);
    if (text[0] == '\0' || text[0] == '?') {
        fk_log(FK_LOG_ERROR, "    %s %s", location.file, location.offset);
        return;
    }
    for (const char *line; (line = strsep(&rest, "\n")) && line[0];)
        fk_log(FK_LOG_ERROR, "    %s", line);
}
