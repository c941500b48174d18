#include "display.h"

#include "model_display.h"
#include "terminal.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define BAR_WIDTH 24
#define SECONDS_PER_LINE 5
#define KEY_WIDTH 18
#define LEAST_MEASURE_WIDTH 9

typedef struct {
    char text[32];
} figure;

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static bool has(const json_t *object, const char *key)
{
    return json_object_get(object, key) != NULL;
}

/* 950, 12.3k, 4.56M */
static figure rounded(double amount)
{
    static const char *const units[] = {"", "k", "M", "G", "T"};
    size_t unit = 0;
    for (; amount >= 999.5 && unit < 4; unit++) {
        amount /= 1000;
    }
    figure out;
    snprintf(out.text, sizeof out.text, "%.3g%s", amount, units[unit]);
    return out;
}

static figure decimals_at(const json_t *object, const char *key)
{
    figure out = {"-"};
    if (json_is_number(json_object_get(object, key))) {
        snprintf(out.text, sizeof out.text, "%.5f", number_at(object, key));
    }
    return out;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void display_clear(display *self)
{
    if (self->has_bar) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    self->has_bar = false;
}

static void describe_progress(FILE *out, const display *self, double done, double total, double now)
{
    fprintf(out, "%s ", self->stage);
    if (total > 0 && self->is_terminal) {
        const int filled = (int)(done / total * BAR_WIDTH);
        fprintf(out, "[%-*.*s] ", BAR_WIDTH, filled, "########################");
    }
    if (total > 0) {
        fprintf(out, "%3.0f%%  ", 100 * done / total);
    }
    fprintf(out, "%s rows", rounded(done).text);
    if (done <= self->stage_start_rows) {
        return;
    }
    const double rate = (done - self->stage_start_rows) / (now - self->stage_start_s);
    fprintf(out, "  %s rows/s", rounded(rate).text);
    if (total > 0) {
        const long left = (long)((total - done) / rate + 0.5);
        fprintf(out, "  %ld:%02ld:%02ld left", left / 3600, left / 60 % 60, left % 60);
    }
}

static void show_progress(display *self, const json_t *event)
{
    const double now = now_s();
    const double done = number_at(event, "done");
    if (strcmp(self->stage, text_at(event, "stage")) != 0 || done < self->last_rows) {
        snprintf(self->stage, sizeof self->stage, "%s", text_at(event, "stage"));
        self->stage_start_s = now;
        self->stage_start_rows = done;
    }
    self->last_rows = done;
    self->last_line_s = self->last_line_s == 0 ? now : self->last_line_s;
    if (!self->is_terminal && now - self->last_line_s < SECONDS_PER_LINE) {
        return;
    }
    char line[160] = "";
    FILE *text = fmemopen(line, sizeof line - 1, "w");
    if (text == NULL) {
        return;
    }
    describe_progress(text, self, done, number_at(event, "total"), now);
    fclose(text);
    self->last_line_s = now;
    self->has_bar = self->is_terminal;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window); /* A bar that wrapped could not be redrawn. */
    fprintf(stderr, self->is_terminal ? "\r%.*s\033[K" : "%.*s\n",
            window.ws_col > 1 ? window.ws_col - 1 : (int)sizeof line, line);
}

/* Counts characters, not bytes, so that accented names line up. */
static int width_of(const char *text)
{
    int width = 0;
    for (; *text != '\0'; text++) {
        width += (*text & 0xc0) != 0x80;
    }
    return width;
}

/* The width of a column's name, which a side table's name and a dot may come before. */
static int column_width(const json_t *column)
{
    return width_of(text_at(column, "table")) + has(column, "table") +
           width_of(text_at(column, "name"));
}

