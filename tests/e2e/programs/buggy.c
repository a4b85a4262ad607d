/*
 * Has a bug for each of the tools in docs/debugging.md. A line names the bug to run, and is
 * answered with the worker's pid. "offloaded BUG" runs it on another thread.
 */
#include <fyke/offload.h>
#include <fyke/server.h>

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BUG __attribute__((noinline)) static void

/* These are volatile, so that the compiler neither sees the bugs nor removes them. */
static int *volatile nowhere;
static void (*volatile no_function)(void);
static volatile size_t hundred = 100;
static volatile char sink;
static const char *volatile remembered;

BUG write_nowhere(void)
{
    *nowhere = 1;
}

BUG call_nowhere(void)
{
    no_function();
    sink = 0;
}

BUG recurse(size_t depth) // NOLINT(misc-no-recursion)
{
    if (hundred)
        recurse(depth + 1);
    sink = (char)depth;
}

BUG give_up(void)
{
    abort();
}

/* free() finds the next chunk's size spoilt, and aborts with a heap that cannot be used again. */
BUG damage_heap(void)
{
    char *volatile memory = malloc(100 << 10);

    *(volatile size_t *)(memory + malloc_usable_size(memory)) = 0;
    free(memory);
    sink = 0;
}

BUG spin(void)
{
    while (hundred)
        sink = 0;
}

BUG spin_with_signals_blocked(void)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    spin();
}

BUG use_after_drop(fk_bytes line)
{
    fk_bytes kept, next;

    fk_keep(&kept, fk_view(line.ptr, line.len));
    remembered = kept.ptr;
    fk_drop(&kept);
    fk_keep(&next, fk_view(line.ptr, line.len)); /* a pool would give out the same block again */
    sink = *remembered;
    fk_drop(&next);
}

BUG overflow(void)
{
    char *memory = fk_alloc(100);

    memory[hundred] = 0;
    fk_free(memory);
}

BUG leak(void)
{
    remembered = fk_alloc(123);
    remembered = NULL;
}

BUG recall(void)
{
    sink = *remembered;
}

/* Leaves text in the pool that is nowhere else in the process. */
static void store_reversed(fk_bytes text)
{
    char *memory = fk_alloc(text.len);

    for (size_t i = 0; i < text.len; i++)
        memory[i] = text.ptr[text.len - 1 - i];
    remembered = memory;
}

static void run(fk_bytes line)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } bugs[] = {
        { "null", write_nowhere }, { "call", call_nowhere }, { "abort", give_up },
        { "heap", damage_heap },   { "spin", spin },         { "overflow", overflow },
        { "leak", leak },          { "recall", recall },     { "deaf", spin_with_signals_blocked }
    };

    for (size_t i = 0; i < sizeof bugs / sizeof *bugs; i++)
        if (fk_equal(line, fk_text(bugs[i].name)))
            bugs[i].run();
    if (fk_equal(line, FK_LIT("recurse")))
        recurse(0);
    else if (fk_equal(line, FK_LIT("drop")))
        use_after_drop(line);
    else if (fk_equal(line, FK_LIT("remember")))
        remembered = line.ptr;
    else if (fk_starts_with(line, FK_LIT("store ")))
        store_reversed(line);
}

static void answer(fk_ctx *ctx)
{
    char text[16];
    fk_bytes pid = fk_view(text, (size_t)snprintf(text, sizeof text, "%d\n", getpid()));

    fk_write(ctx, FK_MSG(fk_bytes, &pid));
}

static void read_line(fk_ctx *ctx, fk_msg msg)
{
    run(*FK_AS(fk_bytes, msg));
    answer(ctx);
}

static void read_or_pass(fk_ctx *ctx, fk_msg msg)
{
    fk_bytes line = *FK_AS(fk_bytes, msg);

    if (fk_starts_with(line, FK_LIT("offloaded "))) {
        line = fk_skip(line, strlen("offloaded "));
        fk_fire_read(ctx, FK_MSG(fk_bytes, &line));
    } else {
        read_line(ctx, msg);
    }
}

static ssize_t decode_line(fk_ctx *ctx, fk_bytes in)
{
    static char reused[64];
    const char *end = memchr(in.ptr, '\n', in.len);
    if (!end)
        return 0;

    fk_bytes line = fk_slice(in, 0, (size_t)(end - in.ptr));
    if (fk_equal(line, FK_LIT("remember input"))) {
        remembered = in.ptr;
        answer(ctx);
    } else { /* from a buffer that lives on, as TLS lends a small record from its stack */
        size_t len = line.len < sizeof reused ? line.len : sizeof reused;
        line = fk_view(memcpy(reused, line.ptr, len), len);
        fk_fire_read(ctx, FK_MSG(fk_bytes, &line));
    }
    return end + 1 - in.ptr;
}

static void close_badly(fk_ctx *ctx)
{
    if (getenv("CRASH_AT_CLOSE"))
        write_nowhere();
    fk_fire_inactive(ctx);
}

static const fk_handler lines = { .name = "lines", .on_decode = decode_line };
static const fk_handler buggy = {
    .name = "buggy", .on_read = read_or_pass, .on_inactive = close_badly, .on_drain = fk_close
};
static const fk_handler threaded = { .name = "threaded", .on_read = read_line };

int main(int argc, char **argv)
{
    fk_server server = { .pipeline = FK_PIPELINE({ .handler = &lines }, { .handler = &buggy },
                                                 FK_OFFLOAD(NULL, .handler = &threaded)) };
    return fk_serve(argc, argv, &server);
}
