/* Samples made of named members: those of a tar shard or a folder.
 *
 *   table    sized key, varint count, then for each member: sized name, varint offset, varint size
 *   payload  sized table, a byte for each member (1 if it follows, else 0), then those members
 *   places   for each member: sized path, then a u32 version or, if the path is empty, its bytes
 *
 * "Sized" is a varint length and then the bytes. A payload names every member, so that an error
 * can list them, but carries only those that were asked for. An index holds each sample's sized
 * table. In that of a folder without classes, the places follow it. */
#ifndef EMLIO_FORMAT_MEMBERS_H
#define EMLIO_FORMAT_MEMBERS_H

#include "format/container.h"

#define EMLIO_MAX_MEMBER_TABLE (16 * EMLIO_MIB)

/* The path of an image that the annotations list and the folder lacks. */
#define EMLIO_MISSING_FILE "/"

/* A walk over a sample's members. */
typedef struct emlio_members {
    emlio_span table; /* all of it, with its size before it */
    emlio_span key;
    uint64_t count;
    emlio_span rows, flags, data, places; /* what is still to be walked */
    bool has_places;
    emlio_span path; /* with the version, the file of a class's sample */
    uint32_t version;
} emlio_members;

/* Whether a member of an index has bytes in some file. */
static inline bool emlio_member_is_in_file(const emlio_member *member)
{
    return !member->data && !emlio_span_equal(member->path, emlio_span_of(EMLIO_MISSING_FILE));
}

/* Appends a sized table, with which a payload begins. */
void emlio_members_write_table(emlio_bytes *out, emlio_span key, const emlio_member *members,
                               size_t count);

/* Adds a sample. `version` is that of its file, if the index is a class's. Members that have `data`
 * are copied, and go into the fingerprint. */
emlio_status emlio_members_add(emlio_index *index, emlio_span key, const emlio_member *members,
                               size_t count, uint32_t version, emlio_error *err);

/* These two begin a walk. The second is false if the payload is malformed. */
emlio_members emlio_members_of_record(const emlio_index *index, const emlio_record *record);
bool emlio_members_of_payload(emlio_span payload, emlio_members *walk);

bool emlio_members_next(emlio_members *walk, emlio_member *member);

/* The number of the member that answers `wanted` best, or -1. */
ptrdiff_t emlio_members_find(emlio_members walk, const char *wanted, emlio_member *found);

/* The operations of a container whose index is made by emlio_members_add. */
bool emlio_members_are_valid(const emlio_index *index);
void emlio_members_plan(const emlio_index *index, uint32_t record, const emlio_selection *selection,
                        emlio_read_plan *plan);

#endif
