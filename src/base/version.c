#include <stdlib.h>

#include "emlio.h"

const char *emlio_version(void)
{
    return EMLIO_VERSION;
}

void emlio_free(char *text)
{
    free(text);
}
