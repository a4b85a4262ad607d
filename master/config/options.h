/* A table of options, filled from one source after another: the first to give a row wins. */
#ifndef MASTER_CONFIG_OPTIONS_H
#define MASTER_CONFIG_OPTIONS_H

#include "master/config/ini_file.h"

#include <fyke/option.h>

typedef struct {
    fk_option row;
    bool given;
    bool is_preset; /* no other source gave it */
    bool has_empty_variable;
    bool not_in_files;
    bool is_secret_file;  /* it names a file that holds the value of the entry before it */
    int source;           /* which gave it */
    int line;             /* of the file, if that gave it */
    fk_option_list items; /* what the table has put in the place of a list */
} fk__option_entry;

typedef struct {
    fk__option_entry *entries;
    size_t count;
    int source;                  /* counts the sources that have been read */
    fk_option_list texts;        /* the table's own, which values point into */
    fk_option_list secret_words; /* the arguments that hold a secret */
    fk__file_copies *copies;     /* of the files that it reads; may be NULL */
    char error[1024];            /* why a call returned -EINVAL */
} fk__options;

/* Each of these returns 0, -ENOMEM or -EINVAL. A table starts zeroed; `rows` may be NULL. */
int fk__options_add(fk__options *options, const fk_option *rows);
int fk__options_read_variables(fk__options *options);
int fk__options_read_presets(fk__options *options);

/*
 * After all sources: refuses an empty variable whose row refuses that, and a FYKE_ variable that is
 * a slip of a row's. With `owns_prefix`, it refuses any that no row has.
 */
int fk__options_check_variables(fk__options *options, bool owns_prefix);

/* Stores the one argument that is no flag in `operand`. If that is NULL, there must be none. */
int fk__options_read_flags(fk__options *options, int argc, char **argv, const char **operand);

/* For a further source. `source` is what an error calls it, and `text` is not copied. */
int fk__options_set(fk__options *options, fk__option_entry *entry, const char *source,
                    const char *text);

typedef struct {
    char text[512];
} fk__redacted;

/* What an error may repeat of a text that was given in the wrong place, and may hold a secret. */
fk__redacted fk__options_redact(const char *text);

/* Writes the error, and returns -EINVAL. */
int fk__options_error(fk__options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Makes a text that lasts as long as the table, or returns NULL. */
char *fk__options_format(fk__options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Ends the life of the texts and lists. */
void fk__options_free(fk__options *options);

#endif
