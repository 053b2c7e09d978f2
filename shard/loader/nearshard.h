/* libnearshard: loads a model's tensors in parallel from local files, an HTTP server with ranges,
 * or a nearshard cluster. It also looks up rows of embedding tables, and packs such tables.
 *
 * A model is opened, a load names the tensors or slices that it wants, and each comes back as a
 * result when it is whole. The cancel and progress functions, and all that take a const pointer,
 * are for any thread at any time; otherwise an object is for one thread at a time. Several loads
 * of one model may run at once. Every free function accepts NULL. So that a child finds none of
 * the library's locks held, fork() waits, for 2 s at most, for threads that are busy in it. */
#ifndef NEARSHARD_H
#define NEARSHARD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct nearshard_model nearshard_model;
typedef struct nearshard_tensor nearshard_tensor;
typedef struct nearshard_load nearshard_load;
typedef struct nearshard_result nearshard_result;
typedef struct nearshard_client nearshard_client;
typedef struct nearshard_request nearshard_request;
typedef struct nearshard_lookup nearshard_lookup;
typedef struct nearshard_reply nearshard_reply;
typedef struct nearshard_packer nearshard_packer;

/* Failures are negative, and later versions may add more of them. */
typedef enum nearshard_status {
    NEARSHARD_OK = 0,
    NEARSHARD_PENDING = 1,    /* No tensor became whole within the time allowed. */
    NEARSHARD_END = 2,        /* Every tensor has been handed over. */
    NEARSHARD_INVALID = -1,   /* An argument or option is wrong. */
    NEARSHARD_NOT_FOUND = -2, /* There is no such file, model, tensor or key. */
    NEARSHARD_FORBIDDEN = -3, /* Access was refused. */
    NEARSHARD_DAMAGED = -4,   /* A file or reply is malformed, or over a limit. */
    NEARSHARD_CHANGED = -5,   /* A file changed after it was opened. Open the model again. */
    NEARSHARD_IO = -6,        /* A disk or a server failed, and retries did not help. */
    NEARSHARD_TIMEOUT = -7,   /* A server stalled, and retries did not help. */
    NEARSHARD_NO_MEMORY = -8,
    NEARSHARD_CANCELLED = -9,
    NEARSHARD_OVERLOADED = -10 /* Nodes asked for a longer wait than the request had left. */
} nearshard_status;

const char *nearshard_version(void);
/* Describes this thread's last failure, until its next one. */
const char *nearshard_error(void);

/* ---- Models ---- */

/* Returns NULL if memory runs out. */
nearshard_model *nearshard_model_new(void);
/* Before opening. Copies the value. Numbers are decimal, and 0 threads or connections is automatic.
 *   threads      reads in flight on local files
 *   connections  ranges in flight over HTTP. Either of these two stands in for the other
 *   retries      further tries of a range that makes no progress (6)
 *   timeout_ms   how long a server may send nothing (30000)
 *   header       "Name: value", not sent on after a redirect to another server; may be repeated
 *   token        a bearer token, sent likewise
 *   token_file   holds the token ($NEARSHARD_TOKEN_FILE, or else the token in $NEARSHARD_TOKEN)
 *   client_cert  PEM certificate chain to show ($NEARSHARD_CLIENT_CERT)
 *   client_key   its PEM key, unless that file has it ($NEARSHARD_CLIENT_KEY)
 *   ca_file      PEM certificates to trust instead of the system's ($NEARSHARD_CA_FILE)
 *   direct_io    "auto" (for what is not in the page cache), "always" or "never"
 *   unversioned  "1" accepts a server that sends neither ETag nor Last-Modified
 *   inward_redirects  "1" lets a public server redirect to a private or local address
 *   s3_endpoint  where s3:// lives ($AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL, the profile's, or AWS)
 *   s3_region, s3_profile  in place of those of the environment
 *   s3_addressing          "auto", "path" or "virtual"
 *   s3_anonymous           "1" signs no request
 *   s3_instance_metadata   "1" asks EC2's instance metadata if there are no other credentials */
nearshard_status nearshard_model_set(nearshard_model *model, const char *option, const char *value);
/* Reads the headers at a path or a URL (http, https, s3, hf): a .safetensors,
 * .safetensors.index.json, .gguf or .npy file, or a model's folder. This fixes the version of each
 * file for all the model's loads. After a failure the model may be opened again. */
nearshard_status nearshard_model_open(nearshard_model *model, const char *location);
/* Ends the opening and every load of this model, now and later. Safe in a signal handler. */
void nearshard_model_cancel(nearshard_model *model);
/* The model and its tensors live on until its loads are freed too. */
void nearshard_model_free(nearshard_model *model);

size_t nearshard_model_count(const nearshard_model *model);
/* In the order of the files. These two return NULL if there is no such tensor. */
const nearshard_tensor *nearshard_model_tensor(const nearshard_model *model, size_t index);
const nearshard_tensor *nearshard_model_find(const nearshard_model *model, const char *name);
/* A JSON object. */
const char *nearshard_model_metadata(const nearshard_model *model);

