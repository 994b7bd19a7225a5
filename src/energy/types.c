#include "energy/types.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

const char *const emlio_component_names[] = {"cpu", "dram", "gpu", NULL};
const char *const emlio_quantity_fields[] = {
    "cpu_j",         "dram_j",       "gpu_j",         "node_cpu_s",
    "process_cpu_s", "loader_cpu_s", "process_gpu_j", NULL};
const char *const emlio_energy_kind_names[] = {"unavailable", "estimated", "measured", NULL};

void emlio_provenance_set(emlio_provenance *prov, emlio_energy_kind kind, const char *remedy,
                          const char *reason_format, ...)
{
    char reason[sizeof prov->reason];
    va_list args;
    va_start(args, reason_format);
    vsnprintf(reason, sizeof reason, reason_format, args);
    va_end(args);
    prov->kind = kind;
    emlio_text_printable(prov->reason, sizeof prov->reason, reason);
    emlio_text_printable(prov->remedy, sizeof prov->remedy, remedy);
}
