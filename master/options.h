/* A table of options, filled from one source after another: the first to give a row wins. */
#ifndef MASTER_OPTIONS_H
#define MASTER_OPTIONS_H

#include <fyke/option.h>

typedef struct {
    fk_option row;
    bool given;
    char *text;           /* a copy of the variable or preset, which the value points into */
    fk_option_list items; /* what the table has put in the place of a list */
} fk__option_entry;

typedef struct {
    fk__option_entry *entries;
    size_t count;
    char error[512]; /* why a call returned -EINVAL */
} fk__options;

/* Each of these returns 0, -ENOMEM or -EINVAL. A table starts zeroed; `rows` may be NULL. */
int fk__options_add(fk__options *options, const fk_option *rows);
int fk__options_read_flags(fk__options *options, int argc, char **argv);
int fk__options_read_variables(fk__options *options);
int fk__options_read_presets(fk__options *options);

/* Ends the life of the texts and lists. */
void fk__options_free(fk__options *options);

#endif
