#include "join/blinded_set.h"

#include "base/checksum.h"
#include "base/replacement.h"
#include "net/secret.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT "muster-blinded\n"
#define VERSION 1
#define RECORDS_PER_PREFIX 16 /* On average, and up to twice that. */
#define RECORDS_PER_LOOK ((uint64_t)64)
#define RECORDS_AT_ONCE ((uint64_t)2048)
#define INPUTS_PER_TASK ((size_t)64)

typedef struct {
    char format[sizeof FORMAT];
    uint64_t version;
    uint64_t checksum; /* Of all that follows it in the file. */
    secret_key secret;
} set_header;

typedef struct {
    wide_key key; /* blinding_keyed_hash() of an id's digest, or of a point of the other party. */
    curve_point product;
} set_record;

/* Gets some of the file's records, in order. */
typedef muster_status (*record_visitor)(void *context, const set_record *records, size_t count,
                                        muster_error *error);

static muster_status read_records(const blinded_set *self, uint64_t first, size_t count,
                                  set_record *out, muster_error *error)
{
    return file_read_at(&self->file, sizeof(set_header) + first * sizeof *out, out,
                        count * sizeof *out, error);
}

static muster_status visit_records(const blinded_set *self, uint64_t total, record_visitor visit,
                                   void *context, muster_error *error)
{
    for (uint64_t first = 0; first < total; first += RECORDS_AT_ONCE) {
        set_record records[RECORDS_AT_ONCE];
        const size_t count = MIN(RECORDS_AT_ONCE, total - first);
        TRY(read_records(self, first, count, records, error));
        TRY(visit(context, records, count, error));
    }
    return MUSTER_OK;
}

/* Leaves `out` all zeros if the file is empty. What a short file lacks of it is zeros too. */
static muster_status read_header(const file *from, set_header *out, uint64_t *size,
                                 muster_error *error)
{
    *out = (set_header){0};
    TRY(file_size(from, size, error));
    TRY(file_read_at(from, 0, out, MIN(*size, sizeof *out), error));
    if (*size > 0 && memcmp(out->format, FORMAT, sizeof FORMAT) != 0) {
        return FAIL(
            error, MUSTER_INVALID,
            "%s is not a blinded set, and --blinded-set would replace it; name another file",
            from->name.text);
    }
    return out->version <= VERSION ? MUSTER_OK
                                   : FAIL(error, MUSTER_INVALID,
                                          "%s has blinded set format %" PRIu64
                                          ", and this Muster reads up to %d; upgrade Muster",
                                          from->name.text, out->version, VERSION);
}

muster_status blinded_set_check(const char *name, const char *joined, muster_error *error)
{
    path target;
    if (replacement_resolve(name, &target, error) != MUSTER_OK) {
        return MUSTER_INVALID;
    }
    path folder = target;
    if (path_is_same(dirname(folder.text), joined)) {
        return FAIL(error, MUSTER_INVALID,
                    "--blinded-set %s is in --out, which holds one join and nothing else", name);
    }
    struct stat info;
    if (stat(target.text, &info) == 0) {
        if (!S_ISREG(info.st_mode)) {
            return FAIL(error, MUSTER_INVALID, "--blinded-set %s is not a regular file", name);
        }
        SCOPED(file_close) file existing = {0};
        set_header header;
        uint64_t size;
        TRY(file_open(&existing, name, O_RDONLY, error));
        TRY(read_header(&existing, &header, &size, error));
    }
    SCOPED(replacement_close) replacement trial = {0};
    return replacement_open(&trial, target.text, error);
}

static uint64_t prefix_of(const blinded_set *self, wide_key key)
{
    return key.high >> (64 - self->prefix_bits);
}

/* The pass that checks and indexes the file. */
typedef struct {
    XXH3_state_t checksum;
    blinded_set *set;
    job_events *events;
} set_loader;

static muster_status count_prefixes(void *context, const set_record *records, size_t count,
                                    muster_error *error)
{
    set_loader *self = context;
    XXH3_64bits_update(&self->checksum, records, count * sizeof *records);
    for (size_t i = 0; i < count; i++) {
        self->set->prefix_starts.at[prefix_of(self->set, records[i].key) + 1]++;
    }
    return job_events_check(self->events, error);
}

static void begin_checksum(XXH3_state_t *checksum, const secret_key *secret)
{
    XXH3_64bits_reset(checksum);
    XXH3_64bits_update(checksum, secret, sizeof *secret);
}

