#include "config/check.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/s3/location.h"

static bool check_file(const char *flag, const char *path, struct error *err)
{
    struct stat status;
    if (!path)
        return true;
    if (access(path, R_OK) != 0 || stat(path, &status) != 0)
        return error_errno(err, errno, "%s: cannot read %s", flag, path);
    return !S_ISDIR(status.st_mode) ||
           error_set(err, ERROR_INVALID, "%s: %s is a directory, not a file", flag, path);
}

static bool check_tls(const struct settings *settings, struct error *err)
{
    const char *missing = settings->tls_listen.count == 0 ? "--tls-listen"
                          : !settings->tls_cert           ? "--tls-cert"
                          : !settings->tls_key            ? "--tls-key"
                                                          : NULL;
    if (missing && (settings->tls_listen.count > 0 || settings->tls_cert || settings->tls_key))
        return error_set(err, ERROR_INVALID,
                         "TLS needs --tls-listen, --tls-cert and --tls-key, and %s is missing",
                         missing);
    return check_file("--tls-cert", settings->tls_cert, err) &&
           check_file("--tls-key", settings->tls_key, err);
}

static size_t count_address(const struct address_list *list, const struct address *address)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        count +=
            list->items[i].port == address->port && strcmp(list->items[i].host, address->host) == 0;
    return count;
}

static bool check_listeners(const struct settings *settings, struct error *err)
{
    if (settings->listen.count + settings->tls_listen.count == 0)
        return error_set(err, ERROR_INVALID, "a node needs --listen or --tls-listen");
    const struct address_list *lists[] = {&settings->listen, &settings->tls_listen,
                                          &settings->admin_listen};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++) {
            const struct address *address = &lists[list]->items[i];
            size_t uses = 0;
            for (size_t other = 0; other < COUNT_OF(lists); other++)
                uses += count_address(lists[other], address);
            if (uses > 1 && address->port != 0)
                return error_set(err, ERROR_INVALID,
                                 "port %d of %s is given twice among --listen, --tls-listen and "
                                 "--admin-listen; each listener needs its own",
                                 address->port, address->host);
        }
    }
    return true;
}

static bool check_disks(const struct disk_list *disks, struct error *err)
{
    for (size_t i = 0; i < disks->count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(disks->items[i].path, disks->items[j].path) == 0)
                return error_set(err, ERROR_INVALID, "--disk: %s is given twice",
                                 disks->items[i].path);
    return true;
}

static bool check_s3(const struct origin_settings *origin, struct error *err)
{
    if (!s3_addressing_parse(text_of(origin->s3_addressing), &(enum s3_addressing){0}, err))
        return error_wrap(err, "--origin-s3-addressing: %s", origin->name);
    return !origin->s3_region || s3_region_check(text_of(origin->s3_region), err) ||
           error_wrap(err, "--origin-s3-region: %s", origin->name);
}

static bool check_hub(const struct origin_settings *origin, struct error *err)
{
    if (strcmp(origin->url, "hf://") != 0)
        return error_set(err, ERROR_INVALID,
                         "--origin: %s must be just hf://; requests name the repository, and "
                         "--hf-endpoint names the server",
                         origin->name);
    if (origin->mirror.count > 0)
        return error_set(err, ERROR_INVALID,
                         "--origin-mirror: %s is a hub, which has no mirrors; point "
                         "--origin-endpoint at the server to use",
                         origin->name);
    return check_file("--origin-hf-token-file", origin->hf_token_file, err);
}

static bool check_origin(const struct settings *settings, const struct origin_settings *origin,
                         struct error *err)
{
    if (origin->client_name.count > 0 && origin->client_ca_file.count == 0)
        return error_set(err, ERROR_INVALID,
                         "--origin-client-name: %s needs --origin-client-ca-file too, since anyone "
                         "can put a name on a certificate",
                         origin->name);
    if (origin->client_ca_file.count > 0 && settings->tls_listen.count == 0)
        return error_set(err, ERROR_INVALID,
                         "--origin-client-ca-file: %s needs --tls-listen, where clients can show "
                         "a certificate",
                         origin->name);
    if (origin->kind == ORIGIN_S3 && !check_s3(origin, err))
        return false;
    if (origin->kind == ORIGIN_HUB && !check_hub(origin, err))
        return false;
    return check_file("--origin-ca-file", origin->ca_file, err);
}

static bool check_origins(const struct settings *settings, struct error *err)
{
    for (size_t i = 0; i < settings->origin.count; i++)
        if (!check_origin(settings, &settings->origin.items[i], err))
            return false;
    return true;
}

static bool check_peers(const struct peer_list *peers, struct error *err)
{
    for (size_t i = 0; i < peers->count; i++) {
        for (size_t j = 0; j < i; j++) {
            const struct peer_setting *a = &peers->items[j];
            const struct peer_setting *b = &peers->items[i];
            if (strcmp(a->id, b->id) == 0)
                return error_set(err, ERROR_INVALID, "--peer: the id '%s' is given twice", a->id);
            if (strcmp(a->url, b->url) == 0)
                return error_set(err, ERROR_INVALID, "--peer: '%s' and '%s' have the same URL",
                                 a->id, b->id);
        }
    }
    return true;
}

/* The cluster itself judges ids, the form of `discover` and the secret. */
static bool check_cluster(const struct settings *settings, struct error *err)
{
    if (!settings_name_a_cluster(settings))
        return true;
    if ((settings->peer.count > 0) + (settings->discover != NULL) + (settings->etcd.count > 0) > 1)
        return error_set(err, ERROR_INVALID,
                         "members come from one source: give only one of --peer, --discover and "
                         "--etcd");
    if (!check_peers(&settings->peer, err))
        return false;
    if (!settings->cluster_secret_file)
        return error_set(
            err, ERROR_INVALID,
            "a cluster needs a secret. Make one with '(umask 077; openssl rand -hex 32 "
            "> cluster.secret)', copy it to every node, and add --cluster-secret-file "
            "cluster.secret");
    return check_file("--cluster-secret-file", settings->cluster_secret_file, err) &&
           check_file("--second-secret-file", settings->second_secret_file, err) &&
           check_file("--peer-ca-file", settings->peer_ca_file, err);
}

bool settings_check(const struct settings *settings, struct error *err)
{
    return check_tls(settings, err) && check_listeners(settings, err) &&
           check_disks(&settings->disk, err) && check_origins(settings, err) &&
           check_cluster(settings, err);
}
