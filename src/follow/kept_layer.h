/* One layer of a followed run's feature store (kept_store.h), and its directory on disk.
 *
 * RUN/feature-store/A-B holds what the files numbered A to B have changed. RUN/feature-store/B is a
 * base, which begins with file 1. The store after file B is the longest layer that ends there, on
 * top of the store after the file before that layer's first. */
#ifndef MUSTER_FOLLOW_KEPT_LAYER_H
#define MUSTER_FOLLOW_KEPT_LAYER_H

#include "checkpoint/claim.h"
#include "feature_store/stored.h"

#define KEPT_STORE_DIRECTORY "feature-store"

/* Consecutive files of a run, which are numbered from 1. */
typedef struct {
    uint64_t first;
    uint64_t last;
} file_numbers;

typedef ARRAY(file_numbers) file_numbers_list;

/* Starts as all zeros. */
typedef struct {
    file_numbers files;   /* Those whose changes it holds. */
    store_layer content;  /* The changes. */
    u32_array last_files; /* For each user in `content.events`, the last file with an event. */
    json_t *description;  /* Of the store that has this as its newest layer. */
    uint64_t users;       /* How many have events in that store. */
    tensor_list loaded;   /* What `content` borrows from, if it was read from the disk. */
} kept_layer;

/* Lists the layers that a run has. The caller frees the list, even after a failure. */
MUST_USE muster_status kept_layer_list(const char *run, file_numbers_list *out,
                                       muster_error *error);

/* The first file of the longest layer that ends with file `last`, or 0 if none does. */
uint64_t kept_layer_longest(const file_numbers_list *among, uint64_t last);

/* It is durable on return. No layer of the same files may be there. */
MUST_USE muster_status kept_layer_save(const kept_layer *self, bool has_history, const claim *owner,
                                       muster_error *error);

/* Fills `self`, which has only its `files`. `of` is a prepared store. A layer that is absent or not
 * whole is MUSTER_DAMAGED. Free `self` even after a failure. */
MUST_USE muster_status kept_layer_load(kept_layer *self, const feature_store *of, const char *run,
                                       muster_error *error);

MUST_USE muster_status kept_layer_remove(file_numbers files, const claim *owner,
                                         muster_error *error);

void kept_layer_free(kept_layer *self);

#endif
