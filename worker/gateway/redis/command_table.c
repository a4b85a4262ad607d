/* Parses the reply to COMMAND into a hash table, and looks up the command of each request. */
#include "worker/gateway/redis/command_table.h"

#include <fyke/log.h>

#include <ctype.h>
#include <search.h>
#include <stdlib.h>

/* The indexes of the fields in one entry of the reply. */
enum {
    FIELD_NAME,
    FIELD_ARITY,
    FIELD_FLAGS,
    FIELD_FIRST_KEY,
    FIELD_CATEGORIES = 6,
    FIELD_KEY_SPECS = 8,
    FIELD_SUBCOMMANDS,
    FIELD_COUNT
};

struct command_table {
    struct hsearch_data by_name;
    struct command *last; /* the last hit without subcommands; clients repeat themselves */
    size_t last_len;
    struct command commands[];
};

struct builder {
    fk_buf commands;
    fk_option_list named;
};

static bool copy_in_lower_case(char *out, size_t size, fk_bytes word)
{
    if (word.len >= size)
        return false;
    for (size_t i = 0; i < word.len; i++) {
        if (word.ptr[i] == '\0')
            return false;
        out[i] = (char)tolower((unsigned char)word.ptr[i]);
    }
    out[word.len] = '\0';
    return true;
}

static void split_entry(fk_bytes entry, fk_bytes fields[FIELD_COUNT])
{
    fk_bytes rest = frame_elements(entry);

    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = fk_resp_next_value(&rest);
}

/* An arity or a word index. A value out of range becomes 0, so that sums cannot overflow. */
static int number_of(fk_bytes value)
{
    int64_t number = fk_resp_next(&value).number;

    return number >= INT16_MIN && number <= INT16_MAX ? (int)number : 0;
}

/* Reads the first key specification, for a command that gives no index of its first key. */
static struct key_spec find_key_spec(const fk_bytes fields[FIELD_COUNT])
{
    struct key_spec key = { .start = number_of(fields[FIELD_FIRST_KEY]) };
    if (key.start > 0)
        return key;

    fk_bytes specs = frame_elements(fields[FIELD_KEY_SPECS]);
    fk_bytes spec = fk_resp_next_value(&specs);
    fk_bytes search = frame_map_get(frame_map_get(spec, "begin_search"), "spec");
    fk_bytes keys = frame_map_get(frame_map_get(spec, "find_keys"), "spec");
    fk_bytes keyword = frame_map_get(search, "keyword");

    key.start = number_of(frame_map_get(search, keyword.len ? "startfrom" : "index"));
    if (key.start <= 0 ||
        !copy_in_lower_case(key.keyword, sizeof key.keyword, frame_next(&keyword)))
        return (struct key_spec){ 0 };

    int count_at = number_of(frame_map_get(keys, "keynumidx"));
    key.start += count_at;
    key.count_gap = number_of(frame_map_get(keys, "firstkey")) - count_at;
    return key;
}

static bool has_flag(fk_bytes flags, const char *flag)
{
    while (flags.len)
        if (fk_equal(fk_resp_next(&flags).text, fk_text(flag)))
            return true;
    return false;
}

static void add(struct builder *builder, fk_bytes name, const fk_bytes fields[FIELD_COUNT],
                bool has_subcommands)
{
    struct command command = {
        .arity = number_of(fields[FIELD_ARITY]),
        .key = find_key_spec(fields),
        .has_readonly_flag = has_flag(fields[FIELD_FLAGS], "readonly"),
        .has_write_flag = has_flag(fields[FIELD_FLAGS], "write"),
        .has_admin_flag = has_flag(fields[FIELD_FLAGS], "admin"),
        .in_admin_category = has_flag(fields[FIELD_CATEGORIES], "@admin"),
        .may_block = has_flag(fields[FIELD_FLAGS], "blocking"),
        .has_subcommands = has_subcommands,
        .predates_shebang = fields[FIELD_KEY_SPECS].len == 0, /* Redis 7 brought both */
    };

    if (name.len == 0 || !copy_in_lower_case(command.name, sizeof command.name, name))
        return;
    command_add_facts(&command);
    fk_buf_put(&builder->commands, fk_view(&command, sizeof command));
}

