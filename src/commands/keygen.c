/* `muster keygen`. */
#include "commands/commands.h"

#include "net/key.h"

muster_status command_keygen(command *cmd, muster_error *error)
{
    path name = path_format("%s", cmd->operands.items[0]);
    if (strcmp(name.text, "-") == 0) {
        return FAIL(error, MUSTER_INVALID, "name a file for the key, since a key is never printed");
    }
    if (path_exists(name.text)) {
        return FAIL(error, MUSTER_INVALID, "%s exists, and a key is never overwritten", name.text);
    }
    TRY(key_create(name.text, error));
    text_make_printable(name.text);
    cmd->result = json_pack("{ss}", "key", name.text);
    return MUSTER_OK;
}
