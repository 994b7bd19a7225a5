/* cmocka, with the headers that it needs first, and what most C tests use. */
#ifndef EMLIO_TEST_TEST_H
#define EMLIO_TEST_TEST_H

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline int remove_tree_entry(const char *path, const struct stat *info, int kind,
                                    struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static inline int remove_tree(const char *root)
{
    return nftw(root, remove_tree_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#endif
