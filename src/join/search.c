#include "join/search.h"

#include "input/input.h"
#include "join/directory.h"
#include "lake/loader.h"
#include "listing/join_files.h"
#include "listing/listing.h"

static muster_status add_plain(join_search *self, const char *name, muster_error *error)
{
    if (self->first_plain == NULL) {
        self->first_plain = strdup(name);
    }
    return self->first_plain != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

/* Consumes `manifest`. */
static muster_status add_range(join_search *self, const char *directory, json_t *manifest,
                               size_t first_block, size_t end_block, muster_error *error)
{
    const join_range added = {
        .manifest = manifest, .first_block = first_block, .end_block = end_block};
    self->last_directory = path_format("%s", directory);
    const muster_status status = ARRAY_APPEND(&self->ranges, &added, 1, error);
    if (status != MUSTER_OK) {
        json_decref(manifest);
    }
    return status;
}

/* For the block that the last range ends with. */
static muster_status note_if_unjoined(join_search *self, const char *name,
                                      const join_block_place *block, muster_error *error)
{
    return block->index >= joined_shared_blocks(self->ranges.at[self->ranges.count - 1].manifest)
               ? strings_add(&self->unjoined_files, span_of(name), error)
               : MUSTER_OK;
}

static muster_status add_block(join_search *self, const char *name, const join_block_place *block,
                               muster_error *error)
{
    const char *directory = block->directory.text;
    join_range *last = self->ranges.count > 0 ? &self->ranges.at[self->ranges.count - 1] : NULL;
    const bool is_same_join = last != NULL && path_is_same(self->last_directory.text, directory);
    if (is_same_join && last->end_block == block->index) {
        last->end_block++;
        return note_if_unjoined(self, name, block, error);
    }
    json_t *manifest = is_same_join ? json_incref(last->manifest) : NULL;
    if (!is_same_join) {
        join_directory found;
        TRY(join_directory_check_readable(directory, &found, error));
        TRY(joined_read(directory, CHECK_BLOCKS, &manifest, error));
    }
    if (manifest == NULL) {
        return add_plain(self, name, error);
    }
    TRY(add_range(self, directory, manifest, block->index, block->index + 1, error));
    return note_if_unjoined(self, name, block, error);
}

static muster_status add_named_file(join_search *self, const char *name, muster_error *error)
{
    join_block_place block;
    if (!path_exists(name)) { /* It may name a table in memory. If not, the reader will say so. */
        return add_plain(self, name, error);
    }
    if (join_block_find(name, &block)) {
        return add_block(self, name, &block, error);
    }
    if (join_directory_is_side_file(basename(name)) && join_is_beside(name, &block.directory)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s belongs to the join in %s, and is not a table; name that directory, or "
                    "only its block-* files",
                    name, block.directory.text);
    }
    return add_plain(self, name, error);
}

/* Refuses a table that lies, at any depth, in the joined directory `directory` but is no block. */
static muster_status refuse_other_tables(const char *directory, const strings *files,
                                         muster_error *error)
{
    const path prefix = path_join(directory, "");
    const size_t size = strlen(prefix.text);
    for (size_t i = 0; i < files->count; i++) {
        size_t index;
        if (strncmp(files->items[i], prefix.text, size) == 0 &&
            !join_block_index(files->items[i] + size, &index)) {
            return FAIL(error, MUSTER_INVALID,
                        "%s is not part of the join in %s; remove any other files from it",
                        files->items[i], directory);
        }
    }
    return MUSTER_OK;
}

/* A join that has no blocks adds nothing to `files`, so only its directory can show it. */
/* NOLINTNEXTLINE(misc-no-recursion): input_open() has refused directories that nest too deep. */
static muster_status check_directories(const char *directory, const strings *files,
                                       muster_error *error)
{
    join_directory found;
    TRY(join_directory_check_readable(directory, &found, error));
    if (found.has_manifest && found.blocks == 0) {
        /* This fails, and names the block that is missing. */
        json_auto_t *manifest = NULL;
        TRY(joined_read(directory, CHECK_BLOCKS, &manifest, error));
    }
    if (found.blocks > 0) {
        return refuse_other_tables(directory, files, error);
    }
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(directory, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const path inner = path_join(directory, names.items[i]);
        if (!listing_passes_over(names.items[i], true, RULES_LATEST) &&
            path_is_directory(inner.text)) {
            TRY(check_directories(inner.text, files, error));
        }
    }
    return MUSTER_OK;
}

static muster_status add_directory(join_search *self, char *name, muster_error *error)
{
    /* The reader's own list, so that the blocks are counted in the order in which they are read. */
    job_events silent = job_events_make(NULL, NULL);
    SCOPED(input_close) input listed = {0};
    const input_settings settings = {.rules = RULES_LATEST, .events = &silent};
    const muster_status status =
        input_open(&listed, &(strings){.items = &name, .count = 1}, settings, error);
    const size_t ranges_before = self->ranges.count;
    const bool had_plain = self->first_plain != NULL;
    /* A join that is not whole is a better explanation of a directory with no tables. */
    if (status == MUSTER_OK || listed.paths.count == 0) {
        TRY(check_directories(name, &listed.paths, error));
    }
    TRY(status);
    for (size_t i = 0; i < listed.paths.count; i++) {
        TRY(add_named_file(self, listed.paths.items[i], error));
    }
    if (!had_plain && self->ranges.count == ranges_before) {
        free(self->first_plain); /* With no join in it, messages name the directory itself. */
        self->first_plain = NULL;
        return add_plain(self, name, error);
    }
    return MUSTER_OK;
}

/* Release 0.1 knew a join only by a manifest in the very directory that was named. */
static muster_status add_as_release_1(join_search *self, const char *name, muster_error *error)
{
    json_t *manifest = NULL;
    if (path_is_directory(name)) {
        TRY(joined_read(name, CHECK_BLOCKS, &manifest, error));
    }
    const size_t blocks = json_array_size(json_object_get(manifest, "blocks"));
    return manifest != NULL ? add_range(self, name, manifest, 0, blocks, error)
                            : add_plain(self, name, error);
}

muster_status join_search_input(join_search *self, const strings *operands, rules_version rules,
                                muster_error *error)
{
    *self = (join_search){0};
    for (size_t i = 0; i < operands->count; i++) {
        char *name = operands->items[i];
        if (rules == RULES_1) {
            TRY(add_as_release_1(self, name, error));
        } else {
            const bool is_local_glob = listing_is_glob(name) && !lake_is_url(name);
            TRY(path_is_directory(name) || is_local_glob ? add_directory(self, name, error)
                                                         : add_named_file(self, name, error));
        }
    }
    return MUSTER_OK;
}

void join_search_free(join_search *self)
{
    for (size_t i = 0; i < self->ranges.count; i++) {
        json_decref(self->ranges.at[i].manifest);
    }
    free(self->ranges.at);
    free(self->first_plain);
    strings_free(&self->unjoined_files);
    *self = (join_search){0};
}
