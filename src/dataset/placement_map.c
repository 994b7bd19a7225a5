/* A sample that lies in several extents goes with the one that has its middle. */
#include "dataset/placement_map.h"

#include <stdlib.h>

#include "base/text.h"
#include "format/members.h"
#include "plan/rendezvous_hash.h"

enum {
    SLOT_SIZE = 2
};

typedef struct runs {
    emlio_bytes *out;
    const emlio_file_list *inventory;
    uint64_t length;
    uint16_t slot;
} runs;

static void flush(runs *r)
{
    if (r->length == 0)
        return;
    emlio_bytes_add_varint(r->out, r->length);
    emlio_bytes_add(r->out, (uint8_t[]){(uint8_t)r->slot, (uint8_t)(r->slot >> 8)}, SLOT_SIZE);
    r->length = 0;
}

static void add(runs *r, const char *path, uint64_t offset, uint64_t length)
{
    const char *root = r->inventory->root;
    uint16_t slot = emlio_block_slot(path + (emlio_text_starts(path, root) ? strlen(root) : 0),
                                     offset / EMLIO_BLOCK_SIZE);
    if (slot != r->slot)
        flush(r);
    r->slot = slot;
    r->length += length;
}

static void add_tokens(runs *r, const emlio_shard_file *part)
{
    const emlio_index *index = &part->index;
    uint64_t width = emlio_dtype_width(index->tokens.dtype);
    for (uint64_t token = 0; token < index->tokens.count;) {
        uint64_t offset = index->first_token + token * width;
        uint64_t length = emlio_div_up(EMLIO_BLOCK_SIZE - offset % EMLIO_BLOCK_SIZE, width);
        length = EMLIO_MIN(length, index->tokens.count - token);
        add(r, part->path, offset, length);
        token += length;
    }
}

static void add_members(runs *r, const emlio_shard_file *part, const emlio_record *record)
{
    emlio_members members = emlio_members_of_record(&part->index, record);
    emlio_member largest = {0};
    emlio_span file = {0};
    for (emlio_member member; emlio_members_next(&members, &member);) {
        emlio_place place = emlio_shard_next_place(part, record, &members, &member);
        if (member.size >= largest.size && !place.data) {
            largest = member;
            file = place.path;
        }
    }
    char *name = emlio_span_to_text(file);
    char *path = name ? emlio_text_join_path(part->path, name) : NULL;
    r->out->failed |= !path;
    if (path)
        add(r, path, largest.offset + largest.size / 2, 1);
    free(path);
    free(name);
}

emlio_status emlio_placement_map_build(emlio_catalog *catalog, const emlio_file_list *inventory,
                                       emlio_error *err)
{
    runs r = {&catalog->manifest.placement, .inventory = inventory};
    for (size_t i = 0; i < catalog->files.count; i++) {
        const emlio_shard_file *part = catalog->files.items[i];
        if (emlio_shard_format(part)->encoding->is_window) {
            add_tokens(&r, part);
            continue;
        }
        for (uint64_t number = 0; number < emlio_index_count(&part->index); number++) {
            const emlio_record *record = emlio_index_record(&part->index, number);
            if (emlio_shard_format(part)->encoding->has_members)
                add_members(&r, part, record);
            else
                add(&r, part->path, record->offset + record->size / 2, 1);
        }
    }
    flush(&r);
    return r.out->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

bool emlio_placement_map_read(emlio_placement_map *extents, const emlio_manifest *manifest)
{
    emlio_span bytes = emlio_bytes_span(&manifest->placement), slot;
    size_t most = bytes.size / (1 + SLOT_SIZE) + 1;
    *extents = (emlio_placement_map){
        calloc(manifest->shard_count + 1, sizeof *extents->shard_starts),
        calloc(most, sizeof *extents->ends), calloc(most, sizeof *extents->slots), 0};
    if (!extents->shard_starts || !extents->ends || !extents->slots)
        return false;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        extents->shard_starts[i + 1] =
            extents->shard_starts[i] +
            (shard->encoding->is_window ? shard->tokens.count : shard->count);
    }
    for (uint64_t end = 0, length;
         emlio_span_take_varint(&bytes, &length) && emlio_span_take(&bytes, SLOT_SIZE, &slot);) {
        extents->ends[extents->count] = end += length;
        extents->slots[extents->count++] = (uint16_t)(slot.data[0] | slot.data[1] << 8);
    }
    return true;
}

void emlio_placement_map_free(emlio_placement_map *extents)
{
    free(extents->shard_starts);
    free(extents->ends);
    free(extents->slots);
}

uint16_t emlio_placement_map_slot(const emlio_placement_map *extents,
                                  const emlio_manifest *manifest, uint32_t number, uint32_t record)
{
    const emlio_shard *shard = &manifest->shards[number];
    emlio_windows windows = shard->tokens.windows;
    uint64_t position =
        extents->shard_starts[number] +
        (shard->encoding->is_window ? (uint64_t)record * windows.stride + windows.length / 2
                                    : record);
    size_t low = 0;
    for (size_t size = extents->count; size > 1; size -= size / 2)
        if (extents->ends[low + size / 2 - 1] <= position)
            low += size / 2;
    return extents->slots[low];
}
