/*
 * The `top` command: redraws the stats on the terminal's alternate screen. Signals are read from a
 * signalfd, so every way out goes through the code that restores the terminal.
 */
#include "master/control/top.h"

#include "master/control/stats.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

/* Switch to the alternate screen, hide the cursor and turn wrapping off; and undo that. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define CLEAR_BELOW "\033[J"
#define BOLD "\033[1m"
#define INVERSE "\033[7m"

/* It is short, because keys are not read while a request is pending. */
#define REFRESH_TIMEOUT FK_SECONDS(1)

enum { HEADING_LINE = 3 };

struct top {
    const char *program;
    fk__stats *latest, *earlier;
    bool is_stale;
    int keys; /* -1 unless standard input is a terminal */
    int signals;
    struct termios saved_mode;
};

static int refresh(struct top *top, const fk__control_client *client, fk_time timeout)
{
    fk__stats *stats;
    int err = fk__control_client_stats(client, fk_time_after(fk_clock_now(), timeout), &stats);
    top->is_stale = err != 0;
    if (!err) {
        free(top->earlier);
        top->earlier = top->latest;
        top->latest = stats;
    }
    return err;
}

/* The first view shows the rates since the server started. */
static void print_view(FILE *out, const struct top *top, int width)
{
    fk__stats_print_summary(out, top->program, top->latest);
    fputs(top->is_stale ? "The master does not answer.\n" : "\n", out);
    fk__stats_print_table(out, top->latest, top->earlier ? top->earlier : &(fk__stats){ 0 }, width);
}

static void draw_line(int number, const char *style, const char *text, int width)
{
    printf("\033[%dH\033[2K%s%.*s\033[m", number + 1, style, width, text);
}

static void draw(const struct top *top)
{
    struct winsize size = { 0 };
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    int width = size.ws_col ? size.ws_col : 80, height = size.ws_row ? size.ws_row : 24;
    char *text = NULL;
    size_t len;
    FILE *view = open_memstream(&text, &len);
    if (!view)
        return;
    print_view(view, top, width);
    fclose(view);

    int lines = 0;
    for (char *rest = text; rest && *rest; lines++) {
        const char *line = strsep(&rest, "\n");
        if (lines < height - 1)
            draw_line(lines, lines == HEADING_LINE ? INVERSE : lines == 0 ? BOLD : "", line, width);
    }
    free(text);

    char footer[64] = "q quits";
    if (lines >= height)
        snprintf(footer, sizeof footer, "%d more lines; q quits", lines - height + 1);
    printf("\033[%dH" CLEAR_BELOW, MIN(lines + 1, height));
    draw_line(height - 1, "", footer, width);
    fflush(stdout);
}

static void take_terminal(struct top *top)
{
    top->keys = tcgetattr(STDIN_FILENO, &top->saved_mode) == 0 ? STDIN_FILENO : -1;
    struct termios raw = top->saved_mode;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    tcsetattr(top->keys, TCSANOW, &raw);
    fputs(ENTER_SCREEN, stdout);
}

static void restore_terminal(const struct top *top)
{
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    tcsetattr(top->keys, TCSANOW, &top->saved_mode);
}

/* Each returns whether to go on. */
static bool take_signal(struct top *top)
{
    struct signalfd_siginfo signal;
    if (read(top->signals, &signal, sizeof signal) < 0)
        return false;
    if (signal.ssi_signo == SIGTSTP) {
        restore_terminal(top);
        raise(SIGSTOP);
        take_terminal(top);
    }
    return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH;
}

static bool take_key(const struct top *top)
{
    char key;
    return read(top->keys, &key, 1) == 1 && key != 'q' && key != 'Q';
}

static bool show_until(struct top *top, fk_time deadline)
{
    fk_time left;
    do {
        draw(top);
        left = MIN(deadline - fk_clock_now(), FK_SECONDS(60));
        struct pollfd inputs[] = { { top->signals, POLLIN, 0 }, { top->keys, POLLIN, 0 } };
        poll(inputs, 2, (int)(MAX(left, 0) / FK_MS(1)) + 1);
        if ((inputs[0].revents && !take_signal(top)) || (inputs[1].revents && !take_key(top)))
            return false;
    } while (fk_clock_now() < deadline);
    return true;
}

static int run_live(struct top *top, const fk__control_client *client, fk_time interval)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        sigaddset(&signals, numbers[i]);
    top->signals = signalfd(-1, &signals, SFD_CLOEXEC);
    if (top->signals < 0)
        return -errno;
    sigprocmask(SIG_BLOCK, &signals, NULL);

    int err = 0;
    take_terminal(top);
    while (err != -ESRCH && show_until(top, fk_time_after(fk_clock_now(), interval)))
        err = refresh(top, client, REFRESH_TIMEOUT);
    restore_terminal(top);
    close(top->signals);
    return err == -ESRCH ? err : 0;
}

static int run_once(struct top *top, const fk__control_client *client, fk_time interval,
                    fk_time timeout)
{
    nanosleep(&(struct timespec){ interval / FK_SECONDS(1), interval % FK_SECONDS(1) }, NULL);
    int err = refresh(top, client, timeout);
    if (!err)
        print_view(stdout, top, INT_MAX);
    return err;
}

int fk__top(const fk__control_client *client, const char *program, fk_time interval,
            fk_time timeout)
{
    const char *kind = getenv("TERM");
    bool is_live = isatty(STDOUT_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
    struct top top = { .program = program };
    int err = refresh(&top, client, timeout);
    if (!err)
        err =
            is_live ? run_live(&top, client, interval) : run_once(&top, client, interval, timeout);
    free(top.latest);
    free(top.earlier);
    return err;
}
