/*
 * Framing: decoders that cut a stream into fk_bytes messages, and the prepender that goes with the
 * length decoder. What they hand on does not depend on how the stream was split into reads.
 *
 * A bad frame gets one error and is skipped without being stored: -EMSGSIZE if it is too long,
 * -EBADMSG if it is corrupt. Unhandled, the error closes the channel; handled, decoding goes on.
 * A frame that is unfinished when the input ends is dropped.
 *
 * Zero is the default in each field of the options. Adding a handler with options that make no
 * sense logs why and gives -EINVAL.
 */
#ifndef FYKE_FRAME_H
#define FYKE_FRAME_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t max_length;    /* not counting the ending; 64 KiB */
    bool keep_ending;     /* leave it on the frame */
    bool error_when_over; /* report a long line when it ends, not as soon as it is too long */
    uint64_t reserved_[2];
} fk_line_options;

/* Lines that end with LF or CR LF; a lone CR is data. Named "line". `options` may be NULL. */
fk_stage fk_line_decoder(const fk_line_options *options);

enum { FK_MAX_DELIMITERS = 8 };

typedef struct {
    fk_bytes delimiters[FK_MAX_DELIMITERS]; /* at least one; the first empty one ends the list */
    fk_line_options frame;
    uint64_t reserved_[2];
} fk_delimiter_options;

/*
 * Frames that end with any of the delimiters. Named "delimiter". The one that makes the shortest
 * frame wins, and the first listed on a tie; while the next bytes could change which, it waits.
 */
fk_stage fk_delimiter_decoder(const fk_delimiter_options *options);

typedef struct {
    size_t length; /* required */
    uint64_t reserved_[2];
} fk_fixed_options;

/* Frames of one length. Named "fixed". */
fk_stage fk_fixed_decoder(const fk_fixed_options *options);

/* The header is `offset` bytes and then the length field. The payload is the rest of the frame. */
typedef struct {
    size_t max_length;    /* of header and payload together; 1 MiB */
    size_t offset;        /* where the field starts */
    size_t width;         /* 1, 2, 3, 4 or 8 bytes; 4 */
    bool little_endian;   /* big is the default */
    int adjustment;       /* the payload's length is the field plus this */
    size_t strip;         /* bytes to leave off the front of each frame; the header */
    bool keep_header;     /* strip nothing */
    bool error_when_over; /* report a long frame when it ends, not when its header arrives */
    uint64_t reserved_[2];
} fk_length_options;

/*
 * Frames that give their own length. Named "length". `options` may be NULL. A frame is corrupt if
 * it is shorter than `strip`, or if an 8-byte field has its top bit set or the payload's length is
 * negative; of those two, only the header is skipped.
 */
fk_stage fk_length_decoder(const fk_length_options *options);

typedef struct {
    size_t width;       /* 1, 2, 3, 4 or 8 bytes; 4 */
    bool little_endian; /* big is the default */
    int adjustment;     /* the field is the message's length plus this */
    bool counts_itself; /* and plus `width` */
    uint64_t reserved_[2];
} fk_prepender_options;

/*
 * Puts a length field before each fk_bytes or fk_chain that is written, making one fk_chain, and
 * writes one ahead of each file region. Named "prepender". `options` may be NULL. If the field
 * cannot hold the number, nothing is written and the handlers after this one get -EMSGSIZE.
 */
fk_stage fk_length_prepender(const fk_prepender_options *options);

#ifdef __cplusplus
}
#endif

#endif
