/* An assertion for code that runs both in cmocka and in libFuzzer. */
#ifndef EMLIO_TESTS_FUZZ_REQUIRE_H
#define EMLIO_TESTS_FUZZ_REQUIRE_H

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

#endif
