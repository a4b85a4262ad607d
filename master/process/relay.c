#include "master/process/relay.h"

#include "lib/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* The last reads empty a pipe of the usual size, and end even if a stray child goes on writing. */
enum { READ_SIZE = 4096, LAST_READS = 16 };

static void end_line(fk__relay *relay)
{
    fk__relay_line *line = &relay->line;
    const char *text = line->text;

    if (line->len > 0 && line->text[line->len - 1] == '\r')
        line->len--;
    line->text[line->len] = '\0';
    line->len = 0;
    if (!*text)
        return;
    fk_log_level level = relay->triage ? relay->triage(&text) : FK_LOG_INFO;
    fk__log_always(level, "%s: %s", relay->name, text);
}

static void take_byte(fk__relay *relay, char byte)
{
    fk__relay_line *line = &relay->line;

    if (byte == '\n' || line->len == sizeof line->text - 1)
        end_line(relay);
    if (byte != '\n' && byte != '\0')
        line->text[line->len++] = byte;
}

static ssize_t read_some(fk__relay *relay)
{
    char bytes[READ_SIZE];
    ssize_t len = read(relay->watch.fd, bytes, sizeof bytes);

    for (ssize_t i = 0; i < len; i++)
        take_byte(relay, bytes[i]);
    return len;
}

static void on_readable(void *arg, unsigned events)
{
    (void)events;
    if (read_some(arg) == 0)
        fk__relay_close(arg);
}

int fk__relay_open(fk__relay *relay, fk_loop *loop, int fd)
{
    relay->watch = (fk_watch){ .ready = on_readable, .arg = relay, .fd = fd };
    int err = fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -errno
                                                 : fk_watch_set(loop, &relay->watch, FK_READABLE);
    if (err)
        close(fd);
    else
        relay->loop = loop;
    return err;
}

void fk__relay_close(fk__relay *relay)
{
    if (!relay->loop)
        return;
    for (int i = 0; i < LAST_READS && read_some(relay) > 0; i++)
        continue;
    end_line(relay);
    fk_watch_set(relay->loop, &relay->watch, 0);
    close(relay->watch.fd);
    relay->loop = NULL;
}
