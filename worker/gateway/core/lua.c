/*
 * This searches text, and does not parse Lua. It finds the forms that clients and their libraries
 * really write, in time that is linear in the text.
 */
#include "worker/gateway/core/lua.h"

#include "worker/gateway/redis/frame.h"

#include <ctype.h>

static const fk_bytes key_locking = FK_LIT_INIT("allow-key-locking");

fk_bytes lua_text_of(enum script_use use, fk_bytes args)
{
    fk_bytes text = FK_LIT("");

    if (use == SCRIPT_TEXT)
        return frame_next(&args);
    while ((use == SCRIPT_LOAD || use == SCRIPT_LIBRARY) && args.len)
        text = frame_next(&args);
    return text;
}

static bool skip_past(fk_bytes *text, fk_bytes word)
{
    const char *found = text->len ? memmem(text->ptr, text->len, word.ptr, word.len) : NULL;

    *text = fk_skip(*text, found ? (size_t)(found - text->ptr) + word.len : text->len);
    return found != NULL;
}

static void skip_spaces(fk_bytes *text)
{
    while (text->len && isspace((unsigned char)text->ptr[0]))
        *text = fk_skip(*text, 1);
}

/* Skips spaces, and then consumes the next character if it is in the given set. */
static bool take_one_of(fk_bytes *text, const char *characters)
{
    skip_spaces(text);
    bool found = text->len && text->ptr[0] && strchr(characters, text->ptr[0]);
    *text = fk_skip(*text, found);
    return found;
}

/* Takes a string that holds one word: letters and hyphens. */
static bool take_quoted(fk_bytes *text, fk_bytes *word)
{
    size_t len = 0;

    if (!take_one_of(text, "'\""))
        return false;
    while (len < text->len && (isalpha((unsigned char)text->ptr[len]) || text->ptr[len] == '-'))
        len++;
    *word = fk_slice(*text, 0, len);
    *text = fk_skip(*text, len);
    return text->len && !isspace((unsigned char)text->ptr[0]) && take_one_of(text, "'\"");
}

/* The comma is for pcall(redis.call, 'GET', ...). */
bool lua_next_call(fk_bytes *text, fk_bytes *name)
{
    while (skip_past(text, FK_LIT("call")))
        if (take_one_of(text, "(,") && take_quoted(text, name))
            return true;
    return false;
}

bool lua_call_has_word(fk_bytes *text, size_t skipped, fk_bytes word)
{
    size_t commas = 0;
    fk_bytes found;

    while (text->len && text->ptr[0] != '\n' && !fk_starts_with(*text, FK_LIT("call"))) {
        bool is_comma = text->ptr[0] == ',';
        *text = fk_skip(*text, 1);
        if (is_comma && ++commas > skipped && take_quoted(text, &found) &&
            fk_equal_nocase(found, word))
            return true;
    }
    return false;
}

static void blank(const char *start, const char *end)
{
    for (char *letter = (char *)start; letter < end; letter++)
        *letter = *letter == '\n' ? '\n' : ' ';
}

/* The flag in a shebang line, with one of the commas around it, or nothing. */
static fk_bytes find_flag(fk_bytes line)
{
    const fk_bytes flag = key_locking;
    const char *start = memmem(line.ptr, line.len, flag.ptr, flag.len);
    if (!start || (start[-1] != '=' && start[-1] != ','))
        return FK_LIT("");

    const char *end = start + flag.len;
    bool ends_list = end == line.ptr + line.len || isspace((unsigned char)*end);
    if (ends_list)
        return start[-1] == ',' ? fk_view(start - 1, flag.len + 1) : fk_view(start, flag.len);
    return *end == ',' ? fk_view(start, flag.len + 1) : FK_LIT("");
}

static bool remove_flag(fk_bytes line)
{
    fk_bytes flag = find_flag(line);
    if (flag.len == 0)
        return false;

    char *gap = (char *)flag.ptr;
    size_t after = (size_t)(line.ptr + line.len - flag.ptr) - flag.len;
    memmove(gap, gap + flag.len, after);
    memset(gap + after, ' ', flag.len);
    return true;
}

static bool remove_name(fk_bytes line)
{
    const fk_bytes option = FK_LIT(" script_name=");
    fk_bytes name;

    if (!skip_past(&line, option))
        return false;
    fk_split(&line, ' ', &name);
    blank(name.ptr - option.len, name.ptr + name.len);
    return true;
}

/* Redis 6 would ignore a remaining flag such as no-writes, so such a line stays a syntax error. */
static bool comment_out(fk_bytes line)
{
    fk_bytes rest = fk_skip(line, strlen("#!lua"));

    skip_spaces(&rest);
    if (fk_starts_with(rest, FK_LIT("flags=")))
        rest = fk_skip(rest, strlen("flags="));
    skip_spaces(&rest);
    if (rest.len == 0)
        memset((char *)line.ptr, '-', strlen("#!"));
    return rest.len == 0;
}

bool lua_has_shebang(fk_bytes script)
{
    return fk_starts_with(script, FK_LIT("#!lua"));
}

bool lua_patch_shebang(fk_bytes script, bool predates_shebang)
{
    fk_bytes line;

    if (!lua_has_shebang(script))
        return false;
    fk_split(&script, '\n', &line);

    bool changed = remove_name(line);
    changed |= remove_flag(line);
    changed |= predates_shebang && comment_out(line);
    return changed;
}

/* Removes the flag with the separator after it. Lua allows one before the closing brace. */
static void patch_flags(fk_bytes *list)
{
    const char *start = list->ptr;
    fk_bytes flag;

    for (; take_quoted(list, &flag); start = list->ptr) {
        take_one_of(list, ",;");
        if (fk_equal(flag, key_locking))
            blank(start, list->ptr);
    }
}

void lua_patch_library(fk_bytes library)
{
    while (skip_past(&library, FK_LIT("flags"))) {
        if (take_one_of(&library, "'\""))
            take_one_of(&library, "]"); /* as in ['flags'] = */
        if (take_one_of(&library, "=") && take_one_of(&library, "{"))
            patch_flags(&library);
    }
}
