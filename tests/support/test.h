/* cmocka, with the headers that it needs first. */
#ifndef EMLIO_TEST_TEST_H
#define EMLIO_TEST_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
