/* Where the certificates are that this machine trusts.
 *
 * OpenSSL and libcurl look where the system that built them keeps its own. A wheel carries them to
 * other systems, so they must be told. */
#ifndef EMLIO_BASE_CA_BUNDLE_H
#define EMLIO_BASE_CA_BUNDLE_H

/* Either may be NULL. The strings last until the environment changes. */
typedef struct emlio_ca_bundle {
    const char *file;   /* $CURL_CA_BUNDLE, $SSL_CERT_FILE, or the system's bundle */
    const char *folder; /* $SSL_CERT_DIR */
} emlio_ca_bundle;

emlio_ca_bundle emlio_ca_bundle_find(void);

#endif
