/* The syntax of a configuration file: its text, as a list of headings and settings. */
#ifndef MASTER_CONFIG_INI_FILE_H
#define MASTER_CONFIG_INI_FILE_H

#include <fyke/bytes.h>

/* Paths and texts in turn, each with its zero byte. It starts zeroed; free `bytes`. */
typedef struct {
    char *bytes;
    size_t size;
} fk__file_copies;

/* The text of that file, until the next is added; or NULL. */
const char *find_copy(const fk__file_copies *copies, const char *path);

/* Add one file, or the bytes of other copies. Each returns 0 or -ENOMEM. */
int add_copy(fk__file_copies *copies, const char *path, const char *text);
int fk__file_copies_append(fk__file_copies *copies, fk_bytes others);

typedef struct {
    int number;
    char *key;   /* in lower case, with - for _; of a heading, its first word */
    char *value; /* without a comment, but still in its quotes; of a heading, the rest */
    enum { FK__INI_HEADING, FK__INI_SETTING } kind;
} fk__ini_line;

/* Starts zeroed. */
typedef struct {
    char *text;
    fk__ini_line *lines;
    size_t count;

    const char *problem; /* why a call returned -EINVAL; it repeats nothing from the file */
    int problem_line;    /* or 0 */
} fk__ini_file;

/*
 * Fills `text` from the copy of the file, or else reads it and adds a copy. `copies` may be NULL.
 * Returns 0, -EINVAL or -ENOMEM.
 */
int fk__ini_file_load(fk__ini_file *file, const char *path, fk__file_copies *copies);

/* What follows the byte order mark, if `text` has one. */
const char *fk__ini_file_skip_bom(const fk__ini_file *file);

/* Makes the lines from `text`. Returns 0, -EINVAL or -ENOMEM. */
int fk__ini_file_parse(fk__ini_file *file);

/*
 * Cuts the next value off the text of a setting, in place and without its quotes. It ends at one
 * of the `separators`, quoted or not. *rest becomes NULL after the last. Returns NULL if a quote is
 * misplaced.
 */
char *fk__ini_file_next_value(char **rest, const char *separators);

void fk__ini_file_free(fk__ini_file *file);

#endif
