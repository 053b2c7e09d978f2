/* Downloads URLs with libcurl, each on a connection of its own, and compares every byte with a
 * local file. Standard input has a line "URL FILE" for each download. Prints the totals as JSON. */
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"
#include "tools/bench/programs/support.h"

#define USAGE "usage: fetch http1|h2c|h2 AT_ONCE [CA_FILE] <LIST"
#define RECEIVE_BUFFER (512 * KIB)

struct download {
    char *url; /* Owns the whole line. */
    struct text expected;
    size_t received;
    uint64_t first_byte_ns;
};

struct job {
    long protocol;
    const char *ca_file;
    struct download *downloads;
    size_t count;
};

static long parse_protocol(const char *name)
{
    if (strcmp(name, "http1") == 0)
        return CURL_HTTP_VERSION_1_1;
    if (strcmp(name, "h2c") == 0)
        return CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE;
    if (strcmp(name, "h2") == 0)
        return CURL_HTTP_VERSION_2TLS;
    errx(2, USAGE);
}

static void read_list(struct job *job)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        char *url = need_memory(strndup(line, strcspn(line, "\n")));
        char *space = strchr(url, ' ');
        if (!space)
            errx(2, "expected 'URL FILE', not '%s'", url);
        *space = '\0';
        job->downloads =
            need_memory(reallocarray(job->downloads, job->count + 1, sizeof *job->downloads));
        job->downloads[job->count++] = (struct download){url, map_file(space + 1), 0, 0};
    }
    free(line);
    if (job->count == 0)
        errx(2, USAGE);
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *argument)
{
    struct download *download = argument;
    size_t length = unit * count;
    if (!download->first_byte_ns)
        download->first_byte_ns = clock_ns();
    if (length > download->expected.length - download->received ||
        memcmp(bytes, download->expected.data + download->received, length) != 0)
        errx(1, "%s: wrong bytes at or after offset %zu", download->url, download->received);
    download->received += length;
    return length;
}

static void download_start(CURLM *multi, const struct job *job, struct download *download)
{
    CURL *easy = need_memory(curl_easy_init());
    curl_easy_setopt(easy, CURLOPT_URL, download->url);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, job->protocol);
    curl_easy_setopt(easy, CURLOPT_CAINFO, job->ca_file);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, download);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, download);
    if (curl_multi_add_handle(multi, easy) != CURLM_OK)
        errx(1, "%s: cannot start", download->url);
}

static void download_finish(CURLM *multi, const struct job *job, CURL *easy, CURLcode result)
{
    char *private = NULL;
    long protocol = 0;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &private);
    curl_easy_getinfo(easy, CURLINFO_HTTP_VERSION, &protocol);
    const struct download *download = (void *)private;
    if (result != CURLE_OK)
        errx(1, "%s: %s", download->url, curl_easy_strerror(result));
    if (download->received != download->expected.length)
        errx(1, "%s: got %zu of %zu bytes", download->url, download->received,
             download->expected.length);
    if ((protocol == CURL_HTTP_VERSION_1_1) != (job->protocol == CURL_HTTP_VERSION_1_1))
        errx(1, "%s: the server chose another protocol", download->url);
    curl_multi_remove_handle(multi, easy);
    curl_easy_cleanup(easy);
}

static void download_all(const struct job *job, size_t at_once)
{
    CURLM *multi = need_memory(curl_multi_init());
    curl_multi_setopt(multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    for (size_t started = 0, finished = 0; finished < job->count;) {
        while (started < job->count && started - finished < at_once)
            download_start(multi, job, &job->downloads[started++]);
        int count;
        if (curl_multi_poll(multi, NULL, 0, 1000, NULL) != CURLM_OK ||
            curl_multi_perform(multi, &count) != CURLM_OK)
            errx(1, "libcurl failed");
        for (CURLMsg *done; (done = curl_multi_info_read(multi, &count)); finished++)
            download_finish(multi, job, done->easy_handle, done->data.result);
    }
    curl_multi_cleanup(multi);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4 || number_argument(argv[2]) == 0)
        errx(2, USAGE);
    struct job job = {.protocol = parse_protocol(argv[1]), .ca_file = argv[3]};
    read_list(&job);

    uint64_t start_ns = clock_ns();
    download_all(&job, number_argument(argv[2]));
    uint64_t end_ns = clock_ns();

    uint64_t bytes = 0, first_byte_ns = end_ns;
    for (size_t i = 0; i < job.count; i++) {
        bytes += job.downloads[i].received;
        first_byte_ns = min_u64(first_byte_ns, job.downloads[i].first_byte_ns);
        free(job.downloads[i].url);
    }
    free(job.downloads);
    printf("{\"size\": %" PRIu64 ", \"seconds\": %.6f, \"first_byte_seconds\": %.6f}\n", bytes,
           (double)(end_ns - start_ns) / 1e9, (double)(first_byte_ns - start_ns) / 1e9);
    return 0;
}
