#include "base/ca_bundle.h"

#include <unistd.h>

#include "base/text.h"
#include "base/util.h"

static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat, Amazon Linux */
    "/etc/pki/ca-found/extracted/pem/tls-ca-bundle.pem", /* Fedora */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",
};

emlio_ca_bundle emlio_ca_bundle_find(void)
{
    emlio_ca_bundle found = {emlio_text_variable("CURL_CA_BUNDLE", NULL),
                             emlio_text_variable("SSL_CERT_DIR", NULL)};
    if (!found.file)
        found.file = emlio_text_variable("SSL_CERT_FILE", NULL);
    for (size_t i = 0; i < EMLIO_COUNT(bundles) && !found.file; i++)
        if (access(bundles[i], R_OK) == 0)
            found.file = bundles[i];
    return found;
}
