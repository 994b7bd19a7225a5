#include "format/example.h"

#include "base/dtype.h"
#include "base/util.h"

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

/* No field of an Example is a group, so a group's content is skipped. */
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

static bool take_entry(emlio_span *features, emlio_feature *feature, bool *malformed)
{
    if (!take_sized(features, 1, &feature->entry, malformed))
        return false;
    feature->name = emlio_span_of("");
    for (emlio_span entry = feature->entry; take_sized(&entry, 1, &feature->name, malformed);)
        continue;
    return !*malformed;
}

bool emlio_example_next(emlio_example *walk, emlio_feature *feature)
{
    /* To a plain Example, field 2 is unknown and may hold anything. */
    for (bool foreign = false;; foreign = false) {
        feature->sequence = walk->sequence;
        if (take_entry(&walk->features, feature, walk->sequence ? &foreign : &walk->malformed))
            return true;
        field next = {0};
        while (next.type != WIRE_SIZED || next.number > 2) {
            if (walk->malformed || walk->message.size == 0)
                return false;
            walk->malformed = !take_field(&walk->message, &next);
        }
        walk->features = next.bytes;
        walk->sequence = next.number == 2;
        if (walk->malformed)
            return false;
    }
}

bool emlio_example_valid(emlio_span payload)
{
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; emlio_example_next(&walk, &feature);)
        continue;
    return !walk.malformed;
}

/* `values` is NULL, here and below, if they are only to be counted. */
static void collect(emlio_bytes *values, const void *data, size_t size)
{
    if (values)
        emlio_bytes_add(values, data, size);
}

static bool add_packed(emlio_span packed, emlio_value *value, emlio_bytes *values)
{
    if (value->kind == EMLIO_VALUE_FLOATS) {
        value->count += packed.size / 4;
        collect(values, packed.data, packed.size);
        return packed.size % 4 == 0;
    }
    for (uint64_t number; packed.size > 0; value->count++) {
        if (!emlio_span_take_varint(&packed, &number))
            return false;
        value->number = (int64_t)number;
        collect(values, &number, sizeof number);
    }
    return true;
}

static bool add_list(emlio_span list, emlio_value *value, emlio_bytes *values)
{
    static const unsigned single[] = {[EMLIO_VALUE_BYTES] = WIRE_SIZED,
                                      [EMLIO_VALUE_FLOATS] = WIRE_32,
                                      [EMLIO_VALUE_INTS] = WIRE_VARINT};
    for (field next; list.size > 0;) {
        if (!take_field(&list, &next))
            return false;
        if (next.number != 1)
            continue;
        if (next.type != single[value->kind]) {
            if (next.type == WIRE_SIZED && !add_packed(next.bytes, value, values))
                return false;
            continue;
        }
        value->count++;
        value->bytes = next.bytes;
        value->number = (int64_t)next.varint;
        if (next.type == WIRE_SIZED)
            collect(values, &next.bytes, sizeof next.bytes);
        else if (next.type == WIRE_32)
            collect(values, next.bytes.data, next.bytes.size);
        else
            collect(values, &next.varint, sizeof next.varint);
    }
    return true;
}

/* Merges one Feature message into a value, whose values begin at `start`. */
static bool add_feature(emlio_span lists, emlio_value *value, emlio_bytes *values, size_t start)
{
    for (field list; lists.size > 0;) {
        if (!take_field(&lists, &list))
            return false;
        if (list.type != WIRE_SIZED || list.number > EMLIO_VALUE_INTS)
            continue;
        /* Lists of one kind merge; another kind replaces them. */
        if (list.number != value->kind) {
            *value = (emlio_value){.kind = (emlio_value_kind)list.number};
            if (values)
                values->size = start;
        }
        if (!add_list(list.bytes, value, values))
            return false;
    }
    return true;
}

static bool add_steps(emlio_span list, emlio_value *value, emlio_feature_values *contents)
{
    bool malformed = false;
    emlio_bytes *values = contents ? &contents->values : NULL;
    for (emlio_span feature; take_sized(&list, 1, &feature, &malformed);) {
        emlio_value step = {0};
        if (!add_feature(feature, &step, values, values ? values->size : 0) ||
            (step.count > 0 && value->count > 0 && step.kind != value->kind))
            return false;
        collect(contents ? &contents->steps : NULL, &step.count, sizeof step.count);
        if (step.count > 0 || value->kind == EMLIO_VALUE_NONE) {
            step.count += value->count;
            *value = step;
        }
    }
    return !malformed;
}

