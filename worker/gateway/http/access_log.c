/* The label is always our own text or Redis's, and never the client's. */
#include "worker/gateway/http/access_log.h"

static const char *const endpoints[] = { "/", "/pipeline", "/multi-exec", "/subscribe",
                                         "/psubscribe" };

static const struct command *find_command(const struct gateway *gateway, fk_bytes name)
{
    const struct command *command = NULL;

    for (size_t i = 0; i < gateway->principal_count && !command; i++) {
        struct command_table *table = gateway->principals[i].backend->table;
        command =
            table ? command_table_find(table, &(struct frame){ .count = 1, .name = name }) : NULL;
    }
    return command;
}

fk_bytes label_request(const struct gateway *gateway, const fk_http_request *request)
{
    fk_bytes rest = request->path;
    fk_bytes segment = { 0 };

    fk_split(&rest, '/', &segment);
    fk_split(&rest, '/', &segment);
    for (size_t i = 0; i < sizeof endpoints / sizeof *endpoints; i++)
        if (fk_equal_nocase(segment, fk_text(endpoints[i] + 1)))
            return fk_text(endpoints[i]);

    const struct command *command = find_command(gateway, segment);
    return fk_text(command ? command->name : "");
}
