/* Runs a fuzz target on each file of a directory. Those named good-* must be accepted, so that the
 * fuzzer starts from inputs that reach the whole reader. Those named refused-* must not be. The
 * others once showed a defect. */
#include "support.h"

#include <stdio.h>

int main(int count, char **words)
{
    muster_error error;
    strings names = {0};
    byte_array bytes = {0};
    bool passes =
        count == 2 && directory_list(words[1], &names, &error) == MUSTER_OK && names.count > 0;
    for (size_t i = 0; passes && i < names.count; i++) {
        const char *name = names.items[i];
        passes =
            file_load(path_join(words[1], name).text, FUZZ_MAX_BYTES, &bytes, &error) == MUSTER_OK;
        const muster_status status =
            passes ? fuzz_run((span){bytes.at, bytes.count}, &error) : MUSTER_IO;
        printf("%s: %s\n", name, status == MUSTER_OK ? "accepted" : error.text);
        const char *forbidden = status == MUSTER_OK ? "refused-" : "good-";
        passes &= strncmp(name, forbidden, strlen(forbidden)) != 0;
    }
    strings_free(&names);
    free(bytes.at);
    return passes ? EXIT_SUCCESS : EXIT_FAILURE;
}
