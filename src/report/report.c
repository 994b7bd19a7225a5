#include <locale.h>
#include <stdlib.h>

#include "base/util.h"
#include "base/watch.h"
#include "energy/influx_client.h"
#include "report/log.h"
#include "report/render.h"

/* Ticks are kept as floats, so further digits would be noise. */
#define JSON_STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(8))

#define AT(member) EMLIO_OPTION_AT(emlio_report_settings, member)
const emlio_option emlio_report_option_table[] = {
    {"start", EMLIO_OPTION_TEXT, AT(start), .value = "T", .help = "leave out what came before"},
    {"end", EMLIO_OPTION_TEXT, AT(end), .value = "T", .help = "leave out what came after"},
    {"intensity", EMLIO_OPTION_TEXT, AT(intensity), .value = "G_PER_KWH",
     .help = "the grid's grams of CO2e for a kWh"},
    {"format", EMLIO_OPTION_CHOICE, AT(format),
     .choices = (const char *const[]){"table", "json", "csv", "html", NULL}, .initial = "json",
     .help = "the report's form"},
    {0}};

/* Numbers are read and written with a point, whatever locale the program has chosen. This changes
 * only the calling thread. Returns the locale to go back to, or 0 if memory runs out. */
static locale_t enter_plain_locale(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static void leave_plain_locale(locale_t before)
{
    freelocale(uselocale(before));
}

static emlio_status read_settings(emlio_report *r, const emlio_report_settings *settings,
                                  emlio_error *err)
{
    int64_t now = emlio_read_clock(CLOCK_REALTIME);
    emlio_timespan *range = &r->log.range;
    *range = (emlio_timespan){0, EMLIO_MAX_TIMESTAMP};
    emlio_status rc = EMLIO_OK;
    if (settings->start)
        rc = emlio_timestamp_parse("start", settings->start, now, &range->start, err);
    if (rc == EMLIO_OK && settings->end)
        rc = emlio_timestamp_parse("end", settings->end, now, &range->end, err);
    if (rc != EMLIO_OK)
        return rc;
    if (range->start >= range->end)
        return emlio_fail(err, EMLIO_EINVAL, "the start, %s, is not before the end, %s",
                          emlio_timestamp_text(range->start).text,
                          emlio_timestamp_text(range->end).text);

    emlio_numbers grams = {1, {NAN}};
    if (settings->intensity &&
        (emlio_parse_numbers("intensity", settings->intensity, 1, 1, &grams, NULL) != EMLIO_OK ||
         grams.values[0] < 0))
        return emlio_fail(err, EMLIO_EINVAL,
                          "intensity must be grams of CO2e for a kWh, such as 380, not '%s'",
                          settings->intensity);
    r->intensity = grams.values[0];
    return EMLIO_OK;
}

static emlio_status explain_nothing(const emlio_log *log, emlio_error *err)
{
    bool from = log->range.start > 0, until = log->range.end < EMLIO_MAX_TIMESTAMP;
    char seen[128] = "";
    if (log->seen.end)
        snprintf(seen, sizeof seen, "; there are ticks from %s to %s",
                 emlio_timestamp_text(log->seen.start).text,
                 emlio_timestamp_text(log->seen.end).text);
    return emlio_fail(err, EMLIO_ESTATE, "no energy was logged%s%s%s%s%s", from ? " from " : "",
                      from ? emlio_timestamp_text(log->range.start).text : "",
                      until ? " until " : "",
                      until ? emlio_timestamp_text(log->range.end).text : "", seen);
}

static bool find_nodes(emlio_report *r)
{
    const emlio_tick_series *all = r->log.ticks.items;
    size_t count = r->log.ticks.count;
    r->span = (emlio_timespan){EMLIO_MAX_TIMESTAMP, 0};
    for (size_t i = 0, first = 0; i < count; i++) {
        r->span.start = EMLIO_MIN(r->span.start, all[i].uptime.start + all[i].offset);
        r->span.end = EMLIO_MAX(r->span.end, all[i].uptime.end + all[i].offset);
        const char *name = all[i].monitor->node;
        if (i + 1 < count && all[i + 1].monitor->node == name)
            continue;
        if (!EMLIO_VEC_PUSH(&r->nodes, (emlio_node_group){0}) ||
            !emlio_node_group_init(&r->nodes.items[r->nodes.count - 1], name, &all[first],
                                   i + 1 - first))
            return false;
        first = i + 1;
    }
    return emlio_node_group_init(&r->all, NULL, all, count);
}

static emlio_status build(emlio_report *r, const char *const *sinks,
                          const emlio_report_settings *settings, const emlio_watch *watch,
                          emlio_error *err)
{
    if (!sinks || !*sinks)
        return emlio_fail(err, EMLIO_EINVAL, "a sink is needed");
    emlio_status rc = read_settings(r, settings, err);
    for (; rc == EMLIO_OK && *sinks; sinks++)
        rc = emlio_influx_is_url(*sinks) ? emlio_log_read_database(&r->log, *sinks, watch, err)
                                         : emlio_log_read_file(&r->log, *sinks, watch, err);
    if (rc != EMLIO_OK)
        return rc;
    if (r->log.ticks.count == 0)
        return explain_nothing(&r->log, err);
    emlio_log_finish(&r->log);
    emlio_find_kernels(&r->log);
    if (find_nodes(r) && emlio_find_epochs(&r->log, &r->epochs) &&
        emlio_find_windows(&r->log, &r->windows))
        r->document = emlio_report_document(r);
    return r->document ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_report_open(const char *const *sinks, const emlio_report_settings *settings,
                               const emlio_watch *watch, emlio_report **out, emlio_error *err)
{
    emlio_report *report = calloc(1, sizeof *report);
    locale_t before = report ? enter_plain_locale() : (locale_t)0;
    if (!before) {
        free(report);
        return emlio_fail_memory(err);
    }
    emlio_status rc = build(report, sinks, settings, watch, err);
    leave_plain_locale(before);
    for (size_t i = 0; i < report->log.warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", report->log.warnings.items[i]);
    if (rc != EMLIO_OK) {
        emlio_report_free(report);
        return rc;
    }
    *out = report;
    return EMLIO_OK;
}

static bool print(FILE *out, const emlio_report *report, emlio_report_format format)
{
    if (format == EMLIO_REPORT_JSON)
        return json_dumpf(report->document, out, JSON_STYLE) == 0 && fputc('\n', out) != EOF;
    if (format == EMLIO_REPORT_HTML)
        return emlio_print_html(out, report);
    (format == EMLIO_REPORT_CSV ? emlio_print_csv : emlio_print_table)(out, report->document);
    return true;
}

emlio_status emlio_report_render(const emlio_report *report, emlio_report_format format,
                                 char **text, emlio_error *err)
{
    locale_t before = enter_plain_locale();
    if (!before)
        return emlio_fail_memory(err);
    char *made = NULL;
    size_t size;
    FILE *out = open_memstream(&made, &size);
    bool ok = out && print(out, report, format) && !ferror(out);
    ok = out && fclose(out) == 0 && ok && made;
    leave_plain_locale(before);
    if (!ok) {
        free(made);
        return emlio_fail_memory(err);
    }
    *text = made;
    return EMLIO_OK;
}

void emlio_report_free(emlio_report *report)
{
    if (!report)
        return;
    json_decref(report->document);
    emlio_periods_free(&report->windows);
    emlio_periods_free(&report->epochs);
    EMLIO_VEC_EACH (node, &report->nodes)
        emlio_node_group_free(node);
    free(report->nodes.items);
    emlio_node_group_free(&report->all);
    emlio_log_free(&report->log);
    free(report);
}

emlio_status emlio_energy_report(const char *const *sinks, const char *const *options,
                                 const emlio_watch *watch, char **text, emlio_error *err)
{
    emlio_report_settings settings = {0};
    emlio_report *report = NULL;
    emlio_status rc = emlio_options_read(emlio_report_option_table, options, &settings, err);
    if (rc == EMLIO_OK)
        rc = emlio_report_open(sinks, &settings, watch, &report, err);
    if (rc == EMLIO_OK)
        rc = emlio_report_render(report, settings.format, text, err);
    emlio_report_free(report);
    return rc;
}
