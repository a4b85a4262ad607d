/*
 * The private Redis reads its configuration from standard input, so that no password is in its
 * arguments or on disk. It runs on through a reload, which sends it CONFIG SET and ACL SETUSER.
 *
 * Only Redis knows which settings are valid, which can change while it runs, and what their
 * defaults are. So a scratch Redis, with no data, is started with the section and then asked. The
 * history is every line that the section has had since fyke started: it tells which settings a
 * reload must put back to their defaults.
 */
#include "master/cli/redis_config.h"

#include "master/cli/redis_log.h"
#include "master/cli/redis_program.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define HISTORY "redis settings"

enum { SCRATCH_TIMEOUT_SECONDS = 20, SCRATCH_POLL_MS = 2 };

/* Redis reads an inline command of up to 64 KiB. */
enum { LONGEST_VALUE = 60 * 1000 };

struct setting {
    const char *key, *value;
    const char *place; /* FILE:LINE; NULL in the history */
};

struct settings {
    struct setting *items;
    size_t count;
};

static struct settings section;
static size_t default_maxmemory;
static char *updates; /* commands for what the scratch Redis has told; may be NULL */

/* The settings that fyke relies on, and what to tell a user who sets one. */
static const struct {
    const char *patterns, *problem;
} reserved[] = {
    { "port bind tls-* rdma-* unixsocket*", "is not allowed: Redis has only its Unix socket" },
    { "dir dbfilename appendonly appendfilename appenddirname preload-file rdbchecksum",
      "is not allowed: fyke keeps the files in --data-dir" },
    { "save shutdown-on-* repl-diskless-sync*", "is not allowed: for a snapshot, use fyke backup" },
    { "daemonize supervised pidfile logfile log-format log-timestamp-format",
      "is not allowed: fyke supervises Redis and keeps its log" },
    { "requirepass aclfile rename-command",
      "is not allowed: fyke needs the default user as it is; add another with user = NAME RULES" },
    { "replicaof slaveof cluster-* sentinel min-replicas-* min-slaves-*",
      "is not allowed: the private Redis stands alone; run your own, and give --redis" },
    { "proto-max-bulk-len client-query-buffer-limit", "is not allowed: use --max-body" },
    { "include", "is not allowed: put the settings in this section" },
};

static const char *why_reserved(const char *key)
{
    for (size_t i = 0; i < sizeof reserved / sizeof *reserved; i++) {
        char copy[128], *rest = copy;

        snprintf(copy, sizeof copy, "%s", reserved[i].patterns);
        while (rest)
            if (fnmatch(strsep(&rest, " "), key, 0) == 0)
                return reserved[i].problem;
    }
    return NULL;
}

static bool is(const struct setting *setting, const char *key)
{
    return strcmp(setting->key, key) == 0;
}

static int user_name_len(const struct setting *user)
{
    return (int)strcspn(user->value, " \t");
}

static bool append(struct settings *settings, struct setting setting)
{
    struct setting *items = reallocarray(settings->items, settings->count + 1, sizeof *items);

    if (items) {
        settings->items = items;
        items[settings->count++] = setting;
    }
    return items;
}

static bool has_user(const struct settings *settings, const struct setting *user)
{
    int len = user_name_len(user);

    for (size_t i = 0; i < settings->count; i++) {
        const struct setting *other = &settings->items[i];
        if (is(other, "user") && user_name_len(other) == len &&
            strncmp(other->value, user->value, (size_t)len) == 0)
            return true;
    }
    return false;
}

static const char *check_user(const struct setting *user)
{
    size_t len = (size_t)user_name_len(user);

    if (strcspn(user->value, "\"'\v\f") < len || len == 0)
        return "needs a name without quotes, and then its rules";
    if (len == strlen("default") && strncmp(user->value, "default", len) == 0)
        return "is not allowed: fyke needs the default user as it is";
    return has_user(&section, user) ? "has the name of an earlier one" : NULL;
}

const char *redis_config_add(const char *key, const char *value, const char *place, void *arg)
{
    struct setting setting = { key, *value ? value : "\"\"", place };
    const char *problem = is(&setting, "user") ? check_user(&setting) : why_reserved(key);

    (void)arg;
    if (problem)
        return problem;
    if (strlen(value) > LONGEST_VALUE)
        return "has a value of more than 60,000 bytes";
    if (is(&setting, "loadmodule") && value[strspn(value, "\"'")] != '/')
        return "needs the module's full path";
    return append(&section, setting) ? NULL : "does not fit in memory";
}

/* What Redis is told. */

static const char *value_of(const char *key, const char *otherwise)
{
    for (size_t i = section.count; i-- > 0;)
        if (is(&section.items[i], key))
            return section.items[i].value;
    return otherwise;
}

