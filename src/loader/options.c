#include "loader/options.h"

#define AT(member) EMLIO_OPTION_AT(emlio_login, member)
const emlio_option emlio_login_option_table[] = {
    {"token", EMLIO_OPTION_TEXT, AT(token), .unset = "$EMLIO_TOKEN",
     .help = "the token to show a daemon"},
    {"ca_file", EMLIO_OPTION_PATH, AT(ca_file), .unset = "$EMLIO_CA_FILE",
     .help = "the certificates to trust for emlios://"},
    {"plaintext", EMLIO_OPTION_BOOL, AT(plaintext), .unset = "$EMLIO_PLAINTEXT",
     .help = "use a token without TLS, if the daemon allows that too"},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_dataset_options, member)
const emlio_option emlio_dataset_option_table[] = {
    {.type = EMLIO_OPTION_GROUP, AT(login), .group = emlio_login_option_table},
    {"source_option", EMLIO_OPTION_TEXTS, AT(source_options), .value = "N:KEY=VALUE",
     .help = "set token, ca_file or plaintext for source N alone"},
    {"timeout", EMLIO_OPTION_TIME, AT(settings.timeout), .initial = "60s",
     .help = "give up after this long without progress"},
    {"index_dir", EMLIO_OPTION_PATH, AT(settings.index_dir), .value = "DIR",
     .unset = "$EMLIO_INDEX_DIR", .help = "where indexes are kept"},
    {"state", EMLIO_OPTION_TEXT, AT(state), .value = "JSON",
     .help = "a loader's saved state: only daemons that hold its dataset must answer"},
    {"partial", EMLIO_OPTION_BOOL, AT(settings.partial),
     .help = "leave out the daemons that do not answer promptly"},
    {"import_indexes", EMLIO_OPTION_PATH, AT(settings.import),
     .help = "take the indexes from an exported file instead of building them"},
    {"export_indexes", EMLIO_OPTION_PATH, AT(settings.export),
     .help = "also write the indexes to one file"},
    {"salvage", EMLIO_OPTION_BOOL, AT(settings.salvage),
     .help = "list the shards that cannot be indexed in `broken`, and go on"},
    {"explain", EMLIO_OPTION_BOOL, AT(settings.explain),
     .help = "list the reasons to refuse the dataset in `refusals`, and go on"},
    {"check_counts", EMLIO_OPTION_BOOL, AT(settings.check_counts), .initial = "true",
     .help = "refuse sources that are only a part of a dataset"},
    {"build_crops", EMLIO_OPTION_BOOL, AT(settings.build_crops),
     .help = "also build the seek indexes that let JPEGs be sent in part"},
    {"build_checksums", EMLIO_OPTION_BOOL, AT(settings.build_checksums),
     .help = "also read everything once, so that formats without checksums get them"},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_pipeline_setup, member)
const emlio_option emlio_pipeline_option_table[] = {
    {"shuffle", EMLIO_OPTION_CHOICE, AT(plan.shuffle), .choices = emlio_shuffle_names,
     .initial = "true", .help = "whether to shuffle the samples"},
    {"seed", EMLIO_OPTION_SEED, AT(plan.seed), .initial = "0",
     .help = "the seed of the order, the crops and the flips"},
    {"drop_last", EMLIO_OPTION_BOOL, AT(plan.drop_last), .help = "deliver full batches only"},
    {"on_error", EMLIO_OPTION_CHOICE, AT(replace),
     .choices = (const char *const[]){"raise", "replace", NULL}, .initial = "raise",
     .help = "what to do about a damaged sample"},
    {"max_errors", EMLIO_OPTION_INT, AT(max_errors), .max = INT64_MAX, .initial = "100",
     .help = "how many samples a rank may replace in an epoch"},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_loader_options, member)
const emlio_option emlio_loader_option_table[] = {
    {.type = EMLIO_OPTION_GROUP, AT(setup), .group = emlio_pipeline_option_table},
    {"rank", EMLIO_OPTION_INT, AT(rank), .max = EMLIO_MAX_WORLD - 1, .unset = "the launcher's",
     .help = "this loader's rank"},
    {"world_size", EMLIO_OPTION_INT, AT(world_size), .min = 1, .max = EMLIO_MAX_WORLD,
     .unset = "the launcher's", .help = "the number of ranks"},
    {"partition", EMLIO_OPTION_CHOICE, AT(setup.plan.partition), .choices = emlio_partition_names,
     .initial = "even", .help = "how the ranks divide a global batch"},
    {"samples_per_epoch", EMLIO_OPTION_INT, AT(setup.plan.samples), .min = 1,
     .max = INT64_C(1) << 53, .unset = "the dataset's size", .help = "the length of an epoch"},
    {"repeats", EMLIO_OPTION_INT, AT(setup.plan.repeats), .min = 1, .max = EMLIO_MAX_REPEATS,
     .initial = "1", .help = "consecutive positions that hold one sample, each with its own draws"},
    {"crops", EMLIO_OPTION_BOOL, AT(crops), .initial = "true",
     .help = "fetch only the part of a JPEG that its crop needs"},
    {"ordered", EMLIO_OPTION_BOOL, AT(setup.ordered), .initial = "true",
     .help = "deliver batches in the planned order"},
    {"threads", EMLIO_OPTION_INT, AT(setup.threads), .min = 1, .max = 1024,
     .unset = "this rank's share of the CPUs", .help = "threads that build batches"},
    {"prefetch_bytes", EMLIO_OPTION_SIZE, AT(prefetch_bytes), .unset = "automatic",
     .help = "fetch at most this far ahead"},
    {"timeout", EMLIO_OPTION_TIME, AT(timeout), .unset = "the dataset's",
     .help = "give up after this long without progress"},
    {"cache_ram", EMLIO_OPTION_SIZE, AT(cache.ram), .help = "cache this much in memory"},
    {"cache_dir", EMLIO_OPTION_PATH, AT(cache.folder), .value = "DIR",
     .help = "cache samples in this folder"},
    {"cache_disk", EMLIO_OPTION_SIZE, AT(cache.disk), .unset = "half of the space",
     .help = "the cache folder's limit"},
    {"cache_epochs", EMLIO_OPTION_INT, AT(cache.epochs), .min = 1, .max = INT64_MAX,
     .help = "the job's number of epochs, for choosing what to cache"},
    {"cache_peer", EMLIO_OPTION_TEXTS, AT(cache.peers), .value = "HOST:PORT",
     .help = "where a rank serves its cache; once for each rank, in order"},
    {"cache_tls", EMLIO_OPTION_CHOICE, AT(cache_tls),
     .choices = (const char *const[]){"false", "true", NULL}, .unset = "as the dataset's source",
     .help = "whether the ranks encrypt what they exchange"},
    {"cache_secret", EMLIO_OPTION_TEXT, AT(cache.secret),
     .help = "what the ranks must know to read each other's caches"},
    {0}};
