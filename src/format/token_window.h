/* A token file's samples: windows of `length` tokens, one starting every `stride`. */
#ifndef EMLIO_FORMAT_TOKEN_WINDOW_H
#define EMLIO_FORMAT_TOKEN_WINDOW_H

#include "base/dtype.h"

#define EMLIO_TOKENS_FIELD "tokens"

enum {
    EMLIO_MAX_WINDOW = 1 << 26
};

/* Either is 0 while it has not been chosen. */
typedef struct emlio_windows {
    uint32_t length, stride;
} emlio_windows;

typedef struct emlio_tokens {
    uint64_t count;    /* in the file */
    emlio_dtype dtype; /* an integer type, stored little-endian */
    emlio_windows windows;
    uint64_t row; /* the length of an array's rows, if it has several; otherwise 0 */
} emlio_tokens;

/* `own`, with whatever `chosen` sets. A new length brings its own default stride. */
static inline emlio_windows emlio_windows_choose(emlio_windows own, emlio_windows chosen)
{
    if (chosen.length > 0)
        own = (emlio_windows){chosen.length, chosen.length};
    own.stride = chosen.stride > 0 ? chosen.stride : own.stride;
    return own;
}

/* Rows are documents or samples of their own, which a window must not join. */
static inline bool emlio_windows_cross_rows(const emlio_tokens *tokens)
{
    /* Windows begin at every multiple of the greatest common divisor of the row and the stride. */
    uint64_t divisor = tokens->row;
    for (uint64_t other = tokens->windows.stride; other > 0;) {
        uint64_t rest = divisor % other;
        divisor = other;
        other = rest;
    }
    return tokens->row > 0 && tokens->windows.length > divisor;
}

static inline uint64_t emlio_windows_count(uint64_t tokens, emlio_windows windows)
{
    if (windows.length == 0 || windows.stride == 0 || tokens < windows.length)
        return 0;
    return (tokens - windows.length) / windows.stride + 1;
}

#endif
