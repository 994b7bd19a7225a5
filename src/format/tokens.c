/* Token files: bare integers, which a sidecar may describe; llm.c's; and .npy arrays. */
#include <inttypes.h>

#include "base/hash.h"
#include "base/unicode.h"
#include "format/filename.h"
#include "format/json.h"
#include "format/recognise.h"

enum {
    LLMC_HEADER = 256 * 4,
    LLMC_GPT2 = 20240520,
    LLMC_LLAMA = 20240801
};

/* So much of each end goes into the fingerprint. */
#define DIGEST_BYTES (4 * EMLIO_KIB)

static bool has_llmc_header(emlio_span head)
{
    if (head.size < 8)
        return false;
    uint32_t magic = emlio_load32(head.data), version = emlio_load32(head.data + 4);
    return (magic == LLMC_GPT2 && version == 1) || (magic == LLMC_LLAMA && version == 7);
}

static emlio_status read_llmc(emlio_span head, uint64_t size, emlio_index *index, emlio_error *err)
{
    emlio_dtype dtype = emlio_load32(head.data) == LLMC_GPT2 ? EMLIO_UINT16 : EMLIO_UINT32;
    uint64_t count = size < LLMC_HEADER ? 0 : (size - LLMC_HEADER) / emlio_dtype_width(dtype);
    /* The header has only 32 bits for the count. */
    if (size != LLMC_HEADER + count * emlio_dtype_width(dtype) ||
        (uint32_t)count != emlio_load32(head.data + 8))
        return emlio_fail(err, EMLIO_EDATA,
                          "it holds %" PRIu64 " tokens, not as many as its llm.c header promises",
                          count);
    index->tokens = (emlio_tokens){count, .dtype = dtype};
    index->data_offset = LLMC_HEADER;
    return EMLIO_OK;
}

/* Sides of 1 make no rows, so an array of shape [N, 1] or [1, N] is one run of tokens. */
static uint64_t row_length(const emlio_npy *npy)
{
    for (int axis = npy->ndim; axis-- > 0;)
        if (npy->shape[axis] > 1)
            return (uint64_t)npy->shape[axis] < npy->count ? (uint64_t)npy->shape[axis] : 0;
    return 0;
}

static emlio_status read_npy(emlio_span head, uint64_t size, emlio_index *index, emlio_error *err)
{
    emlio_npy npy;
    emlio_status rc = emlio_npy_parse(head, size, &npy, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!emlio_dtype_is_integer(npy.dtype) || npy.big_endian ||
        (npy.fortran_order && row_length(&npy) > 0))
        return emlio_fail(err, EMLIO_EDATA,
                          "tokens must be little-endian integers in C order: save "
                          "np.ascontiguousarray(tokens, '<i4')");
    index->tokens = (emlio_tokens){npy.count, npy.dtype, .row = row_length(&npy)};
    index->data_offset = npy.data_offset;
    return EMLIO_OK;
}

static emlio_status read_bare(int dtype, uint64_t size, emlio_index *index, emlio_error *err)
{
    if (dtype == EMLIO_NO_DTYPE)
        return emlio_fail(err, EMLIO_EINVAL,
                          "bare tokens do not say their type: add it, as in "
                          "#dtype=uint16&length=1025");
    size_t width = emlio_dtype_width((emlio_dtype)dtype);
    if (size % width != 0)
        return emlio_fail(err, EMLIO_EDATA,
                          "%" PRIu64 " bytes are no whole number of %s tokens: the dtype is wrong, "
                          "or the file is cut short",
                          size, emlio_dtype_names[dtype]);
    index->tokens = (emlio_tokens){size / width, .dtype = (emlio_dtype)dtype};
    return EMLIO_OK;
}