/* ---- Tensors: descriptions that belong to their model ---- */

const char *nearshard_tensor_name(const nearshard_tensor *tensor);
/* As safetensors names it ("BF16"), or as ggml does if it is quantised ("Q4_K"). */
const char *nearshard_tensor_dtype(const nearshard_tensor *tensor);
size_t nearshard_tensor_ndim(const nearshard_tensor *tensor);
/* In elements, outermost first as in NumPy, for GGUF too. */
const uint64_t *nearshard_tensor_shape(const nearshard_tensor *tensor);
/* In bytes. */
uint64_t nearshard_tensor_size(const nearshard_tensor *tensor);
/* The name of the file that holds it, within the model's folder. */
const char *nearshard_tensor_file(const nearshard_tensor *tensor);

/* ---- Loads ---- */

/* For an open model. Returns NULL on failure. */
nearshard_load *nearshard_load_new(nearshard_model *model);
/* These ask for tensors of the load's model, before it starts. With `into` NULL the library
 * provides memory, aligned to 64 bytes. Otherwise `capacity` bytes there must hold the result, and
 * stay valid until it is handed over, the load fails or the load is freed. */
nearshard_status nearshard_load_add_all(nearshard_load *load);
nearshard_status nearshard_load_add(nearshard_load *load, const nearshard_tensor *tensor,
                                    void *into, size_t capacity);
/* Positions start to stop - 1 along `dim`, which counts from the last if negative. The result is
 * contiguous and row-major. A cut through a quantisation block is refused. */
nearshard_status nearshard_load_add_slice(nearshard_load *load, const nearshard_tensor *tensor,
                                          int dim, uint64_t start, uint64_t stop, void *into,
                                          size_t capacity);
/* Starts reading, on threads of the library's own. A `memory_limit` other than 0 bounds its buffers
 * and the tensors in its memory that are being read, are waiting, or were the last to be handed
 * over. A tensor that does not fit is read alone, when it is asked for. */
nearshard_status nearshard_load_start(nearshard_load *load, uint64_t memory_limit);
/* Waits for a tensor to be whole, for ever if `timeout_ms` is negative. On NEARSHARD_OK the caller
 * owns *result. A failure is final: nothing more is written or handed over. */
nearshard_status nearshard_load_next(nearshard_load *load, int timeout_ms,
                                     nearshard_result **result);
/* Bytes in place, bytes asked for, and bytes read to get them. Any pointer may be NULL. */
void nearshard_load_progress(const nearshard_load *load, uint64_t *done, uint64_t *total,
                             uint64_t *received);
/* Safe in a signal handler. */
void nearshard_load_cancel(nearshard_load *load);
/* Cancels what is left and waits for the threads. */
void nearshard_load_free(nearshard_load *load);

/* ---- Results: whole tensors or slices, which outlive their load and model ---- */

/* Counts the load's tensors from 0, in the order they were added. */
size_t nearshard_result_index(const nearshard_result *result);
const char *nearshard_result_name(const nearshard_result *result);
/* Writable, little-endian and never NULL. */
void *nearshard_result_data(const nearshard_result *result);
uint64_t nearshard_result_size(const nearshard_result *result);
/* Frees the data too, unless the memory is the caller's. Any thread. */
void nearshard_result_free(nearshard_result *result);

/* ---- Row clients: open connections to a node or a cluster ---- */

/* Returns NULL if memory runs out. */
nearshard_client *nearshard_client_new(void);
/* Before opening. Copies the value.
 *   node         another node to fail over to, as http://host:port; may be repeated
 *   discover     "0" keeps it from also failing over to members of a node's ring
 *   timeout_ms   the deadline of a request, with all its tries and waits (10000)
 *   failover_ms  how long a node may be silent while there is another to try (2000)
 *   retries      further tries of each node; those after a Retry-After do not count (6)
 *   header, token, token_file, client_cert, client_key, ca_file   as for a model */
nearshard_status nearshard_client_set(nearshard_client *client, const char *option,
                                      const char *value);
/* Takes the URL, on a node, of a table or of a folder of them: http://host:port/ORIGIN/PATH, or
 * /releases/NAME/PATH. It sends nothing yet. From then on any number of threads may make requests
 * of the client at once, and so may a child after fork(), which opens connections of its own. */
nearshard_status nearshard_client_open(nearshard_client *client, const char *url);
/* The client lives on until its requests are freed too. */
void nearshard_client_free(nearshard_client *client);

/* ---- Requests: up to 256 look-ups, answered together and from one release ---- */

/* For an open client. Returns NULL on failure. */
nearshard_request *nearshard_request_new(nearshard_client *client);
/* timeout_ms  replaces the client's */
nearshard_status nearshard_request_set(nearshard_request *request, const char *option,
                                       const char *value);
/* Adds a look-up, which belongs to the request, in the table at a path below the client's URL, or
 * with NULL at that URL itself. The path is not percent-encoded. */
