/* Nothing that a daemon sends is trusted to be there, or to be printable. */
#include "base/text.h"
#include "cli/top.h"

static json_t *printable(const char *text)
{
    char copy[1024];
    emlio_text_printable(copy, sizeof copy, text);
    return json_string(copy);
}

static json_t *text_of(const json_t *object, const char *key)
{
    return printable(emlio_text_at(object, key));
}

/* A client's counters begin again when it comes back. */
static double growth(const json_t *before, const json_t *now, const char *key)
{
    double earlier = emlio_number_at(before, key), later = emlio_number_at(now, key);
    return later >= earlier ? later - earlier : later;
}

static json_t *traffic(const char *key, json_t *name, const json_t *before, const json_t *now,
                       double seconds)
{
    return json_pack("{so sI sf sf}", key, name,                                          //
                     "connections", (json_int_t)emlio_number_at(now, "connections"),      //
                     "samples_per_second", growth(before, now, "samples_sent") / seconds, //
                     "bytes_per_second", growth(before, now, "bytes_sent") / seconds);
}

static json_t *client_rates(const json_t *before, json_t *now, double seconds)
{
    json_t *rows = json_array(), *counts;
    const char *address;
    int failed = 0;
    json_object_foreach(now, address, counts)
    {
        json_t *row = traffic("address", printable(address), json_object_get(before, address),
                              counts, seconds);
        size_t place = 0;
        while (place < json_array_size(rows) &&
               emlio_number_at(json_array_get(rows, place), "bytes_per_second") >=
                   emlio_number_at(row, "bytes_per_second"))
            place++;
        failed |= json_array_insert_new(rows, place, row);
    }
    return emlio_json_unless(failed, rows);
}

static json_t *ratio(double part, double whole)
{
    return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *dataset_rates(const json_t *before, const json_t *now, double seconds)
{
    json_t *row = traffic("name", text_of(now, "name"), before, now, seconds);
    const json_t *had = json_object_get(before, "bytes_from");
    const json_t *has = json_object_get(now, "bytes_from");
    double hits = growth(had, has, "cache") + growth(had, has, "peer");
    const json_t *read = json_object_get(before, "reads"), *reads = json_object_get(now, "reads");
    int failed = json_object_set_new(row, "state", text_of(now, "state"));
    failed |= json_object_set_new(
        row, "read_seconds", ratio(growth(read, reads, "seconds"), growth(read, reads, "count")));
    failed |= json_object_set_new(row, "hits", ratio(hits, hits + growth(had, has, "origin")));
    failed |= json_object_set_new(
        row, "clients",
        client_rates(json_object_get(before, "clients"), json_object_get(now, "clients"), seconds));
    return emlio_json_unless(failed, row);
}

static const json_t *namesake(const json_t *datasets, const json_t *dataset)
{
    for (size_t i = 0; i < json_array_size(datasets); i++)
        if (json_equal(json_object_get(json_array_get(datasets, i), "name"),
                       json_object_get(dataset, "name")))
            return json_array_get(datasets, i);
    return NULL;
}

static json_t *all_dataset_rates(const json_t *before, const json_t *now, double seconds)
{
    json_t *rows = json_array();
    int failed = 0;
    for (size_t i = 0; i < json_array_size(now); i++) {
        const json_t *dataset = json_array_get(now, i);
        failed |=
            json_array_append_new(rows, dataset_rates(namesake(before, dataset), dataset, seconds));
    }
    return emlio_json_unless(failed, rows);
}

static json_t *cache_of(const json_t *stats)
{
    const json_t *cache = json_object_get(stats, "cache");
    return json_is_object(cache)
               ? json_pack("{sI sI}", "used", (json_int_t)emlio_number_at(cache, "used"),
                           "capacity", (json_int_t)emlio_number_at(cache, "capacity"))
               : json_null();
}

json_t *cli_top_rates(const char *address, const json_t *before, const json_t *now)
{
    if (emlio_number_at(before, "started") != emlio_number_at(now, "started"))
        before = NULL;
    double seconds = growth(before, now, "uptime_seconds") + 1e-9;
    const json_t *energy = json_object_get(now, "energy");
    return json_pack("{ss so so sf sI sf sI sf so so so}", "address", address,             //
                     "state", text_of(now, "state"), "version", text_of(now, "version"),   //
                     "uptime_seconds", emlio_number_at(now, "uptime_seconds"),             //
                     "connections", (json_int_t)emlio_number_at(now, "connections"),       //
                     "cpus", growth(before, now, "cpu_seconds") / seconds,                 //
                     "resident_bytes", (json_int_t)emlio_number_at(now, "resident_bytes"), //
                     "watts",
                     growth(json_object_get(before, "energy"), energy, "joules") / seconds, //
                     "energy_kind", text_of(energy, "kind"), "cache", cache_of(now),        //
                     "datasets",
                     all_dataset_rates(json_object_get(before, "datasets"),
                                       json_object_get(now, "datasets"), seconds));
}
