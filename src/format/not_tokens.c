#include "format/not_tokens.h"

#include <isa-l/crc.h>
#include <xxhash.h>

#include "base/dtype.h"
#include "base/text.h"
#include "base/unicode.h"
#include "format/filename.h"
#include "format/json.h"
#include "format/npy.h"
#include "format/recognise.h"

enum {
    TAIL_BYTES = 8,
    ZSTD_MAX_BLOCK = 128 << 10,
    ZSTD_BLOCKS_CHECKED = 4
};

typedef struct file {
    emlio_file_view view;
    emlio_span head; /* padded with zeros, so that the checks need not mind a short file */
    uint8_t tail[TAIL_BYTES];
} file;

static uint32_t number_at(file *f, uint64_t offset)
{
    uint8_t bytes[4];
    emlio_file_view_read(&f->view, offset, sizeof bytes, bytes);
    return emlio_load32(bytes);
}

static bool holds(const file *f, size_t offset, const char *bytes)
{
    return f->head.size >= offset + strlen(bytes) &&
           memcmp(f->head.data + offset, bytes, strlen(bytes)) == 0;
}

static bool ends_with(const file *f, const char *bytes, size_t size)
{
    return memcmp(f->tail + TAIL_BYTES - size, bytes, size) == 0;
}

/* Follows the chain of blocks, to the frame's end or for long enough. */
static bool is_zstd_at(file *f, uint64_t at)
{
    static const uint8_t dictionary_sizes[] = {0, 1, 2, 4}, content_sizes[] = {0, 2, 4, 8};
    const uint32_t magic = 0xfd2fb528;
    uint8_t flags = (uint8_t)number_at(f, at + 4);
    bool single_segment = flags & 0x20, checksum = flags & 4;
    if (number_at(f, at) != magic || flags & 0x18)
        return false;
    at += 5U + !single_segment + dictionary_sizes[flags & 3] +
          (flags >> 6 ? content_sizes[flags >> 6] : single_segment);
    for (int i = 0; i < ZSTD_BLOCKS_CHECKED; i++) {
        uint32_t header = number_at(f, at) & 0xffffff, size = header >> 3, type = header >> 1 & 3;
        if (type == 3 || size > ZSTD_MAX_BLOCK || header == 0)
            return false;
        at += 3 + (type == 1 ? 1 : size);
        if (at > f->view.size)
            return true; /* it is cut short */
        if (header & 1) {
            at += checksum ? 4 : 0;
            return at == f->view.size || number_at(f, at) == magic ||
                   number_at(f, at) >> 8 == 0x184d2a;
        }
    }
    return true;
}

/* Parallel compressors begin with a frame that is to be skipped. */
static bool is_zstd(file *f)
{
    return is_zstd_at(f, holds(f, 1, "\x2a\x4d\x18") ? 8 + (uint64_t)number_at(f, 4) : 0);
}

static bool is_lz4(const file *f)
{
    const uint8_t *flags = f->head.data + 4;
    size_t size = 2U + (*flags & 8 ? 8 : 0) + (*flags & 1 ? 4 : 0);
    return holds(f, 0, "\x04\x22\x4d\x18") && *flags >> 6 == 1 &&
           flags[size] == (uint8_t)(XXH32(flags, size, 0) >> 8);
}

static bool is_xz(const file *f)
{
    return holds(f, 0, "\xfd\x37zXZ") &&
           crc32_gzip_refl(0, f->head.data + 6, 2) == emlio_load32(f->head.data + 8);
}

/* The first member's name is text. */
static bool is_zip(const file *f)
{
    size_t length = emlio_load32(f->head.data + 26) & UINT16_MAX;
    if (!holds(f, 0, "PK\x03\x04") || length < 3 || 30 + length > f->head.size ||
        f->head.data[5] != 0)
        return false;
    for (size_t i = 0; i < length; i++)
        if (f->head.data[30 + i] < ' ')
            return false;
    return true;
}

/* Another marker follows the first segment. */
static bool is_jpeg(file *f)
{
    const uint8_t *marker = f->head.data + 2;
    return holds(f, 0, "\xff\xd8\xff") && marker[1] >= 0xc0 &&
           (number_at(f, 4U + (marker[2] << 8 | marker[3])) & 0xc0ff) == 0xc0ff;
}

