#include "train/comparison.h"

/* The figure that training goes by, and for one label also the AUC. */
static short_text describe(const evaluation *scored, const schema *of)
{
    if (of->is_retrieval) {
        return text_format("NDCG@10 %.4f", scored->top.ndcg);
    }
    if (!figures_are_of_one_label(of)) {
        return text_format("loss %.5f", scored->loss);
    }
    return isnan(scored->heads[0].auc)
               ? text_format("logloss %.5f", scored->loss)
               : text_format("logloss %.5f and AUC %.4f", scored->loss, scored->heads[0].auc);
}

void comparison_show_parent(const evaluation *parent, const schema *of, job_events *events)
{
    job_events_note(events, "before any step, the model of --init-from validates with %s",
                    describe(parent, of).text);
}

void comparison_report(const stopping *ended, const schema *of, job_events *events, json_t *result)
{
    if (isnan(ended->parent.loss)) {
        json_object_update_new(result, json_pack("{sn sn}", "parent", "worse_than_parent"));
        if (isnan(ended->best.loss)) {
            job_events_note(events, "with no rows to validate on, the new model has not been "
                                    "compared with that of --init-from");
        }
        return;
    }
    const bool is_worse = ended->best.loss > ended->parent.loss;
    json_object_update_new(result,
                           json_pack("{so sb}", "parent", figures_report(&ended->parent, of),
                                     "worse_than_parent", is_worse));
    if (is_worse) {
        job_events_warn(events,
                        "the new model validates worse than that of --init-from, with %s against "
                        "%s; keep using the earlier one, or check the new data and the rates",
                        describe(&ended->best, of).text, describe(&ended->parent, of).text);
    }
}
