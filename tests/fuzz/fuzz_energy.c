/* Energy logs: single lines, and whole files up to their reports. */
#include <jansson.h>

#include "base/text.h"
#include "energy/line_protocol.h"
#include "fuzz/fuzz.h"
#include "report/point.h"
#include "report/report.h"

static bool parse_line(emlio_span bytes)
{
    char *line = emlio_span_to_text(bytes);
    emlio_point point;
    bool sound = !emlio_point_parse(&point, line) && !point.wrong;
    for (int key = 0; sound && key < EMLIO_KEYS; key++)
        if (emlio_point_has(&point, key) && point.values[key].type == EMLIO_POINT_TEXT)
            fuzz_touch(emlio_span_of(point.values[key].text));
    free(line);
    return sound;
}

/* Whatever a user names a node or a window, it stays one value of one line. */
static bool write_line(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    emlio_bytes out = {0};
    emlio_lp_writer line = emlio_lp_begin(&out, "emlio_event");
    emlio_lp_tag(&line, "node", text);
    emlio_lp_text(&line, "label", text);
    emlio_lp_integer(&line, "rank", 3);
    emlio_lp_end(&line, 5);
    REQUIRE(memchr(out.data, '\n', out.size) == out.data + out.size - 1);
    out.data[out.size - 1] = '\0';
    emlio_point point;
    REQUIRE(!emlio_point_parse(&point, (char *)out.data) && !point.wrong && point.time == 5 &&
            emlio_point_integer(&point, EMLIO_KEY_RANK) == 3 &&
            __builtin_popcountll(point.present) <= 3);
    emlio_bytes_free(&out);
    free(text);
    return true;
}

static bool report_on(emlio_span log)
{
    const char *sinks[2] = {NULL};
    fuzz_file(log, &sinks[0]);
    emlio_report *report;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_report_open(sinks, &(emlio_report_settings){.intensity = "380"}, NULL,
                                   &report, &err),
                 &err))
        return false;
    for (int format = EMLIO_REPORT_TABLE; format <= EMLIO_REPORT_HTML; format++) {
        char *text;
        REQUIRE(emlio_report_render(report, (emlio_report_format)format, &text, NULL) == EMLIO_OK &&
                !strchr(text, '\x1b'));
        json_t *json = format == EMLIO_REPORT_JSON ? json_loads(text, 0, NULL) : json_null();
        REQUIRE(json);
        json_decref(json);
        free(text);
    }
    emlio_report_free(report);
    return true;
}

const fuzz_parser fuzz_energy[] = {{'l', parse_line}, {'w', write_line}, {'r', report_on}, {0}};
