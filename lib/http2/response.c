/* The writing side of a stream: checks what handlers write, as lib/http/outbound.c does. */
#include "lib/http/access_log.h"
#include "lib/http/encoder.h"
#include "lib/http2/connection.h"

#include <fyke/log.h>

#include <inttypes.h>

static void stop_reading(struct http2_stream *stream)
{
    stream->read_state = HTTP2_READ_DONE;
    stream->expects_continue = false;
    if (!stream->aggregator)
        return;
    fk__http_aggregator_free(&stream->aggregator);
    fk_msg_drop(&stream->last_chunk);
}

static void end_response(struct http2_stream *stream)
{
    stream->write_state = HTTP2_WRITE_DONE;
    stream->deferred = false;
}

static void cut_short(struct http2_stream *stream)
{
    stop_reading(stream);
    end_response(stream);
    fk__http2_cut_short(stream);
}

void fk__http2_send_continue(struct http2_stream *stream)
{
    stream->expects_continue = false;
    fk__http2_send_head(stream, &(fk_http_response){ .status = 100 }, FK_LIT(""), false);
}

/*
 * A final response rejects a body that is being aggregated, or that the client has not been asked
 * for. Otherwise a streamed body is read to its end.
 */
static void answer_early(struct http2_stream *stream, const fk_http_response *response,
                         bool is_streamed)
{
    if (stream->read_state != HTTP2_READ_STREAM ||
        (!is_streamed && (response->close || stream->expects_continue)))
        stop_reading(stream);
    else if (stream->expects_continue && !stream->aggregator->withholds_continue)
        fk__http2_send_continue(stream);
    stream->expects_continue = false;
}

/* The response is valid and final. It may lend text from the aggregator. */
static void send_final(struct http2_stream *stream, const fk_http_response *response)
{
    const fk_http_options *options = fk_config(stream->head);
    int status = http_status_of(response);
    bool has_body = !stream->is_head && http_sends_body(status, (struct http_response_flags){ 0 });
    bool is_streamed = has_body && response->body_follows;
    const fk_file_region *file =
        has_body && response->file && response->file->len ? response->file : NULL;
    fk_bytes body = has_body ? response->body : FK_LIT("");

    if (stream->logged)
        fk__http_access_response(stream->head, stream->id, status, http_body_len(body, file),
                                 !is_streamed);
    if (options->on_status)
        options->on_status(status);
    if (stream->read_state != HTTP2_READ_DONE)
        answer_early(stream, response, is_streamed);

    if (is_streamed) {
        stream->write_state = response->length ? HTTP2_WRITE_FIXED_LENGTH : HTTP2_WRITE_BODY;
        stream->body_left = response->length - http_body_len(body, file);
    } else {
        end_response(stream);
    }
    fk__http2_send_head(stream, response, body, !is_streamed && !file);
    if (file)
        fk__http2_send_body(stream, FK_MSG(fk_file_region, file), !is_streamed);
}

static void send_error(struct http2_stream *stream, enum http_error error)
{
    struct http_aggregator *aggregator = stream->aggregator;
    fk_http_header headers[FK_HTTP_MAX_ERROR_HEADERS];

    stream->aggregator = NULL;
    stop_reading(stream);
    if (aggregator)
        fk__http_aggregator_discard(stream->head, aggregator);

    fk_http_response response = fk__http_error_response(
        stream->head, stream->id, error, aggregator ? &aggregator->capture : NULL, headers);
    send_final(stream, &response);
    fk__http_aggregator_free(&aggregator);
}

void fk__http2_reject(struct http2_stream *stream, enum http_error error)
{
    if (stream->write_state == HTTP2_WRITE_HEAD)
        send_error(stream, error);
    else if (stream->write_state != HTTP2_WRITE_DONE)
        cut_short(stream);
    else
        stop_reading(stream);
    fk__http2_update(stream);
}

void fk__http2_write_response(struct http2_stream *stream, const fk_http_response *response)
{
    if (response->id != stream->id || stream->write_state != HTTP2_WRITE_HEAD) {
        /* No warning after the stream's end, which the application may not have heard of. */
        fk_log(response->id == stream->id && stream->read_state == HTTP2_READ_DONE ? FK_LOG_DEBUG
                                                                                   : FK_LOG_WARN,
               "http: dropping a response: request %" PRIu32 " is unknown or has its answer",
               response->id);
        return;
    }
    const char *problem = response->status == HTTP_SWITCHING ? "HTTP/2 cannot switch protocols"
                                                             : fk__http_validate_response(response);
    if (problem) {
        fk_log(FK_LOG_ERROR, "http: sending 500 in place of a response: %s", problem);
        send_error(stream, HTTP_INVALID_RESPONSE);
    } else if (http_is_interim(response->status)) {
        stream->expects_continue &= response->status != 100;
        fk__http2_send_head(stream, response, FK_LIT(""), false);
    } else {
        send_final(stream, response);
    }
}

static const char *validate_chunk(const struct http2_stream *stream, const fk_http_chunk *chunk)
{
    const char *problem = stream->write_state == HTTP2_WRITE_FIXED_LENGTH
                              ? http_validate_length(chunk, stream->body_left)
                              : NULL;

    return problem || !chunk->last ? problem : fk__http_validate_trailers(chunk);
}

void fk__http2_write_chunk(struct http2_stream *stream, const fk_http_chunk *chunk)
{
    if (chunk->id != stream->id || stream->write_state == HTTP2_WRITE_HEAD ||
        stream->write_state == HTTP2_WRITE_DONE) {
        /* Chunks after the end are usual: the response to HEAD, for one, ends with its head. */
        fk_log(stream->write_state == HTTP2_WRITE_DONE ? FK_LOG_DEBUG : FK_LOG_WARN,
               "http: dropping a chunk: request %" PRIu32 " has no response under way", chunk->id);
        if (stream->write_state == HTTP2_WRITE_DONE &&
            !chunk->last) { /* or a producer would spin */
            fk_channel_begin_close(stream->head);
            stop_reading(stream);
        }
        return;
    }
    const char *problem = validate_chunk(stream, chunk);
    if (problem) {
        fk_log(FK_LOG_ERROR, "http: cutting a response short: %s", problem);
        cut_short(stream);
        return;
    }
    const fk_file_region *file = chunk->file && chunk->file->len ? chunk->file : NULL;
    bool has_trailers = chunk->last && chunk->trailer_count > 0;
    bool ends_with_body = chunk->last && !has_trailers;
    size_t len = http_body_len(chunk->data, file);

    if (stream->logged)
        fk__http_access_response(stream->head, stream->id, 0, len, chunk->last);
    stream->body_left -= len;
    if (chunk->last)
        end_response(stream);
    fk__http2_send_body(stream, FK_MSG(fk_bytes, &chunk->data), ends_with_body && !file);
    if (file)
        fk__http2_send_body(stream, FK_MSG(fk_file_region, file), ends_with_body);
    if (has_trailers)
        fk__http2_send_trailers(stream, chunk->trailers, chunk->trailer_count);
}
