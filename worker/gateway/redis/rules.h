/* What the gateway makes of each command: the server's flags, corrected where they mislead. */
#ifndef WORKER_GATEWAY_REDIS_RULES_H
#define WORKER_GATEWAY_REDIS_RULES_H

#include <fyke/bytes.h>
#include <fyke/option.h>

enum { COMMAND_NAME_SIZE = 64 };

enum command_kind {
    COMMAND_ORDINARY,
    COMMAND_BLOCKING,
    COMMAND_ADMINISTRATIVE,
    COMMAND_CHANGES_LINK,
    COMMAND_FORBIDDEN_NAME, /* Redis takes it for an attack, and closes the link */
};

/* What a command's first arguments are. */
enum script_use {
    SCRIPT_NONE,
    SCRIPT_TEXT,
    SCRIPT_HASH,
    SCRIPT_LOAD,
    SCRIPT_EXISTS,
    SCRIPT_LIBRARY
};

/* How a command can get at more than the keys that it names, in the link's database. */
enum scope {
    SCOPE_OWN_KEYS,
    SCOPE_OTHER_DATABASE,
    SCOPE_DB_OPTION,       /* as in COPY a b DB 2 */
    SCOPE_PATTERN_OPTIONS, /* as in SORT_RO a BY weight:* GET name:* */
    SCOPE_SCRIPT,
};

/* What a command means to the read cache. */
enum caching { CACHING_NONE, CACHING_GET, CACHING_MGET, CACHING_WRITES_NAMED, CACHING_WRITES_ANY };

/* Where a command goes on a cluster. */
enum reach {
    REACH_REFUSED, /* it would answer for one node alone */
    REACH_ANY_NODE,
    REACH_FIRST_KEY,
    REACH_EACH_KEY,
    REACH_EACH_MASTER,
    REACH_SCAN,
};

/* How the replies of several nodes become one. */
enum merge { MERGE_SAME, MERGE_SUM, MERGE_JOIN, MERGE_AND, MERGE_ANY_SUCCESS, MERGE_RANDOM };

/* Where a command's first key is. Words are counted from 0, which is the command's name. */
struct key_place {
    int start;        /* 0 if the command takes no keys */
    char keyword[16]; /* unless it is empty, the start moves on to the word after this one */
    int count_gap;    /* unless it is 0, the start is the number of keys, this far before them */
};

struct command {
    char name[COMMAND_NAME_SIZE]; /* in lower case; a subcommand's is like "config|get" */
    int arity;                    /* its words, or minus their least number */
    enum command_kind kind;
    enum script_use script;
    enum scope scope;
    enum caching caching;
    struct key_place key;
    enum reach reach;
    enum merge merge;
    bool runs_code; /* a script or a function, whose reply can look like anything */
    bool covers_all_keys;
    bool publishes;
    bool for_readers;        /* a read-only token may send it */
    bool may_be_for_readers; /* or could, under --allow */
    bool predates_shebang;   /* it is Redis 6's, where a script cannot start with #! */
    bool has_subcommands;
};

/* What the server says of a command. Each is a RESP array of words. */
struct traits {
    fk_bytes flags;
    fk_bytes categories; /* for ACLs */
};

/* Fills in what follows from the name, the key, the traits and --allow. */
void rules_classify(struct command *command, struct traits traits, fk_option_list allowed);

/* Turns "CONFIG GET" into "config|get". Returns false if it is too long. */
bool rules_read_name(char name[COMMAND_NAME_SIZE], const char *text);

/*
 * For a command whose subcommands the server does not list: writes the name of the next one that
 * has a rule of its own or is in --allow, or returns false. `cursor` starts at 0.
 */
bool rules_next_subcommand(const char *parent, fk_option_list allowed, size_t *cursor,
                           char name[COMMAND_NAME_SIZE]);

/* Whether --allow can take this name: nothing lifts the refusal of what changes the link. */
bool rules_can_allow(const char *name);

#endif
