/* A sample that lies in several blocks goes with the one that has its middle. */
#include "dataset/placement_map.h"

#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "plan/rendezvous_hash.h"

enum {
    SLOT_SIZE = 2
};

typedef struct run_writer {
    emlio_bytes *out;
    const emlio_file_list *listing;
    uint64_t length;
    uint16_t slot;
    emlio_read_plan plan;
} run_writer;

static void flush(run_writer *r)
{
    if (r->length == 0)
        return;
    emlio_bytes_add_varint(r->out, r->length);
    emlio_bytes_add(r->out, (uint8_t[]){(uint8_t)r->slot, (uint8_t)(r->slot >> 8)}, SLOT_SIZE);
    r->length = 0;
}

static void add(run_writer *r, const char *path, uint64_t offset, uint64_t length)
{
    const char *root = r->listing->root;
    uint16_t slot = emlio_block_slot(path + (emlio_text_starts(path, root) ? strlen(root) : 0),
                                     offset / EMLIO_BLOCK_SIZE);
    if (slot != r->slot)
        flush(r);
    r->slot = slot;
    r->length += length;
}

static void add_tokens(run_writer *r, const emlio_shard_file *file)
{
    const emlio_index *index = &file->index;
    uint64_t width = emlio_dtype_width(index->tokens.dtype);
    for (uint64_t token = 0; token < index->tokens.count;) {
        uint64_t offset = index->data_offset + token * width;
        uint64_t length = emlio_div_up(EMLIO_BLOCK_SIZE - offset % EMLIO_BLOCK_SIZE, width);
        length = EMLIO_MIN(length, index->tokens.count - token);
        add(r, file->path, offset, length);
        token += length;
    }
}

/* A sample goes with the largest of its pieces. */
static void add_sample(run_writer *r, const emlio_shard_file *file, uint32_t record)
{
    emlio_selection all = {.names = emlio_strvec_view(&file->index.fields), .whole = true};
    all.names.count = EMLIO_MIN(all.names.count, EMLIO_MAX_FIELDS);
    r->out->failed |= !emlio_read_plan_make(&r->plan, &file->index, record, &all);
    emlio_member largest = {.offset = r->plan.position};
    EMLIO_VEC_EACH (piece, &r->plan.pieces)
        if (piece->stored.size >= largest.size && !piece->stored.data)
            largest = piece->stored;
    char path[PATH_MAX];
    if (largest.path.size > 0)
        snprintf(path, sizeof path, "%.*s/%.*s", (int)emlio_text_path_length(file->path),
                 file->path, EMLIO_SPAN_TEXT(largest.path));
    add(r, largest.path.size > 0 ? path : file->path, largest.offset + largest.size / 2, 1);
}

emlio_status emlio_placement_map_build(emlio_catalog *catalog, const emlio_file_list *listing,
                                       emlio_error *err)
{
    run_writer r = {&catalog->manifest.placement, .listing = listing};
    for (size_t i = 0; i < catalog->files.count; i++) {
        const emlio_shard_file *file = catalog->files.items[i];
        add_tokens(&r, file);
        for (uint32_t record = 0; record < file->index.count; record++)
            add_sample(&r, file, record);
    }
    flush(&r);
    emlio_read_plan_free(&r.plan);
    return r.out->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

bool emlio_placement_map_read(emlio_placement_map *map, const emlio_manifest *manifest)
{
    emlio_span bytes = emlio_bytes_span(&manifest->placement), slot;
    size_t most = bytes.size / (1 + SLOT_SIZE) + 1;
    *map =
        (emlio_placement_map){calloc(manifest->shard_count + 1, sizeof *map->shard_starts),
                              calloc(most, sizeof *map->ends), calloc(most, sizeof *map->slots), 0};
    if (!map->shard_starts || !map->ends || !map->slots)
        return false;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        map->shard_starts[i + 1] =
            map->shard_starts[i] +
            (shard->encoding->is_window ? shard->tokens.count : shard->count);
    }
    for (uint64_t end = 0, length;
         emlio_span_take_varint(&bytes, &length) && emlio_span_take(&bytes, SLOT_SIZE, &slot);) {
        map->ends[map->count] = end += length;
        map->slots[map->count++] = (uint16_t)(slot.data[0] | slot.data[1] << 8);
    }
    return true;
}

void emlio_placement_map_free(emlio_placement_map *map)
{
    free(map->shard_starts);
    free(map->ends);
    free(map->slots);
}

uint16_t emlio_placement_map_slot(const emlio_placement_map *map, const emlio_manifest *manifest,
                                  uint32_t number, uint32_t record)
{
    const emlio_shard *shard = &manifest->shards[number];
    emlio_windows windows = shard->tokens.windows;
    uint64_t position =
        map->shard_starts[number] + (shard->encoding->is_window
                                         ? (uint64_t)record * windows.stride + windows.length / 2
                                         : record);
    size_t low = 0;
    for (size_t size = map->count; size > 1; size -= size / 2)
        if (map->ends[low + size / 2 - 1] <= position)
            low += size / 2;
    return map->slots[low];
}