static bool read_feature(const emlio_feature *feature, emlio_value *value,
                         emlio_feature_values *contents)
{
    *value = (emlio_value){0};
    bool malformed = false;
    for (emlio_span entry = feature->entry, body; take_sized(&entry, 2, &body, &malformed);)
        malformed =
            !(feature->sequence ? add_steps(body, value, contents)
                                : add_feature(body, value, contents ? &contents->values : NULL, 0));
    value->feature = *feature;
    return !malformed;
}

bool emlio_feature_value(const emlio_feature *feature, emlio_value *value)
{
    return read_feature(feature, value, NULL);
}

bool emlio_feature_read_values(const emlio_feature *feature, emlio_feature_values *contents)
{
    emlio_value value;
    return read_feature(feature, &value, contents) && !contents->values.failed &&
           !contents->steps.failed;
}

void emlio_feature_values_free(emlio_feature_values *contents)
{
    emlio_bytes_free(&contents->values);
    emlio_bytes_free(&contents->steps);
}

static bool take_exactly(emlio_span *message, uint64_t number, unsigned type, field *out)
{
    return take_token(message, out) && out->number == number && out->type == type;
}

bool emlio_tensor_proto_parse(emlio_span bytes, emlio_npy *layout)
{
    /* By TensorFlow's numbers, and one higher than ours, so that 0 is no type. */
    static const uint8_t types[] = {
        [1] = EMLIO_FLOAT32 + 1,  [2] = EMLIO_FLOAT64 + 1, [3] = EMLIO_INT32 + 1,
        [4] = EMLIO_UINT8 + 1,    [5] = EMLIO_INT16 + 1,   [6] = EMLIO_INT8 + 1,
        [9] = EMLIO_INT64 + 1,    [10] = EMLIO_BOOL + 1,   [17] = EMLIO_UINT16 + 1,
        [19] = EMLIO_FLOAT16 + 1, [22] = EMLIO_UINT32 + 1, [23] = EMLIO_UINT64 + 1};
    emlio_span rest = bytes;
    field type, shape, content = {0};
    if (!take_exactly(&rest, 1, WIRE_VARINT, &type) || type.varint >= EMLIO_COUNT(types) ||
        !types[type.varint] || !take_exactly(&rest, 2, WIRE_SIZED, &shape) ||
        (rest.size > 0 && !take_exactly(&rest, 4, WIRE_SIZED, &content)) || rest.size > 0)
        return false;
    *layout = (emlio_npy){(emlio_dtype)(types[type.varint] - 1), .count = 1,
                          .data_offset = bytes.size - content.bytes.size};
    for (field side; shape.bytes.size > 0;) {
        field size = {0};
        if (layout->ndim == EMLIO_MAX_DIMS || !take_exactly(&shape.bytes, 2, WIRE_SIZED, &side) ||
            (side.bytes.size > 0 && !take_exactly(&side.bytes, 1, WIRE_VARINT, &size)) ||
            size.varint > INT32_MAX || (layout->count *= size.varint) > INT32_MAX)
            return false;
        layout->shape[layout->ndim++] = (int64_t)size.varint;
    }
    return layout->count * emlio_dtype_width(layout->dtype) == content.bytes.size;
}

/* The size of a field of `size` bytes, with its tag and length. */
static uint64_t framed(uint64_t size)
{
    uint64_t total = size + 2;
    for (; size > 0x7f; size >>= 7)
        total++;
    return total;
}

static void begin_field(emlio_bytes *out, unsigned number, uint64_t size)
{
    emlio_bytes_add_varint(out, number << 3 | WIRE_SIZED);
    emlio_bytes_add_varint(out, size);
}

void emlio_features_add(emlio_bytes *out, emlio_span name, emlio_value_kind kind, emlio_span values)
{
    uint64_t list = kind != EMLIO_VALUE_BYTES && values.size == 0 ? 0 : framed(values.size);
    begin_field(out, 1, framed(name.size) + framed(framed(list)));
    begin_field(out, 1, name.size);
    emlio_bytes_add(out, name.data, name.size);
    begin_field(out, 2, framed(list));
    begin_field(out, kind, list);
    if (list > 0)
        begin_field(out, 1, values.size);
    emlio_bytes_add(out, values.data, values.size);
}

void emlio_example_append(emlio_bytes *example, const emlio_feature *feature)
{
    begin_field(example, feature->sequence ? 2 : 1, framed(feature->entry.size));
    begin_field(example, 1, feature->entry.size);
    emlio_bytes_add(example, feature->entry.data, feature->entry.size);
}
