/*
 * A server that its clients script. It runs each line as a command, and answers with its pid:
 *
 *   hold    ignore the drain     crash   abort()
 *   hang    block the loop       file    write to the file that on_bound opened
 *   spend   spend the memory budget, or give it back if that was done
 *   !TEXT   log TEXT as a warning
 *   +TEXT   the same, as information
 *
 * Every hook logs its name. Connections from 127.0.0.9 are filtered out.
 */
#include <fyke/log.h>
#include <fyke/server.h>

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct scripted {
    const char *secret, *fail_in, *poison, *file, *ready_file;
    fk_time companion_timeout;
    const char *companion_argv[4];
    int fd;
};

static bool is(fk_bytes line, const char *word)
{
    return line.len == strlen(word) && memcmp(line.ptr, word, line.len) == 0;
}

static void spend_or_give_back(fk_loop *loop)
{
    static fk_buf hoard[1024];
    static size_t count;

    if (count > 0) {
        while (count > 0)
            fk_buf_clear(&hoard[--count]);
        return;
    }
    while (count < sizeof hoard / sizeof *hoard && fk_loop_spare_memory(loop) > 0)
        fk_buf_reserve(&hoard[count++], 32 << 10);
}

static ssize_t run_command(fk_ctx *ctx, fk_bytes in)
{
    const struct scripted *scripted = fk_config(ctx);
    const char *end = memchr(in.ptr, '\n', in.len);
    if (!end)
        return 0;

    fk_bytes line = { .ptr = in.ptr, .len = (size_t)(end - in.ptr) };
    if (is(line, "hold"))
        *(bool *)fk_state(ctx) = true;
    if (*in.ptr == '!' || *in.ptr == '+')
        fk_log(*in.ptr == '!' ? FK_LOG_WARN : FK_LOG_INFO, "a client says %.*s", (int)line.len - 1,
               line.ptr + 1);
    if (is(line, "spend"))
        spend_or_give_back(fk_loop_of(ctx));
    if (is(line, "crash"))
        abort();
    if (is(line, "file"))
        dprintf(scripted->fd, "%s\n", scripted->secret);
    while (is(line, "hang"))
        pause();

    char reply[16];
    int len = snprintf(reply, sizeof reply, "%d\n", getpid());
    fk_write_bytes(ctx, (fk_bytes){ .ptr = reply, .len = (size_t)len });
    return (ssize_t)line.len + 1;
}

static void close_unless_held(fk_ctx *ctx)
{
    if (!*(bool *)fk_state(ctx))
        fk_close(ctx);
}

static void greet(fk_ctx *ctx)
{
    fk_write_bytes(ctx, FK_LIT("further\n"));
    fk_close(ctx);
}

static void filter(fk_ctx *ctx, fk_msg msg)
{
    const fk_address *peer = &FK_AS(fk_accepted, msg)->peer;
    if (peer->any.sa_family != AF_INET || peer->ipv4.sin_addr.s_addr != inet_addr("127.0.0.9"))
        fk_fire_read(ctx, msg);
}

static int enter(const struct scripted *scripted, const char *hook, int failure)
{
    fk_log(FK_LOG_INFO, "hook %s", hook);
    return scripted->fail_in && strcmp(scripted->fail_in, hook) == 0 ? failure : 0;
}

static int on_configure(fk_master *master, void *arg)
{
    fk_log(FK_LOG_INFO, "%d workers with %zu MiB each", fk_master_worker_count(master),
           fk_master_worker_memory(master) >> 20);
    return enter(arg, "configure", -EINVAL);
}

static bool companion_is_ready(void *arg)
{
    const struct scripted *scripted = arg;
    return access(scripted->ready_file, F_OK) == 0;
}

static int on_bound(fk_master *master, void *arg)
{
    struct scripted *scripted = arg;
    if (scripted->file)
        scripted->fd = open(scripted->file, O_WRONLY | O_CREAT | O_APPEND, 0600);

    fk_companion companion = { .argv = scripted->companion_argv,
                               .is_ready = companion_is_ready,
                               .arg = scripted,
                               .start_timeout = scripted->companion_timeout,
                               .stop_timeout = scripted->companion_timeout };
    int err = scripted->companion_argv[0] ? fk_master_add_companion(master, &companion) : 0;
    return err ? err : enter(scripted, "bound", -EIO);
}

static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)loop;
    const struct scripted *scripted = arg;
    if (scripted->poison && access(scripted->poison, F_OK) == 0)
        return -EIO;
    return enter(scripted, "worker-start", -EIO);
}

static void on_ready(fk_master *master, void *arg)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    enter(arg, "ready", 0);
    fk_log(FK_LOG_INFO, "the first address is %s",
           fk_address_format(fk_master_address(master, 0), text));
}

static void on_worker_stop(fk_loop *loop, void *arg)
{
    (void)loop;
    enter(arg, "worker-stop", 0);
}

int main(int argc, char **argv)
{
    static const fk_handler handler = { .name = "commands",
                                        .state_size = sizeof(bool),
                                        .on_decode = run_command,
                                        .on_drain = close_unless_held };
    static const fk_handler greeter = { .name = "greet", .on_active = greet };
    static const fk_handler address_filter = { .name = "filter", .on_read = filter };
    struct scripted scripted = { .companion_argv = { NULL, "-c" } };
    fk_listener further[] = { { .pipeline = FK_PIPELINE({ .handler = &greeter }) }, { 0 } };
    const fk_option options[] = {
        { "secret", "What `file` writes.", .text = &scripted.secret, .secret = true },
        { "file", .text = &scripted.file },
        { "further", .text = &further[0].address },
        { "fail-in", .text = &scripted.fail_in },
        { "poison", .text = &scripted.poison },
        { "shell", .text = &scripted.companion_argv[0] },
        { "script", .text = &scripted.companion_argv[2] },
        { "ready-file", .text = &scripted.ready_file },
        { "companion-timeout", .time = &scripted.companion_timeout },
        { .name = NULL },
    };
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &handler, .cfg = &scripted }),
        .filters = FK_PIPELINE({ .handler = &address_filter }),
        .listeners = further,
        .options = options,
        .command = "serve",
        .version = "1.2.3",
        .arg = &scripted,
        .on_configure = on_configure,
        .on_bound = on_bound,
        .on_worker_start = on_worker_start,
        .on_ready = on_ready,
        .on_worker_stop = on_worker_stop,
    };
    return fk_serve(argc, argv, &server);
}
