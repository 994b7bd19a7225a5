#include "sim/scenario.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/config_file.h"
#include "base/text.h"
#include "base/util.h"
#include "plan/plan.h"

#define MAX_SAMPLES (INT64_C(1) << 40)
enum {
    MAX_RANKS = 1 << 16,
    MAX_EPOCHS = 10000
};

typedef struct scenario_parser {
    emlio_scenario *scenario;
    size_t lines[EMLIO_MAX_OPTIONS]; /* where each key was given, or 0 */
} scenario_parser;

#define OVERRIDE SIZE_MAX /* in the place of a line's number */

/* "8 GiB" becomes "8GiB", while "1 000" stays wrong. */
static void join_units(char *text)
{
    for (; *text; text++) {
        char *next = text + 1 + strspn(text + 1, " \t");
        if (isdigit((unsigned char)*text) && (isalpha((unsigned char)*next) || *next == '%'))
            memmove(text + 1, next, strlen(next) + 1);
    }
}

/* "114.660" bytes is 114,660 in much of the world, and a fraction of a byte is no use. */
static emlio_status check_grouping(const char *name, const char *value, emlio_error *err)
{
    static const char digits[] = "0123456789";
    const char *point = value + strspn(value, digits);
    if (*point != '.' || strspn(point + 1, digits) != 3 || point[4])
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "%s may be thousands of bytes or a fraction: write '%s' without the point, "
                      "or with a unit",
                      name, value);
}

static emlio_status parse_name(const char *key, const char *text, void *name, emlio_error *err)
{
    (void)key;
    (void)err;
    emlio_text_printable(name, EMLIO_SCENARIO_NAME, text);
    return EMLIO_OK;
}

static emlio_status parse_rate(const char *key, const char *text, void *rate, emlio_error *err)
{
    bool per_second = emlio_text_ends_any(text, (const char *const[]){"/s", NULL});
    char *size = strndup(text, strlen(text) - (per_second ? 2 : 0));
    if (!size)
        return emlio_fail_memory(err);
    uint64_t bytes = 0;
    emlio_status rc = check_grouping(key, size, err);
    /* Links are quoted in bits, and the parser of sizes would take "100Gb" for bytes. */
    if (*size && size[strlen(size) - 1] != 'b')
        emlio_parse_size(key, size, &bytes, NULL);
    if (rc == EMLIO_OK && bytes == 0)
        rc = emlio_fail(err, EMLIO_EINVAL,
                        "%s must be bytes a second above zero, such as 200M or 1.5e9, not '%s'",
                        key, size);
    *(double *)rate = (double)bytes;
    free(size);
    return rc;
}

static emlio_status add_point(emlio_rate_curve *curve, char *point, emlio_error *err)
{
    char *count = strsep(&point, ":");
    if (!point || curve->count == EMLIO_CURVE_POINTS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "storage_rate must be one rate, or up to %d pairs of readers and their "
                          "total rate, such as 1:66M, 8:326M",
                          EMLIO_CURVE_POINTS);
    int64_t readers, min = curve->count ? (int64_t)curve->readers[curve->count - 1] + 1 : 1;
    emlio_status rc = emlio_parse_int("the next count of readers in storage_rate",
                                      emlio_text_trim(count), min, INT32_MAX, &readers, err);
    if (rc != EMLIO_OK)
        return rc;
    curve->readers[curve->count] = (double)readers;
    return parse_rate("storage_rate", emlio_text_trim(point), &curve->rates[curve->count++], err);
}

static emlio_status parse_curve(const char *key, const char *text, void *member, emlio_error *err)
{
    emlio_rate_curve *curve = member;
    if (!strchr(text, ':')) {
        *curve = (emlio_rate_curve){.count = 1, .readers = {1}};
        return parse_rate(key, text, curve->rates, err);
    }
    char *points = strdup(text), *rest = points;
    emlio_status rc = points ? EMLIO_OK : emlio_fail_memory(err);
    for (curve->count = 0; rest && rc == EMLIO_OK;)
        rc = add_point(curve, strsep(&rest, ","), err);
    free(points);
    return rc;
}

