#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "cli/output.h"
#include "cli/top.h"

enum {
    LINES_A_DAEMON = 3
};

static void print_daemon(const json_t *daemon)
{
    const json_t *cache = json_object_get(daemon, "cache");
    printf("%s  %s", emlio_text_at(daemon, "address"), emlio_text_at(daemon, "state"));
    if (json_object_get(daemon, "error")) {
        printf(": %s\n", emlio_text_at(daemon, "error"));
        return;
    }
    printf("  CPU %.0f%%  %s  %.1f W %s", 100 * emlio_number_at(daemon, "cpus"),
           cli_size_of(emlio_number_at(daemon, "resident_bytes")).text,
           emlio_number_at(daemon, "watts"), emlio_text_at(daemon, "energy_kind"));
    if (json_is_object(cache))
        printf("  cache %s of %s", cli_size_of(emlio_number_at(cache, "used")).text,
               cli_size_of(emlio_number_at(cache, "capacity")).text);
    printf("\n  %-26s %6s %10s %12s %9s %5s\n", "DATASET, CLIENT", "CONNS", "SAMPLES/S", "SENT/S",
           "READ", "HITS");
}

static void print_traffic(int indent, const char *name, const json_t *row)
{
    printf("%*s%-*s %6.0f %10.0f %12s", indent, "", 28 - indent, name,
           emlio_number_at(row, "connections"), emlio_number_at(row, "samples_per_second"),
           cli_size_of(emlio_number_at(row, "bytes_per_second")).text);
}

static void print_share(const json_t *row, const char *key, double scale, int width, int decimals,
                        const char *unit)
{
    if (json_is_number(json_object_get(row, key)))
        printf(" %*.*f%s", width - (int)strlen(unit), decimals, scale * emlio_number_at(row, key),
               unit);
    else
        printf(" %*s", width, "-");
}

static void print_dataset(const json_t *dataset, size_t most_lines)
{
    const char *state = emlio_text_at(dataset, "state");
    print_traffic(2, emlio_text_at(dataset, "name"), dataset);
    print_share(dataset, "read_seconds", 1e3, 9, 1, " ms");
    print_share(dataset, "hits", 100, 5, 0, "%");
    printf(strcmp(state, "ready") == 0 ? "\n" : "  %s\n", state);
    const json_t *clients = json_object_get(dataset, "clients");
    size_t count = json_array_size(clients), shown = count <= most_lines ? count : most_lines - 1;
    for (size_t i = 0; i < shown; i++) {
        print_traffic(4, emlio_text_at(json_array_get(clients, i), "address"),
                      json_array_get(clients, i));
        putchar('\n');
    }
    if (shown < count)
        printf("    %zu %sclients\n", count - shown, shown ? "slower " : "");
}

void cli_top_print(const json_t *daemons, size_t height)
{
    size_t fixed = 0, busy = 0;
    for (size_t d = 0; d < json_array_size(daemons); d++) {
        const json_t *datasets = json_object_get(json_array_get(daemons, d), "datasets");
        fixed += LINES_A_DAEMON + json_array_size(datasets);
        for (size_t i = 0; i < json_array_size(datasets); i++)
            busy += json_array_size(json_object_get(json_array_get(datasets, i), "clients")) > 0;
    }
    size_t each = height > fixed && busy > 0 ? (height - fixed) / busy : 0;
    for (size_t d = 0; d < json_array_size(daemons); d++) {
        const json_t *datasets = json_object_get(json_array_get(daemons, d), "datasets");
        print_daemon(json_array_get(daemons, d));
        for (size_t i = 0; i < json_array_size(datasets); i++)
            print_dataset(json_array_get(datasets, i), EMLIO_MAX(each, 1));
        putchar('\n');
    }
}