/* Each line starts with `prefix`. The diskless transfer lets a backup work on a full disk. */
static void put_defaults(FILE *out, const char *prefix)
{
    fprintf(out, "%srepl-diskless-sync yes\n%srepl-diskless-sync-delay 0\n", prefix, prefix);
    if (!value_of("maxmemory", NULL))
        fprintf(out, "%smaxmemory %zu\n", prefix, default_maxmemory);
}

/*
 * Redis has no switch to refuse writes, but it does so while it has too few replicas. While the
 * disk is filling, appendfsync stays as it is, which after a reload may be relaxed already.
 */
static void put_disk_state(FILE *out, const char *prefix, enum disk_state disk)
{
    if (disk != DISK_FILLING)
        fprintf(out, "%sappendfsync %s\n", prefix,
                disk == DISK_FULL ? "everysec" : value_of("appendfsync", "always"));
    fprintf(out, "%smin-replicas-to-write %d\n", prefix, disk == DISK_HAS_ROOM ? 0 : 1000);
}

/* Redis 6.2 lets a script write however few replicas there are. */
static const char *script_rules(enum disk_state disk, bool is_redis_6)
{
    return is_redis_6 && disk != DISK_HAS_ROOM ? " -eval -evalsha" : "";
}

static void put_file_without_data(FILE *out, const char *rules)
{
    fputs("port 0\nunixsocket " REDIS_SOCKET "\nunixsocketperm 700\nsave \"\"\nloglevel warning\n",
          out);
    /* MIGRATE and SWAPDB are the only administrative commands that a script could run. */
    fprintf(out, "user default on nopass ~* &* +@all -migrate -swapdb%s\n", rules);
    put_defaults(out, "");
    for (size_t i = 0; i < section.count; i++) {
        const struct setting *setting = &section.items[i];
        fprintf(out, "%s %s%s\n", setting->key, setting->value, is(setting, "user") ? rules : "");
    }
}

void redis_config_put_file(FILE *out, enum disk_state disk, bool is_redis_6)
{
    put_file_without_data(out, script_rules(disk, is_redis_6));
    fputs("appendonly yes\n", out);
    put_disk_state(out, "", disk);
}

/* Eviction is off meanwhile, so that the old policy never meets the new limit, or the reverse. */
void redis_config_put_commands(FILE *out, enum disk_state disk, bool is_redis_6)
{
    const char *rules = script_rules(disk, is_redis_6);

    fputs("CONFIG SET maxmemory-policy noeviction\n", out);
    put_defaults(out, "CONFIG SET ");
    fputs(updates ? updates : "", out);
    fprintf(out, "CONFIG SET maxmemory-policy %s\n", value_of("maxmemory-policy", "noeviction"));
    put_disk_state(out, "CONFIG SET ", disk);

    if (is_redis_6)
        fprintf(out, "ACL SETUSER default%s\n", *rules ? rules : " +eval +evalsha");
    for (size_t i = 0; i < section.count; i++) {
        const struct setting *user = &section.items[i];
        int len = user_name_len(user);
        if (is(user, "user"))
            fprintf(out, "ACL SETUSER %.*s reset%s%s\n", len, user->value, user->value + len,
                    rules);
    }
}

/* The scratch Redis. */

struct scratch {
    char path[32];
    int folder;
    struct redis_run run;
    fk_time deadline; /* for its start */
    FILE *replies;    /* its socket */
};

/* Returns the socket once Redis listens, or -errno. */
static int await_socket(const struct scratch *scratch)
{
    struct timeval timeout = { .tv_sec = SCRATCH_TIMEOUT_SECONDS };
    int fd;

    while ((fd = redis_connect(scratch->folder, 0)) < 0) {
        if (redis_run_has_ended(&scratch->run) || fk_clock_now() > scratch->deadline)
            return fd;
        poll(NULL, 0, SCRATCH_POLL_MS);
    }
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    return fd;
}

static bool is_reply(FILE *replies, const char *start)
{
    char *line = NULL;
    bool matches =
        getline(&line, &(size_t){ 0 }, replies) > 0 && strncmp(line, start, strlen(start)) == 0;

    free(line);
    return matches;
}

/* Redis may listen before it has loaded its modules and users, but it answers only after. */
static bool await_answer(struct scratch *scratch)
{
    int fd = await_socket(scratch);

    scratch->replies = fd < 0 ? NULL : fdopen(fd, "r");
    if (fd >= 0 && !scratch->replies)
        close(fd);
    return scratch->replies && dprintf(fd, "PING\n") > 0 && is_reply(scratch->replies, "+");
}

/* A container may have a read-only /tmp. */
static int make_folder(struct scratch *scratch)
{
    static const char *const places[] = { "/tmp", "/dev/shm" };

    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        snprintf(scratch->path, sizeof scratch->path, "%s/fyke.XXXXXX", places[i]);
        if (mkdtemp(scratch->path)) {
            scratch->folder = open(scratch->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
            return scratch->folder < 0 ? -errno : 0;
        }
    }
    return -errno;
}