/* The sign is needed, since 0.5 could be a fraction or a percentage. */
static emlio_status parse_margin(const char *key, const char *text, void *margin, emlio_error *err)
{
    char *rest;
    double percent = strtod(text, &rest);
    if (strcmp(rest, "%") != 0 || !(percent > 0 && percent <= 1000))
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s must be a percentage above zero, such as 5%%, not '%s'", key, text);
    *(double *)margin = percent / 100;
    return EMLIO_OK;
}

static const char required[] = "required";

#define KEY(name, kind) #name, EMLIO_OPTION_##kind, EMLIO_OPTION_AT(emlio_scenario, name)
#define COUNT(name, low, high) KEY(name, INT), .min = (low), .max = (high)
#define RATE(name) KEY(name, CUSTOM), .parse = parse_rate, .value = "RATE"
const emlio_option emlio_scenario_key_table[] = {
    {KEY(name, CUSTOM), .parse = parse_name, .unset = "the file's", .help = "the result's title"},
    {COUNT(samples, 1, MAX_SAMPLES), .unset = required, .help = "samples in the dataset"},
    {KEY(size, SIZE), .unset = required, .help = "a sample's mean size"},
    {KEY(size_sd, SIZE), .initial = "0", .help = "the standard deviation of the sizes"},
    {COUNT(epochs, 1, MAX_EPOCHS), .unset = required, .help = "passes over the data"},
    {COUNT(batch_size, 1, EMLIO_MAX_BATCH), .unset = required, .help = "of one rank"},
    {KEY(seed, SEED), .initial = "0", .help = "the seed of the order and the sizes"},
    {COUNT(ranks, 1, MAX_RANKS), .unset = required, .help = "the number of ranks"},
    {COUNT(ranks_per_node, 1, MAX_RANKS), .initial = "1", .help = "sharing a disk and a link"},
    {KEY(step_time, TIME), .help = "to train on a full batch; this or compute_rate is required"},
    {RATE(compute_rate), .help = "at which a rank trains"},
    {RATE(preprocess_rate), .unset = "unlimited", .help = "at which one thread decodes"},
    {COUNT(threads, 1, 1024), .initial = "1", .help = "a rank's staging threads"},
    {KEY(prefetch_bytes, SIZE), .unset = "as the loader's", .help = "how far a rank fetches ahead"},
    {KEY(storage_rate, CUSTOM), .parse = parse_curve, .value = "RATE", .unset = required,
     .help = "for all readers together; or rates by their number, such as `1:66M, 8:326M`"},
    {COUNT(readers, 0, INT32_MAX), .unset = "counted", .help = "how many share the storage"},
    {RATE(network_rate), .unset = "unlimited", .help = "of a node's link"},
    {"ram", EMLIO_OPTION_SIZE, EMLIO_OPTION_AT(emlio_scenario, capacity.ram), .initial = "0",
     .help = "a rank's cache"},
    {RATE(ram_rate), .unset = "unlimited", .help = "of that cache"},
    {"disk", EMLIO_OPTION_SIZE, EMLIO_OPTION_AT(emlio_scenario, capacity.disk), .initial = "0",
     .help = "a node's cache"},
    {RATE(disk_rate), .unset = "unlimited", .help = "of that cache"},
    {KEY(sweep, CHOICE), .choices = (const char *const[]){"clairvoyant", "locality", "none", NULL},
     .initial = "clairvoyant", .help = "the policy to size the caches for"},
    {KEY(margin, CUSTOM), .parse = parse_margin, .value = "PERCENT", .initial = "5%",
     .help = "how near the lower bound is near enough"},
    {COUNT(simulated_samples, 0, MAX_SAMPLES), .unset = "automatic", .help = "of a scaled job"},
    {COUNT(simulated_epochs, 0, MAX_EPOCHS), .unset = "automatic", .help = "of a scaled job"},
    {0}};

