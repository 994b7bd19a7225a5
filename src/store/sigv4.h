/* AWS Signature Version 4, for GET requests to S3. libcurl's own signing gets one part or another
 * wrong in most of its releases. No I/O. */
#ifndef EMLIO_STORE_SIGV4_H
#define EMLIO_STORE_SIGV4_H

#include <time.h>

#include "base/strvec.h"
#include "store/aws_config.h"

typedef struct emlio_sigv4_request {
    const emlio_aws *aws;
    const char *region, *host;
    const char *path, *query; /* as they are sent: encoded, and the query sorted or empty */
    time_t now;
} emlio_sigv4_request;

/* Adds the headers that were signed, and the signature. False if memory runs out. */
bool emlio_sigv4_sign(const emlio_sigv4_request *signing, emlio_strvec *headers);

#endif
