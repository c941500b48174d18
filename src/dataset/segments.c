#include "dataset/segments.h"

#include "base/checksum.h"
#include "base/random.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static path segment_path(const segment_set *self, const char *directory, size_t segment)
{
    return path_join(directory, text_format("%s-%zu.rows", self->label.name, segment).text);
}

static path dictionary_path(const segment_set *self)
{
    return path_join(self->directory, text_format("%s.dictionary", self->label.name).text);
}

static uint64_t seed_at(const segment_set *self, uint32_t segment, uint64_t offset)
{
    return random_at(random_at(self->label.id, segment), offset);
}

static uint64_t dictionary_checksum(const segment_set *self)
{
    const span parts[] = {{(const char *)self->dictionary, sizeof *self->dictionary},
                          {(const char *)&self->label.id, sizeof self->label.id}};
    return checksum_of(parts, COUNT_OF(parts));
}

static muster_status allocate(segment_set *self, size_t most, const char *directory,
                              muster_error *error)
{
    TRY(ALLOCATE(&self->dictionary, 1, error));
    TRY(ALLOCATE(&self->at, most, error));
    self->directory = directory != NULL ? strdup(directory) : NULL;
    return self->directory != NULL || directory == NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status segments_create(segment_set *self, size_t most, const char *directory,
                              const char *name, muster_error *error)
{
    assert(most <= SEGMENTS_MAX);
    if (name != NULL) {
        snprintf(self->label.name, sizeof self->label.name, "%s", name);
        if (getrandom(&self->label.id, sizeof self->label.id, 0) != sizeof self->label.id) {
            return FAIL_SYSTEM(error, "draw an id for the segments in", directory);
        }
    }
    return allocate(self, most, name != NULL ? directory : NULL, error);
}

muster_status segments_append(segment_set *self, uint32_t segment, const packed_rows *pieces,
                              size_t count, byte_array *scratch, muster_error *error)
{
    spool *to = &self->at[segment];
    if (segments_are_named(self) && !to->disk.is_open) {
        TRY(file_create(&to->disk, segment_path(self, self->directory, segment).text, error));
    }
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += piece_bytes(&pieces[i]);
    }
    char *draft;
    TRY(spool_draft(to, size, scratch, &draft, error));
    for (size_t i = 0, at = 0; i < count; at += piece_bytes(&pieces[i++])) {
        piece_store(&pieces[i], draft + at);
        if (segments_are_named(self)) {
            piece_sign(draft + at, piece_bytes(&pieces[i]), seed_at(self, segment, to->size + at));
        }
    }
    return spool_append(to, draft, size, error);
}

static muster_status open_segment(segment_set *self, size_t segment, muster_error *error)
{
    spool *opened = &self->at[segment];
    TRY(file_open(&opened->disk, segment_path(self, self->directory, segment).text,
                  O_RDONLY | O_NONBLOCK, error));
    return file_size(&opened->disk, &opened->size, error);
}

muster_status segments_take(segment_set *self, const char *directory, muster_error *error)
{
    const path from = segment_path(self, directory, self->label.count);
    if (rename(from.text, segment_path(self, self->directory, self->label.count).text) != 0) {
        return FAIL_SYSTEM(error, "move", from.text);
    }
    self->label.count++;
    return MUSTER_OK;
}

void segments_remove(const segment_set *self)
{
    for (size_t i = 0; i < self->label.count; i++) {
        unlink(segment_path(self, self->directory, i).text);
    }
}

muster_status segments_finish(segment_set *self, muster_error *error)
{
    if (!segments_are_named(self)) {
        return MUSTER_OK;
    }
    for (size_t i = 0; i < self->label.count; i++) {
        TRY(file_close_written(&self->at[i].disk, error));
        TRY(open_segment(self, i, error));
    }
    SCOPED(file_close) file out = {0};
    const uint64_t checksum = dictionary_checksum(self);
    TRY(file_create(&out, dictionary_path(self).text, error));
    TRY(file_write(&out, &checksum, sizeof checksum, error));
    TRY(file_write(&out, self->dictionary, sizeof *self->dictionary, error));
    return file_close_written(&out, error);
}

