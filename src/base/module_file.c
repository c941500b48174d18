#include "base/module_file.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

path module_file_home(void)
{
    static const char within = 0; /* Any address in this object tells which it is. */
    path place = {""};
    Dl_info symbol;
    struct link_map *object;
    if (dladdr1(&within, &symbol, (void **)&object, RTLD_DL_LINKMAP) != 0 &&
        object->l_name[0] != '\0') {
        dlinfo(object, RTLD_DI_ORIGIN, place.text);
    } else if (readlink("/proc/self/exe", place.text, sizeof place.text - 1) > 0) {
        *strrchr(place.text, '/') = '\0';
    }
    return place;
}

/* Returns whether the directory is absolute and has the module, whose path is then in `out`. */
static bool holds_module(const char *directory, const char *name, path *out)
{
    *out = path_join(directory, name);
    return directory[0] == '/' && path_exists(out->text);
}

/* pip puts the command in bin, and the modules in the Python package. */
static bool is_in_package(const char *home, const char *name, path *out)
{
    SCOPED(strings_free) strings versions = {0};
    const path lib = path_join(home, "../lib");
    if (directory_list(lib.text, &versions, &(muster_error){{0}}) != MUSTER_OK) {
        return false;
    }
    for (size_t i = 0; i < 2 * versions.count; i++) {
        const char *version = versions.items[i / 2];
        const path package = path_format("%s/%s/%s-packages/muster/_native", lib.text, version,
                                         i % 2 == 0 ? "site" : "dist");
        if (strncmp(version, "python3", strlen("python3")) == 0 &&
            holds_module(package.text, name, out)) {
            return true;
        }
    }
    return false;
}

/* The loader's own search would take an empty element of LD_LIBRARY_PATH, which appending to an
 * unset variable leaves, for the working directory. */
bool module_file_find(const char *name, path *out)
{
    const path place = module_file_home();
    const char *home = place.text;
    for (const char *at = secure_getenv("LD_LIBRARY_PATH"); at != NULL && *at != '\0';) {
        const size_t size = strcspn(at, ":;");
        if (holds_module(path_format("%.*s", (int)size, at).text, name, out)) {
            return true;
        }
        at += size + (at[size] != '\0');
    }
    const path installed =
        MUSTER_LIBDIR[0] == '/' ? path_format(MUSTER_LIBDIR) : path_join(home, "../" MUSTER_LIBDIR);
    return holds_module(home, name, out) ||
           holds_module(path_join(home, "../lib").text, name, out) ||
           holds_module(installed.text, name, out) || is_in_package(home, name, out);
}
