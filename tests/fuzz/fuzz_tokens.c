/* Token files, their indexes and .npy arrays; and the codings that any shard may come in. */
#include <iconv.h>

#include "base/codec.h"
#include "base/dtype.h"
#include "base/unicode.h"
#include "format/npy.h"
#include "format/recognise.h"
#include "fuzz/fuzz.h"

static bool index_tokens(emlio_span file, int dtype)
{
    emlio_index index;
    bool sound = fuzz_scan(file, &emlio_container_tokens, dtype, &index);
    REQUIRE(!sound ||
            (emlio_dtype_is_integer(index.tokens.dtype) && index.data_offset <= file.size &&
             index.tokens.count <=
                 (file.size - index.data_offset) / emlio_dtype_width(index.tokens.dtype)));
    emlio_index_free(&index);
    return sound;
}

static bool index_file(emlio_span file)
{
    bool described = index_tokens(file, EMLIO_NO_DTYPE);
    return index_tokens(file, EMLIO_UINT16) || described;
}

typedef struct with_sidecar {
    emlio_file_view view;
    const char *suffix;
    emlio_reader sidecar;
} with_sidecar;

static emlio_status open_sidecar(emlio_file_view *view, size_t cut, const char *suffix,
                                 emlio_reader **sidecar)
{
    with_sidecar *file = EMLIO_CONTAINER(view, with_sidecar, view);
    REQUIRE(cut < strlen(view->name));
    *sidecar = strcmp(suffix, file->suffix) == 0 ? &file->sidecar : NULL;
    return EMLIO_OK;
}

/* The size of the data comes first. */
static bool read_index(emlio_span file)
{
    static const char *const names[][2] = {
        {"a.bin", ".idx"}, {"a.ds", ".metadata"}, {"a.ds", ".index"}};
    uint64_t data_size;
    bool stated = false;
    if (!emlio_span_take_varint(&file, &data_size))
        return false;
    for (size_t i = 0; i < EMLIO_COUNT(names); i++) {
        emlio_token_type type = {.dtype = EMLIO_NO_DTYPE};
        emlio_error err = {0};
        with_sidecar data = {{names[i][0], data_size, .open_sidecar = open_sidecar, .err = &err},
                             names[i][1],
                             fuzz_scanner(&file, false)};
        bool sound = fuzz_ok(emlio_tokens_read_sidecars(&data.view, &type), &err) && type.stated;
        REQUIRE(!sound || emlio_dtype_is_integer((emlio_dtype)type.dtype));
        emlio_reader_free(&data.sidecar);
        stated |= sound;
    }
    return stated;
}

/* Whether it is known not to be tokens. */
static bool tell_from_tokens(emlio_span file)
{
    emlio_error err = {0};
    emlio_content what;
    emlio_reader scanner = fuzz_scanner(&file, false);
    bool tokens = fuzz_ok(emlio_tokens_check_bare(&scanner, "a.bin", EMLIO_UINT16, &err), &err);
    emlio_reader_free(&scanner);
    emlio_recognise_content(&(emlio_file_view){.name = "a.jsonl", .size = file.size, .head = file},
                            &what);
    REQUIRE(what.text);
    return !tokens;
}

static bool read_array(emlio_span file)
{
    emlio_npy npy;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_npy_parse(file, file.size, &npy, &err), &err))
        return false;
    uint64_t count = 1;
    for (int axis = 0; axis < npy.ndim; axis++)
        count *= (uint64_t)npy.shape[axis];
    REQUIRE(count == npy.count && count <= file.size &&
            npy.data_offset + count * emlio_dtype_width(npy.dtype) <= file.size);
    /* A table with no key and the one member "npy", and that member's flag. */
    emlio_bytes table = {0}, payload = {0};
    emlio_bytes_add(&table, "\0\1\3npy", 7);
    emlio_bytes_add_varint(&table, file.size);
    emlio_bytes_add_sized(&payload, emlio_bytes_span(&table));
    emlio_bytes_add_varint(&payload, 1);
    emlio_bytes_add(&payload, file.data, file.size);
    bool built = fuzz_fields(&emlio_format_tar, emlio_bytes_span(&payload));
    emlio_bytes_free(&table);
    emlio_bytes_free(&payload);
    return built;
}

static bool inflate(emlio_span input, emlio_bytes *output)
{
    emlio_error err = {0};
    return fuzz_ok(
        emlio_decompress_span(emlio_codec_detect(input), input, UINT64_MAX, output, &err), &err);
}

/* Two copies, end to end, must give the output twice: that tests where each member ends. */
static bool inflate_members(emlio_span input)
{
    emlio_bytes once = {0}, doubled = {0}, twice = {0};
    bool sound = inflate(input, &once);
    REQUIRE(once.size <= emlio_limit(EMLIO_LIMIT_INFLATED));
    if (sound && 2 * once.size <= emlio_limit(EMLIO_LIMIT_INFLATED)) {
        emlio_bytes_add(&doubled, input.data, input.size);
        emlio_bytes_add(&doubled, input.data, input.size);
        REQUIRE(inflate(emlio_bytes_span(&doubled), &twice) && twice.size == 2 * once.size);
        REQUIRE(once.size == 0 || memcmp(twice.data + once.size, once.data, once.size) == 0);
    }
    emlio_bytes_free(&once);
    emlio_bytes_free(&doubled);
    emlio_bytes_free(&twice);
    return sound;
}

static bool convert_utf16(emlio_span input)
{
    if (!emlio_is_utf16(input))
        return false;
    bool big_endian = input.data[0] == 0xfe;
    emlio_span rest = input;
    emlio_bytes text = {0};
    emlio_utf16_convert(&rest, big_endian, &text);
    REQUIRE(rest.size < 4 && emlio_utf8_valid_length(emlio_bytes_span(&text)) == text.size);

    static iconv_t converters[2];
    if (!converters[big_endian])
        converters[big_endian] = iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
    size_t left = input.size, room = 2 * input.size;
    char *in = (char *)input.data, *expected = malloc(room), *out = expected;
    REQUIRE(expected);
    bool sound = iconv(converters[big_endian], &in, &left, &out, &room) == 0;
    REQUIRE(!sound ||
            emlio_span_equal(emlio_bytes_span(&text),
                             (emlio_span){(uint8_t *)expected, (size_t)(out - expected)}));
    free(expected);
    emlio_bytes_free(&text);
    return sound;
}

const fuzz_parser fuzz_tokens[] = {{'t', index_file},
                                   {'m', read_index},
                                   {'n', tell_from_tokens},
                                   {'a', read_array},
                                   {'z', inflate_members},
                                   {'u', convert_utf16},
                                   {0}};
