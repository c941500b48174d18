/* Where a command that has no run directory of its own keeps its scratch files. */
#ifndef MUSTER_MODEL_TEMPORARY_DIRECTORY_H
#define MUSTER_MODEL_TEMPORARY_DIRECTORY_H

#include <stdlib.h>

/* $TMPDIR, or else /var/tmp, which unlike /tmp is seldom held in memory. */
static inline const char *temporary_directory(void)
{
    const char *directory = getenv("TMPDIR");
    return directory != NULL && directory[0] != '\0' ? directory : "/var/tmp";
}

#endif
