#include "sim/traffic.h"

void emlio_traffic_uncached(const emlio_sim_workload *w, emlio_traffic *traffic)
{
    for (size_t step = 0; step < w->epochs * w->steps; step++) {
        for (uint32_t rank = 0; rank < w->plan.world_size; rank++, traffic++) {
            emlio_sim_batch batch = emlio_workload_batch(w, EMLIO_PARTITION_EVEN, step, rank);
            for (uint32_t i = 0; i < batch.count; i++)
                traffic->origin += w->sizes[batch.samples[i]];
        }
    }
}
