/* One program for all targets, since each would cost a link:
 *
 *     fuzz --target=NAME [--seconds=N] [--valid] [LIBFUZZER'S ARGUMENT]...
 *
 * The seconds are CPU time, so that a busy machine does the same work. With --valid every input
 * must be accepted, which keeps seeds from going stale when a format changes. */
#include <signal.h>
#include <time.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/text.h"
#include "fuzz/fuzz.h"

/* No input of a few KiB has a right to this much. */
#define SLOW (10 * EMLIO_SECOND)

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct {
    const char *name;
    const fuzz_parser *parsers;
} targets[] = {{"caches", fuzz_caches}, {"energy", fuzz_energy},     {"image", fuzz_image},
               {"json", fuzz_json},     {"settings", fuzz_settings}, {"splice", fuzz_splice},
               {"tar", fuzz_tar},       {"tfrecord", fuzz_tfrecord}, {"tokens", fuzz_tokens},
               {"urls", fuzz_urls},     {"folders", fuzz_folders},   {"wire", fuzz_wire},
               {"zip", fuzz_zip},       {"push", fuzz_push}};

static const fuzz_parser *parsers;
static int64_t deadline = INT64_MAX;
static bool valid;

static void read_argument(const char *argument)
{
    const char *value = strchrnul(argument, '=');
    for (size_t i = 0; emlio_text_starts(argument, "--target=") && i < EMLIO_COUNT(targets); i++)
        if (strcmp(value + 1, targets[i].name) == 0)
            parsers = targets[i].parsers;
    if (emlio_text_starts(argument, "--seconds="))
        deadline = strtol(value + 1, NULL, 10) * EMLIO_SECOND;
    valid |= strcmp(argument, "--valid") == 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    for (int i = 1; i < *argc; i++)
        read_argument((*argv)[i]);
    REQUIRE(parsers);
    /* Low limits keep each input quick, and bring the refusals within the fuzzer's reach. */
    setenv("EMLIO_MAX_PIXELS", "256K", true);
    setenv("EMLIO_MAX_INFLATED", "1M", true);
    setenv("AWS_CONFIG_FILE", "/dev/null", true);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", true);
    setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1", true);
    setenv("AWS_EC2_METADATA_DISABLED", "true", true);
    for (const char *const *name = OPTIONS("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                           "AWS_SESSION_TOKEN", "AWS_WEB_IDENTITY_TOKEN_FILE",
                                           "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "INFLUX_TOKEN");
         *name; name++)
        unsetenv(*name);
    REQUIRE(emlio_limits_load(NULL) == EMLIO_OK);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    int64_t start = emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    const fuzz_parser *parser = parsers;
    while (parser->run && parser->letter != (char)*data)
        parser++;
    bool accepted = parser->run && parser->run((emlio_span){data + 1, size - 1});
    REQUIRE(accepted || !valid);
    int64_t end = emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    REQUIRE(end - start < SLOW);
    if (end >= deadline) {
        deadline = INT64_MAX;
        raise(SIGUSR1); /* libFuzzer then prints its figures and exits */
    }
    return 0;
}
