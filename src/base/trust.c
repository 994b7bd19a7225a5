#include "base/trust.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"

static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat, Amazon Linux */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

emlio_trust emlio_trust_find(void)
{
    emlio_trust trust = {variable("CURL_CA_BUNDLE"), variable("SSL_CERT_DIR")};
    if (!trust.file)
        trust.file = variable("SSL_CERT_FILE");
    for (size_t i = 0; i < EMLIO_COUNT(bundles) && !trust.file; i++)
        if (access(bundles[i], R_OK) == 0)
            trust.file = bundles[i];
    return trust;
}
