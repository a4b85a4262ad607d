/* A server with a prefix of its own for variables, and with positional arguments. */
#include <fyke/server.h>

#include <stdio.h>
#include <stdlib.h>

static const char *folder;
static int copies;
static fk_option_list files;

static void log_values(void)
{
    fk_log(FK_LOG_INFO, "folder %s, %d copies, %zu files, the last %s", folder, copies, files.count,
           files.count ? files.items[files.count - 1] : "none");
}

static int on_configure(fk_master *master, void *arg)
{
    static const char *const argv[] = { "sh", "-c", "env; echo all shown; exec sleep 600", NULL };

    (void)arg;
    log_values();
    return fk_master_add_companion(master, &(fk_companion){ .argv = argv });
}

static int copy(const char *operand, const char *answer, void *arg)
{
    (void)answer, (void)arg;
    printf("%s to %s\n", operand, folder);
    return 0;
}

int main(int argc, char **argv)
{
    static const fk_handler handler = { .name = "branded" };
    const fk_option folder_row = { "folder", "Where.",        "DIR",
                                   ".",      .text = &folder, .positional = true };
    const fk_command commands[] = {
        { "copy", "Copy.", .operand = "FILE", .options = FK_OPTIONS(folder_row), .run = copy },
        { .name = NULL },
    };
    const char *prefix = getenv("TEST_PREFIX");
    fk_server server = {
        .pipeline = FK_PIPELINE({ .handler = &handler }),
        .options = FK_OPTIONS(folder_row,
                              { "copies", "How many.", .integer = &copies, .positional = true },
                              { "file", "Which.", "FILE", .list = &files, .positional = true }),
        .commands = commands,
        .variable_prefix = prefix ? prefix : "ACME_",
        .on_configure = on_configure,
    };
    return fk_serve(argc, argv, &server);
}