muster_status segments_open(segment_set *self, const char *directory, const segments_label *label,
                            muster_error *error)
{
    assert(label->count <= SEGMENTS_MAX);
    TRY(allocate(self, label->count, directory, error));
    self->label = *label;
    SCOPED(file_close) file in = {0};
    uint64_t checksum;
    path_refresh(dictionary_path(self).text);
    TRY(file_open(&in, dictionary_path(self).text, O_RDONLY | O_NONBLOCK, error));
    TRY(file_read_at(&in, 0, &checksum, sizeof checksum, error));
    TRY(file_read_at(&in, sizeof checksum, self->dictionary, sizeof *self->dictionary, error));
    if (checksum != dictionary_checksum(self)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is damaged, or of another run", in.name.text);
    }
    for (size_t i = 0; i < label->count; i++) {
        TRY(open_segment(self, i, error));
    }
    return MUSTER_OK;
}

uint64_t segments_stamp(const segment_set *self)
{
    uint64_t stamp = 0;
    for (size_t i = 0; i < self->label.count; i++) {
        struct stat info = {0};
        fstat(self->at[i].disk.descriptor, &info);
        const int64_t facts[] = {info.st_size, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
        stamp = XXH3_64bits_withSeed(facts, sizeof facts, stamp);
    }
    return stamp;
}

void segments_publish(segment_set *self, const char *directory)
{
    for (size_t i = 0; i < self->label.count; i++) {
        self->at[i].disk.name = segment_path(self, directory, i);
    }
    self->is_published = true;
}

muster_status segments_fail_damaged(const segment_set *self, piece_place place, muster_error *error)
{
    if (self->is_published) {
        futimens(self->at[0].disk.descriptor, NULL);
    }
    return FAIL(
        error, self->is_published ? MUSTER_IO : MUSTER_DAMAGED, "%s is damaged at byte %s%s",
        place.segment < self->label.count ? self->at[place.segment].disk.name.text
                                          : "the index of the segments",
        text_count(place.offset).text,
        self->is_published ? "; run the command again, without --fresh, to make it anew and go on"
                           : "");
}

muster_status segments_read(const segment_set *self, piece_place place, byte_array *scratch,
                            const char **out, muster_error *error)
{
    const uint64_t size = place.segment < self->label.count ? self->at[place.segment].size : 0;
    if (place.offset >= size || place.bytes > size - place.offset) {
        return segments_fail_damaged(self, place, error);
    }
    const void *bytes = NULL;
    TRY(spool_read(&self->at[place.segment], place.offset, place.bytes, scratch, &bytes, error));
    *out = bytes;
    return MUSTER_OK;
}

muster_status segments_check(const segment_set *self, piece_place place, const char *stored,
                             muster_error *error)
{
    return !segments_are_named(self) || piece_is_sound((span){stored, place.bytes},
                                                       seed_at(self, place.segment, place.offset))
               ? MUSTER_OK
               : segments_fail_damaged(self, place, error);
}

muster_status segments_read_piece(const segment_set *self, piece_place place, byte_array *scratch,
                                  packed_rows *out, muster_error *error)
{
    const char *stored;
    TRY(segments_read(self, place, scratch, &stored, error));
    TRY(segments_check(self, place, stored, error));
    *out = piece_at(stored);
    return MUSTER_OK;
}

void segments_prefetch(const segment_set *self, piece_place place)
{
    if (place.segment < self->label.count && self->at[place.segment].disk.is_open) {
        posix_fadvise(self->at[place.segment].disk.descriptor, (off_t)place.offset, place.bytes,
                      POSIX_FADV_WILLNEED);
    }
}

void segments_free(segment_set *self)
{
    for (size_t i = 0; i < self->label.count; i++) {
        spool_free(&self->at[i]);
    }
    free(self->at);
    free(self->dictionary);
    free(self->directory);
    *self = (segment_set){0};
}
