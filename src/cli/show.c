/* `emlio show`: a contact sheet of some samples, with whatever labels, boxes and masks they have.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "cli/client.h"
#include "cli/console.h"
#include "plan/plan.h"
#include "show/sheet.h"
#include "show/sheet_file.h"

enum {
    MAX_COUNT = 10000,
    MASK_FILL = 255, /* the mask field's default, and what most datasets leave unlabelled */
    MAX_TEXT = 300   /* bytes of a sample's text */
};

typedef struct show_request {
    const char *out, *field, *text;
    uint32_t count, columns;
    int32_t size;
    bool boxes, masks, exif;
} show_request;

#define AT(member) EMLIO_OPTION_AT(show_request, member)
static const emlio_option options[] = {
    {"out", EMLIO_OPTION_PATH, AT(out), .value = "FILE", .help = "the PNG file to write"},
    {"count", EMLIO_OPTION_INT, AT(count), .min = 1, .max = MAX_COUNT, .initial = "32",
     .help = "how many samples to show"},
    {"size", EMLIO_OPTION_INT, AT(size), .min = 1, .max = EMLIO_SHEET_MAX_SIDE, .initial = "224",
     .help = "the long side of each image, in pixels"},
    {"columns", EMLIO_OPTION_INT, AT(columns), .min = 1, .max = MAX_COUNT, .unset = "automatic",
     .help = "samples in a row"},
    {"field", EMLIO_OPTION_TEXT, AT(field), .value = "NAME", .initial = "image",
     .help = "the feature or extension that holds the image"},
    {"text", EMLIO_OPTION_TEXT, AT(text), .value = "NAME", .unset = "txt, if there is one",
     .help = "the feature or extension that holds a caption"},
    {"boxes", EMLIO_OPTION_BOOL, AT(boxes), .initial = "true", .help = "draw the boxes"},
    {"masks", EMLIO_OPTION_BOOL, AT(masks), .initial = "true", .help = "draw the masks"},
    {"exif", EMLIO_OPTION_BOOL, AT(exif), .help = "turn images upright by their EXIF orientation"},
    {0}};

/* What is read of a sample. A set of them is an unsigned with a bit for each. */
typedef enum sample_part {
    IMAGE, /* first, since the next three follow field 0 */
    SIZE,
    OBJECTS,
    MASK,
    MASK_PICTURE, /* a mask that gives no classes, such as one in colours, is shown as it is */
    LABEL,
    TEXT,
    KEY,
    PARTS
} sample_part;

#define ONLY(part) (1u << (part))
#define FOLLOWERS (ONLY(SIZE) | ONLY(OBJECTS) | ONLY(MASK) | ONLY(MASK_PICTURE))

typedef struct sheet_maker {
    const show_request *asked;
    emlio_dataset *dataset;
    emlio_field fields[PARTS];
    unsigned parts; /* that the dataset has */
    emlio_sheet *sheet;
    uint32_t with_image, with_problems; /* samples */
} sheet_maker;

typedef struct shown_sample {
    uint64_t number;
    emlio_batch *batch;
    const emlio_column *columns[PARTS]; /* NULL for those that it lacks */
    emlio_strvec problems;
} shown_sample;

/* ---- Reading ---- */

static size_t list_fields(const sheet_maker *maker, unsigned parts, emlio_field fields[PARTS])
{
    size_t count = 0;
    for (int part = 0; part < PARTS; part++)
        if (parts & ONLY(part))
            fields[count++] = maker->fields[part];
    return count;
}

/* Opening a loader checks its fields against the dataset, and reads nothing. */
static emlio_status check_parts(const sheet_maker *maker, unsigned parts, emlio_error *err)
{
    emlio_field fields[PARTS];
    emlio_loader *loader = NULL;
    emlio_status rc =
        emlio_loader_open(maker->dataset, 1, fields, list_fields(maker, parts, fields),
                          (const char *[]){"rank=0", "world_size=1", NULL}, &loader, err);
    emlio_loader_close(loader);
    return rc;
}

