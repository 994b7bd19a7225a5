#include "base/bytes.h"

#include <stdlib.h>

#include "base/util.h"

enum {
    MAX_VARINT = 10
};

bool emlio_span_take_varint(emlio_span *span, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < MAX_VARINT && i < span->size; i++) {
        *value |= (uint64_t)(span->data[i] & 0x7f) << (7 * i);
        if (span->data[i] < 0x80) {
            span->data += i + 1;
            span->size -= i + 1;
            return true;
        }
    }
    return false;
}

bool emlio_span_take_sized(emlio_span *span, emlio_span *taken)
{
    uint64_t size;
    return emlio_span_take_varint(span, &size) && emlio_span_take(span, size, taken);
}

bool emlio_span_take_decimal(emlio_span *text, uint64_t *value)
{
    size_t i = 0;
    for (*value = 0; i < text->size && i < 18 && text->data[i] >= '0' && text->data[i] <= '9'; i++)
        *value = *value * 10 + (uint64_t)(text->data[i] - '0');
    emlio_span digits;
    return i > 0 && emlio_span_take(text, i, &digits);
}

bool emlio_span_take_prefix(emlio_span *text, const char *prefix)
{
    emlio_span rest = *text, start;
    if (!emlio_span_take(&rest, strlen(prefix), &start) ||
        !emlio_span_equal(start, emlio_span_of(prefix)))
        return false;
    *text = rest;
    return true;
}

char *emlio_span_to_text(emlio_span span)
{
    return strndup(span.size ? (const char *)span.data : "", span.size);
}

void *emlio_bytes_extend(emlio_bytes *bytes, size_t size)
{
    if (!bytes->failed && (!bytes->data || size > bytes->capacity - bytes->size)) {
        size_t capacity = EMLIO_MAX(bytes->size + size, 2 * bytes->capacity + 64);
        uint8_t *data = size > SIZE_MAX / 2 ? NULL : realloc(bytes->data, capacity);
        bytes->failed = !data;
        if (data) {
            bytes->data = data;
            bytes->capacity = capacity;
        }
    }
    if (bytes->failed)
        return NULL;
    bytes->size += size;
    return bytes->data + bytes->size - size;
}

void emlio_bytes_add(emlio_bytes *bytes, const void *data, size_t size)
{
    void *end = size ? emlio_bytes_extend(bytes, size) : NULL;
    if (end)
        memcpy(end, data, size);
}

void emlio_bytes_add_varint(emlio_bytes *bytes, uint64_t value)
{
    uint8_t coded[MAX_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        coded[size++] = (uint8_t)(value | 0x80);
    coded[size++] = (uint8_t)value;
    emlio_bytes_add(bytes, coded, size);
}

void emlio_bytes_add_sized(emlio_bytes *bytes, emlio_span span)
{
    emlio_bytes_add_varint(bytes, span.size);
    emlio_bytes_add(bytes, span.data, span.size);
}

void emlio_bytes_add_text(emlio_bytes *bytes, const char *text)
{
    emlio_bytes_add(bytes, text, strlen(text) + 1);
    bytes->size -= !bytes->failed;
}

void emlio_bytes_shrink(emlio_bytes *bytes)
{
    uint8_t *data = bytes->size ? realloc(bytes->data, bytes->size) : NULL;
    if (data) {
        bytes->data = data;
        bytes->capacity = bytes->size;
    }
}

void emlio_bytes_free(emlio_bytes *bytes)
{
    free(bytes->data);
    *bytes = (emlio_bytes){0};
}
