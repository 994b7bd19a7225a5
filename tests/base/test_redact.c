#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/redact.h"
#include "base/util.h"
#include "support/test.h"

static void expect(const char *text, const char *wanted)
{
    char *copy = strdup(text);
    for (int pass = 0; pass < 2; pass++) { /* each prefix of an error makes one */
        emlio_redact_urls(copy);
        assert_string_equal(copy, wanted);
    }
    free(copy);
}

static void logins_and_signatures_go(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"no http://ann:pw@host/a@b: gone", "no http://***@host/a@b: gone"},
        {"emlio://token@a:1,b:2/c", "emlio://***@a:1,b:2/c"},
        {"'https:/ann:p@w@host'", "'https:/***@host'"},
        {"https//ann:pass@host", "https//***@host"},
        {"s3://key:ab/cd+e@bucket/x", "s3://***@bucket/x"},
        {"s3://key:/abcd@bucket/x", "s3://***@bucket/x"},
        {"ann:pass@host/x: no such file", "***@host/x: no such file"},
        {"/data/http://ann:1234@host", "/data/http://***@host"},
        {"a#masks=ftp://ann:pw@h", "a#masks=ftp://***@h"},
        {"h/a?sv=1&sig=a%2Fb=&X-Amz-Credential=AK/20: bad",
         "h/a?sv=1&sig=***&X-Amz-Credential=***: bad"},
        {"'h?db=a&u=ann&p=pass'", "'h?db=a&u=ann&p=***'"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++)
        expect(cases[i][0], cases[i][1]);
}

static void names_and_hints_stay(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",
        "/data/icon@2x.png: sample 3",
        "icon@2x:1.png",
        "/data/12:30/icon@2x.png",
        "http://host:8080/icon@2x.png",
        "emlio://[::1]:7420,b:7420/train/icon@2x.png",
        "emlio://a:7420,b:7420/train/icon@2x.png",
        "Q&author=smith/train: No such file",
        "s3://bucket/photo.jpg?width=100&page=2",
        "put user:password@ in the URL",
        "http://host:8086/api/v2/write?org=ORG&bucket=NAME",
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++)
        expect(cases[i], cases[i]);
}

static void any_text_only_shrinks(void **state)
{
    (void)state;
    static const char *const pieces[] = {"http", ":", "/", "@", " ", "?", "&", "=", "p", "1", "'"};
    for (uint64_t trial = 0; trial < 20000; trial++) {
        char text[64] = "", *end = text;
        for (uint64_t i = 0; i < trial % 14; i++)
            end = stpcpy(end, pieces[emlio_hash_number(trial, i) % EMLIO_COUNT(pieces)]);
        char *copy = strdup(text);
        emlio_redact_urls(copy);
        emlio_redact_secret(copy, "p1");
        assert_true(strlen(copy) <= strlen(text));
        assert_null(strstr(copy, "p1"));
        free(copy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logins_and_signatures_go),
        cmocka_unit_test(names_and_hints_stay),
        cmocka_unit_test(any_text_only_shrinks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
