#include "onnx/trees.h"

#define WORD_BITS 32
#define SET_WORDS 8
static_assert(SET_WORDS * WORD_BITS == MAX_BINS, "a set has a bit for each bin");

muster_status onnx_check_trees(const model *of, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const schema *side = &of->store.sides[role].schema;
        for (const field *it = side->fields.at; it < side->fields.at + side->fields.count; it++) {
            if (field_section(it) != SECTION_SINGLES) {
                return FAIL(error, MUSTER_INVALID,
                            "trees that read a list or a time from a side table cannot be exported "
                            "to ONNX, and \"%s\" of --%s is one; put it in the main data, or train "
                            "with --ignore",
                            it->name, side_name(role));
            }
        }
    }
    return MUSTER_OK;
}

/* [N][width] copies of the row `values`, for as many rows as `like` has. */
static onnx_value for_each_row(onnx_builder *b, onnx_value like, const int64_t *values,
                               size_t width)
{
    onnx_value shape[2] = {onnx_slice(b, ONNX_OP(b, "Shape", like), 0, 0, 1)};
    shape[1] = onnx_integers(b, ONNX_LIST((int64_t)width));
    onnx_value row = onnx_constant(b, ONNX_INT64, ONNX_LIST(1, (int64_t)width), values);
    return ONNX_OP(b, "Expand", row, onnx_concat(b, shape, 2, 0));
}

/* [N][features], as binning_apply() gives them. A code of 0, or a repeated one, changes nothing. */
static onnx_value find_bins(onnx_builder *b, size_t features, onnx_value codes)
{
    codes = onnx_cast(b, onnx_with_list(b, "Squeeze", codes, ONNX_LIST(2)), ONNX_INT64);
    onnx_value zeros =
        for_each_row(b, codes, onnx_allocate(b, features, sizeof(int64_t)), features);
    onnx_value places = onnx_with(b, "Div", codes, ONNX_INT64, MAX_BINS);
    onnx_value bins = ONNX_OP(b, "ScatterElements", zeros, places,
                              onnx_with(b, "Mod", codes, ONNX_INT64, MAX_BINS));
    onnx_set_integer(b, "axis", 1);
    onnx_set_text(b, "reduction", "max");
    return bins;
}

/* The forest's nodes, numbered across all the trees. */
typedef struct {
    int64_t *roots;    /* [trees] */
    int64_t *features; /* [nodes] */
    int64_t *lefts;    /* [nodes] */
    int64_t *sets;     /* [nodes][SET_WORDS] */
    int64_t *powers;   /* [MAX_BINS] the value of each bin's bit in its word */
    size_t depth;      /* Of the deepest tree. */
} node_tables;

static node_tables make_tables(onnx_builder *b, const forest *of)
{
    node_tables out = {.roots = onnx_allocate(b, of->trees.count, sizeof(int64_t))};
    out.features = onnx_allocate(b, of->nodes.count, sizeof(int64_t));
    out.lefts = onnx_allocate(b, of->nodes.count, sizeof(int64_t));
    out.sets = onnx_allocate(b, of->nodes.count * SET_WORDS, sizeof(int64_t));
    out.powers = onnx_allocate(b, MAX_BINS, sizeof(int64_t));
    if (!out.roots || !out.features || !out.lefts || !out.sets || !out.powers) {
        return out;
    }
    for (size_t bin = 0; bin < MAX_BINS; bin++) {
        out.powers[bin] = (int64_t)1 << bin % WORD_BITS;
    }
    for (size_t tree = 0; tree < of->trees.count; tree++) {
        const size_t root = of->trees.at[tree].first_node;
        out.roots[tree] = (int64_t)root;
        out.depth = MAX(out.depth, of->trees.at[tree].depth);
        for (size_t i = root; i < root + of->sizes.at[tree]; i++) {
            const tree_node *node = &of->nodes.at[i];
            out.features[i] = node->feature;
            out.lefts[i] = (int64_t)(root + node->left);
            for (size_t word = 0; word < SET_WORDS; word++) {
                out.sets[i * SET_WORDS + word] = node->goes_right.words[word];
            }
        }
    }
    return out;
}

static onnx_value add_table(onnx_builder *b, const int64_t *values, size_t count)
{
    return onnx_constant(b, ONNX_INT64, ONNX_LIST((int64_t)count), values);
}

onnx_value onnx_add_trees(onnx_builder *b, const forest *of, onnx_value codes)
{
    const node_tables tables = make_tables(b, of);
    onnx_value places = for_each_row(b, codes, tables.roots, of->trees.count);
    if (tables.depth > 0) {
        onnx_value bins = find_bins(b, of->binning.features.count, codes);
        onnx_value features = add_table(b, tables.features, of->nodes.count);
        onnx_value lefts = add_table(b, tables.lefts, of->nodes.count);
        onnx_value sets = add_table(b, tables.sets, of->nodes.count * SET_WORDS);
        onnx_value powers = add_table(b, tables.powers, MAX_BINS);
        for (size_t level = 0; level < tables.depth; level++) {
            onnx_value bin =
                ONNX_OP(b, "GatherElements", bins, ONNX_OP(b, "Gather", features, places));
            onnx_set_integer(b, "axis", 1);
            onnx_value word = onnx_with(b, "Mul", places, ONNX_INT64, SET_WORDS);
            word = ONNX_OP(b, "Add", word, onnx_with(b, "Div", bin, ONNX_INT64, WORD_BITS));
            word = ONNX_OP(b, "Gather", sets, word);
            word = ONNX_OP(b, "Div", word, ONNX_OP(b, "Gather", powers, bin));
            onnx_value goes_right = onnx_with(b, "Mod", word, ONNX_INT64, 2);
            places = ONNX_OP(b, "Add", ONNX_OP(b, "Gather", lefts, places), goes_right);
        }
    }
    onnx_value values =
        onnx_constant(b, ONNX_FLOAT, ONNX_LIST((int64_t)of->values.count), of->values.at);
    return onnx_with_list(b, "ReduceSum", ONNX_OP(b, "Gather", values, places), ONNX_LIST(1));
}
