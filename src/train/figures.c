#include "train/figures.h"

/* The measures that training reports for a head. */
static const struct {
    const char *name;
    bool is_of_label; /* Otherwise it is a target's. */
    size_t offset;    /* In a head_evaluation. */
} MEASURES[] = {
    {.name = "auc", .is_of_label = true, .offset = offsetof(head_evaluation, auc)},
    {.name = "logloss", .is_of_label = true, .offset = offsetof(head_evaluation, logloss)},
    {.name = "rmse", .offset = offsetof(head_evaluation, rmse)},
    {.name = "mae", .offset = offsetof(head_evaluation, mae)},
};

static double read_measure(const head_evaluation *of, size_t measure)
{
    return *(const double *)((const char *)of + MEASURES[measure].offset);
}

static short_text prefixed(const char *prefix, const char *name)
{
    short_text out = {{0}};
    text_append(out.text, sizeof out.text, "%s%s", prefix, name);
    return out;
}

evaluation figures_none(void)
{
    return figures_load(NULL, "");
}

void figures_store(const evaluation *scored, const char *prefix, json_t *object)
{
    size_t count = MAX_HEADS;
    while (count > 0 && scored->heads[count - 1].rows == 0) {
        count--;
    }
    json_t *heads = json_array();
    for (size_t head = 0; head < count; head++) {
        json_t *fields = json_pack("{sI}", "rows", (json_int_t)scored->heads[head].rows);
        for (size_t i = 0; i < COUNT_OF(MEASURES); i++) {
            json_object_set_new(fields, MEASURES[i].name,
                                json_figure(read_measure(&scored->heads[head], i)));
        }
        json_array_append_new(heads, fields);
    }
    json_object_set_new(object, prefixed(prefix, "logloss").text, json_figure(scored->loss));
    json_object_set_new(object, prefixed(prefix, "auc").text, json_figure(scored->heads[0].auc));
    json_object_set_new(object, prefixed(prefix, "ks").text, json_figure(scored->heads[0].ks));
    json_object_set_new(object, prefixed(prefix, "heads").text, heads);
    if (count == 0 && scored->popular_top.recall >= 0) {
        json_object_set_new(object, prefixed(prefix, "top").text, figures_of_towers(scored));
    }
}

evaluation figures_load(const json_t *object, const char *prefix)
{
    const json_t *heads = json_object_get(object, prefixed(prefix, "heads").text);
    const json_t *top = json_object_get(object, prefixed(prefix, "top").text);
    evaluation out = {.loss = json_real_at(object, prefixed(prefix, "logloss").text),
                      .top = {.recall = json_real_at(top, "valid_recall"),
                              .ndcg = json_real_at(top, "valid_ndcg")},
                      .popular_top = {.recall = json_real_at(top, "popularity_recall"),
                                      .ndcg = json_real_at(top, "popularity_ndcg")}};
    for (size_t head = 0; head < MAX_HEADS; head++) {
        const json_t *fields = json_array_get(heads, head);
        out.heads[head].rows = json_count_at(fields, "rows");
        for (size_t i = 0; i < COUNT_OF(MEASURES); i++) {
            *(double *)((char *)&out.heads[head] + MEASURES[i].offset) =
                json_real_at(fields, MEASURES[i].name);
        }
    }
    out.heads[0].auc = json_real_at(object, prefixed(prefix, "auc").text);
    out.heads[0].ks = json_real_at(object, prefixed(prefix, "ks").text);
    return out;
}

json_t *figures_of_head(const evaluation *scored, const schema *of, size_t head, const char *prefix)
{
    json_t *out = json_object();
    for (size_t i = 0; i < COUNT_OF(MEASURES); i++) {
        if (MEASURES[i].is_of_label == (of->heads.at[head].rule.loss == LOSS_LOGISTIC)) {
            json_object_set_new(out, prefixed(prefix, MEASURES[i].name).text,
                                json_figure(read_measure(&scored->heads[head], i)));
        }
    }
    return out;
}

json_t *figures_of_towers(const evaluation *scored)
{
    return json_pack("{so so so so}", "valid_recall", json_figure(scored->top.recall), "valid_ndcg",
                     json_figure(scored->top.ndcg), "popularity_recall",
                     json_figure(scored->popular_top.recall), "popularity_ndcg",
                     json_figure(scored->popular_top.ndcg));
}

json_t *figures_report(const evaluation *scored, const schema *of)
{
    if (figures_are_of_one_label(of)) {
        return json_pack("{so so}", "valid_auc", json_figure(scored->heads[0].auc), "valid_logloss",
                         json_figure(scored->loss));
    }
    json_t *out = json_pack("{sn sn so}", "valid_auc", "valid_logloss", "valid_loss",
                            json_figure(scored->loss));
    if (of->is_retrieval) {
        json_object_update_new(out, figures_of_towers(scored));
        return out;
    }
    if (of->heads.count == 1) {
        json_object_update_new(out, figures_of_head(scored, of, 0, "valid_"));
        return out;
    }
    json_t *heads = json_object();
    for (size_t head = 0; head < of->heads.count; head++) {
        json_object_set_new(heads, of->heads.at[head].name,
                            figures_of_head(scored, of, head, "valid_"));
    }
    json_object_set_new(out, "heads", heads);
    return out;
}
