#include "master/cli/banner.h"

#include <stdio.h>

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

static void print_curl_line(const fk_address *address, const char *url, const char *token)
{
    fputs("  curl ", stdout);
    if (address->any.sa_family == AF_UNIX) {
        fputs("--unix-socket ", stdout);
        print_for_shell("", address->local.sun_path);
        putchar(' ');
    }
    if (token) {
        fputs("-H ", stdout);
        print_for_shell("Authorization: Bearer ", token);
    } else {
        fputs("-H \"Authorization: Bearer $FYKE_TOKEN\"", stdout);
    }
    printf(address->any.sa_family == AF_INET6 ? " '%s/ping'\n" : " %s/ping\n", url);
}

void banner_print(const fk_address *address, bool tls, const char *token, const char *data)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    char url[sizeof "https://" + sizeof text];
    bool is_local = address->any.sa_family == AF_UNIX;

    fk_address_format(address, text);
    snprintf(url, sizeof url, "%s://%s", tls ? "https" : "http", text);
    printf("\nfyke is ready.\n\n  URL    %s\n", is_local ? text : url);
    printf("  Token  %s\n", token ? token : "the one you gave");
    if (data)
        printf("  Data   %s\n", data);
    putchar('\n');
    print_curl_line(address, is_local ? "http://localhost" : url, token);
    putchar('\n');
    fflush(stdout);
}
