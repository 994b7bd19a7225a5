/* Jansson's setters accept NULL for the object or the value, release what they were given and
 * fail. So a document is built without checks at each step, and `log.failed` collects them. */
#include "report/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "energy/summary.h"

#define JOULES_PER_KWH 3.6e6
/* Samplers begin and end a moment apart. Less than this is not a gap. */
#define SHORTEST_GAP 0.005

/* How many nodes have ticks, and how many of them each component. */
typedef struct census {
    size_t nodes, with[EMLIO_COMPONENTS];
} census;

static void put(emlio_report *r, json_t *object, const char *key, json_t *value)
{
    r->log.failed |= json_object_set_new(object, key, value) != 0;
}

static void put_all(emlio_report *r, json_t *object, json_t *more)
{
    r->log.failed |= json_object_update_new(object, more) != 0;
}

static void append(emlio_report *r, json_t *array, json_t *value)
{
    r->log.failed |= json_array_append_new(array, value) != 0;
}

static json_t *number_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static double joules_of(const json_t *summary)
{
    const json_t *joules = json_object_get(json_object_get(summary, "total"), "joules");
    return json_is_number(joules) ? json_number_value(joules) : NAN;
}

static void put_times(emlio_report *r, json_t *object, emlio_timespan wall)
{
    put(r, object, "start", json_string(emlio_timestamp_text(wall.start).text));
    put(r, object, "end", json_string(emlio_timestamp_text(wall.end).text));
}

static void explain(const emlio_usage *usage, int c, const census *count, emlio_provenance *basis)
{
    const emlio_quantity_usage *portion = &usage->of[c];
    const emlio_tick_series *track =
        portion->worst ? portion->worst : usage->of[EMLIO_INTERPOLATED].worst;
    if (!track) {
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE,
                             "keep a monitor running, as with `emlio energy record`",
                             "no tick covers this time");
        return;
    }
    if (track->kinds[c] == EMLIO_MEASURED ? portion->amount == 0
                                          : track->kinds[c] == EMLIO_ESTIMATED && !portion->worst) {
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE,
                             "measure for longer; in some virtual machines it never does",
                             "its counter did not move in this time");
        return;
    }
    char where[64] = "", when[64] = "";
    double covered = emlio_usage_covered(usage);
    if (portion->worst && count && count->with[c] < count->nodes)
        snprintf(where, sizeof where, "only on %zu of %zu nodes; ", count->with[c], count->nodes);
    else if (portion->worst && covered - portion->seconds > SHORTEST_GAP)
        snprintf(where, sizeof where, "only for %.6g of %.6g s; ", portion->seconds, covered);
    if (portion->estimated_seconds > 0 && portion->estimated_seconds < portion->seconds)
        snprintf(when, sizeof when, "partly measured, but for %.3g%% of the time ",
                 100 * portion->estimated_seconds / portion->seconds);
    const emlio_provenance *own = &track->logger->bases[c];
    emlio_provenance_set(basis, track->kinds[c], own->remedy, "%s%s%s", where, when, own->reason);
}

/* `tally` has the seconds, and the amounts of a process or NAN. `count` may be NULL. */
static json_t *summarise(const emlio_usage *usage, emlio_energy_totals tally, const census *count)
{
    emlio_provenance bases[EMLIO_COMPONENTS];
    for (int q = 0; q <= EMLIO_NODE_SECONDS; q++)
        tally.amounts[q] = usage->of[q].worst ? usage->of[q].amount : NAN;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        explain(usage, c, count, &bases[c]);
        bases[c].idle_watts = usage->of[c].idle_joules / tally.seconds;
    }
    json_t *summary = emlio_summary_json(&tally, bases);
    if (summary && emlio_usage_covered(usage) == 0 &&
        (json_object_set(summary, "total", json_object_get(summary, "cpu")) != 0 ||
         json_object_set(summary, "above_idle", json_object_get(summary, "cpu")) != 0)) {
        json_decref(summary);
        return NULL;
    }
    return summary;
}

static emlio_energy_totals tally_of(double seconds)
{
    emlio_energy_totals tally = {.seconds = seconds};
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        tally.amounts[q] = NAN;
    return tally;
}

static void put_figures(emlio_report *r, json_t *object, const emlio_usage *usage, double seconds,
                        const census *count)
{
    put_all(r, object, summarise(usage, tally_of(seconds), count));
    double kwh = joules_of(object) / JOULES_PER_KWH;
    put(r, object, "kwh", number_or_null(kwh));
    put(r, object, "co2e_grams", number_or_null(kwh * r->intensity));
}

