/* Jansson's setters accept NULL for the object or the value, release what they were given and
 * fail. So a document is built without checks at each step, and `log.failed` collects them. */
#include "report/model.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/jansson_io.h"
#include "base/util.h"

#define JOULES_PER_KWH 3.6e6
/* Samplers begin and end a moment apart. Less than this is not a gap. */
#define MIN_GAP 0.005
/* One tick at the default interval. Less cannot move an epoch's edge to another tick. */
#define LARGE_OFFSET 0.1

/* How many nodes have ticks, and how many of them each component. */
typedef struct node_counts {
    size_t nodes, with[EMLIO_COMPONENTS];
} node_counts;

static void put(emlio_report *r, json_t *object, const char *key, json_t *value)
{
    r->log.failed |= json_object_set_new(object, key, value) != 0;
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

static void explain(const emlio_usage *usage, int c, const node_counts *count,
                    emlio_provenance *prov)
{
    const emlio_quantity_usage *used = &usage->of[c];
    const emlio_tick_series *series =
        used->worst ? used->worst : usage->of[EMLIO_INTERPOLATED].worst;
    if (!series) {
        emlio_unavailable(prov, "keep a monitor running, as with `emlio energy record`",
                          "no tick covers this time");
        return;
    }
    if (series->kinds[c] == EMLIO_MEASURED ? used->amount == 0
                                           : series->kinds[c] == EMLIO_ESTIMATED && !used->worst) {
        emlio_provenance_not_moving(prov);
        return;
    }
    char where[64] = "", when[64] = "";
    double covered = emlio_usage_covered(usage);
    if (used->worst && count && count->with[c] < count->nodes)
        snprintf(where, sizeof where, "only on %zu of %zu nodes; ", count->with[c], count->nodes);
    else if (used->worst && covered - used->seconds > MIN_GAP)
        snprintf(where, sizeof where, "only for %.6g of %.6g s; ", used->seconds, covered);
    if (used->estimated_seconds > 0 && used->estimated_seconds < used->seconds)
        snprintf(when, sizeof when, "partly measured, but for %.3g%% of the time ",
                 100 * used->estimated_seconds / used->seconds);
    const emlio_provenance *own = &series->monitor->provs[c];
    emlio_provenance_set(prov, series->kinds[c], own->remedy, "%s%s%s", where, when, own->reason);
}

/* `totals` has the seconds, and the amounts of a process or NAN. `count` may be NULL. */
static json_t *summarise(const emlio_usage *usage, emlio_energy_totals totals,
                         const node_counts *count)
{
    emlio_provenance provs[EMLIO_COMPONENTS];
    for (int q = 0; q <= EMLIO_NODE_SECONDS; q++)
        totals.amounts[q] = usage->of[q].worst ? usage->of[q].amount : NAN;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        explain(usage, c, count, &provs[c]);
        provs[c].idle_watts = usage->of[c].idle_joules / totals.seconds;
    }
    json_t *summary = emlio_summary_json(&totals, provs);
    if (emlio_usage_covered(usage) > 0)
        return summary;
    json_t *unavailable = json_object_get(summary, "cpu");
    int failed = json_object_set(summary, "total", unavailable);
    failed |= json_object_set(summary, "above_idle", unavailable);
    return emlio_json_unless(failed, summary);
}

static void put_figures(emlio_report *r, json_t *object, const emlio_usage *usage, double seconds,
                        const node_counts *count)
{
    r->log.failed |=
        json_object_update_new(object, summarise(usage, emlio_totals_unknown(seconds), count));
    double kwh = joules_of(object) / JOULES_PER_KWH;
    put(r, object, "kwh", number_or_null(kwh));
    put(r, object, "co2e_grams", number_or_null(kwh * r->intensity));
}

static emlio_usage usage_of(emlio_report *r, const emlio_node_group *group,
                            const emlio_period *period)
{
    emlio_usage usage = {0};
    if (period)
        r->log.failed |= !emlio_usage_of_period(group, period, &usage);
    else
        emlio_usage_in_all(group, &usage);
    return usage;
}

