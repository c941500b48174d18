#include "features/profile.h"

#include "base/hash.h"
#include "cell/cell.h"

#define RARE_RATIO 50      /* Something in fewer than one of this many values is an exception. */
#define REPEATS_PER_WORD 4 /* With fewer, the next value may well be new. */
#define MOST_PREFIXES 3
#define FEWEST_VALUES 20 /* Fewer say nothing of what every value must look like. */
#define LONG_CODE 12     /* Values of one length this great are hashes or UUIDs, not counters. */
#define FAR_SPANS 2      /* A number is far if it is this many widths of the range outside it. */
#define FAR_FACTOR 4     /* So is one that is this many times smaller than a positive range. */

/* A value's classes of characters. Their numbers are stored in models. */
enum {
    CLASS_LOWER,
    CLASS_UPPER,
    CLASS_DIGIT,
    CLASS_SPACE,
    CLASS_HYPHEN,
    CLASS_UNDERSCORE,
    CLASS_POINT,
    CLASS_OTHER_MARK,
    CLASS_NOT_ASCII,
    CLASS_ZERO_PADDING, /* The value ends in a number with a leading zero, and has no other. */
};
static_assert(CLASS_ZERO_PADDING + 1 == PROFILE_CLASSES, "a builder counts every class");

typedef struct {
    unsigned classes; /* A bit for each class. */
    span prefix;      /* What precedes the first digit. Empty if there is no digit. */
} spelling_form;

/* The bit of a byte's class. It takes no branch for a letter or digit, as ids mix them
 * at random. */
static unsigned class_bit(char byte)
{
    static const uint16_t bits[256] = {
        ['a' ... 'z'] = 1U << CLASS_LOWER, ['A' ... 'Z'] = 1U << CLASS_UPPER,
        ['0' ... '9'] = 1U << CLASS_DIGIT, [' '] = 1U << CLASS_SPACE,
        ['-'] = 1U << CLASS_HYPHEN,        ['_'] = 1U << CLASS_UNDERSCORE,
        ['.'] = 1U << CLASS_POINT,         [0x80 ... 0xff] = 1U << CLASS_NOT_ASCII,
    };
    const unsigned bit = bits[(uint8_t)byte];
    return bit != 0 ? bit : 1U << CLASS_OTHER_MARK;
}

static uint32_t hash_of(span text)
{
    return (uint32_t)XXH3_64bits(text.data, text.size);
}

static spelling_form form_of(span value)
{
    size_t at = 0;
    unsigned before = 0;
    for (; at < value.size && !cell_is_digit(value.data[at]); at++) {
        before |= class_bit(value.data[at]);
    }
    unsigned after = 0;
    for (size_t i = at; i < value.size; i++) {
        after |= class_bit(value.data[i]);
    }
    const bool is_padded =
        after == 1U << CLASS_DIGIT && value.data[at] == '0' && at + 1 < value.size;
    return (spelling_form){.classes = before | after | (unsigned)is_padded << CLASS_ZERO_PADDING,
                           .prefix = {value.data, after != 0 ? at : 0}};
}

static bool has(const hash_set *set, uint32_t hash)
{
    bool is_found = false;
    for (size_t i = 0; i < set->count; i++) {
        is_found |= set->at[i] == hash;
    }
    return is_found;
}

/* `set` must not have overflowed. */
static void add(hash_set *set, uint32_t hash)
{
    if (has(set, hash) || set->count++ == PROFILE_MOST_HASHES) {
        return;
    }
    size_t place = set->count - 1;
    for (; place > 0 && set->at[place - 1] > hash; place--) {
        set->at[place] = set->at[place - 1];
    }
    set->at[place] = hash;
}

void profile_add(profile_builder *self, span value)
{
    const spelling_form form = form_of(value);
    for (unsigned rest = form.classes; rest != 0; rest &= rest - 1) {
        self->with_class[__builtin_ctz(rest)]++;
    }
    self->shortest = self->values++ == 0 ? value.size : MIN(self->shortest, value.size);
    self->longest = MAX(self->longest, value.size);
    self->longest_code = MAX(self->longest_code, value.size - form.prefix.size);
    if (self->prefixes.count <= MOST_PREFIXES) {
        add(&self->prefixes, hash_of(form.prefix));
    }
    if (self->words.count <= PROFILE_MOST_HASHES) {
        add(&self->words, hash_of(value));
    }
}

bool profile_may_be_words(const profile_builder *self)
{
    return self->words.count <= PROFILE_MOST_HASHES &&
           self->with_class[CLASS_DIGIT] * 2 < self->values;
}

void profile_set_spelling(profile *out, const profile_builder *from, bool are_ids)
{
    const uint64_t values = from->values;
    for (size_t i = 0; i < PROFILE_CLASSES && values > 0; i++) {
        const uint64_t count = from->with_class[i];
        out->usual_classes |= (unsigned)(count * RARE_RATIO >= values) << i;
        /* A counter outgrows its padding. */
        if (i != CLASS_ZERO_PADDING && values >= FEWEST_VALUES) {
            out->needed_classes |= (unsigned)((values - count) * RARE_RATIO < values) << i;
        }
    }
    if (values < FEWEST_VALUES) {
        return;
    }
    if (from->shortest == from->longest &&
        (from->longest_code >= LONG_CODE || from->with_class[CLASS_ZERO_PADDING] > 0)) {
        out->width = from->longest;
    }
    if (from->prefixes.count <= MOST_PREFIXES) {
        out->prefixes = from->prefixes;
    }
    if (!are_ids && profile_may_be_words(from) && from->words.count <= values / REPEATS_PER_WORD) {
        out->words = from->words;
    }
}