/* Adds subcommands that the server does not list, with their parent's fields. True if any. */
static bool add_unlisted(struct builder *builder, fk_bytes name, const fk_bytes fields[FIELD_COUNT])
{
    char parent[COMMAND_NAME_SIZE];
    char subcommand[COMMAND_NAME_SIZE];
    size_t cursor = 0;
    bool any = false;

    if (!copy_in_lower_case(parent, sizeof parent, name))
        return false;
    for (; command_next_subcommand(parent, builder->named, &cursor, subcommand); any = true)
        add(builder, fk_text(subcommand), fields, false);
    return any;
}

static void add_with_subcommands(struct builder *builder, fk_bytes entry)
{
    fk_bytes fields[FIELD_COUNT];

    split_entry(entry, fields);
    fk_bytes name = fk_resp_next(&fields[FIELD_NAME]).text;
    fk_bytes subcommands = frame_elements(fields[FIELD_SUBCOMMANDS]);

    add(builder, name, fields, subcommands.len > 0 || add_unlisted(builder, name, fields));
    while (subcommands.len) {
        split_entry(fk_resp_next_value(&subcommands), fields);
        add(builder, fk_resp_next(&fields[FIELD_NAME]).text, fields, false);
    }
}

static struct command_table *index_commands(fk_bytes commands)
{
    size_t count = commands.len / sizeof(struct command);
    struct command_table *table = count ? calloc(1, sizeof *table + commands.len) : NULL;

    if (!table || !hcreate_r(4 * count, &table->by_name)) {
        free(table);
        return NULL;
    }
    memcpy(table->commands, commands.ptr, commands.len);
    for (struct command *command = table->commands; command < table->commands + count; command++) {
        ENTRY *entry;
        hsearch_r((ENTRY){ command->name, command }, ENTER, &entry, &table->by_name);
    }
    return table;
}

static struct command *find(struct command_table *table, char *name)
{
    ENTRY *entry;

    return hsearch_r((ENTRY){ .key = name }, FIND, &entry, &table->by_name) ? entry->data : NULL;
}

/* Logs once in each worker, though each new link builds a new table. */
static void log_unknown(struct command_table *table, fk_option_list named)
{
    static bool has_logged;
    char name[COMMAND_NAME_SIZE];

    if (has_logged)
        return;
    for (size_t i = 0; i < named.count; i++) {
        if (command_normalize_name(name, named.items[i]) && find(table, name))
            continue;
        fk_log(FK_LOG_WARN, "--allow names '%s', but Redis has no such command", named.items[i]);
        has_logged = true;
    }
}

struct command_table *command_table_new(fk_bytes reply, fk_option_list named)
{
    struct builder builder = { .named = named };

    for (fk_bytes entries = frame_elements(reply); entries.len;)
        add_with_subcommands(&builder, fk_resp_next_value(&entries));

    struct command_table *table =
        builder.commands.failed ? NULL : index_commands(fk_buf_bytes(&builder.commands));
    fk_buf_clear(&builder.commands);
    if (table)
        log_unknown(table, named);
    return table;
}

void command_table_free(struct command_table *table)
{
    if (table)
        hdestroy_r(&table->by_name);
    free(table);
}

__attribute__((noinline)) static struct command *find_by_hash(struct command_table *table,
                                                              const struct frame *frame)
{
    char name[COMMAND_NAME_SIZE];

    if (!copy_in_lower_case(name, sizeof name, frame->name) || strchr(name, '|'))
        return NULL;
    struct command *command = find(table, name);
    if (!command || !command->has_subcommands) {
        table->last = command;
        table->last_len = frame->name.len;
        return command;
    }

    fk_bytes args = frame->args;
    size_t len = frame->name.len;
    name[len++] = '|';
    bool fits = copy_in_lower_case(name + len, sizeof name - len, frame_next_keyword(&args));
    struct command *subcommand = fits ? find(table, name) : NULL;
    return subcommand ? subcommand : command;
}

struct command *command_table_find(struct command_table *table, const struct frame *frame)
{
    if (table->last && fk_equal_nocase(frame->name, fk_view(table->last->name, table->last_len)))
        return table->last;
    return find_by_hash(table, frame);
}
