#include "model_display.h"

#include "terminal.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define FIGURE_WIDTH 12

static void print_value(const json_t *value, int width)
{
    if (json_is_number(value)) {
        const double number = json_number_value(value);
        printf("%*.*f", width, json_is_integer(value) || number >= 1000 ? 0 : 5, number);
    } else if (json_is_boolean(value)) {
        printf("%*s", width, json_is_true(value) ? "yes" : "no");
    } else if (json_is_string(value)) {
        terminal_print(stdout, "%s", json_string_value(value));
    } else {
        printf("%*s", width, "-");
    }
}

/* The figures of one head in a segment. `head` is NULL for a model that has only one. */
static json_t *figures_of(json_t *segment, const char *head)
{
    return head != NULL ? json_object_get(json_object_get(segment, "heads"), head) : segment;
}

static int column_width(const char *name)
{
    const int needed = 2 + (int)strlen(name);
    return needed > FIGURE_WIDTH + 1 ? needed : FIGURE_WIDTH;
}

/* A table with a line for each segment. */
static void show_head_by_segment(json_t *segments, const char *head)
{
    const char *key;
    json_t *value;
    putchar('\n');
    json_object_foreach (figures_of(json_object_iter_value(json_object_iter(segments)), head), key,
                         value) {
        printf("%*s", column_width(key), key);
    }
    terminal_print(stdout, "  segment%s%s\n", head != NULL ? ", for " : "",
                   head != NULL ? head : "");
    const char *name;
    json_t *segment;
    json_object_foreach (segments, name, segment) {
        json_object_foreach (figures_of(segment, head), key, value) {
            print_value(value, column_width(key));
        }
        terminal_print(stdout, "  %s\n", name[0] != '\0' ? name : "(missing)");
    }
}

static void show_segments(json_t *result)
{
    json_t *segments = json_object_get(result, "segments");
    json_t *heads = json_object_get(result, "heads");
    if (segments == NULL) {
        return;
    }
    if (heads == NULL) {
        show_head_by_segment(segments, NULL);
    }
    const char *name;
    json_t *head;
    json_object_foreach (heads, name, head) {
        show_head_by_segment(segments, name);
    }
}

static void show_importance(json_t *importance, const char *change)
{
    if (importance != NULL) {
        printf("\n%*s  when this column is shuffled\n", FIGURE_WIDTH, change);
    }
    const char *name;
    json_t *rise;
    json_object_foreach (importance, name, rise) {
        print_value(rise, FIGURE_WIDTH);
        terminal_print(stdout, "  %s\n", name);
    }
}

/* Prints an object on one line: its name, and then its other fields. */
static void show_entry(json_t *entry)
{
    const char *separator = ": ";
    const char *key;
    json_t *value;
    print_value(json_object_get(entry, "name"), 0);
    json_object_foreach (entry, key, value) {
        if (strcmp(key, "name") == 0 || json_is_false(value)) {
            continue;
        }
        fputs(separator, stdout);
        separator = ", ";
        if (strcmp(key, "kind") != 0) {
            printf(json_is_true(value) ? "%s" : "%s ", key);
        }
        if (!json_is_true(value)) {
            print_value(value, 0);
        }
    }
}

static void show_list(const json_t *result, const char *title)
{
    const json_t *list = json_object_get(result, title);
    for (size_t i = 0; i < json_array_size(list); i++) {
        printf(i == 0 ? "\n%s\n  " : "%.0s  ", title);
        show_entry(json_array_get(list, i));
        putchar('\n');
    }
}

/* Prints a line for each field, and those of a field that is an object further in. */
/* NOLINTNEXTLINE(misc-no-recursion): a result is only a few objects deep. */
static void show_object(json_t *object, int indent)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        terminal_print(stdout, "%*s%s", indent, "", key);
        if (json_is_object(value)) {
            putchar('\n');
            show_object(value, indent + 2);
        } else {
            const int used = indent + (int)strlen(key);
            printf("%*s", used < 19 ? 19 - used : 1, "");
            print_value(value, 0);
            putchar('\n');
        }
    }
}

static void show_section(const json_t *result, const char *title)
{
    if (json_is_object(json_object_get(result, title))) {
        printf("\n%s\n", title);
        show_object(json_object_get(result, title), 2);
    }
}

static void show_information_values(const json_t *result)
{
    show_section(result, "information_values");
    const json_t *theirs = json_object_get(result, "partner_information_values");
    for (size_t i = 0; i < json_array_size(theirs); i++) {
        printf("%s  %-17zu", i == 0 ? "\npartner_information_values\n" : "", i + 1);
        print_value(json_array_get(theirs, i), 0);
        putchar('\n');
    }
}

void model_display_result(json_t *result)
{
    show_information_values(result);
    show_segments(result);
    show_importance(json_object_get(result, "importance"),
                    json_object_get(result, "ndcg") != NULL ? "NDCG falls" : "loss rises");
    if (json_object_get(result, "outputs") != NULL) {
        show_list(result, "outputs");
        show_list(result, "columns");
        show_section(result, "index");
        show_section(result, "settings");
        show_section(result, "validation");
    }
}