void profile_set_range(profile *out, const double *values, size_t count)
{
    out->has_range = count > 0;
    if (count == 0) {
        return;
    }
    size_t distinct = 1;
    for (size_t i = 1; i < count; i++) {
        distinct += values[i] != values[i - 1];
    }
    /* Each end loses its outliers: at most a hundredth of the rows and a tenth of the values. */
    size_t low = 0;
    for (size_t lost = 0; low < count / 100 && lost < distinct / 10; low++) {
        lost += values[low + 1] != values[low];
    }
    size_t high = count - 1;
    for (size_t lost = 0; count - 1 - high < count / 100 && lost < distinct / 10; high--) {
        lost += values[high - 1] != values[high];
    }
    out->low = values[low];
    out->high = values[high];
    size_t far = 0;
    for (size_t i = 0; i < low; i++) {
        far += !profile_fits_range(out, values[i]);
    }
    for (size_t i = high + 1; i < count; i++) {
        far += !profile_fits_range(out, values[i]);
    }
    out->far = (double)far / (double)count;
}

bool profile_has_word(const profile *self, span value)
{
    return has(&self->words, hash_of(value));
}

bool profile_has_words_replaced(const profile *self, const profile_builder *later)
{
    size_t kept = 0;
    for (size_t i = 0; i < MIN(later->words.count, PROFILE_MOST_HASHES); i++) {
        kept += has(&self->words, later->words.at[i]);
    }
    return kept < self->words.count && later->words.count >= self->words.count;
}

bool profile_fits_spelling(const profile *self, span value)
{
    const spelling_form form = form_of(value);
    const bool has_outgrown_padding =
        (self->usual_classes & ~form.classes) >> CLASS_ZERO_PADDING != 0 &&
        value.size > self->width;
    return (form.classes & ~self->usual_classes) == 0 &&
           (self->needed_classes & ~form.classes) == 0 &&
           (self->width == 0 || value.size == self->width || has_outgrown_padding) &&
           (self->prefixes.count == 0 || has(&self->prefixes, hash_of(form.prefix)));
}

bool profile_fits_range(const profile *self, double value)
{
    /* The last term allows for the rounding of a constant to float32. */
    const double margin = FAR_SPANS * (self->high - self->low) + 1e-6 * fabs(self->high);
    return self->has_range && value <= self->high + margin && value >= self->low - margin &&
           (self->low <= 0 || value >= self->low / FAR_FACTOR);
}

/* Adds the set to `object` unless it is empty. Returns 0 on success, as Jansson does. */
static int put_set(json_t *object, const char *key, const hash_set *set)
{
    int failures = set->count > 0 ? json_object_set_new(object, key, json_array()) : 0;
    for (size_t i = 0; i < set->count; i++) {
        failures |= json_array_append_new(json_object_get(object, key), json_integer(set->at[i]));
    }
    return failures;
}

int profile_to_json(const profile *self, json_t *out)
{
    int failures = json_object_set_new(out, "missing", json_real(self->missing));
    if (self->has_range) {
        failures |= json_object_update_new(
            out, json_pack("{sf sf sf}", "low", self->low, "high", self->high, "far", self->far));
    }
    if (self->zeros > PROFILE_FEW_ZEROS) {
        failures |= json_object_set_new(out, "zeros", json_real(self->zeros));
    }
    if (self->usual_classes != 0) {
        failures |= json_object_update_new(
            out,
            json_pack("{si si sI}", "usual_classes", (int)self->usual_classes, "needed_classes",
                      (int)self->needed_classes, "width", (json_int_t)self->width));
    }
    failures |= put_set(out, "prefixes", &self->prefixes);
    return failures | put_set(out, "words", &self->words);
}

static hash_set read_set(const json_t *hashes)
{
    hash_set set = {0};
    for (size_t i = 0; i < MIN(json_array_size(hashes), PROFILE_MOST_HASHES); i++) {
        add(&set, (uint32_t)json_integer_value(json_array_get(hashes, i)));
    }
    return set;
}

profile profile_from_json(const json_t *from)
{
    const double missing = json_real_at(from, "missing");
    const double low = json_real_at(from, "low");
    const double high = json_real_at(from, "high");
    return (profile){
        .is_present = missing >= 0 && missing <= 1,
        .missing = missing,
        .has_range = low <= high,
        .low = low,
        .high = high,
        .far = json_number_value(json_object_get(from, "far")),
        .zeros = json_number_value(json_object_get(from, "zeros")),
        .usual_classes = (unsigned)json_count_at(from, "usual_classes"),
        .needed_classes = (unsigned)json_count_at(from, "needed_classes"),
        .width = json_count_at(from, "width"),
        .prefixes = read_set(json_object_get(from, "prefixes")),
        .words = read_set(json_object_get(from, "words")),
    };
}
