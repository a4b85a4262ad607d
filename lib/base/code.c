/* From an address in memory to one in a file, and from there to the source. */
#include "lib/base/code.h"

#include <fyke/log.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void fk__code_locate(fk__code_place *out, uintptr_t address)
{
    struct link_map *module = NULL;
    Dl_info unused;

    *out = (fk__code_place){ .file = "?" };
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
static void look_up(fk__code_place *place, char *text, size_t size)
{
    char *argv[] = { (char[]){ "addr2line" }, (char[]){ "-fipse" }, place->file, place->offset, 0 };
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
    fk__code_place place;
    char text[2048];
    char *rest = text;

    fk__code_locate(&place, address);
    look_up(&place, text, sizeof text);
    if (text[0] == '\0' || text[0] == '?') {
        fk_log(FK_LOG_ERROR, "    %s %s", place.file, place.offset);
        return;
    }
    for (const char *line; (line = strsep(&rest, "\n")) && line[0];)
        fk_log(FK_LOG_ERROR, "    %s", line);
}
