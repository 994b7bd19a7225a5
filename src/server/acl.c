#include "server/acl.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/config_file.h"

struct emlio_acl {
    emlio_strvec tokens;
    emlio_strvec scopes; /* for each token, names between commas; empty for every dataset */
    emlio_bytes admins;  /* for each token, 1 or 0 */
};

static bool add_token(emlio_acl *acl, const char *token, const char *scope, bool admin)
{
    emlio_bytes_add(&acl->admins, &(uint8_t){admin}, 1);
    return !acl->admins.failed && emlio_strvec_add(&acl->tokens, token) &&
           emlio_strvec_add(&acl->scopes, scope);
}

static emlio_status read_line(emlio_acl *acl, char *line, emlio_error *err)
{
    static const char blanks[] = " \t\r\n";
    char *words[4], *rest;
    size_t count = 0;
    for (char *word = strtok_r(line, blanks, &rest); word && *word != '#' && count < 4;
         word = strtok_r(NULL, blanks, &rest))
        words[count++] = word;
    if (count == 0)
        return EMLIO_OK;
    bool admin = count > 1 && strcmp(words[count - 1], "admin") == 0;
    count -= admin;
    if (count > 2)
        return emlio_fail(err, EMLIO_EINVAL,
                          "expected TOKEN [dataset,...] [admin], with no blanks around the commas");
    return add_token(acl, words[0], count == 2 ? words[1] : "", admin) ? EMLIO_OK
                                                                       : emlio_fail_memory(err);
}

static emlio_status read_lines(emlio_acl *acl, FILE *file, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    char *line = NULL;
    size_t capacity = 0, number = 0;
    for (ssize_t size; rc == EMLIO_OK && (size = getline(&line, &capacity, file)) > 0;) {
        if (strlen(line) != (size_t)size) {
            rc = emlio_fail(err, EMLIO_EINVAL, "it has NUL bytes: save it as UTF-8, not UTF-16");
            break;
        }
        emlio_blank_invisibles(line);
        char *rest = line;
        number++;
        for (char *part; rc == EMLIO_OK && (part = strsep(&rest, "\r"));)
            rc = read_line(acl, part, err);
        if (rc != EMLIO_OK)
            emlio_error_prefix(err, "line %zu", number);
    }
    free(line);
    if (rc == EMLIO_OK && ferror(file))
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot read it");
    if (rc == EMLIO_OK && acl->tokens.count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "it holds no token");
    return rc;
}

emlio_status emlio_acl_load(const char *path, emlio_acl **out, emlio_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "token file %s", path);
    emlio_acl *acl = calloc(1, sizeof *acl);
    emlio_status rc = acl ? read_lines(acl, file, err) : emlio_fail_memory(err);
    fclose(file);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "token file %s", path);
        emlio_acl_free(acl);
        return rc;
    }
    *out = acl;
    return EMLIO_OK;
}

emlio_acl *emlio_acl_for_token(const char *token)
{
    emlio_acl *acl = calloc(1, sizeof *acl);
    if (acl && add_token(acl, token, "", false))
        return acl;
    emlio_acl_free(acl);
    return NULL;
}

void emlio_acl_free(emlio_acl *acl)
{
    if (!acl)
        return;
    emlio_strvec_free(&acl->tokens);
    emlio_strvec_free(&acl->scopes);
    emlio_bytes_free(&acl->admins);
    free(acl);
}

emlio_names emlio_acl_tokens(const emlio_acl *acl)
{
    return emlio_strvec_view(&acl->tokens);
}

static bool covers(const char *scope, const char *dataset)
{
    if (!*scope)
        return true;
    for (;; scope++) {
        size_t length = strcspn(scope, ",");
        if (length == strlen(dataset) && memcmp(scope, dataset, length) == 0)
            return true;
        scope += length;
        if (!*scope)
            return false;
    }
}

const char *emlio_acl_token(const emlio_acl *acl, const char *dataset, bool admin)
{
    const char *other = NULL;
    for (size_t i = 0; acl && i < acl->tokens.count; i++) {
        if (!covers(acl->scopes.items[i], dataset))
            continue;
        if (acl->admins.data[i] == admin)
            return acl->tokens.items[i];
        other = other ? other : acl->tokens.items[i];
    }
    return other;
}

emlio_status emlio_acl_check(const emlio_acl *acl, const uint8_t nonce[EMLIO_NONCE_SIZE],
                             const emlio_open *open, emlio_names datasets, emlio_strvec *granted,
                             bool *admin, emlio_error *err)
{
    *admin = false;
    if (!acl)
        return emlio_strvec_add_all(granted, datasets) ? EMLIO_OK : emlio_fail_memory(err);
    bool known = false, allowed = false;
    for (size_t i = 0; i < acl->tokens.count && open->has_proof; i++) {
        uint8_t proof[EMLIO_PROOF_SIZE];
        emlio_make_proof(acl->tokens.items[i], nonce, open->dataset, proof);
        if (CRYPTO_memcmp(proof, open->proof, sizeof proof) != 0)
            continue;
        const char *scope = acl->scopes.items[i];
        known = true;
        *admin |= acl->admins.data[i] && covers(scope, open->dataset);
        allowed |= !*open->dataset || covers(scope, open->dataset);
        for (size_t j = 0; j < datasets.count; j++)
            if (covers(scope, datasets.items[j]) && !emlio_strvec_add(granted, datasets.items[j]))
                return emlio_fail_memory(err);
    }
    emlio_strvec_sort_unique(granted);
    if (!known)
        return emlio_fail(err, EMLIO_EAUTH, "the daemon does not accept this token");
    if (!allowed)
        return emlio_fail(err, EMLIO_EAUTH, "this token may not read the dataset '%s'",
                          open->dataset);
    return EMLIO_OK;
}
