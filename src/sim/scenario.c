#include "sim/scenario.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/keyfile.h"
#include "base/options.h"
#include "base/text.h"
#include "base/util.h"
#include "plan/plan.h"

#define MOST_SAMPLES (INT64_C(1) << 40)
enum {
    MOST_RANKS = 1 << 16,
    MOST_EPOCHS = 10000,
    MOST_THREADS = 1024,
    MOST_KEYS = 32
};

static const char *const sweep_names[] = {"clairvoyant", "locality", "none", NULL};

/* It may change `value`. */
typedef emlio_status value_reader(const emlio_option *option, char *value, emlio_error *err);

typedef struct key {
    emlio_option option;
    value_reader *read; /* NULL where emlio_option_set will do */
    bool needed;
} key;

typedef struct parser {
    emlio_scenario *scenario;
    const key *keys;
    size_t count;
    size_t lines[MOST_KEYS]; /* where each key was given, or 0 */
} parser;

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

static emlio_status read_name(const emlio_option *option, char *value, emlio_error *err)
{
    (void)err;
    emlio_text_printable(option->target, (size_t)option->max, value);
    return EMLIO_OK;
}

static emlio_status read_sample_size(const emlio_option *option, char *value, emlio_error *err)
{
    emlio_status rc = emlio_option_set(option, value, err);
    if (rc == EMLIO_OK && *(uint64_t *)option->target == 0)
        return emlio_fail(err, EMLIO_EINVAL, "size must be a byte or more, not '%s'", value);
    return rc;
}

