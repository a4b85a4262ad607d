/* Takes pointers to its arguments and a variable before fk_serve(), and prints them afterwards. */
#include <fyke/server.h>

#include <stdio.h>
#include <stdlib.h>

static const char *program, *argument, *variable;

static void on_ready(fk_master *master, void *arg)
{
    (void)master;
    (void)arg;
    printf("<%s> <%s> <%s>\n", program, argument, variable);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static const fk_handler silent = { .name = "silent" };

    program = argv[0];
    argument = argv[1];
    variable = getenv("GREETING");
    return fk_serve(
        argc, argv,
        &(fk_server){ .pipeline = FK_PIPELINE({ &silent, NULL, NULL }), .on_ready = on_ready });
}
