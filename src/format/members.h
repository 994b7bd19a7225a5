/* Samples made of named members: those of a tar shard or a folder.
 *
 *   table    sized key, varint count, then for each member: sized name, varint offset, varint size
 *   payload  sized table, a byte for each member (1 if it follows, else 0), then those members
 *   places   for each member: sized path, then a u32 check or, if the path is empty, its bytes
 *
 * "Sized" is a varint length and then the bytes. A payload names every member, so that an error
 * can list them, but carries only those that were asked for. */
#ifndef EMLIO_FORMAT_MEMBERS_H
#define EMLIO_FORMAT_MEMBERS_H

#include "format/container.h"

#define EMLIO_MAX_MEMBER_TABLE (16 * EMLIO_MIB)

typedef struct emlio_member {
    emlio_span name;
    uint64_t offset, size;
    const uint8_t *data; /* within the payload; NULL if it is not there */
} emlio_member;

typedef struct emlio_members {
    emlio_span table; /* all of it, with its size before it */
    emlio_span key;
    uint64_t count;
    emlio_span rows, flags, data, places; /* what is still to be walked */
} emlio_members;

emlio_status emlio_members_add(emlio_index *index, emlio_span key, const emlio_member *members,
                               size_t count, uint32_t check, emlio_error *err);

/* Where a member of a loose sample lies: in the file at `path`, whose version ends in the bits of
 * `check`; or, if the path is empty, in the index itself. */
typedef struct emlio_place {
    emlio_span path;
    uint32_t check;
    const uint8_t *data;
} emlio_place;

/* The path of an image that the annotations list and the folder lacks. */
#define EMLIO_NO_PLACE "/"

/* Whether a member with this place, which is all zeros in a tar, has bytes in some file. */
static inline bool emlio_place_is_stored(emlio_place place)
{
    return !place.data && !emlio_span_equal(place.path, emlio_span_of(EMLIO_NO_PLACE));
}

/* Adds a sample of the formats FILES and COCO. Bytes that lie in the index are copied, and go into
 * the fingerprint. */
emlio_status emlio_members_add_placed(emlio_index *index, emlio_span key,
                                      const emlio_member *members, const emlio_place *places,
                                      size_t count, emlio_error *err);

/* Takes the next member's place from those that follow its table in the index. */
bool emlio_members_next_place(emlio_members *walk, const emlio_member *member, emlio_place *place);

/* Whether a record of an index that was read from a file is as the functions above make them. The
 * users of an index take that for granted. */
bool emlio_members_are_valid(const emlio_index *index, const emlio_record *record);

/* Begins a walk over a record of the index. */
emlio_members emlio_members_of_record(const emlio_index *index, const emlio_record *record);

/* Begins a walk over a payload. False if it is malformed. */
bool emlio_members_of_payload(emlio_span payload, emlio_members *walk);

bool emlio_members_next(emlio_members *walk, emlio_member *member);

/* The number of the member that answers `wanted` best, or -1. */
ptrdiff_t emlio_members_find(emlio_members walk, const char *wanted, emlio_member *found);

/* Sets flags[i], unless `flags` is NULL, to whether member i is selected. Returns the total size
 * of those that are. */
uint64_t emlio_select_members(const emlio_selection *selection, emlio_members members,
                              uint8_t *flags);

#endif