static void show_columns(const json_t *event)
{
    const json_t *columns = json_object_get(event, "columns");
    const double sampled = number_at(event, "sampled");
    int widest = width_of("column");
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const int width = column_width(json_array_get(columns, i));
        widest = width > widest ? width : widest;
    }
    fprintf(stderr, "%.0f rows", number_at(event, "rows"));
    if (sampled < number_at(event, "rows")) {
        fprintf(stderr, "; the figures below are from %.0f of them", sampled);
    }
    fprintf(stderr, "\n  %-*s  kind      values  missing\n", widest, "column");
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        const double cells = has(column, "sampled") ? number_at(column, "sampled") : sampled;
        const char *reason = text_at(column, "reason");
        fprintf(stderr, "%c %s%s%s%*s  %s",
                json_is_true(json_object_get(column, "check")) ? '!' : ' ',
                text_at(column, "table"), has(column, "table") ? "." : "", text_at(column, "name"),
                widest - column_width(column), "", text_at(column, "kind"));
        if (json_object_get(column, "distinct") != NULL) {
            fprintf(stderr, "%*.0f  %6.0f%%", 16 - width_of(text_at(column, "kind")),
                    number_at(column, "distinct"),
                    cells > 0 ? 100 * number_at(column, "missing") / cells : 0);
        }
        fprintf(stderr, "%s%s\n", reason[0] != '\0' ? "  " : "", reason);
    }
}

/* Prints one measure of a table of epochs, or its heading. `head` is "" if the model has
 * only one. */
static void show_measure(const json_t *figures, const char *head, const char *measure,
                         bool is_heading)
{
    char key[32];
    snprintf(key, sizeof key, "valid_%s", measure);
    const char *owner = head[0] != '\0' ? head : "valid";
    const int width = width_of(owner) + 1 + width_of(measure);
    const int padding = 2 + (width < LEAST_MEASURE_WIDTH ? LEAST_MEASURE_WIDTH - width : 0);
    if (is_heading) {
        terminal_print(stderr, "%*s%s %s", padding, "", owner, measure);
    } else {
        fprintf(stderr, " %*s", padding + width - 1, decimals_at(figures, key).text);
    }
}

/* The columns of such a table that say how a validation went: the loss, and a measure of
 * each head. */
static void show_validation(const json_t *figures, bool is_heading)
{
    json_t *heads = json_object_get(figures, "heads");
    const char *name;
    json_t *head;
    if (has(figures, "valid_ndcg")) {
        show_measure(figures, "", "recall", is_heading);
        show_measure(figures, "", "ndcg", is_heading);
        fprintf(stderr, "  %15s",
                is_heading ? "popularity ndcg" : decimals_at(figures, "popularity_ndcg").text);
        return;
    }
    show_measure(figures, "", has(figures, "valid_loss") ? "loss" : "logloss", is_heading);
    if (heads == NULL) {
        show_measure(figures, "", has(figures, "valid_rmse") ? "rmse" : "auc", is_heading);
    }
    json_object_foreach (heads, name, head) {
        show_measure(head, name, has(head, "valid_rmse") ? "rmse" : "auc", is_heading);
    }
}

static void show_epoch(display *self, const json_t *event)
{
    const bool is_logloss = !has(event, "train_loss");
    if (!self->has_table_header) {
        fprintf(stderr, "  epoch      step %14s", is_logloss ? "train logloss" : "train loss");
        show_validation(event, true);
        fputs("   rows/s\n", stderr);
    }
    self->has_table_header = true;
    self->last_line_s = now_s();
    const double epoch = number_at(event, "epoch");
    fprintf(stderr, "%7.*f %9.0f %14s", epoch == (double)(long)epoch ? 0 : 2, epoch,
            number_at(event, "step"),
            decimals_at(event, is_logloss ? "train_logloss" : "train_loss").text);
    show_validation(event, false);
    fprintf(stderr, " %8s%s\n", rounded(number_at(event, "rows_per_second")).text,
            json_is_true(json_object_get(event, "best")) ? "  best" : "");
}

/* A line for each file of --follow. */
static void show_file(display *self, const json_t *event)
{
    if (!self->has_table_header) {
        fputs("  files      rows       ids", stderr);
        show_validation(event, true);
        fputs("   rows/s  file\n", stderr);
    }
    self->has_table_header = true;
    self->last_line_s = now_s();
    fprintf(stderr, "%7.0f %9.0f %9.0f", number_at(event, "files"), number_at(event, "rows"),
            number_at(event, "ids"));
    show_validation(event, false);
    terminal_print(stderr, " %8s  %s\n", rounded(number_at(event, "rows_per_second")).text,
                   text_at(event, "file"));
}

