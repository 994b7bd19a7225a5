#include <inttypes.h>

#include "cli/output.h"
#include "cli/simulate.h"
#include "report/tables.h"
#include "sim/costs.h"

static void print_scenario(const cli_simulation *simulation)
{
    const emlio_scenario *s = &simulation->scenario;
    const emlio_sim_workload *w = &simulation->workload;
    cli_row("scenario", "%s", s->name);
    cli_row("job", "%" PRId64 " epochs of %" PRId64 " samples, %s, on %" PRId64 " ranks", s->epochs,
            s->samples, cli_size_of((double)s->samples * (double)s->size).text, s->ranks);
    cli_row("caches", "%s of RAM a rank, %s of disk a node", cli_size_of((double)s->room.ram).text,
            cli_size_of((double)s->room.disk).text);
    cli_row("storage", "feeds %.1f ranks without a cache", emlio_cost_ranks_fed(s));
    if (s->epochs > 1)
        cli_row("locality", "moves %.1f%% of a batch", 100 * w->moved);
    if (w->scale < 1)
        cli_row("scaled", "%" PRIu64 " samples were simulated, with the caches in proportion",
                w->plan.samples);
    if (w->epochs < (size_t)s->epochs)
        cli_row("extended", "%zu epochs were simulated, and the last stands for the rest",
                w->epochs);
}

static void print_times(const cli_simulation *s)
{
    printf("\n%-12s %13s %8s %13s %13s %13s\n", "policy", "total", "x bound", "first epoch",
           "later epochs", "coarse total");
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++) {
        const emlio_sim_result *f = &s->forecasts[policy];
        printf("%-12s %13s %8.2f %13s %13s %13s\n", emlio_sim_policy_names[policy],
               emlio_duration_text(f->total.seconds).text,
               f->total.seconds / s->forecasts[EMLIO_SIM_BOUND].total.seconds,
               emlio_duration_text(f->epochs[0].seconds).text,
               s->scenario.epochs > 1 ? emlio_duration_text(f->later.seconds).text : "-",
               emlio_duration_text(f->total.coarse_seconds).text);
    }
}

static void print_sources(const cli_simulation *s)
{
    printf("\n%-23s", "later epochs' bytes from");
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        printf(" %7s", emlio_tier_names[tier]);
    for (int policy = EMLIO_SIM_LRU; policy < EMLIO_SIM_POLICIES; policy++) {
        const double *bytes = s->forecasts[policy].later.bytes;
        double all = 0;
        for (int tier = 0; tier < EMLIO_TIERS; tier++)
            all += bytes[tier];
        printf("\n%-24s", emlio_sim_policy_names[policy]);
        for (int tier = 0; tier < EMLIO_TIERS; tier++)
            printf(" %6.1f%%", 100 * bytes[tier] / all);
    }
    putchar('\n');
}

static void print_grid(const emlio_sweep *sweep)
{
    printf("\nLater epochs over the lower bound, %s, by disk a node and RAM a rank:\n%10s",
           emlio_sim_policy_names[sweep->policy], "disk \\ RAM");
    for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
        printf(" %10s", cli_size_of((double)sweep->ram[i]).text);
    printf(" %11s\n", "least RAM");
    for (int row = 0; row < EMLIO_SWEEP_SIZES; row++) {
        uint64_t least = sweep->least_ram[row];
        printf("%10s", cli_size_of((double)sweep->disk[row]).text);
        for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
            printf(" %10.2f", sweep->ratios[row][i]);
        printf(" %11s\n", least == EMLIO_NEVER_ENOUGH ? "-" : cli_size_of((double)least).text);
    }
}

static void print_least(const char *label, uint64_t least, const uint64_t *sizes, const char *whose)
{
    if (least == EMLIO_NEVER_ENOUGH)
        cli_row(label, "even %s a %s is not enough, though it holds the dataset",
                cli_size_of((double)sizes[EMLIO_SWEEP_SIZES - 1]).text, whose);
    else
        cli_row(label, "%s a %s", cli_size_of((double)least).text, whose);
}

static void print_answer(const emlio_sweep *sweep, const emlio_scenario *s)
{
    printf("\nTo bring later epochs within %g%% of the lower bound:\n", 100 * s->margin);
    print_least("RAM alone", sweep->least_ram[0], sweep->ram, "rank");
    print_least("disk alone", sweep->least_disk, sweep->disk, "node");
    if (isinf(s->disk_rate))
        puts("No disk_rate was given, so reading the disk costs nothing.");
}

static void print_census(const emlio_acl_counts *census, uint64_t samples)
{
    printf("\n%-15s %12s %12s\n", "reads by rank 0", "samples", "with more");
    for (size_t i = 0; i < census->count; i++) {
        samples -= census->samples[i];
        printf("%-15zu %12" PRIu64 " %12" PRIu64 "\n", i, census->samples[i], samples);
    }
}

void cli_simulation_print(const cli_simulation *s)
{
    print_scenario(s);
    print_times(s);
    if (s->scenario.epochs > 1)
        print_sources(s);
    if (s->census.count > 0)
        print_census(&s->census, (uint64_t)s->scenario.samples);
    if (s->swept) {
        print_grid(&s->sweep);
        print_answer(&s->sweep, &s->scenario);
    }
}