static emlio_usage usage_of(emlio_report *r, const emlio_node_group *site,
                            const emlio_period *period)
{
    emlio_usage usage = {0};
    if (period)
        r->log.failed |= !emlio_node_group_period_usage(site, period, &usage);
    else
        emlio_node_group_total(site, &usage);
    return usage;
}

static void warn_of_node(emlio_report *r, const emlio_node_group *node, const emlio_usage *usage)
{
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        double missing = emlio_usage_covered(usage) - usage->of[c].seconds;
        if (usage->of[c].worst && missing > SHORTEST_GAP)
            emlio_log_warn(&r->log, "%s: %.6g s of its ticks have no figure for %s", node->name,
                           missing, emlio_component_names[c]);
    }
    double step = emlio_seconds(emlio_node_group_clock_step(node));
    if (step >= 1)
        emlio_log_warn(&r->log,
                       "%s: its clock stepped by %.6g s, so the times on one side of the "
                       "step may not line up with other nodes'",
                       node->name, step);
}

/* Prices a period, or without one the whole log, on all nodes together and on each. */
static void put_prices(emlio_report *r, json_t *object, const emlio_period *period, double seconds)
{
    json_t *nodes = json_array();
    census count = {0};
    double longest = seconds, uncovered = 0;
    for (size_t i = 0; i < r->node_count; i++) {
        emlio_usage usage = usage_of(r, &r->nodes[i], period);
        /* It is more than `seconds` if the clock was set back. */
        double covered = emlio_usage_covered(&usage), own = fmax(seconds, covered);
        double missing = own - covered > SHORTEST_GAP || covered == 0 ? own - covered : 0;
        json_t *node = json_pack("{ss}", "node", r->nodes[i].name);
        put_figures(r, node, &usage, own, NULL);
        put(r, node, "watts", number_or_null(joules_of(node) / covered));
        put(r, node, "uncovered_seconds", json_real(missing));
        put(r, node, "interpolated_seconds", json_real(usage.of[EMLIO_INTERPOLATED].amount));
        append(r, nodes, node);
        longest = fmax(longest, own);
        uncovered += missing;
        count.nodes += covered > 0;
        for (int c = 0; c < EMLIO_COMPONENTS; c++)
            count.with[c] += usage.of[c].amount > 0;
        if (!period)
            warn_of_node(r, &r->nodes[i], &usage);
    }
    emlio_usage usage = usage_of(r, &r->all, period);
    put_figures(r, object, &usage, longest, &count);
    put(r, object, "uncovered_seconds", json_real(uncovered));
    put(r, object, "nodes", nodes);
}

static json_t *describe_period(emlio_report *r, const emlio_period *period, bool is_epoch)
{
    const emlio_logged_interval *leader = period->leader;
    uint64_t samples = 0;
    bool whole = true;
    for (size_t i = 0; i < period->count; i++) {
        samples += period->stints[i].samples;
        whole &= period->stints[i].whole;
    }
    json_t *object = is_epoch ? json_pack("{sI ss ss sI}", "epoch", (json_int_t)leader->epoch,
                                          "role", leader->lane->role, "label", leader->lane->label,
                                          "ranks", (json_int_t)period->count)
                              : json_pack("{ss sI}", "name", leader->lane->label, "count",
                                          (json_int_t)period->count);
    put_times(r, object, period->wall);
    put(r, object, "whole", json_boolean(whole));
    if (is_epoch) {
        put(r, object, "samples", json_integer((json_int_t)samples));
        put(r, object, "joules_per_sample", json_null());
    }
    put_prices(r, object, period, emlio_period_seconds(period));
    const json_t *nodes = json_object_get(object, "nodes");
    for (size_t i = 0; is_epoch && i <= json_array_size(nodes); i++) {
        json_t *priced = i < json_array_size(nodes) ? json_array_get(nodes, i) : object;
        put(r, priced, "joules_per_sample", number_or_null(joules_of(priced) / (double)samples));
    }
    return object;
}

static json_t *describe_periods(emlio_report *r, const emlio_periods *periods)
{
    json_t *array = json_array();
    for (size_t i = 0; i < periods->count && !r->log.failed; i++)
        append(r, array, describe_period(r, &periods->items[i], periods == &r->epochs));
    return array;
}

