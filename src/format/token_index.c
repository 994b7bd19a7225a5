#include "format/token_index.h"

#include <inttypes.h>

#include "base/util.h"

/* The sizes of fairseq's headers. Megatron's have eight more bytes, which count its documents, and
 * its files end in a table of those. */
enum {
    MMAP_HEADER = 26,
    TORCHNET_HEADER = 48,
    DOCUMENT_COUNT = 8,
    LONGEST_METADATA = 4096
};

static emlio_status refuse_index(emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "its .idx file is cut short, or not of version 1");
}

static emlio_status check_size(const char *index, uint64_t described, uint64_t size,
                               emlio_error *err)
{
    if (described == size)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "it has %" PRIu64 " bytes, but its %s file describes %" PRIu64
                      ": it is cut short, or they do not belong together",
                      size, index, described);
}

static emlio_status settle(const char *index, emlio_dtype dtype, emlio_token_type *type,
                           emlio_error *err)
{
    if (type->dtype != EMLIO_NO_DTYPE && type->dtype != (int)dtype)
        return emlio_fail(err, EMLIO_EINVAL, "its %s file says that the tokens are %s, not %s",
                          index, emlio_dtype_names[dtype], emlio_dtype_names[type->dtype]);
    type->dtype = (int)dtype;
    type->stated = true;
    return EMLIO_OK;
}

static emlio_status read_code(uint64_t code, emlio_token_type *type, emlio_error *err)
{
    static const int types[] = {EMLIO_NO_DTYPE, EMLIO_UINT8,  EMLIO_INT8,     EMLIO_INT16,
                                EMLIO_INT32,    EMLIO_INT64,  EMLIO_NO_DTYPE, EMLIO_NO_DTYPE,
                                EMLIO_UINT16,   EMLIO_UINT32, EMLIO_UINT64};
    if (code >= EMLIO_COUNT(types) || types[code] == EMLIO_NO_DTYPE)
        return emlio_fail(err, EMLIO_EDATA, "its .idx file says that it holds no integers");
    return settle(".idx", (emlio_dtype)types[code], type, err);
}

static emlio_status read_number(emlio_reader *reader, uint64_t offset, size_t size,
                                uint64_t *number, emlio_error *err)
{
    const uint8_t *bytes;
    emlio_status rc = emlio_reader_peek(reader, offset, size, &bytes, err);
    if (rc == EMLIO_OK)
        *number = size == sizeof *number ? emlio_load64(bytes) : emlio_load32(bytes);
    return rc;
}

/* The header is followed by each sequence's length in tokens, then by each one's offset. */
static emlio_status read_mmap(emlio_reader *reader, emlio_span head, uint64_t data_size,
                              emlio_token_type *type, emlio_error *err)
{
    if (head.size < MMAP_HEADER || emlio_load64(head.data + 9) != 1)
        return refuse_index(err);
    uint64_t count = emlio_load64(head.data + 18), rest = reader->file_size - MMAP_HEADER;
    if (count > rest / 12 || (rest > 12 * count && rest < 12 * count + DOCUMENT_COUNT))
        return refuse_index(err);
    uint64_t start = MMAP_HEADER + (rest == 12 * count ? 0 : DOCUMENT_COUNT), length = 0,
             offset = 0;
    emlio_status rc = read_code(head.data[17], type, err);
    if (rc == EMLIO_OK && count > 0)
        rc = read_number(reader, start + 4 * (count - 1), 4, &length, err);
    if (rc == EMLIO_OK && count > 0)
        rc = read_number(reader, start + 12 * count - 8, 8, &offset, err);
    if (rc != EMLIO_OK)
        return rc;
    return check_size(".idx", offset + length * emlio_dtype_width((emlio_dtype)type->dtype),
                      data_size, err);
}

/* The header is followed by two tables with an entry for each sequence and one for the end. The
 * second has offsets in tokens. Then come the sequences' sides. */
