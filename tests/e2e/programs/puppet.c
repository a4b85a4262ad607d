/*
 * A server that does as it is told. It answers each line with its process id, after obeying it:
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

struct puppet {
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

static ssize_t obey(fk_ctx *ctx, fk_bytes in)
{
    const struct puppet *puppet = fk_config(ctx);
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
        dprintf(puppet->fd, "%s\n", puppet->secret);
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

static int enter(const struct puppet *puppet, const char *hook, int failure)
{
    fk_log(FK_LOG_INFO, "hook %s", hook);
    return puppet->fail_in && strcmp(puppet->fail_in, hook) == 0 ? failure : 0;
}

static int on_configure(fk_master *master, void *arg)
{
    fk_log(FK_LOG_INFO, "%d workers with %zu MiB each", fk_master_worker_count(master),
           fk_master_worker_memory(master) >> 20);
    return enter(arg, "configure", -EINVAL);
}

static bool companion_is_ready(void *arg)
{
    const struct puppet *puppet = arg;
    return access(puppet->ready_file, F_OK) == 0;
}

static int on_bound(fk_master *master, void *arg)
{
    struct puppet *puppet = arg;
    if (puppet->file)
        puppet->fd = open(puppet->file, O_WRONLY | O_CREAT | O_APPEND, 0600);

    fk_companion companion = { .argv = puppet->companion_argv,
                               .is_ready = companion_is_ready,
                               .arg = puppet,
                               .start_timeout = puppet->companion_timeout,
                               .stop_timeout = puppet->companion_timeout };
    int err = puppet->companion_argv[0] ? fk_master_add_companion(master, &companion) : 0;
    return err ? err : enter(puppet, "bound", -EIO);
}

static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)loop;
    const struct puppet *puppet = arg;
    if (puppet->poison && access(puppet->poison, F_OK) == 0)
        return -EIO;
    return enter(puppet, "worker-start", -EIO);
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
    static const fk_handler obeyer = {
        .name = "obey", .state_size = sizeof(bool), .on_decode = obey, .on_drain = close_unless_held
    };
    static const fk_handler greeter = { .name = "greet", .on_active = greet };
    static const fk_handler doorman = { .name = "filter", .on_read = filter };
    struct puppet puppet = { .companion_argv = { NULL, "-c" } };
    fk_listener further[] = { { .pipeline = FK_PIPELINE({ .handler = &greeter }) }, { 0 } };
    const fk_option options[] = {
        { "secret", "What `file` writes.", .text = &puppet.secret, .secret = true },
        { "file", .text = &puppet.file },
        { "further", .text = &further[0].address },
        { "fail-in", .text = &puppet.fail_in },
        { "poison", .text = &puppet.poison },
        { "shell", .text = &puppet.companion_argv[0] },
        { "script", .text = &puppet.companion_argv[2] },
        { "ready-file", .text = &puppet.ready_file },
        { "companion-timeout", .time = &puppet.companion_timeout },
        { .name = NULL },
    };
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &obeyer, .cfg = &puppet }),
        .filters = FK_PIPELINE({ .handler = &doorman }),
        .listeners = further,
        .options = options,
        .command = "serve",
        .version = "1.2.3",
        .arg = &puppet,
        .on_configure = on_configure,
        .on_bound = on_bound,
        .on_worker_start = on_worker_start,
        .on_ready = on_ready,
        .on_worker_stop = on_worker_stop,
    };
    return fk_serve(argc, argv, &server);
}
