#include "status/progress.h"

void progress_hear(progress *self, const json_t *event, uint64_t now_ns)
{
    const uint64_t done = json_count_at(event, "done");
    const phrase stage = text_excerpt(span_of(json_text_at(event, "stage")));
    if (strcmp(self->stage.text, stage.text) != 0 || done < self->done) {
        self->stage = stage;
        self->done = self->first_done = done;
        self->moved_ns = self->first_ns = now_ns;
    }
    self->moved_ns = done > self->done ? now_ns : self->moved_ns;
    self->rows += done - self->done;
    self->done = done;
    self->total = json_count_at(event, "total");
}

json_t *progress_to_json(const progress *self, uint64_t now_ns)
{
    const double rate =
        (double)(self->done - self->first_done) * 1e9 / (double)(now_ns - self->first_ns);
    const double left =
        self->total > self->done ? (double)(self->total - self->done) / rate : (double)NAN;
    return json_pack("{ss sI sI sf so}", "stage", self->stage.text, "done", (json_int_t)self->done,
                     "total", (json_int_t)self->total, "idle_seconds",
                     (double)(now_ns - self->moved_ns) / 1e9, "seconds_left", json_figure(left));
}
