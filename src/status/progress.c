#include "status/progress.h"

static bool continues(const stretch *earlier, const stretch *heard)
{
    return strcmp(earlier->name.text, heard->name.text) == 0 && heard->done >= earlier->done;
}

void progress_hear(progress *self, const json_t *event, uint64_t now_ns)
{
    const uint64_t done = json_count_at(event, "done");
    const stretch heard = {text_excerpt(span_of(json_text_at(event, "stage"))), done,
                           json_count_at(event, "total"), done, now_ns};
    if (!continues(&self->stage, &heard)) {
        const stretch next = done > 0 && continues(&self->before, &heard) ? self->before : heard;
        self->before = self->stage;
        self->stage = next;
        self->moved_ns = now_ns;
    }
    self->moved_ns = done > self->stage.done ? now_ns : self->moved_ns;
    self->rows += done - self->stage.done;
    self->stage.done = done;
    self->stage.total = heard.total;
}

json_t *progress_to_json(const progress *self, uint64_t now_ns)
{
    const stretch *stage = &self->stage;
    const double rate =
        (double)(stage->done - stage->first_done) * 1e9 / (double)(now_ns - stage->first_ns);
    const double left =
        stage->total > stage->done ? (double)(stage->total - stage->done) / rate : (double)NAN;
    return json_pack("{ss sI sI sf so}", "stage", stage->name.text, "done", (json_int_t)stage->done,
                     "total", (json_int_t)stage->total, "idle_seconds",
                     (double)(now_ns - self->moved_ns) / 1e9, "seconds_left", json_figure(left));
}
