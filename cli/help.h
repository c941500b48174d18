/* The text of --help, made from the library's tables. */
#ifndef MUSTER_CLI_HELP_H
#define MUSTER_CLI_HELP_H

#include <muster/muster.h>

#include <stdio.h>

void help_overview(FILE *out);
void help_command(FILE *out, const muster_command_info *command);

/* Whole lines, each indented. */
const char *help_examples(const char *command);

#endif
