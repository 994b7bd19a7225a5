#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/unicode.h"
#include "format/recognise.h"
#include "fuzz/fuzz.h"

emlio_buffer_pool *fuzz_pool(void)
{
    static emlio_buffer_pool *pool;
    REQUIRE(pool || (pool = emlio_buffer_pool_new(0)));
    return pool;
}

uint8_t *fuzz_copy(emlio_span bytes)
{
    uint8_t *copy = malloc(EMLIO_MAX(bytes.size, 1));
    REQUIRE(copy);
    return bytes.size > 0 ? memcpy(copy, bytes.data, bytes.size) : copy;
}

void fuzz_touch(emlio_span bytes)
{
    uint8_t *volatile copy = fuzz_copy(bytes);
    free(copy);
}

bool fuzz_lies_in(emlio_span part, emlio_span whole)
{
    size_t offset = (uintptr_t)part.data - (uintptr_t)whole.data;
    return part.size == 0 || (offset <= whole.size && part.size <= whole.size - offset);
}

bool fuzz_ok(emlio_status status, const emlio_error *err)
{
    if (status == EMLIO_OK)
        return true;
    emlio_span text = emlio_span_of(err->message);
    REQUIRE(status == err->status && status != EMLIO_ENOMEM && text.size > 0);
    REQUIRE(emlio_utf8_valid_length(text) == text.size && !strpbrk(err->message, "\n\r\x1b"));
    return false;
}

int fuzz_file(emlio_span content, const char **path)
{
    static int fd = -1;
    static char name[32];
    REQUIRE(fd >= 0 || (fd = memfd_create("fuzz", 0)) >= 0);
    REQUIRE(ftruncate(fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0 && emlio_write_all(fd, content));
    if (path) {
        snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
        *path = name;
    }
    return fd;
}

static emlio_status read_span(void *context, uint64_t offset, size_t size, uint8_t *into,
                              emlio_error *err)
{
    (void)err;
    const emlio_span *file = context;
    REQUIRE(offset <= file->size && size <= file->size - offset);
    if (size > 0)
        memcpy(into, file->data + offset, size);
    return EMLIO_OK;
}

emlio_reader fuzz_scanner(const emlio_span *file, bool streaming)
{
    return (emlio_reader){read_span, (void *)file, file->size, .streaming = streaming};
}

static bool scan(emlio_span file, const emlio_container *container, int dtype, bool streaming,
                 emlio_index *index)
{
    emlio_error err = {0};
    emlio_reader scanner = fuzz_scanner(&file, streaming);
    *index = (emlio_index){.container = container};
    bool valid =
        fuzz_ok(container->index(&scanner, &(emlio_hints){.dtype = dtype}, index, &err), &err);
    emlio_reader_free(&scanner);
    return valid;
}

bool fuzz_scan(emlio_span file, const emlio_container *container, int dtype, emlio_index *index)
{
    emlio_content what;
    emlio_recognise_content(&(emlio_file_view){.name = "shard", .size = file.size, .head = file},
                            &what);
    REQUIRE(what.text);
    emlio_index other;
    bool valid = scan(file, container, dtype, false, index);
    REQUIRE(scan(file, container, dtype, true, &other) == valid);
    REQUIRE(
        !valid ||
        (index->fingerprint == other.fingerprint &&
         emlio_span_equal(emlio_bytes_span(&index->records), emlio_bytes_span(&other.records)) &&
         emlio_span_equal(emlio_bytes_span(&index->tables), emlio_bytes_span(&other.tables))));
    emlio_index_free(&other);
    return valid;
}
