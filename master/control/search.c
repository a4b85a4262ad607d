/* The cards tell the servers apart, so one that is stuck holds up no command for another. */
#include "master/control/search.h"

#include "master/control/folders.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MAX_ADDRESSES = 8 };

struct search {
    const char *program;
    fk__remote *found;
    size_t count;
    int err; /* with a server that may be running */
};

static int add(struct search *search, int folder, const char *stem)
{
    fk__remote *found = reallocarray(search->found, search->count + 1, sizeof *found);
    if (!found)
        return -ENOMEM;
    search->found = found;
    int err = fk__remote_open(&found[search->count], folder, stem);
    search->count += !err;
    return err;
}

static void search_folder(int folder, void *arg)
{
    struct search *search = arg;
    fk__file_name prefix = fk__wire_prefix(search->program);
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        char *suffix = strrchr(name, '.');
        if (strncmp(name, prefix.text, strlen(prefix.text)) == 0 && suffix &&
            strcmp(suffix, FK__CARD_SUFFIX) == 0) {
            *suffix = '\0';
            int err = add(search, folder, name);
            if (err && err != -ESRCH && err != -EACCES)
                search->err = err;
        }
        free(entries[i]);
    }
    free(entries);
}

static bool is_same_file(const char *path, const char *wanted)
{
    struct stat left, right;
    return strcmp(path, wanted) == 0 ||
           (stat(path, &left) == 0 && stat(wanted, &right) == 0 && left.st_dev == right.st_dev &&
            left.st_ino == right.st_ino);
}

/* A bare port fits any host, and port 0 any port. */
static bool is_same_address(const char *address, const char *wanted)
{
    size_t scheme = strlen("unix:");
    if (strncmp(address, "unix:", scheme) == 0)
        return strncmp(wanted, "unix:", scheme) == 0 &&
               is_same_file(address + scheme, wanted + scheme);
    const char *port = strrchr(address, ':');
    if (port && strcmp(port + 1, wanted) == 0)
        return true;

    fk_address meanings[MAX_ADDRESSES];
    int count = port ? fk_address_resolve(meanings, MAX_ADDRESSES, wanted) : 0;
    for (int i = 0; i < count; i++) {
        char text[FK_ADDRESS_TEXT_SIZE];
        size_t host = (size_t)(port - address);
        if (strncmp(fk_address_format(&meanings[i], text), address, host) == 0 &&
            (strcmp(text + host, port) == 0 || strcmp(text + host, ":0") == 0))
            return true;
    }
    return false;
}

static bool card_has(const char *card, const char *wanted_label, const char *wanted,
                     bool (*is_same)(const char *, const char *))
{
    char value[2 * PATH_MAX];
    for (fk_bytes label, text; fk__card_next(&card, &label, &text);) {
        snprintf(value, sizeof value, "%.*s", (int)text.len, text.ptr);
        if (fk_equal(label, fk_text(wanted_label)) && is_same(value, wanted))
            return true;
    }
    return false;
}

static bool fits(const fk__remote *remote, const fk__wish *wish)
{
    bool listens = wish->listen.count == 0;
    for (size_t i = 0; i < wish->listen.count && !listens; i++)
        listens = card_has(remote->card, "Listen", wish->listen.items[i], is_same_address);
    return listens && (!wish->pid || wish->pid == remote->pid) &&
           (!wish->config || card_has(remote->card, "Config", wish->config, is_same_file));
}

static void list(const fk__remote *remote)
{
    fprintf(stderr, "  --pid %d", remote->pid);
    fk_bytes label, text;
    for (const char *card = remote->card; fk__card_next(&card, &label, &text);) {
        bool is_config = fk_equal(label, FK_LIT("Config"));
        if (is_config || fk_equal(label, FK_LIT("Listen")))
            fprintf(stderr, "  --%s %.*s", is_config ? "config" : "listen", (int)text.len,
                    text.ptr);
    }
    fputc('\n', stderr);
}

static void explain(const struct search *search, const fk__wish *wish, size_t fitting)
{
    fprintf(stderr, "%s: ", search->program);
    if (search->err)
        fprintf(stderr, "cannot reach a server: %s\n", strerror(-search->err));
    else if (search->count == 0)
        fputs("no server is running as this user\n", stderr);
    else if (fitting == 0)
        fputs("there is no such server; these are running:\n", stderr);
    else
        fprintf(stderr, "%zu servers are running; choose one with --listen, --config or --pid:\n",
                fitting);
    for (size_t i = 0; i < search->count; i++)
        if (fitting == 0 || fits(&search->found[i], wish))
            list(&search->found[i]);
}

bool fk__search(fk__remote *out, const char *program, const fk__wish *wish)
{
    struct search search = { .program = program };
    fk__folders_visit(search_folder, &search);

    size_t fitting = 0, chosen = 0;
    for (size_t i = 0; i < search.count; i++) {
        if (fits(&search.found[i], wish)) {
            fitting++;
            chosen = i;
        }
    }
    /* The server that could not be reached may be the one that was meant. */
    bool is_sure = fitting == 1 && (!search.err || wish->pid || wish->config || wish->listen.count);
    if (!is_sure)
        explain(&search, wish, fitting);
    for (size_t i = 0; i < search.count; i++) {
        if (is_sure && i == chosen)
            *out = search.found[i];
        else
            fk__remote_close(&search.found[i]);
    }
    free(search.found);
    return is_sure;
}
