/* COCO's annotation files. One is read once, holding little more than the boxes. Its index gets a
 * record for each image, by rising id, whose key is the file name and whose one member
 * (format/boxes.h) lies in the index. dataset/file_samples.h joins that with the images' folder. */
#include <inttypes.h>

#include "base/unicode.h"
#include "format/boxes.h"
#include "format/json.h"
#include "format/members.h"

#define MIN_READ (4 * EMLIO_KIB)
#define MAX_VALUE (256 * EMLIO_MIB)

/* Both begin with what they are sorted by. */
typedef struct rank {
    int64_t image_id;
    uint64_t place;
} rank;

typedef struct coco_image {
    rank rank;
    emlio_boxes_header header;
    size_t name, name_size; /* within `names` */
} coco_image;

typedef struct coco_annotation {
    rank rank;
    emlio_boxes_row row;
    emlio_boxes_fault fault; /* of kind 0 if the row is valid */
} coco_annotation;

typedef struct coco_parser {
    emlio_reader *reader;
    uint64_t offset;
    emlio_status status; /* after a failure, nothing more is taken */
    emlio_error *err;
    EMLIO_VEC(coco_image) images;
    EMLIO_VEC(coco_annotation) annotations;
    emlio_bytes names, scratch;
    uint64_t boxless;
} coco_parser;

static void refuse_syntax(coco_parser *p, uint64_t offset)
{
    if (p->status == EMLIO_OK)
        p->status = emlio_fail(p->err, EMLIO_EDATA,
                               "the JSON is malformed or cut short at offset %" PRIu64, offset);
}

static bool view(coco_parser *p, uint64_t size, emlio_span *text)
{
    if (p->status == EMLIO_OK)
        p->status = emlio_reader_view(p->reader, p->offset, size, text, p->err);
    return p->status == EMLIO_OK;
}

/* Takes blanks, then `mark` if it follows. */
static bool take_mark(coco_parser *p, char mark)
{
    for (emlio_span text; view(p, 1, &text) && text.size > 0;) {
        emlio_span rest = text;
        bool found = emlio_json_take_mark(&rest, mark);
        p->offset += text.size - rest.size;
        if (found || rest.size > 0)
            return found;
    }
    return false;
}

static void expect_mark(coco_parser *p, char mark)
{
    if (!take_mark(p, mark))
        refuse_syntax(p, p->offset);
}

/* The value is valid until the next call. */
static bool take_value(coco_parser *p, emlio_span *value)
{
    emlio_span text;
    for (uint64_t wanted = MIN_READ; wanted <= MAX_VALUE; wanted = 2 * text.size) {
        if (!view(p, wanted, &text))
            return false;
        emlio_span rest = text;
        bool valid = emlio_json_take(&rest, value);
        if (!valid && rest.size > 0 && emlio_json_is_too_deep(text, p->err)) {
            emlio_error_prefix(p->err, "offset %" PRIu64, p->offset);
            p->status = EMLIO_EDATA;
            return false;
        }
        if (rest.size > 0 || p->offset + text.size == p->reader->file_size) {
            p->offset += text.size - rest.size;
            if (!valid)
                refuse_syntax(p, p->offset);
            return valid;
        }
    }
    p->status = emlio_fail(p->err, EMLIO_EDATA,
                           "the value at offset %" PRIu64 " is over the 256 MiB limit", p->offset);
    return false;
}

typedef struct wanted_member {
    const char *key;
    emlio_span *value; /* empty if the member is missing or null */
} wanted_member;

static void pick_members(coco_parser *p, emlio_span object, const wanted_member *wanted)
{
    for (const wanted_member *w = wanted; w->key; w++)
        *w->value = (emlio_span){0};
    emlio_span walk, key, value;
    if (!emlio_json_enter(object, '{', &walk))
        return;
    while (emlio_json_next_member(&walk, &key, &value)) {
        key = emlio_json_text(key, &p->scratch);
        for (const wanted_member *w = wanted; w->key; w++)
            if (emlio_span_equal(key, emlio_span_of(w->key)))
                *w->value = value.data[0] == 'n' ? (emlio_span){0} : value;
    }
}

/* Annotation tools write numbers as strings too. */
static emlio_span unquoted(emlio_span value)
{
    return emlio_json_is_string(value) ? (emlio_span){value.data + 1, value.size - 2} : value;
}

static bool read_whole(emlio_span value, int64_t *number)
{
    return emlio_json_whole(unquoted(value), number);
}

