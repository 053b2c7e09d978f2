/* What sets a kind of server, such as S3, apart from a plain one for the loader. Its functions are
 * for any thread, and may block. */
#ifndef SHARD_LOADER_HTTP_SERVICE_H
#define SHARD_LOADER_HTTP_SERVICE_H

#include "base/s3/bucket.h"
#include "shard/loader/source.h"

/* Lives inside its implementation. */
struct http_service {
    /* Appends what takes the place of the location's scheme and authority. */
    void (*append_server)(struct http_service *service, struct buffer *url);
    /* Appends header lines, each with its '\n', in place of the user's token. ERROR_INVALID is
     * final. */
    bool (*authorize)(struct http_service *service, const char *url, const struct cancel *cancel,
                      struct buffer *lines, struct error *err);
    /* As s3_bucket_judge(), for a reply that does not carry the file. */
    enum s3_advice (*judge)(struct http_service *service, const struct s3_refusal *refusal,
                            unsigned *mended, struct error *err);
    /* As in struct loader_source_ops. `folder` is the source's. */
    bool (*list)(struct http_service *service, const char *folder, bool deep,
                 const struct cancel *cancel, struct name_list *out, struct error *err);
    void (*destroy)(struct http_service *service);
};

/* Takes over the service. The URL's path is encoded; the source's folder shows it decoded. */
struct loader_source *http_service_source_create(struct http_service *service, const char *url,
                                                 bool as_folder, struct loader_options *options,
                                                 struct error *err);

#endif
