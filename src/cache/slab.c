#include "cache/slab.h"

#include <errno.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/util.h"

enum {
    FORMAT = 1, /* begins each row's checksum, so that another layout reads as damage */
    CHECKED = EMLIO_SLAB_ROW - 4,
    FIRST_SCAN = 8,
    MAX_SCAN = 512
};
#define SEAL UINT32_MAX /* as an offset */

static uint64_t row_offset(uint64_t slab_size, uint64_t number)
{
    return slab_size - (number + 1) * EMLIO_SLAB_ROW;
}

static bool transfer(int fd, uint8_t *data, size_t size, uint64_t offset, bool writing)
{
    for (size_t done = 0; done < size;) {
        off_t at = (off_t)(offset + done);
        ssize_t step = writing ? pwrite(fd, data + done, size - done, at)
                               : pread(fd, data + done, size - done, at);
        if (step == 0)
            errno = EIO;
        if (step <= 0 && errno != EINTR)
            return false;
        done += (size_t)EMLIO_MAX(step, 0);
    }
    return true;
}

static bool write_row(emlio_slab *slab, int fd, const emlio_slab_row *r)
{
    uint8_t bytes[EMLIO_SLAB_ROW];
    emlio_store64(bytes, r->key.space);
    emlio_store64(bytes + 8, r->key.number);
    emlio_store64(bytes + 16, r->note);
    emlio_store32(bytes + 24, r->offset);
    emlio_store32(bytes + 28, r->size);
    emlio_store32(bytes + 32, r->crc);
    emlio_store32(bytes + CHECKED, emlio_crc32c(FORMAT, bytes, CHECKED));
    return transfer(fd, bytes, sizeof bytes, row_offset(slab->size, slab->rows), true);
}

static bool parse_row(const uint8_t *bytes, uint64_t slab_size, uint32_t number, emlio_slab_row *r)
{
    *r = (emlio_slab_row){.key = {emlio_load64(bytes), emlio_load64(bytes + 8)},
                          .note = emlio_load64(bytes + 16),
                          .offset = emlio_load32(bytes + 24),
                          .size = emlio_load32(bytes + 28),
                          .crc = emlio_load32(bytes + 32),
                          .number = number};
    return emlio_load32(bytes + CHECKED) == emlio_crc32c(FORMAT, bytes, CHECKED) &&
           (r->offset == SEAL || (uint64_t)r->offset + r->size <= slab_size);
}

/* A bad row before a good one is damage, and is skipped. A bad one at the end may still be
 * being written, so the scan stops before it. Returns whether there may be more. */
static bool scan_row(emlio_slab *slab, const uint8_t *bytes, uint32_t number,
                     emlio_slab_visitor *visit, void *context)
{
    static const uint8_t zeros[EMLIO_SLAB_ROW];
    emlio_slab_row r;
    if (!parse_row(bytes, slab->size, number, &r))
        return memcmp(bytes, zeros, sizeof zeros) != 0;
    slab->rows = number + 1;
    slab->sealed = r.offset == SEAL;
    if (!slab->sealed) {
        slab->filled = EMLIO_MAX(slab->filled, (uint64_t)r.offset + r.size);
        visit(context, &r);
    }
    return !slab->sealed;
}

void emlio_slab_scan(emlio_slab *slab, int fd, emlio_slab_visitor *visit, void *context)
{
    uint8_t bytes[MAX_SCAN * EMLIO_SLAB_ROW];
    uint64_t next = slab->rows;
    for (uint64_t count = FIRST_SCAN; !slab->sealed; count = MAX_SCAN) {
        uint64_t most = (slab->size - slab->filled) / EMLIO_SLAB_ROW;
        count = EMLIO_MIN(count, most - EMLIO_MIN(next, most));
        if (count == 0 || !transfer(fd, bytes, count * EMLIO_SLAB_ROW,
                                    row_offset(slab->size, next + count - 1), false))
            return;
        while (count-- > 0)
            if (!scan_row(slab, bytes + count * EMLIO_SLAB_ROW, (uint32_t)next++, visit, context))
                return;
    }
}

bool emlio_slab_fits(const emlio_slab *slab, uint64_t size)
{
    uint64_t taken = slab->filled + (uint64_t)slab->rows * EMLIO_SLAB_ROW + EMLIO_SLAB_OVERHEAD;
    return !slab->sealed && taken + size <= slab->size && slab->filled < SEAL;
}

bool emlio_slab_append(emlio_slab *slab, int fd, emlio_cache_key key,
                       const emlio_cache_entry *entry)
{
    emlio_slab_row r = {key,         entry->note, (uint32_t)slab->filled,
                        entry->size, entry->crc,  slab->rows};
    if (!transfer(fd, entry->data, entry->size, slab->filled, true) || !write_row(slab, fd, &r))
        return false;
    slab->filled += entry->size;
    slab->rows++;
    return true;
}

void emlio_slab_seal(emlio_slab *slab, int fd)
{
    if (slab->filled + ((uint64_t)slab->rows + 1) * EMLIO_SLAB_ROW <= slab->size)
        write_row(slab, fd, &(emlio_slab_row){.offset = SEAL});
    slab->sealed = true;
}

bool emlio_slab_find(int fd, uint64_t slab_size, uint32_t number, emlio_cache_key key,
                     emlio_slab_row *r)
{
    uint8_t bytes[EMLIO_SLAB_ROW];
    return transfer(fd, bytes, sizeof bytes, row_offset(slab_size, number), false) &&
           parse_row(bytes, slab_size, number, r) && r->offset != SEAL &&
           emlio_cache_key_equal(r->key, key);
}

emlio_status emlio_slab_read(int fd, const emlio_slab_row *r, emlio_buffer_pool *pool,
                             emlio_cache_entry *entry)
{
    emlio_buffer *buffer = emlio_buffer_pool_take(pool, r->size);
    if (!buffer)
        return EMLIO_ENOMEM;
    *entry = (emlio_cache_entry){emlio_buffer_data(buffer), r->size, r->crc, r->note, buffer};
    if (emlio_slab_peek(fd, r, 0, r->size, entry->data) &&
        emlio_crc32c(0, entry->data, r->size) == r->crc)
        return EMLIO_OK;
    emlio_buffer_release(buffer);
    return EMLIO_EDATA;
}

bool emlio_slab_peek(int fd, const emlio_slab_row *r, uint32_t offset, uint32_t size, uint8_t *into)
{
    return (uint64_t)offset + size <= r->size &&
           transfer(fd, into, size, (uint64_t)r->offset + offset, false);
}

void emlio_slab_invalidate(int fd, uint64_t slab_size, uint32_t number)
{
    uint8_t ones[EMLIO_SLAB_ROW];
    memset(ones, UINT8_MAX, sizeof ones);
    transfer(fd, ones, sizeof ones, row_offset(slab_size, number), true);
}