static void remove_folder(const struct scratch *scratch)
{
    unlinkat(scratch->folder, REDIS_SOCKET, 0);
    close(scratch->folder);
    rmdir(scratch->path);
}

static int start_scratch(struct scratch *scratch)
{
    struct redis_run *run = &scratch->run;

    if (fchown(scratch->folder, run->owner.uid, run->owner.gid) < 0 ||
        (run->input = memfd_create("fyke-redis-config", MFD_CLOEXEC)) < 0)
        return -errno;
    FILE *file = fdopen(run->input, "w");
    if (!file) {
        close(run->input);
        return -ENOMEM;
    }
    put_file_without_data(file, "");
    int err = fseek(file, 0, SEEK_SET) < 0 ? -errno : redis_run_start(run);
    fclose(file);
    return err;
}

static const struct setting *find_quoted(const char *line)
{
    for (size_t i = 0; line && i < section.count; i++) {
        const struct setting *setting = &section.items[i];
        size_t len = strlen(setting->key), value_len = strlen(setting->value);
        if (strncmp(line, setting->key, len) == 0 && line[len] == ' ' &&
            strncmp(line + len + 1, setting->value, value_len) == 0 &&
            strcmp(line + len + 1 + value_len, "'") == 0)
            return setting;
    }
    return NULL;
}

static void log_refusal(const char *program, char *output)
{
    struct redis_refusal refusal = redis_log_find_refusal(output);
    const struct setting *setting = find_quoted(refusal.line);

    if (setting)
        fk_log(FK_LOG_ERROR, "%s: [redis] %s: %s refuses it: %s", setting->place, setting->key,
               program, refusal.reason);
    else
        fk_log(FK_LOG_ERROR, "%s refuses the [redis] section: %s", program, refusal.reason);
}

/* Reads a string of a reply. Returns it to free(), or NULL. */
static char *read_string(FILE *replies)
{
    char header[32];
    long len =
        fgets(header, sizeof header, replies) && *header == '$' ? strtol(header + 1, NULL, 10) : -1;
    char *text = len < 0 ? NULL : calloc(1, (size_t)len + strlen("\r\n"));

    if (text && fread(text, (size_t)len + strlen("\r\n"), 1, replies) == 1) {
        text[len] = '\0';
        return text;
    }
    free(text);
    return NULL;
}

/* If a running Redis can change the setting, adds the command that does so, and returns true. */
static bool put_update(FILE *out, FILE *replies, const char *key)
{
    char *command = NULL;

    if (dprintf(fileno(replies), "CONFIG GET %s\n", key) < 0 || !is_reply(replies, "*2\r"))
        return false;
    free(read_string(replies));
    char *value = read_string(replies);
    if (value &&
        asprintf(&command, "*4\r\n$6\r\nCONFIG\r\n$3\r\nSET\r\n$%zu\r\n%s\r\n$%zu\r\n%s\r\n",
                 strlen(key), key, strlen(value), value) < 0)
        command = NULL;

    bool can_change =
        command && dprintf(fileno(replies), "%s", command) > 0 && is_reply(replies, "+");
    if (can_change)
        fputs(command, out);
    free(command);
    free(value);
    return can_change;
}

static bool has_line(const struct settings *settings, const struct setting *line)
{
    for (size_t i = 0; i < settings->count; i++)
        if (is(&settings->items[i], line->key) && !strcmp(settings->items[i].value, line->value))
            return true;
    return false;
}

/* Two settings are always sent, in their turn. A line that has stayed is sent as the section's. */
static bool needs_update(const struct setting *line)
{
    return !is(line, "maxmemory-policy") && !is(line, "appendfsync") &&
           (line->place || !has_line(&section, line));
}

/* Adds the commands for `lines`. Those that need a restart must be in `others` too. */
static int put_updates(FILE *out, FILE *replies, const struct settings *lines,
                       const struct settings *others)
{
    for (size_t i = 0; i < lines->count; i++) {
        const struct setting *line = &lines->items[i];

        if (is(line, "user")) {
            if (!has_user(&section, line))
                fprintf(out, "ACL DELUSER %.*s\n", user_name_len(line), line->value);
        } else if (needs_update(line) && !put_update(out, replies, line->key) &&
                   !has_line(others, line)) {
            fk_log(FK_LOG_ERROR, "a change of [redis] %s takes a restart", line->key);
            return -EINVAL;
        }
    }
    return 0;
}

static int find_updates(FILE *replies, const struct settings *history)
{
    size_t size;
    FILE *out = open_memstream(&updates, &size);
    if (!out)
        return -ENOMEM;

    int err = put_updates(out, replies, &section, history);
    if (!err)
        err = put_updates(out, replies, history, &section);
    return fclose(out) != 0 && !err ? -ENOMEM : err;
}

