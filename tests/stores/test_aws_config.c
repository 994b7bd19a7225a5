/* With --print, this shows the settings that the environment leads to, and sends nothing.
 * test_aws_files.py compares them with botocore's. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "store/aws_config.h"
#include "store/http_store.h"
#include "support/test.h"

static void a_key_for_another_server_is_no_renewal(void **state)
{
    (void)state;
    emlio_aws old = {"a", "s", .endpoint = "http://127.0.0.1:1"}, fresh = old;
    assert_false(emlio_aws_is_renewal(&fresh, &old));
    fresh.token = "t";
    assert_true(emlio_aws_is_renewal(&fresh, &old));
    fresh.endpoint = NULL;
    assert_false(emlio_aws_is_renewal(&fresh, &old));
    assert_false(emlio_aws_is_renewal(&(emlio_aws){.endpoint = old.endpoint}, &old));
}

static void show(const char *name, const char *value)
{
    if (value)
        printf("%s=%s\n", name, value);
}

static emlio_status print_settings(emlio_http_store *http, const char *path, emlio_error *err)
{
    emlio_http_call call = {0};
    emlio_aws aws;
    emlio_status rc = emlio_aws_load(&aws, err);
    if (rc == EMLIO_OK)
        rc = http->ops->address(http, path, NULL, &call, err);
    show("url", (const char *)call.url.data);
    show("ca_bundle", call.ca_bundle);
    show("region", aws.region);
    show("key", aws.key);
    show("secret", aws.key ? aws.secret : NULL);
    show("token", aws.key ? aws.token : NULL);
    fprintf(stderr, "%s\n", aws.origin ? aws.origin : "");
    emlio_aws_free(&aws);
    emlio_bytes_free(&call.url);
    emlio_strvec_free(&call.headers);
    return rc;
}

static int print(void)
{
    const emlio_store *store;
    char *path;
    emlio_error err;
    emlio_status rc =
        emlio_store_open(NULL, "s3://my.bucket/key", EMLIO_SECOND, &store, &path, &err);
    if (rc == EMLIO_OK) {
        rc = print_settings((emlio_http_store *)store, path, &err);
        emlio_store_release(store);
        free(path);
    }
    if (rc != EMLIO_OK)
        fprintf(stderr, "%s\n", err.message);
    return rc != EMLIO_OK;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--print") == 0)
        return print();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_key_for_another_server_is_no_renewal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
