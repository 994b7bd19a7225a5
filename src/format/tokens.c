#include "format/tokens.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "format/npy.h"

enum {
    LLMC_HEADER = 256 * 4,
    LLMC_GPT2 = 20240520,
    LLMC_LLAMA = 20240801
};

/* So much of each end goes into the fingerprint. */
#define DIGEST_BYTES (4 * EMLIO_KIB)

bool emlio_tokens_recognise(emlio_span head)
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
    index->first_token = LLMC_HEADER;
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
    index->first_token = npy.data_offset;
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

static emlio_status add_digest(emlio_reader *reader, uint64_t offset, emlio_index *index,
                               emlio_error *err)
{
    emlio_span bytes;
    emlio_status rc = emlio_reader_view(reader, offset, DIGEST_BYTES, &bytes, err);
    if (rc == EMLIO_OK)
        index->fingerprint =
            emlio_hash_bytes(index->fingerprint, bytes.data, EMLIO_MIN(bytes.size, DIGEST_BYTES));
    return rc;
}

emlio_status emlio_tokens_scan(emlio_reader *reader, int dtype, emlio_index *index,
                               emlio_error *err)
{
    uint64_t size = reader->file_size;
    emlio_span head;
    emlio_status rc = emlio_reader_view(reader, 0, DIGEST_BYTES, &head, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_tokens_recognise(head) ? read_llmc(head, size, index, err)
         : emlio_npy_recognise(head)  ? read_npy(head, size, index, err)
                                      : read_bare(dtype, size, index, err);
    if (rc != EMLIO_OK)
        return rc;
    if (dtype != EMLIO_NO_DTYPE && dtype != (int)index->tokens.dtype)
        return emlio_fail(err, EMLIO_EINVAL, "its header says that the tokens are %s, not %s",
                          emlio_dtype_names[index->tokens.dtype], emlio_dtype_names[dtype]);
    index->fingerprint = emlio_hash_number(index->tokens.count, index->tokens.dtype);
    rc = add_digest(reader, 0, index, err);
    if (rc == EMLIO_OK)
        rc = add_digest(reader, size - EMLIO_MIN(size, DIGEST_BYTES), index, err);
    return rc == EMLIO_OK ? emlio_index_add_field(index, emlio_span_of(EMLIO_TOKENS_FIELD), err)
                          : rc;
}
