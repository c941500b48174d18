#include "party/lift.h"

#include "base/text.h"

static void report_head(const json_t *alone, json_t *together)
{
    static const char *const of_label[] = {"valid_auc", "valid_logloss", "valid_ks", NULL};
    static const char *const of_target[] = {"valid_rmse", "valid_mae", NULL};
    const bool is_target = json_object_get(together, of_target[0]) != NULL;
    const char *const *measures = is_target ? of_target : of_label;
    for (const char *const *name = measures; *name != NULL; name++) {
        json_t *value = json_object_get(alone, *name);
        if (value != NULL) {
            json_object_set(together, text_format("%s_alone", *name).text, value);
        }
    }
    const double with = json_real_at(together, measures[0]);
    const double without = json_real_at(alone, measures[0]);
    json_object_set_new(together, "lift", json_figure(is_target ? without - with : with - without));
}

void lift_report(const json_t *alone, json_t *result)
{
    json_t *heads = json_object_get(result, "heads");
    const char *name;
    json_t *head;
    json_object_foreach (heads, name, head) {
        report_head(json_object_get(json_object_get(alone, "heads"), name), head);
    }
    if (heads == NULL) {
        report_head(alone, result);
    }
}
