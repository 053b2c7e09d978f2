/* The nodes behind a nearshard URL, and which of them to ask for a block. Any thread. */
#ifndef SHARD_LOADER_CLUSTER_H
#define SHARD_LOADER_CLUSTER_H

#include "shard/loader/http_client.h"

/* The node in the URL that the user gave. It has the last word on a file's version. */
#define CLUSTER_ENTRY SIZE_MAX

struct client_cluster;

/* Asks the node at `server` for its ring. NULL if it has none to show: then it is read like any
 * other server. Borrows `server`; the caller owns the result. */
struct client_cluster *client_cluster_discover(struct http_client *client, const char *server,
                                               uint64_t stall_ms, const struct cancel *cancel);
/* Accepts NULL. */
void client_cluster_destroy(struct client_cluster *cluster);

/* Its nodes are numbered from 0. The one that was asked has no URL. */
size_t client_cluster_size(const struct client_cluster *cluster);
/* 0 if there is only one node to ask. */
uint64_t client_cluster_block_size(const struct client_cluster *cluster);
/* The block's first owner that is not avoided, or else the entry. If that is avoided too, the one
 * that failed longest ago: healthy nodes also fall silent while they wait for a frozen one. */
size_t client_cluster_choose(const struct client_cluster *cluster, uint64_t object_hash,
                             uint64_t offset);
/* Whether it has failed of late. */
bool client_cluster_avoids(const struct client_cluster *cluster, size_t node);
const char *client_cluster_url(const struct client_cluster *cluster, size_t node);
void client_cluster_succeeded(struct client_cluster *cluster, size_t node);
void client_cluster_failed(struct client_cluster *cluster, size_t node);

#endif
