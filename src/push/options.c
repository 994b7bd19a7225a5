#include "push/options.h"

#include "push/message.h"

#define AT(member) EMLIO_OPTION_AT(emlio_push_auth, member)
static const emlio_option auth_options[] = {
    {"token", EMLIO_OPTION_TEXT, AT(token), .unset = "$EMLIO_TOKEN",
     .help = "the secret that both ends share"},
    {"allow_anonymous", EMLIO_OPTION_BOOL, AT(anonymous),
     .help = "accept the other end without a token, whoever it is"},
    {"plaintext", EMLIO_OPTION_BOOL, AT(plaintext), .unset = "$EMLIO_PLAINTEXT",
     .help = "do not encrypt, if the other end allows that too"},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_push_options, member)
const emlio_option emlio_push_option_table[] = {
    {"epochs", EMLIO_OPTION_INT, AT(epochs), .min = 1, .max = INT32_MAX, .initial = "1",
     .help = "passes over the data"},
    {"threads", EMLIO_OPTION_INT, AT(threads), .min = 1, .max = EMLIO_PUSH_MAX_STREAMS,
     .initial = "1", .help = "sending threads, and connections, for each receiver"},
    {.type = EMLIO_OPTION_GROUP, AT(setup), .group = emlio_pipeline_option_table},
    {"energy", EMLIO_OPTION_PATH, AT(sink), .value = "SINK",
     .help = "log energy and batches to a file or InfluxDB"},
    {"timeout", EMLIO_OPTION_TIME, AT(timeout), .unset = "the dataset's",
     .help = "give up on a source or a receiver that is silent for this long"},
    {.type = EMLIO_OPTION_GROUP, AT(auth), .group = auth_options},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_receiver_options, member)
const emlio_option emlio_receiver_option_table[] = {
    {"senders", EMLIO_OPTION_INT, AT(senders), .min = 1, .max = 1024, .initial = "1",
     .help = "how many senders list this receiver"},
    {"threads", EMLIO_OPTION_INT, AT(threads), .min = 1, .max = 1024,
     .unset = "this rank's share of the CPUs", .help = "threads that build batches"},
    {"prefetch_bytes", EMLIO_OPTION_SIZE, AT(prefetch_bytes), .unset = "automatic",
     .help = "take in at most this much ahead of the trainer"},
    {"timeout", EMLIO_OPTION_TIME, AT(timeout), .initial = "60s",
     .help = "give up after this long in which nothing comes"},
    {.type = EMLIO_OPTION_GROUP, AT(auth), .group = auth_options},
    {0}};
