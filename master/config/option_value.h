/* Parses an option's value, whether it came from a flag, a variable or a file. */
#ifndef MASTER_CONFIG_OPTION_VALUE_H
#define MASTER_CONFIG_OPTION_VALUE_H

#include <fyke/option.h>

/* The buffer size for a short error message. */
enum { FK__MESSAGE_SIZE = 256 };

/*
 * Stores the value in the option's variable, or appends it to the option's list. A string is stored
 * without a copy, so `text` must outlive the option. Returns 0, -ENOMEM, or -EINVAL with the value
 * unchanged and a description such as "on or off" in `expected`.
 */
int fk__option_set(const fk_option *option, const char *text, char expected[FK__MESSAGE_SIZE]);

/* `text` is not copied. Returns 0 or -ENOMEM. */
int fk__option_list_append(fk_option_list *list, const char *text);

/* Writes an option's choices as "a, b or c". */
void fk__option_list_choices(const fk_option *option, char message[FK__MESSAGE_SIZE]);

#endif