/* The table of a round of --tune. */
static void show_round(const json_t *event)
{
    const json_t *trials = json_object_get(event, "trials");
    const bool is_last = number_at(event, "round") == number_at(event, "rounds");
    fprintf(stderr, "round %.0f of %.0f\n  trial  epochs", number_at(event, "round"),
            number_at(event, "rounds"));
    show_validation(json_array_get(trials, 0), true);
    fputs("           flags\n", stderr);
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        const char *mark = is_last ? "best" : "goes on";
        fprintf(stderr, "%7.0f %7.1f", number_at(trial, "trial"), number_at(trial, "epochs"));
        show_validation(trial, false);
        fprintf(stderr, "  %-7s  %s\n", json_is_true(json_object_get(trial, "goes_on")) ? mark : "",
                text_at(trial, "flags"));
    }
}

void display_event(void *user, const char *kind, const char *json)
{
    display *self = user;
    json_t *event = json_loads(json, 0, NULL);
    if (strcmp(kind, "progress") == 0) {
        show_progress(self, event);
    } else {
        display_clear(self);
    }
    if (strcmp(kind, "columns") == 0) {
        show_columns(event);
    } else if (strcmp(kind, "epoch") == 0) {
        show_epoch(self, event);
    } else if (strcmp(kind, "file") == 0) {
        show_file(self, event);
    } else if (strcmp(kind, "round") == 0) {
        show_round(event);
    } else if (json_object_get(event, "text") != NULL) {
        fprintf(stderr, "%s%s\n", strcmp(kind, "warning") == 0 ? "warning: " : "",
                text_at(event, "text"));
    }
    fflush(stderr);
    json_decref(event);
}

static void show_members(const json_t *members)
{
    static const char *const format = "  %-12s %-18s %-16s %8s  %s\n";
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        figure pid;
        snprintf(pid.text, sizeof pid.text, "%.0f", number_at(member, "pid"));
        if (i == 0) {
            printf(format, "role", "name", "host", "pid", "waiting for");
        }
        printf(format, text_at(member, "role"), text_at(member, "name"), text_at(member, "host"),
               pid.text, text_at(member, "waiting_for"));
    }
}

static void show_join(const json_t *result)
{
    const json_t *examples = json_object_get(result, "unjoined_ids");
    for (size_t i = 0; i < json_array_size(examples); i++) {
        terminal_print(stdout, "%-18s %s\n", i == 0 ? "some unjoined ids" : "",
                       json_string_value(json_array_get(examples, i)));
    }
    const char *column;
    json_t *values;
    json_object_foreach (json_object_get(result, "by"), column, values) {
        const char *value;
        json_t *tally;
        putchar('\n');
        terminal_print(stdout, "%10s %10s %10s %10s  %s\n", "joined", "unjoined", "negatives",
                       "join rate", column);
        json_object_foreach (values, value, tally) {
            terminal_print(stdout, "%10.0f %10.0f %10.0f %10.3f  %s\n", number_at(tally, "joined"),
                           number_at(tally, "unjoined"), number_at(tally, "negatives"),
                           number_at(tally, "join_rate"), value);
        }
    }
}

/* A line for each text and number in `fields`. */
static void show_fields(json_t *fields, int indent)
{
    const char *key;
    json_t *value;
    int width = KEY_WIDTH - indent;
    json_object_foreach (fields, key, value) {
        const bool is_shown = json_is_string(value) || json_is_number(value);
        width = is_shown && width_of(key) > width ? width_of(key) : width;
    }
    json_object_foreach (fields, key, value) {
        if (json_is_string(value)) {
            terminal_print(stdout, "%*s%-*s %s\n", indent, "", width, key,
                           json_string_value(value));
        } else if (json_is_number(value)) {
            const double number = json_number_value(value);
            printf("%*s%-*s %.*f\n", indent, "", width, key,
                   json_is_integer(value) || number >= 1000 ? 0 : 5, number);
        }
    }
}

void display_result(const char *json)
{
    json_t *result = json_loads(json, 0, NULL);
    const char *name;
    json_t *head;
    show_fields(result, 0);
    json_object_foreach (json_object_get(result, "heads"), name, head) {
        terminal_print(stdout, "%s\n", name);
        show_fields(head, 2);
    }
    show_members(json_object_get(result, "members"));
    show_join(result);
    model_display_result(result);
    json_decref(result);
}