/* The hints need no dtype if there is a header, and otherwise have to agree with that. */
static emlio_status index_tokens(emlio_reader *reader, const emlio_hints *hints, emlio_index *index,
                                 emlio_error *err)
{
    int dtype = hints->dtype;
    uint64_t size = reader->file_size;
    emlio_span head, tail;
    emlio_status rc = emlio_reader_view(reader, 0, DIGEST_BYTES, &head, err);
    if (rc != EMLIO_OK)
        return rc;
    if (has_llmc_header(head))
        rc = read_llmc(head, size, index, err);
    else if (emlio_npy_recognise(head))
        rc = read_npy(head, size, index, err);
    else
        rc = read_bare(dtype, size, index, err);
    if (rc != EMLIO_OK)
        return rc;
    if (dtype != EMLIO_NO_DTYPE && dtype != (int)index->tokens.dtype)
        return emlio_fail(err, EMLIO_EINVAL, "its header says that the tokens are %s, not %s",
                          emlio_dtype_names[index->tokens.dtype], emlio_dtype_names[dtype]);
    index->data_size = index->tokens.count * emlio_dtype_width(index->tokens.dtype);
    index->tokens.windows = emlio_windows_choose((emlio_windows){0}, hints->windows);
    index->fingerprint = emlio_hash_number(index->tokens.count, index->tokens.dtype);
    index->fingerprint =
        emlio_hash_bytes(index->fingerprint, head.data, EMLIO_MIN(head.size, DIGEST_BYTES));
    rc = emlio_reader_view(reader, size - EMLIO_MIN(size, DIGEST_BYTES), DIGEST_BYTES, &tail, err);
    if (rc != EMLIO_OK)
        return rc;
    index->fingerprint = emlio_hash_bytes(index->fingerprint, tail.data, tail.size);
    return emlio_index_add_field(index, emlio_span_of(EMLIO_TOKENS_FIELD), 0, err);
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

/* NULL if it may be tokens. */
static const char *describe_other(emlio_file_view *file, int dtype)
{
    const char *name = file->name, *confirmed = emlio_content_confirm(file);
    if (confirmed)
        return confirmed;
    if (emlio_filename_medium(name) > EMLIO_MEDIUM_ARRAY)
        return "named as an image, a recording or a video";
    /* Text is tokens of one byte to a model of characters. */
    bool bytes = dtype != EMLIO_NO_DTYPE && emlio_dtype_width((emlio_dtype)dtype) == 1;
    bool lines =
        !emlio_content_by_signature(file->head, name).text && emlio_container_jsonl.recognise(file);
    if (lines && emlio_filename_is_jsonl(name))
        return "JSON Lines: leave out #dtype and #length, and read its lists with Array(name)";
    if (!is_text(file->head, file->size) || (bytes && (!lines || emlio_filename_is_tokens(name))))
        return NULL;
    return lines ? "JSON: leave out #dtype and #length, and read its lists with Array(name)"
                 : "text";
}

emlio_status emlio_tokens_check_bare(emlio_reader *reader, const char *name, int dtype,
                                     emlio_error *err)
{
    uint8_t head[EMLIO_HEAD_BYTES];
    emlio_file_view file = {name,
                            reader->file_size,
                            {head, EMLIO_MIN(reader->file_size, sizeof head)},
                            reader,
                            .err = err};
    emlio_file_view_read(&file, 0, sizeof head, head);
    bool bare = file.size > 0 && !has_llmc_header(file.head) && !emlio_npy_recognise(file.head);
    const char *what = bare ? describe_other(&file, dtype) : NULL;
    if (file.status != EMLIO_OK || !what)
        return file.status;
    return emlio_fail(err, EMLIO_EDATA, "it holds no bare tokens, but is %s", what);
}

static bool recognise(emlio_file_view *file)
{
    return has_llmc_header(file->head);
}

static void plan_window(const emlio_index *index, uint32_t number, const emlio_selection *selection,
                        emlio_read_plan *plan)
{
    emlio_windows windows = emlio_windows_choose(index->tokens.windows, selection->windows);
    uint64_t width = emlio_dtype_width(index->tokens.dtype);
    plan->position = index->data_offset + width * windows.stride * number;
    emlio_read_plan_run(plan, selection, plan->position, width * windows.length, 0);
}

const emlio_container emlio_container_tokens = {
    .name = "tokens",
    .format = &emlio_format_tokens,
    .page_checksums = true,
    .identity_samples = 4,
    .as_metadata = "a token file, among shards of another kind",
    .is_bare = true,
    .recognise = recognise,
    .index = index_tokens,
    .plan = plan_window,
};

/* The sizes of fairseq's headers. Megatron's have eight more bytes, which count its documents, and
 * its files end in a table of those. */
enum {
    MMAP_HEADER = 26,
    TORCHNET_HEADER = 48,
    DOCUMENT_COUNT = 8,
    MAX_METADATA = 4096
};

/* A file that describes the token file beside it. */
typedef struct token_sidecar {
    const char *suffix;
    emlio_reader *reader;
    uint64_t data_size; /* of the token file */
    emlio_token_type *type;
    emlio_error *err;
} token_sidecar;

static emlio_status refuse_index(const token_sidecar *s)
{
    return emlio_fail(s->err, EMLIO_EDATA, "its .idx file is cut short, or not of version 1");
}

static emlio_status check_size(const token_sidecar *s, uint64_t described)
{
    if (described == s->data_size)
        return EMLIO_OK;
    return emlio_fail(s->err, EMLIO_EDATA,
                      "it has %" PRIu64 " bytes, but its %s file describes %" PRIu64
                      ": it is cut short, or they do not belong together",
                      s->data_size, s->suffix, described);
}

static emlio_status state_type(const token_sidecar *s, emlio_dtype dtype)
{
    if (s->type->dtype != EMLIO_NO_DTYPE && s->type->dtype != (int)dtype)
        return emlio_fail(s->err, EMLIO_EINVAL, "its %s file says that the tokens are %s, not %s",
                          s->suffix, emlio_dtype_names[dtype], emlio_dtype_names[s->type->dtype]);
    s->type->dtype = (int)dtype;
    s->type->stated = true;
    return EMLIO_OK;
}

/* Early versions of datatrove had only tokens of two bytes. */
static uint64_t token_width(const token_sidecar *s)
{
    return s->type->dtype == EMLIO_NO_DTYPE ? 2 : emlio_dtype_width((emlio_dtype)s->type->dtype);
}

static emlio_status read_code(const token_sidecar *s, uint64_t code)
{
    static const int types[] = {EMLIO_NO_DTYPE, EMLIO_UINT8,  EMLIO_INT8,     EMLIO_INT16,
                                EMLIO_INT32,    EMLIO_INT64,  EMLIO_NO_DTYPE, EMLIO_NO_DTYPE,
                                EMLIO_UINT16,   EMLIO_UINT32, EMLIO_UINT64};
    if (code >= EMLIO_COUNT(types) || types[code] == EMLIO_NO_DTYPE)
        return emlio_fail(s->err, EMLIO_EDATA, "its .idx file says that it holds no integers");
    return state_type(s, (emlio_dtype)types[code]);
}

static emlio_status read_number(const token_sidecar *s, uint64_t offset, size_t size,
                                uint64_t *number)
{
    const uint8_t *bytes;
    emlio_status rc = emlio_reader_peek(s->reader, offset, size, &bytes, s->err);
    if (rc == EMLIO_OK)
        *number = size == sizeof *number ? emlio_load64(bytes) : emlio_load32(bytes);
    return rc;
}

/* The header is followed by each sequence's length in tokens, then by each one's offset. */
static emlio_status read_mmap(const token_sidecar *s, emlio_span head)
{
    if (head.size < MMAP_HEADER || emlio_load64(head.data + 9) != 1)
        return refuse_index(s);
    uint64_t count = emlio_load64(head.data + 18), rest = s->reader->file_size - MMAP_HEADER;
    if (count > rest / 12 || (rest > 12 * count && rest < 12 * count + DOCUMENT_COUNT))
        return refuse_index(s);
    uint64_t start = MMAP_HEADER + (rest == 12 * count ? 0 : DOCUMENT_COUNT), length = 0,
             offset = 0;
    emlio_status rc = read_code(s, head.data[17]);
    if (rc == EMLIO_OK && count > 0)
        rc = read_number(s, start + 4 * (count - 1), 4, &length);
    if (rc == EMLIO_OK && count > 0)
        rc = read_number(s, start + 12 * count - 8, 8, &offset);
    return rc == EMLIO_OK ? check_size(s, offset + length * token_width(s)) : rc;
}

/* The header is followed by two tables with an entry for each sequence and one for the end. The
 * second has offsets in tokens. Then come the sequences' sides. */
static emlio_status read_torchnet(const token_sidecar *s, emlio_span head)
{
    if (head.size < TORCHNET_HEADER + DOCUMENT_COUNT || emlio_load64(head.data + 8) != 1)
        return refuse_index(s);
    uint64_t count = emlio_load64(head.data + 32), sides = emlio_load64(head.data + 40);
    uint64_t size = s->reader->file_size, documents = emlio_load64(head.data + TORCHNET_HEADER);
    if (count > size / 16 || sides > size / 8 || documents > size / 8)
        return refuse_index(s);
    uint64_t tables = 16 * (count + 1), fairseq = TORCHNET_HEADER + tables + 8 * sides, tokens = 0;
    /* Where Megatron counts its documents, fairseq's first table begins with 0. */
    if (size != (documents == 0 ? fairseq : fairseq + DOCUMENT_COUNT + 8 * documents))
        return refuse_index(s);
    s->type->from_one = documents == 0;
    uint64_t start = TORCHNET_HEADER + (s->type->from_one ? 0 : DOCUMENT_COUNT);
    emlio_status rc = read_code(s, emlio_load64(head.data + 16));
    if (rc == EMLIO_OK)
        rc = read_number(s, start + tables - 8, 8, &tokens);
    return rc == EMLIO_OK ? check_size(s, tokens * token_width(s)) : rc;
}

static emlio_status read_idx(const token_sidecar *s)
{
    emlio_span head;
    emlio_status rc =
        emlio_reader_view(s->reader, 0, TORCHNET_HEADER + DOCUMENT_COUNT, &head, s->err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_span start = head;
    if (emlio_span_take_prefix(&start, "MMIDIDX"))
        return read_mmap(s, head);
    if (emlio_span_take_prefix(&start, "TNTIDX"))
        return read_torchnet(s, head);
    if (emlio_span_take_prefix(&start, "HUFFIDX"))
        return emlio_fail(s->err, EMLIO_EDATA,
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
static emlio_status read_datatrove_metadata(const token_sidecar *s)
{
    emlio_span text, name;
    emlio_status rc = emlio_reader_view(s->reader, 0, MAX_METADATA, &text, s->err);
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
        return emlio_fail(s->err, EMLIO_EDATA,
                          "its .metadata file states %" PRIu64 " tokens of %" PRIu64
                          " bytes, which datatrove does not write",
                          count, width);
    rc = state_type(s, datatrove_type(width));
    return rc == EMLIO_OK ? check_size(s, count * width) : rc;
}

/* It lists where each document ends, in tokens. The last need not end with the file. */
static emlio_status read_datatrove_index(const token_sidecar *s)
{
    uint64_t count = 0;
    if (s->reader->file_size == 0 || s->reader->file_size % sizeof count != 0)
        return EMLIO_OK;
    emlio_status rc = read_number(s, s->reader->file_size - sizeof count, sizeof count, &count);
    if (rc != EMLIO_OK || count == 0 || count > UINT64_MAX / 8)
        return rc;
    if (s->data_size == 2 * count || s->data_size == 4 * count)
        return state_type(s, datatrove_type(s->data_size / count));
    return check_size(s, EMLIO_MAX(count * token_width(s), s->data_size));
}

static emlio_status read_sidecar(emlio_file_view *file, size_t cut, const char *suffix,
                                 emlio_status (*parse)(const token_sidecar *s),
                                 emlio_token_type *type)
{
    token_sidecar s = {suffix, NULL, file->size, type, file->err};
    emlio_status rc = file->open_sidecar(file, cut, suffix, &s.reader);
    return rc == EMLIO_OK && s.reader ? parse(&s) : rc;
}

emlio_status emlio_tokens_read_sidecars(emlio_file_view *file, emlio_token_type *type)
{
    size_t extension = strlen(file->name) - emlio_filename_stem(file->name);
    if (!emlio_filename_has_extension(file->name, ".ds"))
        return read_sidecar(file, extension, ".idx", read_idx, type);
    emlio_status rc = read_sidecar(file, 0, ".metadata", read_datatrove_metadata, type);
    if (rc != EMLIO_OK || type->stated)
        return rc;
    return read_sidecar(file, 0, ".index", read_datatrove_index, type);
}