static emlio_status add_image(coco_parser *p, emlio_span object, emlio_error *err)
{
    emlio_span id, name, url, width, height;
    const wanted_member wanted[] = {{"id", &id},       {"file_name", &name}, {"coco_url", &url},
                                    {"width", &width}, {"height", &height},  {0}};
    pick_members(p, object, wanted);
    coco_image entry = {.rank.place = p->images.count, .name = p->names.size};
    name = name.size ? name : url; /* LVIS */
    if (!read_whole(id, &entry.header.image_id) || !emlio_json_is_string(name))
        return emlio_fail(err, EMLIO_EDATA, "an image needs a whole number as id, and a file_name");
    if (!read_whole(width, &entry.header.width) || !read_whole(height, &entry.header.height))
        entry.header.width = entry.header.height = 0;
    name = emlio_json_text(name, &p->scratch);
    entry.rank.image_id = entry.header.image_id;
    entry.name_size = name.size;
    emlio_bytes_add(&p->names, name.data, name.size);
    return EMLIO_VEC_PUSH(&p->images, entry) ? EMLIO_OK : emlio_fail_memory(err);
}

static bool read_box(emlio_span list, double box[4])
{
    emlio_span walk, value;
    if (!emlio_json_enter(list, '[', &walk))
        return false;
    for (int i = 0; i < 4; i++)
        if (!emlio_json_next(&walk, &value) || !emlio_json_real(unquoted(value), &box[i]) ||
            !__builtin_isfinite(box[i]))
            return false;
    return !emlio_json_next(&walk, &value);
}

/* Tables export a box that is missing as a list of nulls or NaNs. */
static bool is_no_box(emlio_span box)
{
    emlio_span walk, value;
    if (!emlio_json_enter(box, '[', &walk))
        return box.size == 0;
    while (emlio_json_next(&walk, &value))
        if (value.data[0] != 'n' && value.data[0] != 'N')
            return false;
    return true;
}

static emlio_status add_annotation(coco_parser *p, emlio_span object, emlio_error *err)
{
    emlio_span image, category, box, area, crowd, id;
    const wanted_member wanted[] = {{"image_id", &image},
                                    {"category_id", &category},
                                    {"bbox", &box},
                                    {"area", &area},
                                    {"iscrowd", &crowd},
                                    {"id", &id},
                                    {0}};
    pick_members(p, object, wanted);
    if (is_no_box(box)) {
        p->boxless++;
        return EMLIO_OK;
    }
    coco_annotation entry = {.rank.place = p->annotations.count};
    emlio_boxes_row *row = &entry.row;
    if (!read_whole(image, &entry.rank.image_id))
        return emlio_fail(err, EMLIO_EDATA, "an annotation needs a whole number as image_id");
    if (!read_box(box, row->box))
        entry.fault.kind = EMLIO_BOXES_BAD_BOX;
    else if (!read_whole(category, &row->category))
        entry.fault.kind = EMLIO_BOXES_BAD_CATEGORY;
    else if (crowd.size > 0 && !read_whole(crowd, &row->crowd))
        entry.fault.kind = EMLIO_BOXES_BAD_CROWD;
    if (entry.fault.kind && !read_whole(id, &entry.fault.annotation_id))
        entry.fault.annotation_id = -1;
    if (!emlio_json_real(unquoted(area), &row->area))
        row->area = row->box[2] * row->box[3];
    return EMLIO_VEC_PUSH(&p->annotations, entry) ? EMLIO_OK : emlio_fail_memory(err);
}

typedef emlio_status element_reader(coco_parser *p, emlio_span element, emlio_error *err);

/* Takes a value, an element at a time if it is an array. `add` may be NULL. */
static void take_list(coco_parser *p, element_reader *add)
{
    emlio_span value;
    if (!take_mark(p, '[')) {
        if (!add)
            take_value(p, &value);
        else if (p->status == EMLIO_OK)
            p->status = emlio_fail(p->err, EMLIO_EDATA, "a list should begin at offset %" PRIu64,
                                   p->offset);
        return;
    }
    if (take_mark(p, ']'))
        return;
    do {
        if (take_value(p, &value) && add && (p->status = add(p, value, p->err)) != EMLIO_OK)
            emlio_error_prefix(p->err, "offset %" PRIu64, p->offset - value.size);
    } while (take_mark(p, ','));
    expect_mark(p, ']');
}