/* The monitor's own seconds and shares. */
static emlio_energy_totals tally_of_process(const emlio_monitor_info *logger)
{
    emlio_energy_totals tally = tally_of(0);
    for (size_t t = 0; t < logger->track_count; t++) {
        const emlio_tick_record *slices = logger->tracks[t].slices.items;
        for (size_t i = 0; i < logger->tracks[t].slices.count; i++) {
            tally.seconds += emlio_seconds(slices[i].end - slices[i].start);
            for (int q = EMLIO_PROCESS_SECONDS; q < EMLIO_QUANTITIES; q++)
                if (!isnan(slices[i].amounts[q]))
                    tally.amounts[q] = fmax(tally.amounts[q], 0) + slices[i].amounts[q];
        }
    }
    /* The emlio command trains nothing, although logs may not count all its threads as EMLIO's. */
    if (logger->program && strcmp(logger->program, "emlio") == 0 &&
        !isnan(tally.amounts[EMLIO_LOADER_SECONDS]))
        tally.amounts[EMLIO_LOADER_SECONDS] = tally.amounts[EMLIO_PROCESS_SECONDS];
    return tally;
}

/* The shares are of the node's best figures, which may be another monitor's. */
static void add_process(emlio_report *r, json_t *processes, const emlio_node_group *node,
                        const emlio_monitor_info *logger)
{
    const emlio_tick_series *first = logger->tracks, *last = first + logger->track_count - 1;
    emlio_energy_totals tally = tally_of_process(logger);
    double lost = emlio_seconds(last->uptime.end - first->uptime.start) - tally.seconds;
    if (lost > SHORTEST_GAP)
        emlio_log_warn(&r->log, "%s: %.6g s of the ticks of monitor %s are missing", node->name,
                       lost, logger->id);
    if (!logger->described)
        emlio_log_warn(&r->log,
                       "%s: the first line of monitor %s is missing, and with it the "
                       "reasons and the idle baseline",
                       node->name, logger->id);
    if (isnan(tally.amounts[EMLIO_PROCESS_SECONDS]))
        return;
    emlio_usage usage = {0};
    for (const emlio_tick_series *track = first; track <= last; track++)
        emlio_node_group_series_usage(node, track, &usage);
    json_t *process =
        json_pack("{ss ss? so ss}", "node", node->name, "program", logger->program, "pid",
                  logger->pid > 0 ? json_integer(logger->pid) : json_null(), "monitor", logger->id);
    put_times(
        r, process,
        (emlio_timespan){first->uptime.start + first->offset, last->uptime.end + last->offset});
    put_all(r, process, summarise(&usage, tally, NULL));
    append(r, processes, process);
}

static int compare_births(const void *left, const void *right)
{
    const emlio_tick_series *a = *(const emlio_tick_series *const *)left,
                            *b = *(const emlio_tick_series *const *)right;
    int order = strcmp(a->logger->node, b->logger->node);
    order = order ? order : EMLIO_COMPARE(a->uptime.start + a->offset, b->uptime.start + b->offset);
    return order ? order : EMLIO_COMPARE(a, b);
}

static json_t *describe_processes(emlio_report *r)
{
    const emlio_tick_series **firsts = calloc(r->log.track_count, sizeof(void *));
    if (!firsts)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < r->log.track_count; i += r->log.tracks[i].logger->track_count)
        firsts[count++] = &r->log.tracks[i];
    emlio_sort(firsts, count, sizeof(void *), compare_births);
    json_t *processes = json_array();
    const emlio_node_group *node = r->nodes;
    for (size_t i = 0; i < count; i++) {
        node += node->name != firsts[i]->logger->node;
        add_process(r, processes, node, firsts[i]->logger);
    }
    free(firsts);
    return processes;
}

json_t *emlio_report_document(emlio_report *r)
{
    emlio_log *log = &r->log;
    emlio_timespan wall = {log->range.start > 0 ? log->range.start : r->extent.start,
                           log->range.end < EMLIO_MAX_TIMESTAMP ? log->range.end : r->extent.end};
    json_t *document = json_object();
    put_times(r, document, wall);
    put(r, document, "intensity", number_or_null(r->intensity));
    put_prices(r, document, NULL, emlio_seconds(wall.end - wall.start));
    put(r, document, "processes", describe_processes(r));
    put(r, document, "epochs", describe_periods(r, &r->epochs));
    put(r, document, "windows", describe_periods(r, &r->windows));
    put(r, document, "batches", emlio_report_batches(log));
    put(r, document, "clock_offsets", emlio_report_offsets(log, &r->epochs));
    put(r, document, "damaged_lines", json_integer((json_int_t)log->damaged));
    json_t *warnings = json_array();
    for (size_t i = 0; i < log->warnings.count; i++)
        append(r, warnings, json_string(log->warnings.items[i]));
    put(r, document, "warnings", warnings);
    if (!log->failed)
        return document;
    json_decref(document);
    return NULL;
}
