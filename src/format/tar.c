#include "format/tar.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"

enum {
    NAME_SIZE = 100,
    SIZE_AT = 124,
    SIZE_SIZE = 12,
    SUM_AT = 148,
    SUM_SIZE = 8,
    TYPE_AT = 156,
    MAGIC_AT = 257,
    PREFIX_AT = 345,
    PREFIX_SIZE = 155,
    END_MARKER = 2 * EMLIO_TAR_BLOCK,
    USUAL_RECORD = 20 * EMLIO_TAR_BLOCK, /* most writers pad an archive to a multiple of this */
    USUAL_PADDING = USUAL_RECORD + EMLIO_TAR_BLOCK, /* at most, with the end marker */
};
#define LARGEST_EXTENSION (16 * EMLIO_MIB)
#define LARGEST_PADDING (4 * EMLIO_MIB)

typedef struct walker {
    emlio_reader *reader;
    emlio_tar_visitor *visit;
    void *context;
    uint64_t offset;
    uint64_t start; /* of the current archive, where several were concatenated */
    uint64_t zeros; /* the bytes of zero blocks just before `offset` */
    /* What extension headers have said about the next entry. */
    char *name;
    uint64_t size;
    bool extended, sized, sparse;
} walker;

/* Octal, or big-endian binary after a 0x80 byte. */
static bool read_number(const uint8_t *field, size_t size, uint64_t *value)
{
    *value = 0;
    size_t i = 0;
    if (field[0] == 0x80) {
        for (i = 1; i < size && *value >> 55 == 0; i++)
            *value = *value << 8 | field[i];
        return i == size;
    }
    while (i < size && field[i] == ' ')
        i++;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
        *value = *value << 3 | (uint64_t)(field[i] - '0');
    return i == size || field[i] == ' ' || field[i] == '\0';
}

bool emlio_tar_recognise(emlio_span head)
{
    uint64_t stored;
    if (head.size < EMLIO_TAR_BLOCK || !read_number(head.data + SUM_AT, SUM_SIZE, &stored))
        return false;
    uint64_t sum = 0, high_bytes = 0;
    for (size_t i = 0; i < EMLIO_TAR_BLOCK; i++) {
        uint8_t byte = i >= SUM_AT && i < SUM_AT + SUM_SIZE ? ' ' : head.data[i];
        sum += byte;
        high_bytes += byte >> 7;
    }
    /* Some old writers summed signed bytes. */
    return stored == sum || stored == sum - 256 * high_bytes;
}

static emlio_status set_name(walker *walk, emlio_span name, emlio_error *err)
{
    free(walk->name);
    walk->name = NULL;
    /* An empty value leaves the header's own name in force. */
    if (name.size == 0 || name.data[0] == '\0')
        return EMLIO_OK;
    walk->name = emlio_span_to_text(name);
    return walk->name ? EMLIO_OK : emlio_fail_memory(err);
}

/* Records of the form "<length> <key>=<value>\n", whose length counts the whole record. */
static emlio_status read_pax(walker *walk, emlio_span records, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    while (records.size > 0 && records.data[0] != '\0' && rc == EMLIO_OK) {
        emlio_span digits = records, record;
        uint64_t length;
        if (!emlio_span_take_decimal(&digits, &length) ||
            !emlio_span_take(&records, length, &record) ||
            !emlio_span_take_decimal(&record, &length) || !emlio_span_take_prefix(&record, " ") ||
            record.size == 0)
            return emlio_fail(err, EMLIO_EDATA, "a PAX header is damaged");
        record.size--;
        if (emlio_span_take_prefix(&record, "path=")) {
            rc = set_name(walk, record, err);
        } else if (emlio_span_take_prefix(&record, "size=")) {
            walk->sized = emlio_span_take_decimal(&record, &walk->size) && record.size == 0;
            if (!walk->sized)
                return emlio_fail(err, EMLIO_EDATA, "a PAX header's size is damaged");
        } else if (emlio_span_take_prefix(&record, "GNU.sparse.")) {
            walk->sparse = true;
        }
    }
    return rc;
}

static emlio_status read_extension(walker *walk, char type, uint64_t size, emlio_error *err)
{
    walk->extended |= type != 'g';
    if (type == 'g' || type == 'K')
        return EMLIO_OK;
    if (size > LARGEST_EXTENSION)
        return emlio_fail(err, EMLIO_EDATA, "an extended header is over the 16 MiB limit");
    emlio_span data = {.size = size};
    emlio_status rc =
        emlio_reader_peek(walk->reader, walk->offset + EMLIO_TAR_BLOCK, size, &data.data, err);
    if (rc != EMLIO_OK)
        return rc;
    return type == 'L' ? set_name(walk, data, err) : read_pax(walk, data, err);
}

