/* What passed between the nodes: batches, and the offsets of their clocks. Both rely on the order
 * of a settled log's lanes: by node, then role, then label. */
#include "base/util.h"
#include "report/model.h"

/* One tick at the usual interval. Less cannot move an epoch's edge to another tick. */
#define LARGE_OFFSET 0.1

static size_t end_of_group(const emlio_log *log, size_t first, bool by_label)
{
    const emlio_event_series *a = &log->lanes[first], *b = a;
    while (b < log->lanes + log->lane_count && a->logger->node == b->logger->node &&
           a->role == b->role && (!by_label || a->label == b->label))
        b++;
    return (size_t)(b - log->lanes);
}

/* Returns whether it failed. */
static bool add_batches(json_t *array, const emlio_event_series *lanes, size_t lane_count, int kind)
{
    uint64_t count = 0, samples = 0, bytes = 0;
    bool sized = true;
    for (const emlio_event_series *lane = lanes; lane < lanes + lane_count; lane++) {
        const emlio_batch_record *batches = lane->batches[kind].items;
        for (size_t i = 0; i < lane->batches[kind].count; i++, count++) {
            samples += batches[i].stamp.detail;
            bytes += (uint64_t)batches[i].bytes;
            sized &= batches[i].bytes >= 0;
        }
    }
    if (count == 0)
        return false;
    json_t *row = json_pack("{ss ss ss sI sI so}", "node", lanes->logger->node, "role", lanes->role,
                            "kind", emlio_log_event_kinds[kind], "count", (json_int_t)count,
                            "samples", (json_int_t)samples, "bytes",
                            sized ? json_integer((json_int_t)bytes) : json_null());
    return json_array_append_new(array, row) != 0;
}

json_t *emlio_report_batches(const emlio_log *log)
{
    json_t *array = json_array();
    bool failed = false;
    for (size_t first = 0, end; first < log->lane_count; first = end) {
        end = end_of_group(log, first, false);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++)
            failed |= add_batches(array, &log->lanes[first], end - first, kind);
    }
    if (!failed)
        return array;
    json_decref(array);
    return NULL;
}

static void add_offset(emlio_log *log, json_t *array, const emlio_event_series *lanes,
                       size_t lane_count, emlio_timespan wall)
{
    json_int_t count = 0;
    double farthest = 0;
    for (const emlio_event_series *lane = lanes; lane < lanes + lane_count; lane++) {
        const emlio_event_record *notes = lane->notes.items;
        for (size_t i = 0; i < lane->notes.count; i++) {
            const emlio_event_stamp *stamp = &notes[i].stamp;
            if (stamp->detail != EMLIO_CLOCK_OFFSET || stamp->time < wall.start ||
                stamp->time >= wall.end)
                continue;
            count++;
            farthest = fabs(notes[i].seconds) > fabs(farthest) ? notes[i].seconds : farthest;
        }
    }
    if (count == 0)
        return;
    json_t *row = json_pack("{ss ss sI sf}", "node", lanes->logger->node, "label", lanes->label,
                            "count", count, "offset_seconds", farthest);
    log->failed |= json_array_append_new(array, row) != 0;
    if (fabs(farthest) > LARGE_OFFSET)
        emlio_log_warn(log,
                       "the clock of %s was %.6g s %s that of %s, so epochs and windows are priced "
                       "that far off on its node: synchronise them, as with chrony",
                       lanes->label, fabs(farthest), farthest > 0 ? "ahead of" : "behind",
                       lanes->logger->node);
}

json_t *emlio_report_offsets(emlio_log *log, const emlio_periods *epochs)
{
    /* An offset is logged as its epoch begins, which may be before the range does. */
    emlio_timespan wall = log->range;
    if (epochs->count > 0)
        wall.start = EMLIO_MIN(wall.start, epochs->items->stints->began);
    json_t *array = json_array();
    for (size_t first = 0, end; first < log->lane_count; first = end) {
        end = end_of_group(log, first, true);
        add_offset(log, array, &log->lanes[first], end - first, wall);
    }
    return array;
}
