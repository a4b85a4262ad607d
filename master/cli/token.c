#include "master/cli/token.h"

#include <fyke/log.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { GENERATED_LEN = 32 };

const char *token_check(const char *token)
{
    size_t len = strlen(token);
    bool fits = len > 0 && token[0] != ' ' && token[len - 1] != ' ';

    for (size_t i = 0; i < len; i++)
        fits = fits && !iscntrl((unsigned char)token[i]);
    if (fits && token[0] == '$' && len > 2 &&
        ((token[1] == '{' && token[len - 1] == '}') || (token[1] == '(' && token[len - 1] == ')')))
        return "the token itself, not a variable that nothing has expanded";
    return fits ? NULL : "one line of text, with no space at either end";
}

/* Somebody may have edited the file, and left a byte order mark or white space around the token. */
static void trim(char *text)
{
    const char *start = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);

    start += strspn(start, " \t\r\n");
    size_t len = strlen(start);
    while (len > 0 && isspace((unsigned char)start[len - 1]))
        len--;
    memmove(text, start, len);
    text[len] = '\0';
}

static void invent(char token[TOKEN_SIZE])
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

    for (size_t i = 0; i < GENERATED_LEN; i++)
        token[i] = letters[arc4random_uniform(sizeof letters - 1)];
    token[GENERATED_LEN] = '\0';
}

static int generate(char token[TOKEN_SIZE], int fd)
{
    invent(token);
    return dprintf(fd, "%s\n", token) < 0 || fsync(fd) < 0 ? -errno : 0;
}

/* The lock makes two servers that start together agree. */
static int read_or_generate(char token[TOKEN_SIZE], int fd)
{
    ssize_t len = flock(fd, LOCK_EX) < 0 ? -1 : read(fd, token, TOKEN_SIZE);

    if (len < 0)
        return -errno;
    if (len == TOKEN_SIZE)
        return -EFBIG;
    token[len] = '\0';
    trim(token);
    if (token[0] == '\0')
        return generate(token, fd);
    return token_check(token) ? -EILSEQ : 0;
}

static int read_from(char token[TOKEN_SIZE], const struct folder *folder)
{
    int fd = openat(folder->fd, "token", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    int err = fd < 0 ? -errno : read_or_generate(token, fd);

    if (fd >= 0)
        close(fd);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot keep a token in %s/token: %s", folder->path,
               err == -EILSEQ ? "the file is not one line of text" : strerror(-err));
    else
        fk_log(FK_LOG_INFO, "the token is in %s/token", folder->path);
    return err;
}

int token_load(char token[TOKEN_SIZE], fk_master *master, const struct folder *folder)
{
    void *region;
    int err = fk_master_shared_region(master, "token", TOKEN_SIZE, &region);
    if (err)
        return err;

    const char *earlier = region;
    if (*earlier)
        snprintf(token, TOKEN_SIZE, "%.*s", TOKEN_SIZE - 1, earlier);
    else if (fk_master_is_trial(master))
        invent(token);
    else
        err = read_from(token, folder);
    if (!err)
        memcpy(region, token, TOKEN_SIZE);
    return err;
}