static emlio_status parse_rate(const char *name, char *value, double *rate, emlio_error *err)
{
    uint64_t bytes;
    emlio_option size = {.key = name, .type = EMLIO_OPTION_SIZE, .target = &bytes};
    if (emlio_text_ends_any(value, (const char *const[]){"/s", NULL}))
        value[strlen(value) - 2] = '\0';
    if (check_grouping(name, value, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    /* Links are quoted in bits, and the parser of sizes would take "100Gb" for bytes. */
    bool bits = *value && value[strlen(value) - 1] == 'b';
    if (bits || emlio_option_set(&size, value, NULL) != EMLIO_OK || bytes == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s must be bytes a second above zero, such as 200M or 1.5e9, not '%s'",
                          name, value);
    *rate = (double)bytes;
    return EMLIO_OK;
}

static emlio_status read_rate(const emlio_option *option, char *value, emlio_error *err)
{
    return parse_rate(option->key, value, option->target, err);
}

static emlio_status add_point(emlio_rate_curve *curve, char *point, emlio_error *err)
{
    char *count = strsep(&point, ":");
    if (!point || curve->count == EMLIO_CURVE_POINTS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "storage_rate must be one rate, or up to %d pairs of readers and their "
                          "total rate, such as 1:66M, 8:326M",
                          EMLIO_CURVE_POINTS);
    int64_t readers, least = curve->count ? (int64_t)curve->readers[curve->count - 1] + 1 : 1;
    emlio_option option = {"the next count of readers in storage_rate", EMLIO_OPTION_INT, &readers,
                           least, .max = INT32_MAX};
    emlio_status rc = emlio_option_set(&option, emlio_text_trim(count), err);
    if (rc != EMLIO_OK)
        return rc;
    curve->readers[curve->count] = (double)readers;
    return parse_rate("storage_rate", emlio_text_trim(point), &curve->rates[curve->count++], err);
}

static emlio_status read_curve(const emlio_option *option, char *value, emlio_error *err)
{
    emlio_rate_curve *curve = option->target;
    if (!strchr(value, ':')) {
        *curve = (emlio_rate_curve){.count = 1, .readers = {1}};
        return parse_rate(option->key, value, curve->rates, err);
    }
    emlio_status rc = EMLIO_OK;
    for (curve->count = 0; value && rc == EMLIO_OK;)
        rc = add_point(curve, strsep(&value, ","), err);
    return rc;
}

/* The sign is needed, since 0.5 could be a share or a percentage. */
static emlio_status read_margin(const emlio_option *option, char *value, emlio_error *err)
{
    char *rest;
    double percent = strtod(value, &rest);
    if (strcmp(rest, "%") != 0 || !(percent > 0 && percent <= 1000))
        return emlio_fail(err, EMLIO_EINVAL,
                          "margin must be a percentage above zero, such as 5%%, not '%s'", value);
    *(double *)option->target = percent / 100;
    return EMLIO_OK;
}

static emlio_status refuse_key(const parser *p, const char *name, emlio_error *err)
{
    emlio_bytes known = {0};
    for (size_t i = 0; i < p->count; i++) {
        emlio_bytes_add_text(&known, i ? ", " : "");
        emlio_bytes_add_text(&known, p->keys[i].option.key);
    }
    emlio_error_set(err, EMLIO_EINVAL, "unknown key '%.60s'; the keys are %s", name,
                    known.failed ? "in the manual" : (const char *)known.data);
    emlio_bytes_free(&known);
    return EMLIO_EINVAL;
}

static emlio_status set_key(parser *p, const key *k, char *value, size_t line, emlio_error *err)
{
    emlio_scenario *s = p->scenario;
    size_t *given = &p->lines[k - p->keys];
    bool pace = k->option.target == &s->step_time || k->option.target == &s->compute_rate;
    if (line != OVERRIDE && *given)
        return emlio_fail(err, EMLIO_EINVAL, "%s was given on line %zu too", k->option.key, *given);
    if (line != OVERRIDE && pace && (s->step_time || s->compute_rate > 0))
        return emlio_fail(err, EMLIO_EINVAL, "give step_time or compute_rate, not both");
    if (pace) {
        s->step_time = 0;
        s->compute_rate = 0;
    }
    *given = line;
    if (k->read != read_name)
        join_units(value);
    if (k->option.type == EMLIO_OPTION_SIZE &&
        check_grouping(k->option.key, value, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    return k->read ? k->read(&k->option, value, err) : emlio_option_set(&k->option, value, err);
}

static emlio_status assign(void *context, char *text, size_t line, emlio_error *err)
{
    parser *p = context;
    char *value, *name = emlio_keyfile_split(text, &value);
    if (!value)
        return emlio_fail(err, EMLIO_EINVAL, "expected key = value, not '%.60s'", name);
    for (size_t i = 0; i < p->count; i++)
        if (strcasecmp(name, p->keys[i].option.key) == 0)
            return set_key(p, &p->keys[i], value, line, err);
    return refuse_key(p, name, err);
}

static emlio_status read_override(parser *p, const char *override, emlio_error *err)
{
    char *copy = strdup(override);
    emlio_status rc = copy ? assign(p, copy, OVERRIDE, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "--set");
    free(copy);
    return rc;
}

static emlio_status check_complete(const parser *p, const char *path, emlio_error *err)
{
    for (size_t i = 0; i < p->count; i++)
        if (p->keys[i].needed && !p->lines[i])
            return emlio_fail(err, EMLIO_EINVAL, "%s: %s is needed", path, p->keys[i].option.key);
    if (!p->scenario->step_time && p->scenario->compute_rate == 0)
        return emlio_fail(err, EMLIO_EINVAL, "%s: step_time or compute_rate is needed", path);
    return EMLIO_OK;
}

#define COUNT(name, least, most) .option = {#name, EMLIO_OPTION_INT, &s->name, least, .max = (most)}
#define VALUE(name, kind, member)                                                                  \
    .option = {.key = (name), .type = EMLIO_OPTION_##kind, .target = &s->member}
#define OWN(name, reader) VALUE(#name, TEXT, name), .read = (reader)

emlio_status emlio_scenario_parse(const char *path, emlio_span text, emlio_names overrides,
                                  emlio_scenario *s, emlio_error *err)
{
    *s = (emlio_scenario){.ranks_per_node = 1,
                          .threads = 1,
                          .prefetch_bytes = EMLIO_SIM_AUTOMATIC,
                          .preprocess_rate = INFINITY,
                          .network_rate = INFINITY,
                          .ram_rate = INFINITY,
                          .disk_rate = INFINITY,
                          .margin = 0.05};
    emlio_text_printable(s->name, sizeof s->name, emlio_text_basename(path));
    const key keys[] = {
        {.option = {.key = "name", .target = s->name, .max = sizeof s->name}, .read = read_name},
        {COUNT(samples, 1, MOST_SAMPLES), .needed = true},
        {VALUE("size", SIZE, size), .read = read_sample_size, .needed = true},
        {VALUE("size_sd", SIZE, size_sd)},
        {COUNT(epochs, 1, MOST_EPOCHS), .needed = true},
        {COUNT(batch_size, 1, EMLIO_MAX_BATCH), .needed = true},
        {VALUE("seed", SEED, seed)},
        {COUNT(ranks, 1, MOST_RANKS), .needed = true},
        {COUNT(ranks_per_node, 1, MOST_RANKS)},
        {VALUE("step_time", TIME, step_time)},
        {OWN(compute_rate, read_rate)},
        {OWN(preprocess_rate, read_rate)},
        {COUNT(threads, 1, MOST_THREADS)},
        {VALUE("prefetch_bytes", SIZE, prefetch_bytes)},
        {OWN(storage_rate, read_curve), .needed = true},
        {COUNT(readers, 0, INT32_MAX)},
        {OWN(network_rate, read_rate)},
        {VALUE("ram", SIZE, room.ram)},
        {OWN(ram_rate, read_rate)},
        {VALUE("disk", SIZE, room.disk)},
        {OWN(disk_rate, read_rate)},
        {.option = {"sweep", EMLIO_OPTION_CHOICE, &s->sweep, .choices = sweep_names}},
        {OWN(margin, read_margin)},
        {COUNT(simulated_samples, 0, MOST_SAMPLES)},
        {COUNT(simulated_epochs, 0, MOST_EPOCHS)},
    };
    _Static_assert(EMLIO_COUNT(keys) <= MOST_KEYS, "each key needs a place in `lines`");
    parser p = {.scenario = s, .keys = keys, .count = EMLIO_COUNT(keys)};
    emlio_status rc = emlio_keyfile_walk(path, text, assign, &p, err);
    for (size_t i = 0; rc == EMLIO_OK && i < overrides.count; i++)
        rc = read_override(&p, overrides.items[i], err);
    s->ranks_per_node = EMLIO_MIN(s->ranks_per_node, s->ranks);
    return rc == EMLIO_OK ? check_complete(&p, path, err) : rc;
}