static int ask_scratch(struct scratch *scratch, const struct settings *history,
                       redis_config_probe_fn *probe)
{
    char socket[sizeof scratch->path + sizeof "/" REDIS_SOCKET];
    bool has_started = await_answer(scratch);
    int err = has_started ? find_updates(scratch->replies, history) : -EINVAL;

    snprintf(socket, sizeof socket, "%s/" REDIS_SOCKET, scratch->path);
    if (!err && probe && !probe(socket))
        err = -EINVAL;
    if (scratch->replies)
        fclose(scratch->replies);
    kill(scratch->run.pid, SIGKILL);
    char *output = redis_run_finish(&scratch->run, &(int){ 0 });
    if (!has_started && fk_clock_now() >= scratch->deadline)
        fk_log(FK_LOG_ERROR, "with the [redis] section, %s does not start within %d seconds",
               scratch->run.program, SCRATCH_TIMEOUT_SECONDS);
    else if (!has_started)
        log_refusal(scratch->run.program, output);
    free(output);
    return err;
}

static int try_section(fk_master *master, const struct settings *history,
                       redis_config_probe_fn *probe)
{
    bool is_valkey;
    if (!redis_program_find(&is_valkey))
        return 0; /* which is reported when the private Redis is added */

    const char *program = redis_program_name(is_valkey);
    struct scratch scratch = { .run = { .program = program,
                                        .argv = (const char *const[]){ program, "-", NULL },
                                        .folder = scratch.path,
                                        .owner = CURRENT_USER },
                               .deadline = fk_clock_now() + FK_SECONDS(SCRATCH_TIMEOUT_SECONDS) };
    fk_master_user(master, &scratch.run.owner.uid, &scratch.run.owner.gid);
    int err = make_folder(&scratch);
    if (err)
        return err;
    err = start_scratch(&scratch);
    if (!err)
        err = ask_scratch(&scratch, history, probe);
    remove_folder(&scratch);
    return err;
}

/* The history: a memfd that lasts through reloads, with a line for each setting. */

static int open_history(fk_master *master)
{
    int fd = fk_master_kept_descriptor(master, HISTORY);
    if (fd >= 0)
        return fd;

    fd = memfd_create("fyke-redis-settings", MFD_CLOEXEC);
    int err = fd < 0 ? -errno : fk_master_keep_descriptor(master, HISTORY, fd);
    return err ? err : fd;
}

static int parse_history(struct settings *history, char *text)
{
    for (char *line; (line = strsep(&text, "\n")) && *line;) {
        const char *key = strsep(&line, " ");
        if (line && !append(history, (struct setting){ key, line, NULL }))
            return -ENOMEM;
    }
    return 0;
}

static int extend_history(int fd, const struct settings *history)
{
    for (size_t i = 0; i < section.count; i++) {
        const struct setting *line = &section.items[i];
        if (!has_line(history, line) && dprintf(fd, "%s %s\n", line->key, line->value) < 0)
            return -errno;
    }
    return 0;
}

static int check_against_history(fk_master *master, int fd, redis_config_probe_fn *probe)
{
    bool is_trial = fk_master_is_trial(master);
    bool is_running = is_trial ? !fk_master_is_check(master) : fk_master_is_reloading(master);
    struct settings history = { 0 };
    char *text = read_text(fd);
    int err = text ? parse_history(&history, text) : -ENOMEM;

    if (!err && (section.count || history.count))
        err = try_section(master, is_running ? &history : &section, is_trial ? probe : NULL);
    if (!err && !is_trial)
        err = extend_history(fd, &history);
    free(history.items);
    free(text);
    return err;
}

int redis_config_check(fk_master *master, bool has_private_redis, redis_config_probe_fn *probe)
{
    if (!has_private_redis && section.count) {
        fk_log(FK_LOG_ERROR, "%s: [redis] is for the private Redis, and --redis names another",
               section.items[0].place);
        return -EINVAL;
    }
    if (!has_private_redis)
        return 0;

    /* The workers get a quarter of the memory, and a rewrite of the AOF can double Redis's use. */
    default_maxmemory = fk_master_machine_memory(master) / 8 * 3;

    int fd = open_history(master);
    int err = fd < 0 ? fd : check_against_history(master, fd, probe);
    if (!err || err == -EINVAL)
        return err;
    fk_log(FK_LOG_ERROR, "cannot try the settings of Redis: %s", strerror(-err));

    /* They have passed the trial, and a failure in the undo of a reload would end the server. */
    return fk_master_is_reloading(master) ? 0 : err;
}

void redis_config_free(void)
{
    free(section.items);
    free(updates);
}