static void take_document(coco_parser *p)
{
    emlio_span head, key;
    if (view(p, MIN_READ, &head) && emlio_span_take_prefix(&head, EMLIO_UTF8_BOM))
        p->offset = strlen(EMLIO_UTF8_BOM);
    bool has_images = false;
    for (bool more = take_mark(p, '{'); more && take_value(p, &key); more = take_mark(p, ',')) {
        element_reader *add = NULL;
        if (!emlio_json_is_string(key))
            refuse_syntax(p, p->offset - key.size);
        else if (emlio_span_equal(key, emlio_span_of("\"images\"")))
            add = add_image;
        else if (emlio_span_equal(key, emlio_span_of("\"annotations\"")))
            add = add_annotation;
        has_images |= add == add_image;
        expect_mark(p, ':');
        take_list(p, add);
    }
    if (p->status == EMLIO_OK && !has_images)
        p->status = emlio_fail(
            p->err, EMLIO_EDATA,
            "it is no COCO annotation file: that is a JSON object with a list of images");
    expect_mark(p, '}');
    if (take_mark(p, '}') || p->offset < p->reader->file_size)
        refuse_syntax(p, p->offset);
}

static int by_rank(const void *left, const void *right)
{
    const rank *a = left, *b = right;
    int ids = EMLIO_COMPARE(a->image_id, b->image_id);
    return ids ? ids : EMLIO_COMPARE(a->place, b->place);
}

static emlio_status add_records(coco_parser *p, emlio_index *index, emlio_error *err)
{
    EMLIO_VEC_SORT(&p->images, by_rank);
    EMLIO_VEC_SORT(&p->annotations, by_rank);
    size_t image_count = p->images.count, count = p->annotations.count, next = 0;
    const coco_image *images = p->images.items;
    const coco_annotation *annotations = p->annotations.items;
    emlio_status rc = EMLIO_OK;
    index->ignored = p->boxless;
    index->warnings.malformed = count;
    for (size_t i = 0; i < image_count && rc == EMLIO_OK; i++) {
        int64_t id = images[i].rank.image_id;
        if (i > 0 && images[i - 1].rank.image_id == id)
            return emlio_fail(err, EMLIO_EDATA, "two images have the id %" PRId64, id);
        p->scratch.size = 0;
        emlio_bytes_add(&p->scratch, &images[i].header, sizeof images[i].header);
        const emlio_boxes_fault *fault = NULL;
        for (; next < count && annotations[next].rank.image_id <= id; next++) {
            if (annotations[next].rank.image_id < id)
                continue;
            emlio_bytes_add(&p->scratch, &annotations[next].row, sizeof(emlio_boxes_row));
            index->warnings.malformed--;
            if (!fault && annotations[next].fault.kind)
                fault = &annotations[next].fault;
        }
        if (fault && !p->scratch.failed) {
            p->scratch.size = sizeof images[i].header;
            emlio_bytes_add(&p->scratch, fault, sizeof *fault);
        }
        if (p->scratch.failed)
            return emlio_fail_memory(err);
        emlio_member member = {emlio_span_of(EMLIO_BOXES_MEMBER), .size = p->scratch.size,
                               .data = p->scratch.data};
        emlio_span name = {p->names.data + images[i].name, images[i].name_size};
        /* A file of captions has annotations, but says nothing of objects. */
        rc = emlio_members_add(index, name, &member, count > 0 || p->boxless == 0, 0, err);
    }
    /* Boxes of unlisted images may be left from a larger file, but not all the boxes can be. */
    if (rc == EMLIO_OK && image_count > 0 && count > 0 && index->warnings.malformed == count)
        return emlio_fail(err, EMLIO_EDATA,
                          "none of its %zu boxes has the id of a listed image as its image_id",
                          count);
    return rc;
}

static emlio_status index_annotations(emlio_reader *reader, const emlio_hints *hints,
                                      emlio_index *index, emlio_error *err)
{
    (void)hints;
    coco_parser p = {reader, .err = err};
    emlio_bytes_add_text(&p.names, "");
    take_document(&p);
    emlio_status rc = p.names.failed || p.scratch.failed ? emlio_fail_memory(err) : p.status;
    if (rc == EMLIO_OK)
        rc = add_records(&p, index, err);
    free(p.images.items);
    free(p.annotations.items);
    emlio_bytes_free(&p.names);
    emlio_bytes_free(&p.scratch);
    return rc;
}

const emlio_container emlio_container_coco = {
    .name = "coco",
    .format = &emlio_format_coco,
    .identity_samples = 8,
    .index = index_annotations,
    .is_valid = emlio_members_are_valid,
    .plan = emlio_members_plan,
};
