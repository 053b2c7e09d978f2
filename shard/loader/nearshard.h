/* libnearshard: loads a model's tensors in parallel from local files, an HTTP server with ranges,
 * or a nearshard cluster.
 *
 * A model is opened, a load names the tensors or slices that it wants, and each comes back as a
 * result when it is whole. The cancel and progress functions, and all that take a const pointer,
 * are for any thread at any time; otherwise an object is for one thread at a time. Several loads
 * of one model may run at once. Every free function accepts NULL. */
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

/* Failures are negative, and later versions may add more of them. */
typedef enum nearshard_status {
    NEARSHARD_OK = 0,
    NEARSHARD_PENDING = 1,    /* No tensor became whole within the time allowed. */
    NEARSHARD_END = 2,        /* Every tensor has been handed over. */
    NEARSHARD_INVALID = -1,   /* An argument or option is wrong. */
    NEARSHARD_NOT_FOUND = -2, /* There is no such file or model. */
    NEARSHARD_FORBIDDEN = -3, /* Access was refused. */
    NEARSHARD_DAMAGED = -4,   /* A file is malformed, or over a limit. */
    NEARSHARD_CHANGED = -5,   /* A file changed after it was opened. Open the model again. */
    NEARSHARD_IO = -6,        /* A disk or a server failed, and retries did not help. */
    NEARSHARD_TIMEOUT = -7,   /* A server stalled, and retries did not help. */
    NEARSHARD_NO_MEMORY = -8,
    NEARSHARD_CANCELLED = -9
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

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