static emlio_status refuse_key(const char *name, emlio_error *err)
{
    const char *keys[EMLIO_COUNT(emlio_scenario_key_table)];
    for (size_t i = 0; i < EMLIO_COUNT(keys); i++)
        keys[i] = emlio_scenario_key_table[i].key;
    char known[1024];
    emlio_names_summary(emlio_names_of(keys), known, sizeof known);
    return emlio_fail(err, EMLIO_EINVAL, "unknown key '%.60s'; the keys are %s", name, known);
}

static emlio_status set_key(scenario_parser *p, const emlio_option *row, char *value, size_t line,
                            emlio_error *err)
{
    emlio_scenario *s = p->scenario;
    size_t *given = &p->lines[row - emlio_scenario_key_table];
    void *member = (char *)s + row->offset;
    bool sets_pace = member == &s->step_time || member == &s->compute_rate;
    if (line != OVERRIDE && *given)
        return emlio_fail(err, EMLIO_EINVAL, "%s was given on line %zu too", row->key, *given);
    if (line != OVERRIDE && sets_pace && (s->step_time || s->compute_rate > 0))
        return emlio_fail(err, EMLIO_EINVAL, "give step_time or compute_rate, not both");
    if (sets_pace) {
        s->step_time = 0;
        s->compute_rate = 0;
    }
    *given = line;
    if (member != s->name)
        join_units(value);
    emlio_status rc =
        row->type == EMLIO_OPTION_SIZE ? check_grouping(row->key, value, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_option_parse(row, row->key, value, member, err);
    if (rc == EMLIO_OK && member == &s->size && s->size == 0)
        return emlio_fail(err, EMLIO_EINVAL, "size must be a byte or more, not '%s'", value);
    return rc;
}

static emlio_status assign(void *context, char *text, size_t line, emlio_error *err)
{
    scenario_parser *p = context;
    char *value, *name = emlio_config_file_split(text, &value);
    if (!value)
        return emlio_fail(err, EMLIO_EINVAL, "expected key = value, not '%.60s'", name);
    for (const emlio_option *row = emlio_scenario_key_table; row->key; row++)
        if (strcasecmp(name, row->key) == 0)
            return set_key(p, row, value, line, err);
    return refuse_key(name, err);
}

static emlio_status read_override(scenario_parser *p, const char *override, emlio_error *err)
{
    char *copy = strdup(override);
    emlio_status rc = copy ? assign(p, copy, OVERRIDE, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "--set");
    free(copy);
    return rc;
}

static emlio_status check_complete(const scenario_parser *p, const char *path, emlio_error *err)
{
    for (const emlio_option *row = emlio_scenario_key_table; row->key; row++)
        if (row->unset == required && !p->lines[row - emlio_scenario_key_table])
            return emlio_fail(err, EMLIO_EINVAL, "%s: %s is needed", path, row->key);
    if (!p->scenario->step_time && p->scenario->compute_rate == 0)
        return emlio_fail(err, EMLIO_EINVAL, "%s: step_time or compute_rate is needed", path);
    return EMLIO_OK;
}

emlio_status emlio_scenario_parse(const char *path, emlio_span text, emlio_names overrides,
                                  emlio_scenario *s, emlio_error *err)
{
    *s = (emlio_scenario){.prefetch_bytes = EMLIO_SIM_AUTOMATIC,
                          .preprocess_rate = INFINITY,
                          .network_rate = INFINITY,
                          .ram_rate = INFINITY,
                          .disk_rate = INFINITY};
    emlio_text_printable(s->name, sizeof s->name, emlio_text_basename(path));
    scenario_parser p = {.scenario = s};
    emlio_status rc = emlio_options_read(emlio_scenario_key_table, NULL, s, err);
    if (rc == EMLIO_OK)
        rc = emlio_config_file_walk(path, text, assign, &p, err);
    for (size_t i = 0; rc == EMLIO_OK && i < overrides.count; i++)
        rc = read_override(&p, overrides.items[i], err);
    s->ranks_per_node = EMLIO_MIN(s->ranks_per_node, s->ranks);
    return rc == EMLIO_OK ? check_complete(&p, path, err) : rc;
}