static emlio_status find_parts(sheet_maker *maker, emlio_error *err)
{
    const show_request *asked = maker->asked;
    maker->parts = ONLY(IMAGE) | ONLY(SIZE) | ONLY(KEY) | (asked->text ? ONLY(TEXT) : 0);
    unsigned optional = ONLY(LABEL) | ONLY(TEXT) | (asked->boxes ? ONLY(OBJECTS) : 0) |
                        (asked->masks ? ONLY(MASK) : 0);
    emlio_status rc = check_parts(maker, maker->parts, err);
    for (int part = 0; part < PARTS && rc == EMLIO_OK; part++) {
        if (!(optional & ONLY(part)))
            continue;
        rc = check_parts(maker, maker->parts | ONLY(part), err);
        if (rc == EMLIO_OK)
            maker->parts |= ONLY(part);
        else if (rc == EMLIO_EINVAL)
            rc = EMLIO_OK;
    }
    const char *refusal = emlio_dataset_describe(maker->dataset)->label_refusal;
    if (rc == EMLIO_OK && refusal)
        emlio_watch_log(&cli_console, EMLIO_EVENT_INFO, "no labels are shown: %s", refusal);
    return rc;
}

/* Leaves the sample as it was if it fails. */
static emlio_status read_parts(const sheet_maker *maker, unsigned parts, shown_sample *sample,
                               emlio_error *err)
{
    emlio_field fields[PARTS];
    emlio_batch *batch;
    emlio_status rc =
        emlio_dataset_read(maker->dataset, sample->number, fields,
                           list_fields(maker, parts, fields), &cli_console, &batch, err);
    if (rc != EMLIO_OK)
        return rc;
    if (sample->batch)
        emlio_batch_free(sample->batch);
    sample->batch = batch;
    for (size_t part = 0, column = 0; part < PARTS; part++)
        sample->columns[part] = parts & ONLY(part) ? emlio_batch_column(batch, column++) : NULL;
    return EMLIO_OK;
}

static emlio_status note_problem(shown_sample *sample, emlio_error *err)
{
    if (emlio_names_find(emlio_strvec_view(&sample->problems), err->message) >= 0)
        return EMLIO_OK;
    emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING, "%s", err->message);
    return emlio_strvec_add(&sample->problems, err->message) ? EMLIO_OK : emlio_fail_memory(err);
}

/* Damage is what people look for, so it costs a sample only the parts that have it. */
static emlio_status read_sample(const sheet_maker *maker, shown_sample *sample, emlio_error *err)
{
    emlio_status rc = read_parts(maker, maker->parts, sample, err);
    if (rc != EMLIO_EDATA)
        return rc;
    unsigned wanted = maker->parts, readable = 0;
    for (int part = 0; part < PARTS; part++) {
        if (!(wanted & ONLY(part)))
            continue;
        rc = read_parts(maker, readable | ONLY(part), sample, err);
        if (rc == EMLIO_OK) {
            readable |= ONLY(part);
            continue;
        }
        if (rc != EMLIO_EDATA)
            return rc;
        if (part != MASK_PICTURE && note_problem(sample, err) != EMLIO_OK)
            return EMLIO_ENOMEM;
        if (part == IMAGE)
            wanted &= ~FOLLOWERS;
        if (part == MASK)
            wanted |= ONLY(MASK_PICTURE);
    }
    return EMLIO_OK;
}

/* ---- Drawing ---- */

static const void *data_of(const shown_sample *sample, sample_part part)
{
    const emlio_column *column = sample->columns[part];
    return column && emlio_column_has(column, 0) ? emlio_column_array(column, 0)->data : NULL;
}

static emlio_status add_images(sheet_maker *maker, const shown_sample *sample, emlio_error *err)
{
    const int64_t *sides = data_of(sample, SIZE);
    if (!sides)
        return EMLIO_OK;
    maker->with_image++;
    int32_t side = maker->asked->size;
    emlio_annotated_image plain = {.pixels = data_of(sample, IMAGE),
                                   .height = side,
                                   .width = side,
                                   .true_height = sides[0],
                                   .true_width = sides[1]};
    emlio_annotated_image image = plain;
    image.mask = data_of(sample, MASK);
    image.mask_fill = MASK_FILL;
    const emlio_column *objects = sample->columns[OBJECTS];
    if (objects) {
        image.box_count = (size_t)emlio_column_part(objects, 0, 0)->shape[0];
        image.boxes = emlio_column_part(objects, 0, 0)->data;
        image.box_labels = emlio_column_part(objects, 0, 1)->data;
        image.box_crowds = emlio_column_part(objects, 0, 2)->data;
    }
    emlio_status rc = emlio_sheet_add_image(maker->sheet, &image, side, err);
    plain.pixels = data_of(sample, MASK_PICTURE);
    return rc == EMLIO_OK && plain.pixels ? emlio_sheet_add_image(maker->sheet, &plain, side, err)
                                          : rc;
}