nearshard_status nearshard_request_add(nearshard_request *request, const char *path,
                                       nearshard_lookup **lookup);
/* Sends it, and waits. On NEARSHARD_OK the caller owns *reply, whose lengths, types and shapes have
 * been checked. A request may be sent again. */
nearshard_status nearshard_request_fetch(const nearshard_request *request, nearshard_reply **reply);
/* For a request with one look-up: gets the type and shape of its whole table, and no data. */
nearshard_status nearshard_request_describe(const nearshard_request *request,
                                            nearshard_reply **reply);
/* Ends its sending, now and later. Safe in a signal handler. */
void nearshard_request_cancel(nearshard_request *request);
void nearshard_request_free(nearshard_request *request);

/* ---- Look-ups. These copy what they are given ---- */

/*   tensor   its name, where the file has several
 *   dtype    "F32", "F16" or "BF16": convert, or dequantise
 *   pool     "sum" or "mean": one row for each bag, in F32 unless dtype says otherwise
 *   missing  "error", or "zero" to give zeros for a key that the table lacks */
nearshard_status nearshard_lookup_set(nearshard_lookup *lookup, const char *option,
                                      const char *value);
/* Call one of these three, once. Ids are positions of rows, and keys are those of a packed table:
 * UTF-8, ending in NUL if `lengths` is NULL. An integer key stands for its decimal spelling. */
nearshard_status nearshard_lookup_ids(nearshard_lookup *lookup, const uint64_t *ids, size_t count);
nearshard_status nearshard_lookup_keys(nearshard_lookup *lookup, const char *const *keys,
                                       const size_t *lengths, size_t count);
nearshard_status nearshard_lookup_integer_keys(nearshard_lookup *lookup, const uint64_t *keys,
                                               size_t count);
/* After those, for pooling: where each of `count` bags starts among them. Without this call they
 * are one bag. `weights` is NULL, or has one for each id or key. */
nearshard_status nearshard_lookup_bags(nearshard_lookup *lookup, const uint64_t *offsets,
                                       size_t count, const float *weights);

/* ---- Replies, which outlive their request and client ---- */

/* `index` counts the look-ups from 0, in the order they were added. Beyond them the type is NULL.
 */
const char *nearshard_reply_dtype(const nearshard_reply *reply, size_t index);
size_t nearshard_reply_ndim(const nearshard_reply *reply, size_t index);
const uint64_t *nearshard_reply_shape(const nearshard_reply *reply, size_t index);
/* Writable, row-major and little-endian. */
void *nearshard_reply_data(const nearshard_reply *reply, size_t index);
uint64_t nearshard_reply_size(const nearshard_reply *reply, size_t index);
/* Counts the keys that the table lacks, and unless `positions` is NULL, says which they were. */
size_t nearshard_reply_missing(const nearshard_reply *reply, size_t index,
                               const uint64_t **positions);
/* The release that the rows are from, and their ETag; or "". */
const char *nearshard_reply_release(const nearshard_reply *reply);
const char *nearshard_reply_etag(const nearshard_reply *reply);
/* Any thread. */
void nearshard_reply_free(nearshard_reply *reply);

/* ---- Packers: each writes one keyed table, in bounded memory ---- */

/* Returns NULL if memory runs out. */
nearshard_packer *nearshard_packer_new(void);
/* Before opening. Copies the value.
 *   tensor           the name of the vectors ("embeddings")
 *   dtype            "F32", "F16" or "BF16" to store (that of the first batch, but F32 for F64)
 *   duplicates       "error", or which row of a repeated key to keep: "first" or "last"
 *   allow_nonfinite  "1" accepts NaN and infinities
 *   memory           bytes for sorting keys (64 MiB)
 *   scratch          the folder for working files (the table's) */
nearshard_status nearshard_packer_set(nearshard_packer *packer, const char *option,
                                      const char *value);
/* The path ends in .safetensors. Whatever is there is untouched until finishing succeeds. */
nearshard_status nearshard_packer_open(nearshard_packer *packer, const char *path);
/* Adds `count` keys, as for a look-up, and as many rows of `width` numbers of the type "F64",
 * "F32", "F16" or "BF16". After a wrong key or row, or a failure of the disk, later calls fail too.
 */
nearshard_status nearshard_packer_add(nearshard_packer *packer, const char *const *keys,
                                      const size_t *lengths, size_t count, const void *vectors,
                                      const char *dtype, uint64_t width);
/* Builds the index and puts the file in place. A repeated key is found here. */
nearshard_status nearshard_packer_finish(nearshard_packer *packer);
/* After finishing: rows in the table, and repeats that were dropped. Either may be NULL. */
void nearshard_packer_counts(const nearshard_packer *packer, uint64_t *rows, uint64_t *dropped);
/* Safe in a signal handler. */
void nearshard_packer_cancel(nearshard_packer *packer);
/* Abandons the table unless it was finished. */
void nearshard_packer_free(nearshard_packer *packer);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
