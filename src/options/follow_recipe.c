#include "options/follow_recipe.h"

#include "options/refusal.h"
#include "options/resolve.h"
#include "options/tower_recipe.h"
#include "options/tree_recipe.h"

#define REFUSAL "--follow does not go with "
#define ONE_PASS "it learns each file once"
#define PROGRESSIVE "it validates on each row just before learning it, and holds none out"

/* The flags that the first file's schema follows. Later files are not asked about them. */
static const char *const COLUMN_FLAGS[] = {
    "label",  "target", "positive", "positives",    "loss",        "negative-rate",  "weight",
    "user",   "item",   "time",     "sequence",     "categorical", "numeric",        "multi",
    "vector", "ignore", "features", "add-features", "missing",     "list-separator",
};

static muster_status check_operands(const command *cmd, muster_error *error)
{
    const char *marker = cmd->options.wait_for_marker;
    if (cmd->operands.count != 1 || arrow_tables_find(&cmd->tables, cmd->operands.items[0])) {
        return FAIL(error, MUSTER_INVALID,
                    "--follow takes one directory or s3:// prefix, in which the files arrive");
    }
    return marker == NULL || (marker[0] != '\0' && strchr(marker, '/') == NULL)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--wait-for-marker takes the name of a file, such as _SUCCESS, and no path");
}

muster_status follow_recipe_refuse_towers(muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                REFUSAL "two-tower: each of its epochs reads every user's events");
}

muster_status follow_recipe_check(const command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    if (!given->follow) {
        return given->wait_for_marker == NULL
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_INVALID, "--wait-for-marker needs --follow");
    }
    const refusal refused[] = {
        {options_have_link(given), "two parties", "their rows are lined up by a finished join"},
        {tree_recipe_applies(given), "--model trees", "each tree is grown on all the rows"},
        {given->tune != UNSET, "--tune", "trials need rows that stay; tune on a sample first"},
        {resolve_is_async(given), "--mode async", "a file must give the same bytes every time"},
        {given->epochs != UNSET, "--epochs", ONE_PASS},
        {given->patience != UNSET, "--patience", ONE_PASS},
        {given->valid.count > 0, "--valid", PROGRESSIVE},
        {given->holdout > 0, "--holdout", PROGRESSIVE},
        {given->holdout_last >= 0, "--holdout-last", PROGRESSIVE},
        {given->eval_every != UNSET, "--eval-every", PROGRESSIVE},
        {given->min_count > 1, "--min-count",
         "ids cannot be counted in advance; --expire-after drops the rare ones"},
        {given->average > 0, "--average", "the model is to have the latest weights"},
        {option_is(given->cache, "on"), "--cache on", ONE_PASS},
    };
    TRY(refuse_given(REFUSAL, refused, COUNT_OF(refused), error));
    return given->init_from == NULL && tower_recipe_applies(given, NULL)
               ? follow_recipe_refuse_towers(error)
               : check_operands(cmd, error);
}

muster_status follow_recipe_fill(options *chosen, muster_error *error)
{
    TRY(options_default(chosen, "holdout", "0", error));
    /* L2 is there to stop epochs from memorising rows. Here no row comes twice. */
    TRY(options_default(chosen, "l2", "0", error));
    return options_default(chosen, "average", "0", error);
}

/* Sets `name` in `out` to that flag's values, in the order given and with commas between them. */
static void add_values(const strings *flags, const char *name, json_t *out)
{
    const short_text start = text_format("--%s=", name);
    for (size_t i = 0; i < flags->count; i++) {
        if (strncmp(flags->items[i], start.text, strlen(start.text)) != 0) {
            continue;
        }
        AUTO_FREE char *value = strdup(flags->items[i] + strlen(start.text));
        const char *before = json_text_at(out, name);
        if (value != NULL && (before[0] != '\0' || value[0] != '\0')) {
            text_make_printable(value);
            json_object_set_new(
                out, name, json_sprintf("%s%s%s", before, before[0] != '\0' ? "," : "", value));
        }
    }
}

follow_settings follow_recipe_settings(const command *cmd)
{
    json_t *columns = json_object();
    for (size_t i = 0; i < COUNT_OF(COLUMN_FLAGS); i++) {
        add_values(&cmd->flags, COLUMN_FLAGS[i], columns);
    }
    return (follow_settings){.directory = cmd->operands.items[0],
                             .marker = cmd->options.wait_for_marker,
                             .max_steps = option_or(cmd->options.max_steps, UINT64_MAX),
                             .column_flags = columns};
}
