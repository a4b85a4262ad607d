/*
 * A table of options, filled from one source after another: flags, environment variables, the
 * configuration file, and presets. The first source that gives an option a value wins.
 */
#ifndef MASTER_CONFIG_OPTIONS_H
#define MASTER_CONFIG_OPTIONS_H

#include "master/config/ini_file.h"

#include <fyke/option.h>

typedef enum {
    FK__UNSET,
    FK__FROM_FLAG,
    FK__FROM_VARIABLE,
    FK__FROM_FILE,
    FK__FROM_PRESET,
} fk__option_source;

/* Where a user may set an option. */
typedef enum { FK__ANYWHERE, FK__FLAG_OR_VARIABLE, FK__FLAG_ONLY } fk__option_scope;

typedef struct {
    fk_option option;
    fk__option_scope scope;
    bool is_secret_file; /* it names a file that holds the value of the entry before it */
    fk__option_source source;
    int line;             /* the line of the file that sets it, or 0 */
    fk_option_list items; /* for a list: its values, which the table owns */
} fk__option_entry;

typedef struct {
    const char *prefix; /* of its variables; NULL is FYKE_ */
    fk__option_entry *entries;
    size_t count;
    fk__option_source source;    /* the source being read */
    fk_option_list texts;        /* strings that the table owns, and that values point into */
    fk_option_list secret_words; /* the arguments that hold a secret */
    fk__file_copies *copies;     /* of the files that it reads; may be NULL */
    char error[1024];            /* why a call returned -EINVAL */
} fk__options;

/* Each of these returns 0, -ENOMEM or -EINVAL. A table starts zeroed; `rows` may be NULL. */
int fk__options_add(fk__options *options, const fk_option *rows);
int fk__options_read_variables(fk__options *options);
int fk__options_read_presets(fk__options *options);

/* What the names of the table's variables start with. */
const char *fk__options_prefix(const fk__options *options);

/*
 * After all sources are read: refuses an empty variable whose option has `refuse_empty`, and a
 * variable with the prefix that looks like a typo. With `owns_prefix`, it refuses every unknown
 * variable that has the prefix.
 */
int fk__options_check_variables(fk__options *options, bool owns_prefix);

/*
 * Stores the first argument that is not a flag in `operand`, unless that is NULL. The others go to
 * the positional rows, and one for which there is no row is an error.
 */
int fk__options_read_flags(fk__options *options, int argc, char **argv, const char **operand);

/* The first positional row among these, which may be NULL. Without one, NULL. */
const fk_option *fk__first_positional(const fk_option *rows);

/* What the usage line and errors call the argument of a positional row. */
const char *fk__operand_name(const fk_option *option);

/*
 * Sets an option from the current source. `source` names the place in errors. `text` is not copied.
 */
int fk__options_set(fk__options *options, fk__option_entry *entry, const char *source,
                    const char *text);

typedef struct {
    char text[512];
} fk__redacted;

/* The part of a text that an error may quote. A misplaced text may hold a secret. */
fk__redacted fk__options_redact(const char *text);

/* Writes options->error, and returns -EINVAL. */
int fk__options_error(fk__options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Formats a string that lasts as long as the table. Returns NULL without memory. */
char *fk__options_format(fk__options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Frees the table, with the strings and lists that its values point to. */
void fk__options_free(fk__options *options);

#endif