/* Adds a part that is text, if the sample has it. */
static bool add_text(emlio_strvec *lines, const shown_sample *sample, sample_part part)
{
    const char *text = data_of(sample, part);
    int64_t size = text ? emlio_column_array(sample->columns[part], 0)->shape[0] : 0;
    while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == '\r'))
        size--;
    if (size == 0)
        return true;
    return emlio_strvec_take(lines,
                             emlio_text_format("%.*s", (int)EMLIO_MIN(size, MAX_TEXT), text));
}

static bool add_label(emlio_strvec *lines, const shown_sample *sample, emlio_names classes)
{
    const int64_t *label = data_of(sample, LABEL);
    if (!label)
        return true;
    return emlio_strvec_take(
        lines, (uint64_t)*label < classes.count
                   ? emlio_text_format("%s (%" PRId64 ")", classes.items[*label], *label)
                   : emlio_text_format("label %" PRId64, *label));
}

static bool add_number(emlio_strvec *lines, const shown_sample *sample)
{
    const int64_t *sides = data_of(sample, SIZE);
    return emlio_strvec_take(lines, sides ? emlio_text_format("#%" PRIu64 " %" PRId64 "x%" PRId64,
                                                              sample->number, sides[1], sides[0])
                                          : emlio_text_format("#%" PRIu64, sample->number));
}

/* An error begins with where the sample is stored, which could fill a caption. */
static const char *cause_in(const char *message)
{
    const char *place = strstr(message, " at offset ");
    const char *end = place ? strstr(place, ": ") : NULL;
    return end ? end + 2 : message;
}

static emlio_status add_caption(sheet_maker *maker, const shown_sample *sample, emlio_error *err)
{
    emlio_strvec lines = {0};
    bool listed = add_label(&lines, sample, emlio_dataset_describe(maker->dataset)->classes) &&
                  add_text(&lines, sample, TEXT) && add_number(&lines, sample) &&
                  add_text(&lines, sample, KEY);
    for (size_t i = 0; i < sample->problems.count && listed; i++)
        listed = emlio_strvec_add(&lines, cause_in(sample->problems.items[i]));
    emlio_status rc = listed ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < lines.count && rc == EMLIO_OK; i++)
        rc = emlio_sheet_add_caption(maker->sheet, lines.items[i], err);
    emlio_strvec_free(&lines);
    return rc;
}

static emlio_status add_sample(sheet_maker *maker, uint64_t number, emlio_error *err)
{
    shown_sample sample = {.number = number};
    emlio_status rc = read_sample(maker, &sample, err);
    if (rc == EMLIO_OK)
        rc = emlio_sheet_add_cell(maker->sheet, err);
    if (rc == EMLIO_OK)
        rc = add_images(maker, &sample, err);
    if (rc == EMLIO_OK)
        rc = add_caption(maker, &sample, err);
    maker->with_problems += sample.problems.count > 0;
    if (sample.batch)
        emlio_batch_free(sample.batch);
    emlio_strvec_free(&sample.problems);
    return rc;
}

/* The samples are those of the plan's first batch. */
static emlio_status add_samples(sheet_maker *maker, const emlio_plan *plan, emlio_error *err)
{
    emlio_pick *picks = calloc(plan->batch_size, sizeof *picks);
    bool picked = picks && emlio_plan_batch(plan, (emlio_cursor){0}, picks);
    emlio_status rc = picked ? EMLIO_OK : emlio_fail_memory(err);
    for (uint32_t i = 0; i < plan->batch_size && rc == EMLIO_OK; i++) {
        cli_progress("drawing", i, plan->batch_size, "samples");
        rc = add_sample(maker, picks[i].sample, err);
    }
    cli_progress_end();
    free(picks);
    if (rc == EMLIO_OK && maker->with_image == 0)
        return emlio_fail(err, EMLIO_EDATA, "no image could be read from the field '%s'",
                          maker->asked->field);
    return rc;
}

