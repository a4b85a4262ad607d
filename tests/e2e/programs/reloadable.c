/*
 * A server whose connections can move. It answers each line with its process id, the listener's
 * name, --word, and how many lines all workers have seen, which is kept in a shared region. A line
 * that starts with ? gets the spare memory in MiB instead of that count.
 */
#include <fyke/log.h>
#include <fyke/server.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOWHERE, IN_TRIAL, IN_HOOK, IN_WORKER, IN_SECOND_WORKER };

static struct {
    const char *word, *secret, *file;
    fk_option_list tags;
    size_t region_size;
    int fail;
    bool is_trial;
    _Atomic unsigned *lines, *starts;
} reloadable;

static ssize_t answer(fk_ctx *ctx, fk_bytes in)
{
    const char *end = memchr(in.ptr, '\n', in.len);
    if (!end)
        return 0;
    size_t number =
        *in.ptr == '?' ? fk_loop_spare_memory(fk_loop_of(ctx)) >> 20 : ++*reloadable.lines;
    char reply[256];
    snprintf(reply, sizeof reply, "%d %s %.100s %zu\n", getpid(), (const char *)fk_config(ctx),
             reloadable.word, number);
    fk_write_bytes(ctx, (fk_bytes){ .ptr = reply, .len = strlen(reply) });
    return end - in.ptr + 1;
}

static const char *on_guest(fk_section *section, const char *label, void *arg)
{
    (void)arg;
    const char *key = NULL;
    int slots = 0;
    if (fk_section_read(section,
                        FK_OPTIONS({ "key", .text = &key, .secret = true },
                                   { "seats", .preset = "1", .integer = &slots, .min = 1 })) < 0)
        return NULL;
    printf("guest <%s> <%s> %d\n", label, key ? key : "", slots);
    return key ? NULL : "needs a key";
}

static int share(fk_master *master, const char *name, size_t size, _Atomic unsigned **out)
{
    void *memory = NULL;
    int err = fk_master_shared_region(master, name, size, &memory);
    *out = memory;
    return err;
}

static int on_configure(fk_master *master, void *arg)
{
    (void)arg;
    printf("word <%s> secret <%s> file <%s> drain %lld workers %d\n", reloadable.word,
           reloadable.secret, reloadable.file,
           (long long)(fk_master_drain_timeout(master) / FK_MS(1)), fk_master_worker_count(master));
    for (size_t i = 0; i < reloadable.tags.count; i++)
        printf("tag <%s>\n", reloadable.tags.items[i]);

    reloadable.is_trial = fk_master_is_trial(master);
    if (reloadable.fail == IN_HOOK && !reloadable.is_trial)
        return -EIO;
    int err = share(master, "lines", reloadable.region_size, &reloadable.lines);
    return err ? err
               : share(master, reloadable.word, sizeof *reloadable.starts, &reloadable.starts);
}

static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)loop;
    (void)arg;
    bool fails = reloadable.is_trial
                     ? reloadable.fail == IN_TRIAL
                     : reloadable.fail == IN_WORKER ||
                           (reloadable.fail == IN_SECOND_WORKER && ++*reloadable.starts > 1);
    if (fails)
        fk_log(FK_LOG_ERROR, "the worker was told to fail");
    return fails ? -EIO : 0;
}

#define ANSWERER(label)                                                                            \
    FK_PIPELINE({ .handler = &(const fk_handler){ .name = (label),                                 \
                                                  .on_decode = answer,                             \
                                                  .on_save = fk_save_nothing },                    \
                  .cfg = (label) })

int main(int argc, char **argv)
{
    static const char *const places[] = { "nowhere", "trial",         "hook",
                                          "worker",  "second-worker", NULL };
    fk_listener further[] = { { .pipeline = ANSWERER("first") },
                              { .pipeline = ANSWERER("second") },
                              { 0 } };
    const fk_option options[] = {
        { "word", .preset = "plain", .text = &reloadable.word },
        { "secret", .preset = "none", .text = &reloadable.secret, .secret = true },
        { "file", .preset = "none", .text = &reloadable.file, .path = FK_FILE_PATH },
        { "tag", .list = &reloadable.tags },
        { "first", .text = &further[0].address, .path = FK_SOCKET_PATH },
        { "second", .text = &further[1].address, .path = FK_SOCKET_PATH },
        { "region-size", .preset = "4k", .size = &reloadable.region_size },
        { "fail", .choice = &reloadable.fail, .choices = places },
        { .name = NULL },
    };
    fk_server server = {
        .listen = "127.0.0.1:0",
        .pipeline = ANSWERER("main"),
        .listeners = further,
        .options = options,
        .sections = (const fk_section_kind[]){ { "guest", on_guest }, { 0 } },
        .on_configure = on_configure,
        .on_worker_start = on_worker_start,
    };
    return fk_serve(argc, argv, &server);
}
