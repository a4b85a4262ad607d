/*
 * Prints the URL, the token and a curl command to try, once the server is ready. The token itself
 * goes only to a terminal, since redirected output is often stored.
 */
#include "master/cli/banner.h"

#include <fyke/log.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * Skip the banner if standard output is the journal or a JSON log, or if writing to it would block
 * the master.
 */
static bool should_print(void)
{
    struct pollfd output = { .fd = STDOUT_FILENO, .events = POLLOUT };
    struct stat out, log;

    if (fstat(STDOUT_FILENO, &out) < 0 || fstat(STDERR_FILENO, &log) < 0)
        return false;
    bool is_journal = S_ISSOCK(out.st_mode) && getenv("JOURNAL_STREAM");
    bool is_log = out.st_dev == log.st_dev && out.st_ino == log.st_ino;
    return !is_journal && !(is_log && fk_log_get_options().format == FK_LOG_JSON) &&
           poll(&output, 1, 0) > 0;
}

/* Prints the prefix and the text as one word in single quotes. */
static void print_for_shell(const char *prefix, const char *text)
{
    printf("'%s", prefix);
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*text);
    }
    putchar('\'');
}

static void print_curl_line(const fk_address *address, const char *url, const char *token,
                            const char *folder)
{
    fputs("  curl ", stdout);
    if (address->any.sa_family == AF_UNIX) {
        fputs("--unix-socket ", stdout);
        print_for_shell("", address->local.sun_path);
        putchar(' ');
    }
    if (token && !isatty(STDOUT_FILENO)) {
        fputs("-H \"Authorization: Bearer $(cat ", stdout);
        print_for_shell("", folder);
        fputs("/token)\"", stdout);
    } else if (token) {
        fputs("-H ", stdout);
        print_for_shell("Authorization: Bearer ", token);
    } else {
        fputs("-H \"Authorization: Bearer $FYKE_TOKEN\"", stdout);
    }
    printf(address->any.sa_family == AF_INET6 ? " '%s/ping'\n" : " %s/ping\n", url);
}

void banner_print(const fk_address *address, bool tls, const char *token, const char *folder,
                  bool show_data_dir, const fk_address *admin)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    char url[sizeof "https://" + sizeof text];
    bool is_unix_socket = address->any.sa_family == AF_UNIX;

    if (!should_print())
        return;
    fk_address_format(address, text);
    snprintf(url, sizeof url, "%s://%s", tls ? "https" : "http", text);
    printf("\nfyke is ready.\n\n  URL    %s\n", is_unix_socket ? text : url);
    if (token && !isatty(STDOUT_FILENO))
        printf("  Token  in %s/token\n", folder);
    else
        printf("  Token  %s\n", token ? token : "the one you gave");
    if (show_data_dir)
        printf("  Data   %s\n", folder);
    if (admin)
        printf(admin->any.sa_family == AF_UNIX ? "  Admin  %s\n" : "  Admin  http://%s/\n",
               fk_address_format(admin, text));
    putchar('\n');
    print_curl_line(address, is_unix_socket ? "http://localhost" : url, token, folder);
    putchar('\n');
    fflush(stdout);
}
