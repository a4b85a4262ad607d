/* What the fuzzers share. Each is a libFuzzer program: see docs/testing.md. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <fyke/buf.h>
#include <fyke/embedded.h>

#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Each fuzzer defines this. It aborts on a finding, and leaves nothing allocated. */
void fuzz(fk_bytes input);

/* Like assert(), but for conditions that do work. */
#define CHECK(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))
_Noreturn void fail_check(const char *file, int line, const char *what);

/* Shows both if they differ. */
#define CHECK_SAME(a, b) check_same(__FILE__, __LINE__, a, b)
void check_same(const char *file, int line, fk_bytes a, fk_bytes b);

/* Takes the next byte of the input, or 0 at its end, and returns it modulo `count`. */
unsigned choose(fk_bytes *input, unsigned count);

/* Takes `len` bytes, or all that are left. */
fk_bytes take(fk_bytes *input, size_t len);

bool starts_with(fk_bytes bytes, const char *prefix);
bool contains(fk_bytes bytes, const char *text);

/* A C string of the bytes up to the first NUL, for free(). */
char *to_string(fk_bytes bytes);

/* Appends to a transcript, in a form that no other series of notes shares. */
void note(fk_buf *transcript, const char *label, fk_bytes bytes);
void note_number(fk_buf *transcript, const char *label, int64_t number);

/* Cuts input into pieces. The input seeds the choices, so that a finding can be run again. */
struct splitter {
    fk_bytes rest;
    fk_bytes piece;
    unsigned short seed[3];
    bool whole;
};

struct splitter in_one_piece(fk_bytes input);
struct splitter in_pieces(fk_bytes input);

/*
 * Frees `piece`, and makes it a copy of the next one, whose both ends the sanitizer guards.
 * Call it until it returns false.
 */
bool next_piece(struct splitter *splitter);

/* True about once in `count` times, and never for input in one piece. */
bool sometimes(struct splitter *splitter, unsigned count);

/* Fires the end of input, unless the channel has ended. */
void end_input(fk_embedded *channel);

#endif