static emlio_status read_torchnet(emlio_reader *reader, emlio_span head, uint64_t data_size,
                                  emlio_token_type *type, emlio_error *err)
{
    if (head.size < TORCHNET_HEADER + DOCUMENT_COUNT || emlio_load64(head.data + 8) != 1)
        return refuse_index(err);
    uint64_t count = emlio_load64(head.data + 32), sides = emlio_load64(head.data + 40);
    uint64_t size = reader->file_size, documents = emlio_load64(head.data + TORCHNET_HEADER);
    if (count > size / 16 || sides > size / 8 || documents > size / 8)
        return refuse_index(err);
    uint64_t tables = 16 * (count + 1), fairseq = TORCHNET_HEADER + tables + 8 * sides, tokens = 0;
    /* Where Megatron counts its documents, fairseq's first table begins with 0. */
    if (size != (documents == 0 ? fairseq : fairseq + DOCUMENT_COUNT + 8 * documents))
        return refuse_index(err);
    type->from_one = documents == 0;
    uint64_t start = TORCHNET_HEADER + (type->from_one ? 0 : DOCUMENT_COUNT);
    emlio_status rc = read_code(emlio_load64(head.data + 16), type, err);
    if (rc == EMLIO_OK)
        rc = read_number(reader, start + tables - 8, 8, &tokens, err);
    if (rc != EMLIO_OK)
        return rc;
    return check_size(".idx", tokens * emlio_dtype_width((emlio_dtype)type->dtype), data_size, err);
}

static bool begins(emlio_span head, const char *magic)
{
    return emlio_span_take_prefix(&head, magic);
}

emlio_status emlio_idx_read(emlio_reader *reader, uint64_t data_size, emlio_token_type *type,
                            emlio_error *err)
{
    emlio_span head;
    emlio_status rc = emlio_reader_view(reader, 0, TORCHNET_HEADER + DOCUMENT_COUNT, &head, err);
    if (rc != EMLIO_OK)
        return rc;
    if (begins(head, "MMIDIDX"))
        return read_mmap(reader, head, data_size, type, err);
    if (begins(head, "TNTIDX"))
        return read_torchnet(reader, head, data_size, type, err);
    if (begins(head, "HUFFIDX"))
        return emlio_fail(err, EMLIO_EDATA,
                          "its .idx file says that it is Huffman-coded: have fairseq write it with "
                          "--dataset-impl=mmap");
    return EMLIO_OK;
}

static emlio_dtype datatrove_type(uint64_t width)
{
    return width == 4 ? EMLIO_UINT32 : EMLIO_UINT16;
}

/* Its lines are the tokenizer's name, a bar and a token's size; and the number of tokens. Early
 * versions had only tokens of two bytes, and no bar. */
emlio_status emlio_datatrove_read_metadata(emlio_reader *reader, uint64_t data_size,
                                           emlio_token_type *type, emlio_error *err)
{
    emlio_span text, name;
    emlio_status rc = emlio_reader_view(reader, 0, LONGEST_METADATA, &text, err);
    const uint8_t *end =
        rc == EMLIO_OK && text.size > 0 ? memchr(text.data, '\n', text.size) : NULL;
    uint64_t width = 2, count;
    if (!end || !emlio_span_take(&text, (uint64_t)(end - text.data) + 1, &name) ||
        !emlio_span_take_decimal(&text, &count))
        return rc;
    const uint8_t *bar = memrchr(name.data, '|', name.size);
    if (bar)
        emlio_span_take_decimal(&(emlio_span){bar + 1, (size_t)(end - bar)}, &width);
    if ((width != 2 && width != 4) || count > UINT64_MAX / width)
        return emlio_fail(err, EMLIO_EDATA,
                          "its .metadata file states %" PRIu64 " tokens of %" PRIu64
                          " bytes, which datatrove does not write",
                          count, width);
    rc = settle(".metadata", datatrove_type(width), type, err);
    return rc == EMLIO_OK ? check_size(".metadata", count * width, data_size, err) : rc;
}

/* It lists where each document ends, in tokens. The last need not end with the file. */
emlio_status emlio_datatrove_read_index(emlio_reader *reader, uint64_t data_size,
                                        emlio_token_type *type, emlio_error *err)
{
    uint64_t count = 0;
    if (reader->file_size == 0 || reader->file_size % sizeof count != 0)
        return EMLIO_OK;
    emlio_status rc =
        read_number(reader, reader->file_size - sizeof count, sizeof count, &count, err);
    if (rc != EMLIO_OK || count == 0 || count > UINT64_MAX / 8)
        return rc;
    if (data_size == 2 * count || data_size == 4 * count)
        return settle(".index", datatrove_type(data_size / count), type, err);
    uint64_t width =
        type->dtype == EMLIO_NO_DTYPE ? 2 : emlio_dtype_width((emlio_dtype)type->dtype);
    return check_size(".index", EMLIO_MAX(count * width, data_size), data_size, err);
}
