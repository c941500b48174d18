#include "listing/join_files.h"

#include <libgen.h>
#include <stdlib.h>

#define BLOCK_PREFIX "block-"

short_text join_block_name(size_t index)
{
    short_text name = {{0}};
    text_append(name.text, sizeof name.text, BLOCK_PREFIX "%06zu.csv.zst", index);
    return name;
}

bool join_block_index(const char *name, size_t *index)
{
    if (strncmp(name, BLOCK_PREFIX, strlen(BLOCK_PREFIX)) != 0) {
        return false;
    }
    *index = strtoull(name + strlen(BLOCK_PREFIX), NULL, 10);
    return strcmp(name, join_block_name(*index).text) == 0;
}

bool join_is_beside(const char *name, path *directory)
{
    path copy = path_format("%s", name);
    *directory = path_format("%s", dirname(copy.text));
    return path_exists(path_join(directory->text, JOIN_MANIFEST_NAME).text);
}

static bool is_named_as_block(const char *name, size_t *index)
{
    const char *slash = strrchr(name, '/');
    return join_block_index(slash != NULL ? slash + 1 : name, index);
}

bool join_block_find(const char *name, join_block_place *out)
{
    const bool is_named = is_named_as_block(name, &out->index);
    /* Tools that version data make every file a link, so a manifest beside the link comes first. */
    if (is_named && join_is_beside(name, &out->directory)) {
        return true;
    }
    char target[PATH_MAX];
    join_block_place linked;
    if (realpath(name, target) != NULL && is_named_as_block(target, &linked.index) &&
        join_is_beside(target, &linked.directory)) {
        *out = linked;
        return true;
    }
    return is_named;
}

bool join_block_is(const char *name)
{
    join_block_place place;
    return join_block_find(name, &place) &&
           path_exists(path_join(place.directory.text, JOIN_MANIFEST_NAME).text);
}
