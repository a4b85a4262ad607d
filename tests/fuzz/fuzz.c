/* The entry point of every fuzzer, and their tools. */
#include "tests/fuzz/fuzz.h"

#include <fyke/log.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* No loop here has a pool, so each block is the heap's, and LeakSanitizer finds a lost one. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fk_log_set_level(FK_LOG_ERROR);
    fuzz(fk_view(data, size));
    return 0;
}

void fail_check(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: check failed: %s\n", file, line, what);
    abort();
}

static void show(fk_bytes bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char byte = (unsigned char)bytes.ptr[i];
        fprintf(stderr, isprint(byte) && byte != '\\' ? "%c" : "\\x%02x", byte);
    }
    fputc('\n', stderr);
}

void check_same(const char *file, int line, fk_bytes a, fk_bytes b)
{
    if (fk_equal(a, b))
        return;
    show(a);
    show(b);
    fail_check(file, line, "the two lines above differ");
}

fk_bytes take(fk_bytes *input, size_t len)
{
    fk_bytes taken = fk_slice(*input, 0, len < input->len ? len : input->len);

    *input = fk_skip(*input, taken.len);
    return taken;
}

unsigned choose(fk_bytes *input, unsigned count)
{
    return input->len ? (unsigned char)*take(input, 1).ptr % count : 0;
}

bool starts_with(fk_bytes bytes, const char *prefix)
{
    return fk_equal(take(&bytes, strlen(prefix)), fk_text(prefix));
}

bool contains(fk_bytes bytes, const char *text)
{
    return bytes.len && memmem(bytes.ptr, bytes.len, text, strlen(text));
}

char *to_string(fk_bytes bytes)
{
    char *text = strndup(bytes.len ? bytes.ptr : "", bytes.len);

    CHECK(text);
    return text;
}

void note(fk_buf *transcript, const char *label, fk_bytes bytes)
{
    fk_buf_put(transcript, fk_text(label));
    fk_buf_put(transcript, FK_LIT("("));
    fk_buf_put_decimal(transcript, bytes.len);
    fk_buf_put(transcript, FK_LIT(")"));
    fk_buf_put(transcript, bytes);
    fk_buf_put(transcript, FK_LIT(" "));
}

void note_number(fk_buf *transcript, const char *label, int64_t number)
{
    fk_buf_printf(transcript, "%s=%" PRId64 " ", label, number);
}

struct splitter in_one_piece(fk_bytes input)
{
    return (struct splitter){ .rest = input, .whole = true };
}

struct splitter in_pieces(fk_bytes input)
{
    struct splitter splitter = { .rest = input };

    for (size_t i = 0; i < input.len; i++)
        splitter.seed[i % 3] = (unsigned short)(splitter.seed[i % 3] * 31 + input.ptr[i]);
    return splitter;
}

bool sometimes(struct splitter *splitter, unsigned count)
{
    return !splitter->whole && nrand48(splitter->seed) % count == 0;
}

static size_t next_len(struct splitter *splitter)
{
    if (splitter->whole)
        return SIZE_MAX;

    size_t most = sometimes(splitter, 4) ? 1 + splitter->rest.len / 2 : 3;
    return 1 + (size_t)nrand48(splitter->seed) % most;
}

bool next_piece(struct splitter *splitter)
{
    fk_bytes next = take(&splitter->rest, next_len(splitter));

    free((void *)splitter->piece.ptr);
    splitter->piece = (fk_bytes){ 0 };
    if (next.len == 0)
        return false;

    void *copy = malloc(next.len);
    CHECK(copy);
    splitter->piece = fk_view(memcpy(copy, next.ptr, next.len), next.len);
    return true;
}

void end_input(fk_embedded *channel)
{
    if (fk_embedded_head(channel))
        fk_fire_input_end(fk_embedded_head(channel));
    fk_embedded_advance(channel, 0);
}