static char *header_name(const uint8_t *header)
{
    const char *text = (const char *)header;
    bool prefixed = memcmp(header + MAGIC_AT, "ustar", 6) == 0 && header[PREFIX_AT];
    return emlio_text_format("%.*s%s%.*s", prefixed ? PREFIX_SIZE : 0, text + PREFIX_AT,
                             prefixed ? "/" : "", NAME_SIZE, text);
}

static emlio_status read_entry(walker *walk, const uint8_t *header, uint64_t size, emlio_error *err)
{
    char type = (char)header[TYPE_AT];
    char *name = walk->name ? walk->name : header_name(header);
    if (!name)
        return emlio_fail_memory(err);
    emlio_tar_entry entry = {name, walk->offset + EMLIO_TAR_BLOCK, size,
                             type == '0' || type == '\0' || type == '7'};
    emlio_status rc = EMLIO_OK;
    if (type == 'S' || walk->sparse)
        rc = emlio_fail(err, EMLIO_EDATA, "%s is a sparse member; pack it without --sparse", name);
    else if (type != '5' && *emlio_text_basename(name))
        rc = walk->visit(walk->context, &entry, err);
    free(name);
    walk->name = NULL;
    walk->extended = walk->sized = false;
    return rc;
}

static emlio_status read_header(walker *walk, const uint8_t *header, emlio_error *err)
{
    uint64_t left = walk->reader->file_size - walk->offset - EMLIO_TAR_BLOCK, size;
    if (!emlio_tar_recognise((emlio_span){header, EMLIO_TAR_BLOCK}) ||
        !read_number(header + SIZE_AT, SIZE_SIZE, &size))
        return emlio_fail(err, EMLIO_EDATA, "the tar header is damaged");
    char type = (char)header[TYPE_AT];
    bool extension = type && strchr("xXgLK", type);
    if (!extension && walk->sized)
        size = walk->size;
    if (type >= '1' && type <= '6')
        size = 0;
    if (size > left)
        return emlio_fail(err, EMLIO_EDATA,
                          "the file is cut short: the member needs %" PRIu64 " bytes and %" PRIu64
                          " remain",
                          size, left);
    emlio_status rc =
        extension ? read_extension(walk, type, size, err) : read_entry(walk, header, size, err);
    if (rc == EMLIO_OK)
        walk->offset += (1 + emlio_div_up(size, EMLIO_TAR_BLOCK)) * EMLIO_TAR_BLOCK;
    return rc;
}

static emlio_status fail_zeros(walker *walk, emlio_error *err)
{
    walk->offset -= walk->zeros;
    return emlio_fail(err, EMLIO_EDATA,
                      "zeros stand where a tar header should: the file is damaged or unfinished");
}

/* Whether the zeros just passed are as many as a writer leaves at the end of an archive. */
static bool archive_has_ended(const walker *walk)
{
    bool padded = (walk->offset - walk->start) % USUAL_RECORD == 0;
    return walk->zeros == END_MARKER ||
           (padded && walk->zeros > END_MARKER && walk->zeros <= USUAL_PADDING);
}

/* Zero blocks are skipped, not obeyed: whatever follows them is another archive or damage, and
 * stopping there would silently lose it. */
static emlio_status read_block(walker *walk, emlio_error *err)
{
    static const uint8_t zeros[EMLIO_TAR_BLOCK];
    size_t size = EMLIO_MIN(walk->reader->file_size - walk->offset, EMLIO_TAR_BLOCK);
    const uint8_t *block;
    emlio_status rc = emlio_reader_peek(walk->reader, walk->offset, size, &block, err);
    if (rc != EMLIO_OK)
        return rc;
    if (memcmp(block, zeros, size) == 0) {
        walk->offset += size;
        walk->zeros += size;
        return walk->extended || walk->zeros > LARGEST_PADDING ? fail_zeros(walk, err) : EMLIO_OK;
    }
    if (walk->zeros > 0) {
        if (!archive_has_ended(walk))
            return fail_zeros(walk, err);
        walk->start = walk->offset;
        walk->zeros = 0;
    }
    if (size < EMLIO_TAR_BLOCK)
        return emlio_fail(err, EMLIO_EDATA, "the file is cut short within a tar header");
    return read_header(walk, block, err);
}

emlio_status emlio_tar_walk(emlio_reader *reader, emlio_tar_visitor *visit, void *context,
                            uint64_t *odd_zeros, emlio_error *err)
{
    walker walk = {.reader = reader, .visit = visit, .context = context};
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && walk.offset < reader->file_size)
        rc = read_block(&walk, err);
    if (rc == EMLIO_OK && walk.zeros < EMLIO_TAR_BLOCK)
        rc = emlio_fail(err, EMLIO_EDATA, "the file is cut short: the archive has no end marker");
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "offset %" PRIu64, EMLIO_MIN(walk.offset, reader->file_size));
    *odd_zeros = walk.zeros > USUAL_PADDING ? walk.zeros : 0;
    free(walk.name);
    return rc;
}
