/* The syntax of a configuration file: its text, as a list of headings and settings. */
#ifndef MASTER_OPTIONS_CONFIG_FILE_H
#define MASTER_OPTIONS_CONFIG_FILE_H

#include "master/options/copies.h"

typedef struct {
    int number;
    char *key;   /* in lower case, with - for _; of a heading, its first word */
    char *value; /* without a comment, but still in its quotes; of a heading, the rest */
    enum { FK__HEADING, FK__SETTING } kind;
} fk__config_line;

/* Starts zeroed. */
typedef struct {
    char *text;
    fk__config_line *lines;
    size_t count;

    const char *problem; /* why a call returned -EINVAL; it repeats nothing from the file */
    int problem_line;    /* or 0 */
} fk__config_file;

/*
 * Fills `text` from the copy of the file, or else reads it and adds a copy. `copies` may be NULL.
 * Returns 0, -EINVAL or -ENOMEM.
 */
int fk__config_file_load(fk__config_file *file, const char *path, fk__copies *copies);

/* What follows the byte order mark, if `text` has one. */
const char *fk__config_file_content(const fk__config_file *file);

/* Makes the lines from `text`. Returns 0, -EINVAL or -ENOMEM. */
int fk__config_file_parse(fk__config_file *file);

/*
 * Cuts the next value off the text of a setting, in place and without its quotes. It ends at one
 * of the `separators`, quoted or not. *rest becomes NULL after the last. Returns NULL if a quote is
 * misplaced.
 */
char *fk__config_file_next_value(char **rest, const char *separators);

void fk__config_file_free(fk__config_file *file);

#endif