/* A file that is empty or does not match its checksum is MUSTER_DAMAGED. */
static muster_status load(blinded_set *self, const char *name, job_events *events,
                          muster_error *error)
{
    set_header header;
    uint64_t size;
    file_close(&self->file);
    TRY(file_open(&self->file, name, O_RDONLY, error));
    TRY(read_header(&self->file, &header, &size, error));
    self->secret = header.secret;
    sodium_memzero(&header.secret, sizeof header.secret);

    const uint64_t total = (size - MIN(size, sizeof header)) / sizeof(set_record);
    u64_array *starts = &self->prefix_starts;
    self->prefix_bits = 63 - (unsigned)__builtin_clzll(total / RECORDS_PER_PREFIX | 2);
    TRY(ARRAY_RESERVE(starts, ((size_t)1 << self->prefix_bits) + 1, error));
    starts->count = ((size_t)1 << self->prefix_bits) + 1;
    memset(starts->at, 0, starts->count * sizeof *starts->at);

    set_loader loader = {.set = self, .events = events};
    begin_checksum(&loader.checksum, &self->secret);
    TRY(visit_records(self, total, count_prefixes, &loader, error));
    for (size_t prefix = 1; prefix < starts->count; prefix++) {
        starts->at[prefix] += starts->at[prefix - 1];
    }
    return checksum_of_stream(&loader.checksum) == header.checksum
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name);
}

/* Appends the records in `next` to the draft, and to the checksum. */
static muster_status write_records(blinded_set *self, const file *draft, XXH3_state_t *checksum,
                                   muster_error *error)
{
    set_record records[RECORDS_AT_ONCE];
    size_t count = RECORDS_AT_ONCE;
    while (count == RECORDS_AT_ONCE) {
        for (count = 0; count < RECORDS_AT_ONCE; count++) {
            TRY(sorter_next(&self->next, error));
            if (self->next.group.count == 0) {
                break;
            }
            const sorted_record *first = self->next.group.at[0];
            records[count].key = first->key;
            memcpy(&records[count].product, first->bytes, sizeof(curve_point));
        }
        XXH3_64bits_update(checksum, records, count * sizeof *records);
        TRY(file_write(draft, records, count * sizeof *records, error));
    }
    return MUSTER_OK;
}

static muster_status replace_file(blinded_set *self, const char *name, muster_error *error)
{
    path target;
    SCOPED(replacement_close) replacement out = {0};
    TRY(replacement_resolve(name, &target, error));
    TRY(replacement_open(&out, target.text, error));
    set_header header = {.format = FORMAT, .version = VERSION};
    XXH3_state_t checksum;
    begin_checksum(&checksum, &self->secret);
    TRY(file_write(&out.draft, &header, offsetof(set_header, secret), error));
    TRY(file_write(&out.draft, &self->secret, sizeof self->secret, error));
    TRY(write_records(self, &out.draft, &checksum, error));
    header.checksum = checksum_of_stream(&checksum);
    TRY(file_write_at(&out.draft, 0, &header, offsetof(set_header, secret), error));
    sorter_free(&self->next);
    return replacement_commit(&out, error);
}

