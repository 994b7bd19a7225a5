#include "format/example.h"

enum {
    WIRE_VARINT = 0,
    WIRE_64 = 1,
    WIRE_SIZED = 2,
    WIRE_GROUP = 3,
    WIRE_GROUP_END = 4,
    WIRE_32 = 5
};

/* One field of a protobuf message. */
typedef struct field {
    uint64_t number, varint;
    unsigned type;
    emlio_span bytes;
} field;

static bool take_token(emlio_span *message, field *out)
{
    uint64_t tag;
    if (!emlio_span_take_varint(message, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
        return false;
    *out = (field){.number = tag >> 3, .type = tag & 7};
    switch (out->type) {
    case WIRE_VARINT:
        return emlio_span_take_varint(message, &out->varint);
    case WIRE_64:
        return emlio_span_take(message, 8, &out->bytes);
    case WIRE_SIZED:
        return emlio_span_take_sized(message, &out->bytes);
    case WIRE_32:
        return emlio_span_take(message, 4, &out->bytes);
    default:
        return out->type == WIRE_GROUP || out->type == WIRE_GROUP_END;
    }
}

/* No field of an Example is a group, so a group's content is passed over. */
static bool take_field(emlio_span *message, field *out)
{
    if (!take_token(message, out) || out->type == WIRE_GROUP_END)
        return false;
    for (size_t depth = out->type == WIRE_GROUP; depth > 0;) {
        field inner;
        if (!take_token(message, &inner))
            return false;
        depth += inner.type == WIRE_GROUP;
        depth -= inner.type == WIRE_GROUP_END;
        if (depth == 0 && inner.number != out->number)
            return false;
    }
    return true;
}

/* Skips to the next sized field `number`. False at the end, or with `*malformed` set. */
static bool take_sized(emlio_span *message, uint64_t number, emlio_span *bytes, bool *malformed)
{
    while (message->size > 0 && !*malformed) {
        field next;
        *malformed = !take_field(message, &next);
        if (!*malformed && next.number == number && next.type == WIRE_SIZED) {
            *bytes = next.bytes;
            return true;
        }
    }
    return false;
}

bool emlio_example_next(emlio_example *walk, emlio_feature *feature)
{
    while (!take_sized(&walk->features, 1, &feature->entry, &walk->malformed))
        if (!take_sized(&walk->message, 1, &walk->features, &walk->malformed))
            return false;
    feature->name = emlio_span_of("");
    emlio_span entry = feature->entry;
    while (take_sized(&entry, 1, &feature->name, &walk->malformed))
        continue;
    return !walk->malformed;
}

bool emlio_example_valid(emlio_span payload)
{
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; emlio_example_next(&walk, &feature);)
        continue;
    return !walk.malformed;
}

static bool add_packed(emlio_span packed, emlio_value *value)
{
    if (value->kind == EMLIO_VALUE_FLOATS) {
        value->count += packed.size / 4;
        return packed.size % 4 == 0;
    }
    for (uint64_t number; packed.size > 0; value->count++) {
        if (!emlio_span_take_varint(&packed, &number))
            return false;
        value->number = (int64_t)number;
    }
    return true;
}

static bool add_list(emlio_span list, emlio_value *value)
{
    static const unsigned single[] = {[EMLIO_VALUE_BYTES] = WIRE_SIZED,
                                      [EMLIO_VALUE_FLOATS] = WIRE_32,
                                      [EMLIO_VALUE_INTS] = WIRE_VARINT};
    for (field next; list.size > 0;) {
        if (!take_field(&list, &next))
            return false;
        if (next.number != 1)
            continue;
        if (next.type == single[value->kind]) {
            value->count++;
            value->bytes = next.bytes;
            value->number = (int64_t)next.varint;
        } else if (next.type == WIRE_SIZED && !add_packed(next.bytes, value)) {
            return false;
        }
    }
    return true;
}

bool emlio_feature_value(const emlio_feature *feature, emlio_value *value)
{
    *value = (emlio_value){0};
    bool malformed = false;
    for (emlio_span entry = feature->entry, lists; take_sized(&entry, 2, &lists, &malformed);) {
        for (field list; lists.size > 0;) {
            if (!take_field(&lists, &list))
                return false;
            if (list.type != WIRE_SIZED || list.number > EMLIO_VALUE_INTS)
                continue;
            /* Lists of one kind merge; another kind replaces them. */
            if (list.number != value->kind)
                *value = (emlio_value){.kind = (emlio_value_kind)list.number};
            if (!add_list(list.bytes, value))
                return false;
        }
    }
    return !malformed;
}

void emlio_example_append(emlio_bytes *example, const emlio_feature *feature)
{
    const uint8_t tag = 1 << 3 | WIRE_SIZED;
    size_t size_of_size = 1;
    for (size_t rest = feature->entry.size >> 7; rest > 0; rest >>= 7)
        size_of_size++;
    emlio_bytes_add(example, &tag, 1);
    emlio_bytes_add_varint(example, 1 + size_of_size + feature->entry.size);
    emlio_bytes_add(example, &tag, 1);
    emlio_bytes_add_sized(example, feature->entry);
}
