#include "cache/key.h"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

bool key_derive(struct key *key, const struct text *parts, size_t count)
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t i = 0; ok && i < count; i++) {
        uint64_t length = htole64(parts[i].length);
        ok = EVP_DigestUpdate(context, &length, sizeof length) &&
             EVP_DigestUpdate(context, parts[i].data, parts[i].length);
    }
    ok = ok && EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    memcpy(key->bytes, digest, sizeof key->bytes);
    return ok;
}

bool key_random(struct key *key)
{
    return RAND_bytes(key->bytes, sizeof key->bytes) == 1;
}

uint64_t key_hash(const struct key *key)
{
    uint64_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    return le64toh(hash);
}
