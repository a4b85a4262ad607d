/*
 * Process titles, by libbsd. It is a file of its own so that only programs with a title link its
 * constructor.
 */
#include "master/process/title.h"

#include <bsd/string.h>
#include <bsd/unistd.h>
#include <limits.h>

static char *title;
static char program[PATH_MAX];
static size_t program_length;

/*
 * A title overwrites the strings of the arguments and the environment. They are moved to the heap
 * before main() runs, so the program never holds a pointer to the originals.
 */
static void move_strings(int argc, char **argv)
{
    title = argv[0];
    program_length = strlcpy(program, title, sizeof program);
    setproctitle_init(argc, argv, environ);
    argv[0] = program;
}

/* Not the attribute `constructor`: gcc's link merges those into one that passes no arguments on. */
static void (*constructor)(int, char **)
    __attribute__((used, section(".init_array.00101"))) = move_strings;

const char *fk__title_program(void)
{
    return program;
}

void fk__title_set(const char *name, const char *role, const char *detail)
{
    setproctitle("-%s: %s %s", name, role, detail);

    /* libbsd leaves a dot where a longer argv[0] ended, and ps would show it. */
    if (strlen(title) < program_length)
        title[program_length] = '\0';
}