/* ---- The command ---- */

static emlio_status write_sheet(const sheet_maker *maker, emlio_error *err)
{
    emlio_bytes png = {0};
    emlio_status rc = emlio_sheet_encode(maker->sheet, maker->asked->columns, &png, err);
    if (rc == EMLIO_OK)
        rc = emlio_sheet_file_write(maker->asked->out, emlio_bytes_span(&png), err);
    emlio_bytes_free(&png);
    return rc;
}

static emlio_status show(const show_request *asked, emlio_dataset *dataset, emlio_plan plan,
                         emlio_error *err)
{
    plan.samples = emlio_dataset_describe(dataset)->samples;
    plan.batch_size = (uint32_t)EMLIO_MIN(asked->count, plan.samples);
    plan.world_size = 1;
    uint64_t side = (uint64_t)asked->size;
    if (emlio_plan_check(&plan, err) != EMLIO_OK ||
        emlio_sheet_check_size(plan.batch_size * side * side, err) != EMLIO_OK)
        return EMLIO_EINVAL;

    /* Every image is stretched to a square, which even the thinnest can be, and the sheet gives it
     * back its proportions. */
    char size[32];
    snprintf(size, sizeof size, "size=%" PRId32, asked->size);
    const char *exif = asked->exif ? "exif=true" : "exif=false";
    const char *const square[] = {size, "crop=none", "layout=HWC", exif, NULL};
    const char *const follows[] = {"of=0", NULL};
    sheet_maker maker = {
        .asked = asked,
        .dataset = dataset,
        .fields = {[IMAGE] = {"image", asked->field, square},
                   [SIZE] = {"size", asked->field, (const char *[]){exif, NULL}},
                   [OBJECTS] = {"objects", NULL, follows},
                   [MASK] = {"mask", NULL, follows},
                   [MASK_PICTURE] = {"image", "mask", square},
                   [LABEL] = {"label", NULL, NULL},
                   [TEXT] = {"text", asked->text ? asked->text : "txt", NULL},
                   [KEY] = {"key", NULL, NULL}},
        .sheet = emlio_sheet_new(),
    };
    emlio_status rc = maker.sheet ? find_parts(&maker, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = add_samples(&maker, &plan, err);
    if (rc == EMLIO_OK)
        rc = write_sheet(&maker, err);
    emlio_sheet_free(maker.sheet);
    if (rc == EMLIO_OK && maker.with_problems > 0)
        emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING,
                        "%" PRIu32 " of %" PRIu32 " samples are not shown in full",
                        maker.with_problems, plan.batch_size);
    return rc;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    show_request asked = {0};
    emlio_loader_options loader = {0};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK)
        rc = cli_read_options(call, emlio_loader_option_table, &loader, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!asked.out || !*asked.out)
        return emlio_fail(err, EMLIO_EINVAL, "give the PNG file to write, with --out");
    emlio_dataset *dataset;
    rc = emlio_sheet_file_check(asked.out, err);
    if (rc == EMLIO_OK)
        rc = cli_client_check_out(call, asked.out, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = show(&asked, dataset, loader.setup.plan, err);
    emlio_dataset_close(dataset);
    return rc;
}

static const cli_flag flags[] = {{.table = options},
                                 CLI_LOADER_FLAG("shuffle"),
                                 CLI_LOADER_FLAG("seed", .help = "the seed of the shuffle"),
                                 CLI_CLIENT_FLAGS(CLI_QUERY_TIMEOUT),
                                 CLI_COMMON_FLAG("json", .hidden = true),
                                 {0}};

const cli_command cli_show = {
    .name = "show",
    .summary = "draw samples with their labels, boxes and masks on a contact sheet",
    .usage = "SOURCE... --out FILE",
    .about = "Draws the samples that a loader with the same seed would deliver first, whole and\n"
             "without augmentation. The caption of a damaged sample says what is wrong with it.\n"
             "FILE is replaced only if it is an earlier sheet.",
    .example = "emlio show /data/train --out sheet.png --count 64 --seed 1",
    .flags = flags,
    .run = run,
};
