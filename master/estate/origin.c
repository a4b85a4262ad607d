/*
 * The estate crosses an exec as a memfd that a variable names. So do the real arguments: those that
 * the kernel gets, and ps shows, have their secrets masked.
 */
#include "master/estate/origin.h"

#include "master/process/descriptors.h"
#include "master/process/title.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Its value is the kind of start, a colon and the descriptor. No option has such a variable. */
#define VARIABLE "FYKE__ESTATE"

static void set_descriptor_flags(const fk__estate *estate, int flags)
{
    const fk__record *record;
    TAILQ_FOREACH (record, estate, link)
        for (size_t i = 0; i < record->fds.count; i++)
            fcntl(record->fds.at[i], F_SETFD, flags);
}

/* An argument's record is named for what may be shown of it. */
static int list_arguments(const fk__estate *estate, bool masked, fk__arguments *out)
{
    size_t count = 0;
    FK__EACH_RECORD (record, estate, FK__RECORD_ARGUMENT)
        count++;
    char **words = calloc(count + 1, sizeof *words);
    if (!words)
        return -ENOMEM;

    *out = (fk__arguments){ .words = words };
    FK__EACH_RECORD (record, estate, FK__RECORD_ARGUMENT) {
        record->claimed = true;
        words[out->count++] = masked ? record->name : record->data;
    }
    return 0;
}

/* A program that is run from a descriptor may be named for its number. */
static int return_to_origin(fk__estate *estate)
{
    const fk__record *origin = fk__estate_claim(estate, FK__RECORD_ORIGIN, "");
    if (!origin)
        return -EPROTO;
    prctl(PR_SET_NAME, basename(origin->data));
    return origin->fds.count > 0 && fchdir(origin->fds.at[0]) < 0 ? -errno : 0;
}

int fk__origin_receive(fk__estate *estate, fk__start *start, fk__arguments *arguments)
{
    const char *value = getenv(VARIABLE);
    if (!value)
        return 0;
    if (value[0] < '0' + FK__TRIAL || value[0] > '0' + FK__REVERT || value[1] != ':')
        return -EPROTO;
    *start = (fk__start)(value[0] - '0');
    int fd = (int)strtol(value + 2, NULL, 10);
    unsetenv(VARIABLE);

    int err = fk__estate_read(estate, fd);
    close(fd);
    set_descriptor_flags(estate, FD_CLOEXEC);
    if (!err)
        err = return_to_origin(estate);
    return err ? err : list_arguments(estate, false, arguments);
}

/* A folder that this user cannot enter is of no use to it, and stays the working one anyway. */
static int record_place(fk__estate *estate)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    const char *path = (const char *)getauxval(AT_EXECFN);
    char folder[PATH_MAX] = "";
    char whole[2 * PATH_MAX];
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return -errno;
    snprintf(whole, sizeof whole, "%s%s%s", folder, *folder ? "/" : "", path);

    int fd = open(".", O_PATH | O_CLOEXEC);
    if (fk__estate_add(estate, FK__RECORD_ORIGIN, "", fd < 0 ? FK__NO_FDS : FK__ONE_FD(fd), whole,
                       strlen(whole)))
        return 0;
    close(fd);
    return -ENOMEM;
}

static const char *mask(const char *word, fk_option_list secret_words)
{
    for (size_t i = 0; i < secret_words.count; i++)
        if (secret_words.items[i] == word)
            return "***";
    return word;
}

int fk__origin_record(fk__estate *estate, fk__arguments arguments, fk_option_list secret_words)
{
    for (int i = 0; i < arguments.count; i++) {
        const char *word = i == 0 ? fk__title_program() : arguments.words[i];
        if (!fk__estate_add(estate, FK__RECORD_ARGUMENT, mask(word, secret_words), FK__NO_FDS, word,
                            strlen(word)))
            return -ENOMEM;
    }
    return record_place(estate);
}

const char *fk__origin_path(const fk__estate *estate)
{
    return fk__estate_first(estate, FK__RECORD_ORIGIN)->data;
}

/* The hooks run again after the exec, so what they opened would pile up. */
static int close_all_on_exec(void)
{
    fk__fd_set open = { 0 };
    int err = fk__fd_set_add_open(&open);
    for (size_t i = 0; i < open.count; i++)
        if (open.fds[i] > STDERR_FILENO)
            fcntl(open.fds[i], F_SETFD, FD_CLOEXEC);
    free(open.fds);
    return err;
}

static int exec_with(const fk__estate *estate, fk__start start, int binary, char **words, int file)
{
    char value[32];
    snprintf(value, sizeof value, "%d:%d", (int)start, file);
    if (setenv(VARIABLE, value, true) < 0)
        return -errno;

    fflush(NULL);
    fcntl(file, F_SETFD, 0);
    set_descriptor_flags(estate, 0);
    if (binary < 0)
        execv(fk__origin_path(estate), words);
    else
        fexecve(binary, words, environ);
    int err = -errno;
    set_descriptor_flags(estate, FD_CLOEXEC);
    unsetenv(VARIABLE);
    return err;
}

int fk__origin_exec(const fk__estate *estate, fk__start start, int binary)
{
    fk__arguments arguments;
    int err = close_all_on_exec();
    if (!err)
        err = list_arguments(estate, true, &arguments);
    if (err)
        return err;

    int file = fk__estate_write(estate);
    err = file < 0 ? file : exec_with(estate, start, binary, arguments.words, file);
    if (file >= 0)
        close(file);
    free(arguments.words);
    return err;
}
