/* What a followed run keeps of its files: follow.json, a NUL, and a checkpoint's position. */
#include "support.h"

#include "follow/cursor.h"
#include "follow/position.h"

static muster_status use_cursor(cursor *decided, const char *learned, muster_error *error)
{
    const listed_file arrived = {.name = "002.csv", .size = 1};
    (void)cursor_classify(decided, &arrived);
    (void)cursor_taken_after(decided, learned);
    cursor_reconsider(decided);
    TRY(cursor_decide(decided, &arrived, "it is bad", error));
    return cursor_consume(decided, learned, 1, error);
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    SCOPED(cursor_free) cursor decided = {0};
    fuzz_save(CURSOR_FILE_NAME, fuzz_take_text(&bytes));
    TRY(cursor_load(&decided, fuzz_directory(), error));
    json_auto_t *stored = json_loadb(bytes.data, bytes.size, 0, NULL);
    follow_position position = {0};
    muster_status status = follow_position_read(&position, stored, error);
    if (status == MUSTER_OK) {
        status = use_cursor(&decided, position.last_file, error);
    }
    free(position.last_file);
    return status;
}