/* Whether more than the signature is as its format has it. */
static bool has_structure(file *f)
{
    static const char *const long_signatures[] = {"\x89PNG\r\n\x1a\n",
                                                  "\x89HDF\r\n\x1a\n",
                                                  "SQLite format",
                                                  "MATLAB 5.0",
                                                  "ARROW1",
                                                  "7z\xbc\xaf\x27\x1c",
                                                  "Rar!\x1a\x07",
                                                  "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",
                                                  "MMIDIDX",
                                                  "TNTIDX"};
    for (size_t i = 0; i < EMLIO_COUNT(long_signatures); i++)
        if (holds(f, 0, long_signatures[i]))
            return true;
    uint8_t first = f->head.data[0];
    return is_zstd(f) || is_xz(f) || emlio_is_lzma(f->head) || is_lz4(f) || is_zip(f) ||
           is_jpeg(f) || (holds(f, 0, "BZh") && holds(f, 4, "1AY&SY")) || holds(f, 4, "sNaPpY") ||
           holds(f, 16, "\xde\xc0\xef\xbe\x01") || holds(f, 512, "\x89HDF\r\n\x1a\n") ||
           (holds(f, 0, "LZIP") && emlio_load64(f->tail) <= f->view.size) ||
           ((holds(f, 0, "PAR1") || holds(f, 0, "FEA1")) &&
            ends_with(f, (const char *)f->head.data, 4)) ||
           (holds(f, 0, "ORC") && memcmp(f->tail + TAIL_BYTES - 4, "ORC", 3) == 0) ||
           (holds(f, 0, "Obj") && memmem(f->head.data, f->head.size, "avro.", 5)) ||
           (first == 0xff && ends_with(f, "\xff\xff\xff\xff\0\0\0\0", 8)) /* Arrow */ ||
           (first == 0x80 && ends_with(f, ".", 1)) /* a pickle */ ||
           (holds(f, 8, "{\"") && memmem(f->head.data, f->head.size, "\"data_offsets\"", 14));
}

/* Tokens of over one byte are full of control characters, or are no UTF-8. */
static bool is_text(emlio_span head, uint64_t file_size)
{
    bool seen[UINT8_MAX + 1] = {false};
    size_t kinds = 0, fault;
    for (size_t i = 0; i < head.size; i++) {
        uint8_t byte = head.data[i];
        if (byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r')
            return false;
        kinds += !seen[byte];
        seen[byte] = true;
    }
    /* The head may end within a character. */
    if (emlio_utf8_valid_length(head) + (head.size < file_size ? 3 : 0) < head.size)
        return false;
    emlio_span value;
    bool json = (seen['{'] || seen['[']) &&
                (emlio_json_check_syntax(head, &value, &fault) || fault == head.size);
    return json || (kinds >= 5 && (seen['\n'] || seen['\r'] || head.size >= EMLIO_HEAD_BYTES));
}

static bool is_named_as_another_format(const char *name)
{
    static const char *const extensions[] = {
        ".lz4",  ".lz",  ".lzma",    ".br",    ".sz",     ".snappy",      ".zip",
        ".7z",   ".rar", ".parquet", ".arrow", ".arrows", ".feather",     ".orc",
        ".avro", ".db",  ".sqlite",  ".mdb",   ".h5",     ".hdf5",        ".mat",
        ".npz",  ".pt",  ".pth",     ".pkl",   ".pickle", ".safetensors", NULL};
    return emlio_text_ends_any(name, extensions);
}

/* NULL if it may be tokens. */
static const char *describe(file *f, int dtype)
{
    const char *name = f->view.name;
    emlio_span head = f->view.head;
    emlio_content content = emlio_content_by_signature(head, name);
    if (content.kind != EMLIO_CONTENT_UNKNOWN &&
        (is_named_as_another_format(name) || has_structure(f)))
        return content.text;
    if (emlio_filename_medium(name) > EMLIO_MEDIUM_ARRAY)
        return "named as an image, a recording or a video";
    if (emlio_text_ends_any(name, (const char *const[]){".Z", NULL}) && holds(f, 0, "\x1f\x9d"))
        return "the output of compress: decompress it first";
    /* Text is tokens of one byte to a model of characters. */
    bool bytes = dtype != EMLIO_NO_DTYPE && emlio_dtype_width((emlio_dtype)dtype) == 1;
    bool lines = emlio_recognise_content(&f->view, &content) == &emlio_container_jsonl;
    if (lines && emlio_filename_is_jsonl(name))
        return "JSON Lines: leave out #dtype and #length, and read its lists with Array(name)";
    if (!is_text(head, f->view.size) || (bytes && (!lines || emlio_filename_is_tokens(name))))
        return NULL;
    return lines ? "JSON: leave out #dtype and #length, and read its lists with Array(name)"
                 : "text";
}

emlio_status emlio_check_bare_tokens(emlio_reader *reader, const char *name, int dtype,
                                     emlio_error *err)
{
    uint8_t head[EMLIO_HEAD_BYTES];
    file f = {.view = {.name = name,
                       .size = reader->file_size,
                       .head = {head, EMLIO_MIN(reader->file_size, sizeof head)},
                       .reader = reader,
                       .err = err},
              .head = {head, sizeof head}};
    emlio_file_view_read(&f.view, 0, sizeof head, head);
    if (f.view.size == 0 || emlio_container_tokens.recognise(&f.view) ||
        emlio_npy_recognise(f.view.head))
        return f.view.status;
    if (emlio_content_by_signature(f.view.head, name).kind != EMLIO_CONTENT_UNKNOWN)
        emlio_file_view_tail(&f.view, TAIL_BYTES, f.tail);
    const char *what = describe(&f, dtype);
    if (f.view.status != EMLIO_OK || !what)
        return f.view.status;
    return emlio_fail(err, EMLIO_EDATA, "it holds no bare tokens, but is %s", what);
}
