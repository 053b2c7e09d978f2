/* The objects that this process was asked for most, lately. It counts a sample of the requests, in
 * a table of fixed size. Any thread. */
#ifndef SERVER_STATUS_HOTTEST_H
#define SERVER_STATUS_HOTTEST_H

#include <jansson.h>

#include "base/text.h"

#define HOTTEST_SHOWN 10
#define SHOWN_NAME_MAX 256

struct object;
struct outcomes;

/* For each request. Most calls only draw a random number, once there are over a few hundred a
 * second. `is_private` is whether the client had to prove anything. */
void hottest_note(const struct object *object, bool is_private);
/* Tells it that time has passed, which should be once a second. */
void hottest_age(uint64_t seconds);

/* The caller owns what these return; NULL if memory runs out. */

/* For hottest_merge(). Protected objects lack their path and size, unless they may be named. */
json_t *hottest_here(bool names_protected);
/* Adds up the members' lists, which are under "hottest". It changes those. */
json_t *hottest_merge(const struct outcomes *outcomes);
/* A path as a report shows it: a long one loses its middle. */
json_t *shown_name_to_json(struct text name);

#endif
