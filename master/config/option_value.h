/* Turning one text into the value of one option, wherever the text came from. */
#ifndef MASTER_CONFIG_OPTION_VALUE_H
#define MASTER_CONFIG_OPTION_VALUE_H

#include <fyke/option.h>

/* The room for a short message, or a part of one. */
enum { FK__PHRASE_SIZE = 256 };

/*
 * Stores the value where the row points, or appends it to the row's list. `text` is not copied.
 * Returns 0, -ENOMEM, or -EINVAL with the value unchanged and a phrase such as "on or off" in
 * `expected`.
 */
int fk__option_set(const fk_option *row, const char *text, char expected[FK__PHRASE_SIZE]);

/* `text` is not copied. Returns 0 or -ENOMEM. */
int fk__option_list_append(fk_option_list *list, const char *text);

/* Writes a row's choices as "a, b or c". */
void fk__option_list_choices(const fk_option *row, char phrase[FK__PHRASE_SIZE]);

#endif
