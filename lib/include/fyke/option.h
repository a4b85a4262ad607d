/*
 * Options. One row gives a server a flag, --some-name, a variable, FYKE_SOME_NAME, a key in the
 * configuration file, some-name, and help. A server's `variable_prefix` replaces FYKE_.
 */
#ifndef FYKE_OPTION_H
#define FYKE_OPTION_H

#include <fyke/clock.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char **items;
    size_t count;
} fk_option_list;

/* In the configuration file, a relative path starts at the file's own folder. */
typedef enum {
    FK_NO_PATH,
    FK_FILE_PATH,
    FK_SOCKET_PATH, /* what follows "unix:", if the value starts so */
} fk_option_path;

/*
 * A flag wins over the variable, the variable over the file, and the file over the preset. An empty
 * variable counts as unset. With none of them, the value is left as it was. Texts and lists last
 * until fk_serve() returns.
 */
typedef struct {
    const char *name;   /* without the dashes; NULL ends a table */
    const char *help;   /* a sentence; NULL hides the row from --help */
    const char *value;  /* what help calls the value, such as "FILE"; each kind has a default */
    const char *preset; /* the default, read like the variable; may be NULL */

    /* Where the value is stored, which also gives its kind. Set exactly one. */
    const char **text;    /* not empty */
    fk_option_list *list; /* a flag that repeats, or a variable with commas */
    int *integer;         /* decimal */
    size_t *size;         /* bytes: 4096, 64M, 64MiB, 1g; every unit is a power of 1024 */
    fk_time *time;        /* 500ms, 30s, 2m, 1h, 1d; a bare number is seconds */
    int *choice;          /* the index of a word in `choices` */
    bool *on;             /* a switch: the bare flag, or on/off, true/false, yes/no, 1/0 */

    const char *const *choices; /* ends with NULL */
    int64_t min, max;           /* for an integer, size or time; a max of 0 is the type's own */
    bool secret;                /* never shown; --NAME-file reads it from a file */
    bool refuse_empty; /* an empty variable is an error, unless another source gives a value */

    /*
     * The value may also be given without its flag. Such arguments go to these rows in the table's
     * order, and a list takes all the rest. A switch then takes a value only after "=".
     */
    bool positional;

    fk_option_path path; /* for a text or list */

    /* Sees each value first. Returns NULL, or what it expected, such as "a redis:// URL". */
    const char *(*check)(const char *text);

    uint64_t reserved_[4];
} fk_option;

/* A table of options. It lasts as long as its block. For C++, see fyke/cxx.hpp. */
#ifndef __cplusplus
#define FK_OPTIONS(...) ((const fk_option[]){ __VA_ARGS__, { .name = NULL } })
#endif

#ifdef __cplusplus
}
#endif

#endif