/* A replacement keeps the mode of the file that it replaces, so that is made private first. */
static muster_status start_afresh(blinded_set *self, const char *name, muster_error *error)
{
    SCOPED(file_close)
    file old = {.descriptor = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    old.is_open = old.descriptor >= 0;
    if (!old.is_open || fchmod(old.descriptor, 0600) != 0) {
        return FAIL_SYSTEM(error, "create", name);
    }
    randombytes_buf(&self->secret, sizeof self->secret);
    return replace_file(self, name, error);
}

muster_status blinded_set_open(blinded_set *self, const char *name, job_events *events,
                               muster_error *error)
{
    TRY(secret_start(error));
    struct stat info;
    if (path_exists(name) && (stat(name, &info) != 0 || info.st_size > 0)) {
        const muster_status status = load(self, name, events, error);
        if (status != MUSTER_DAMAGED) {
            return status;
        }
        job_events_warn(events, "%s; the blinded set starts again with a new secret", error->text);
    }
    TRY(start_afresh(self, name, error));
    return load(self, name, events, error);
}

/* What the set has for one input. */
typedef struct {
    wide_key key;
    bool is_found; /* If so, the batch has its product. */
} lookup;

/* One call of blinded_set_apply(). */
typedef struct {
    const blinded_set *set;
    const blinding *keys;
    blinding_batch batch;
    lookup *lookups;       /* One for each input. */
    byte_array new_inputs; /* Those that were not found, one after another. */
    curve_point *products; /* Theirs. */
} set_search;

static void search_free(set_search *self)
{
    free(self->lookups);
    free(self->new_inputs.at);
    free(self->products);
}

static muster_status find(const blinded_set *self, lookup *wanted, curve_point *out,
                          muster_error *error)
{
    const uint64_t *starts = &self->prefix_starts.at[prefix_of(self, wanted->key)];
    for (uint64_t first = starts[0]; first < starts[1]; first += RECORDS_PER_LOOK) {
        set_record records[RECORDS_PER_LOOK];
        const size_t count = MIN(RECORDS_PER_LOOK, starts[1] - first);
        TRY(read_records(self, first, count, records, error));
        for (size_t i = 0; i < count; i++) {
            if (wide_key_compare(records[i].key, wanted->key) == 0) {
                *out = records[i].product;
                wanted->is_found = true;
                return MUSTER_OK;
            }
        }
    }
    return MUSTER_OK;
}

/* A digest and a point differ in size, so no point of the other party has the key of an id. */
static muster_status find_part(void *context, size_t task, size_t thread, muster_error *error)
{
    const set_search *self = context;
    const size_t end = MIN(self->batch.count, (task + 1) * INPUTS_PER_TASK);
    for (size_t i = task * INPUTS_PER_TASK; i < end; i++) {
        self->lookups[i].key = blinding_keyed_hash(self->keys, blinding_input(&self->batch, i));
        TRY(find(self->set, &self->lookups[i], &self->batch.out[i], error));
    }
    return MUSTER_OK;
}

/* Sets `products`. The new inputs are gathered first, so that they fill an accelerator's lanes. */
static muster_status blind_new_inputs(set_search *self, pool *threads, muster_error *error)
{
    blinding_batch rest = {.is_ours = self->batch.is_ours, .out = self->products};
    for (size_t i = 0; i < self->batch.count; i++) {
        if (!self->lookups[i].is_found) {
            const span input = blinding_input(&self->batch, i);
            TRY(ARRAY_APPEND(&self->new_inputs, input.data, input.size, error));
            rest.count++;
        }
    }
    rest.inputs = self->new_inputs.at;
    return blinding_apply(self->keys, rest, threads, error);
}

static muster_status keep(blinded_set *self, wide_key key, const curve_point *product,
                          muster_error *error)
{
    return sorter_add(&self->next, key, (span){(const char *)product, sizeof *product}, error);
}

muster_status blinded_set_apply(blinded_set *self, const blinding *keys, blinding_batch batch,
                                pool *threads, muster_error *error)
{
    SCOPED(search_free) set_search search = {.set = self, .keys = keys, .batch = batch};
    TRY(ALLOCATE(&search.lookups, batch.count, error));
    TRY(ALLOCATE(&search.products, batch.count, error));
    TRY(pool_run(threads, divide_up(batch.count, INPUTS_PER_TASK), find_part, &search, error));
    TRY(blind_new_inputs(&search, threads, error));
    for (size_t i = 0, next_new = 0; i < batch.count; i++) {
        if (search.lookups[i].is_found) {
            self->reused++;
        } else {
            batch.out[i] = search.products[next_new++];
        }
        TRY(keep(self, search.lookups[i].key, &batch.out[i], error));
    }
    return MUSTER_OK;
}

static muster_status keep_records(void *context, const set_record *records, size_t count,
                                  muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        TRY(keep(context, records[i].key, &records[i].product, error));
    }
    return MUSTER_OK;
}

muster_status blinded_set_save(blinded_set *self, bool keeps_old, muster_error *error)
{
    const uint64_t old_records = self->prefix_starts.at[self->prefix_starts.count - 1];
    TRY(visit_records(self, keeps_old ? old_records : 0, keep_records, self, error));
    return replace_file(self, self->file.name.text, error);
}

void blinded_set_close(blinded_set *self)
{
    file_close(&self->file);
    free(self->prefix_starts.at);
    sorter_free(&self->next);
    sodium_memzero(&self->secret, sizeof self->secret);
}
