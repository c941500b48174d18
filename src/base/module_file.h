/* Finds the modules that Muster loads at run time. */
#ifndef MUSTER_BASE_MODULE_FILE_H
#define MUSTER_BASE_MODULE_FILE_H

#include "base/file.h"

/* The absolute directory of the command or of libmuster.so, whichever this code is part of. It is
 * empty if that cannot be known. */
path module_file_home(void);

/* Whether there is a module called `name`, whose path is then in `out`. It looks in the absolute
 * directories of LD_LIBRARY_PATH, in module_file_home(), and where an installation
 * has libraries. */
bool module_file_find(const char *name, path *out);

#endif