static void warn_of_node(emlio_report *r, const emlio_node_group *node, const emlio_usage *usage)
{
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        double missing = emlio_usage_covered(usage) - usage->of[c].seconds;
        if (usage->of[c].worst && missing > MIN_GAP)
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

/* The energy of a period, or without one of the whole log: on all nodes together, and on each. */
static void put_energy(emlio_report *r, json_t *object, const emlio_period *period, double seconds)
{
    json_t *nodes = json_array();
    node_counts count = {0};
    double longest = seconds, uncovered = 0;
    EMLIO_VEC_EACH (group, &r->nodes) {
        emlio_usage usage = usage_of(r, group, period);
        /* It is more than `seconds` if the clock was set back. */
        double covered = emlio_usage_covered(&usage), own = fmax(seconds, covered);
        double missing = own - covered > MIN_GAP || covered == 0 ? own - covered : 0;
        json_t *node = json_pack("{ss}", "node", group->name);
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
            warn_of_node(r, group, &usage);
    }
    emlio_usage usage = usage_of(r, &r->all, period);
    put_figures(r, object, &usage, longest, &count);
    put(r, object, "uncovered_seconds", json_real(uncovered));
    put(r, object, "nodes", nodes);
}

static json_t *describe_period(emlio_report *r, const emlio_period *period, bool is_epoch)
{
    const emlio_event_series *events = period->leader->events;
    json_int_t count = (json_int_t)period->intervals.count;
    uint64_t samples = 0;
    bool whole = true;
    EMLIO_VEC_EACH (interval, &period->intervals) {
        samples += interval->samples;
        whole &= interval->whole;
    }
    json_t *object = is_epoch
                         ? json_pack("{sI ss ss sI}", "epoch", (json_int_t)period->leader->epoch,
                                     "role", events->role, "label", events->label, "ranks", count)
                         : json_pack("{ss sI}", "name", events->label, "count", count);
    put_times(r, object, period->wall);
    put(r, object, "whole", json_boolean(whole));
    if (is_epoch) {
        put(r, object, "samples", json_integer((json_int_t)samples));
        put(r, object, "joules_per_sample", json_null());
    }
    put_energy(r, object, period, emlio_period_seconds(period));
    const json_t *nodes = json_object_get(object, "nodes");
    for (size_t i = 0; is_epoch && i <= json_array_size(nodes); i++) {
        json_t *figures = i < json_array_size(nodes) ? json_array_get(nodes, i) : object;
        put(r, figures, "joules_per_sample", number_or_null(joules_of(figures) / (double)samples));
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
static emlio_energy_totals totals_of_process(const emlio_monitor_info *monitor)
{
    emlio_energy_totals totals = emlio_totals_unknown(0);
    for (size_t t = 0; t < monitor->series_count; t++) {
        const emlio_tick_record *ticks = monitor->series[t].ticks.items;
        for (size_t i = 0; i < monitor->series[t].ticks.count; i++) {
            totals.seconds += emlio_seconds(ticks[i].end - ticks[i].start);
            for (int q = EMLIO_PROCESS_SECONDS; q < EMLIO_QUANTITIES; q++)
                if (!isnan(ticks[i].amounts[q]))
                    totals.amounts[q] = fmax(totals.amounts[q], 0) + ticks[i].amounts[q];
        }
    }
    /* The emlio command trains nothing, although logs may not count all its threads as EMLIO's. */
    if (monitor->program && strcmp(monitor->program, "emlio") == 0 &&
        !isnan(totals.amounts[EMLIO_LOADER_SECONDS]))
        totals.amounts[EMLIO_LOADER_SECONDS] = totals.amounts[EMLIO_PROCESS_SECONDS];
    return totals;
}

/* The shares are of the node's best figures, which may be another monitor's. */
static void add_process(emlio_report *r, json_t *processes, const emlio_node_group *node,
                        const emlio_monitor_info *monitor)
{
    const emlio_tick_series *first = monitor->series, *last = first + monitor->series_count - 1;
    emlio_energy_totals totals = totals_of_process(monitor);
    double lost = emlio_seconds(last->uptime.end - first->uptime.start) - totals.seconds;
    if (lost > MIN_GAP)
        emlio_log_warn(&r->log, "%s: %.6g s of the ticks of monitor %s are missing", node->name,
                       lost, monitor->id);
    if (!monitor->described)
        emlio_log_warn(&r->log,
                       "%s: the first line of monitor %s is missing, and with it the "
                       "reasons and the idle baseline",
                       node->name, monitor->id);
    if (isnan(totals.amounts[EMLIO_PROCESS_SECONDS]))
        return;
    emlio_usage usage = {0};
    for (const emlio_tick_series *series = first; series <= last; series++)
        emlio_usage_of_series(node, series, &usage);
    json_t *process = json_pack("{ss ss? so ss}", "node", node->name, "program", monitor->program,
                                "pid", monitor->pid > 0 ? json_integer(monitor->pid) : json_null(),
                                "monitor", monitor->id);
    put_times(
        r, process,
        (emlio_timespan){first->uptime.start + first->offset, last->uptime.end + last->offset});
    r->log.failed |= json_object_update_new(process, summarise(&usage, totals, NULL));
    append(r, processes, process);
}

static int compare_start_times(const void *left, const void *right)
{
    const emlio_tick_series *a = (*(const emlio_monitor_info *const *)left)->series;
    const emlio_tick_series *b = (*(const emlio_monitor_info *const *)right)->series;
    int order = strcmp(a->monitor->node, b->monitor->node);
    order = order ? order : EMLIO_COMPARE(a->uptime.start + a->offset, b->uptime.start + b->offset);
    return order ? order : EMLIO_COMPARE(a, b);
}

static json_t *describe_processes(emlio_report *r)
{
    EMLIO_VEC(const emlio_monitor_info *) monitors = {0};
    EMLIO_VEC_EACH (monitor, &r->log.monitors)
        if ((*monitor)->series)
            EMLIO_VEC_PUSH(&monitors, *monitor);
    EMLIO_VEC_SORT(&monitors, compare_start_times);
    json_t *processes = json_array();
    const emlio_node_group *node = r->nodes.items;
    for (size_t i = 0; i < monitors.count && !monitors.failed; i++) {
        node += node->name != monitors.items[i]->node;
        add_process(r, processes, node, monitors.items[i]);
    }
    free(monitors.items);
    return emlio_json_unless(monitors.failed, processes);
}

/* Relies on the order of a finished log's event series: by node, then role, then label. */
static size_t end_of_group(const emlio_log *log, size_t first, bool by_label)
{
    const emlio_event_series *a = &log->events.items[first], *b = a;
    while (b < log->events.items + log->events.count && a->monitor->node == b->monitor->node &&
           a->role == b->role && (!by_label || a->label == b->label))
        b++;
    return (size_t)(b - log->events.items);
}

static void add_batches(emlio_report *r, json_t *array, const emlio_event_series *group,
                        size_t group_size, int kind)
{
    uint64_t count = 0, samples = 0, bytes = 0;
    bool sized = true;
    for (const emlio_event_series *events = group; events < group + group_size; events++) {
        const emlio_batch_record *batches = events->batches[kind].items;
        for (size_t i = 0; i < events->batches[kind].count; i++, count++) {
            samples += batches[i].stamp.detail;
            bytes += (uint64_t)batches[i].bytes;
            sized &= batches[i].bytes >= 0;
        }
    }
    if (count == 0)
        return;
    json_t *row = json_pack("{ss ss ss sI sI so}", "node", group->monitor->node, "role",
                            group->role, "kind", emlio_log_event_kinds[kind], "count",
                            (json_int_t)count, "samples", (json_int_t)samples, "bytes",
                            sized ? json_integer((json_int_t)bytes) : json_null());
    append(r, array, row);
}

static json_t *describe_batches(emlio_report *r)
{
    const emlio_log *log = &r->log;
    json_t *array = json_array();
    for (size_t first = 0, end; first < log->events.count; first = end) {
        end = end_of_group(log, first, false);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++)
            add_batches(r, array, &log->events.items[first], end - first, kind);
    }
    return array;
}

static void add_offset(emlio_log *log, json_t *array, const emlio_event_series *group,
                       size_t group_size, emlio_timespan wall)
{
    json_int_t count = 0;
    double farthest = 0;
    for (const emlio_event_series *events = group; events < group + group_size; events++) {
        const emlio_event_record *records = events->records.items;
        for (size_t i = 0; i < events->records.count; i++) {
            const emlio_event_stamp *stamp = &records[i].stamp;
            if (stamp->detail != EMLIO_CLOCK_OFFSET || stamp->time < wall.start ||
                stamp->time >= wall.end)
                continue;
            count++;
            farthest = fabs(records[i].seconds) > fabs(farthest) ? records[i].seconds : farthest;
        }
    }
    if (count == 0)
        return;
    json_t *row = json_pack("{ss ss sI sf}", "node", group->monitor->node, "label", group->label,
                            "count", count, "offset_seconds", farthest);
    log->failed |= json_array_append_new(array, row) != 0;
    if (fabs(farthest) > LARGE_OFFSET)
        emlio_log_warn(log,
                       "the clock of %s was %.6g s %s that of %s, so epochs and windows are placed "
                       "that far off on its node: synchronise them, as with chrony",
                       group->label, fabs(farthest), farthest > 0 ? "ahead of" : "behind",
                       group->monitor->node);
}

static json_t *describe_offsets(emlio_log *log, const emlio_periods *epochs)
{
    /* An offset is logged as its epoch begins, which may be before the range does. */
    emlio_timespan wall = log->range;
    if (epochs->count > 0)
        wall.start = EMLIO_MIN(wall.start, epochs->items->intervals.items->began);
    json_t *array = json_array();
    for (size_t first = 0, end; first < log->events.count; first = end) {
        end = end_of_group(log, first, true);
        add_offset(log, array, &log->events.items[first], end - first, wall);
    }
    return array;
}

json_t *emlio_report_document(emlio_report *r)
{
    emlio_log *log = &r->log;
    emlio_timespan wall = {log->range.start > 0 ? log->range.start : r->span.start,
                           log->range.end < EMLIO_MAX_TIMESTAMP ? log->range.end : r->span.end};
    json_t *document = json_object();
    put_times(r, document, wall);
    put(r, document, "intensity", number_or_null(r->intensity));
    put_energy(r, document, NULL, emlio_seconds(wall.end - wall.start));
    put(r, document, "processes", describe_processes(r));
    put(r, document, "epochs", describe_periods(r, &r->epochs));
    put(r, document, "windows", describe_periods(r, &r->windows));
    put(r, document, "batches", describe_batches(r));
    put(r, document, "clock_offsets", describe_offsets(log, &r->epochs));
    put(r, document, "damaged_lines", json_integer((json_int_t)log->damaged));
    json_t *warnings = json_array();
    for (size_t i = 0; i < log->warnings.count; i++)
        append(r, warnings, json_string(log->warnings.items[i]));
    put(r, document, "warnings", warnings);
    return emlio_json_unless(log->failed, document);
}
