/* Prints the man page from the tables that `muster --help` reads, so that the two always agree. */
#include "help.h"

#include <stdlib.h>

static void print_escaped(const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '-') {
            fputs("\\-", stdout);
        } else if (*text == '\\') {
            fputs("\\e", stdout);
        } else if (*text == '\'') {
            fputs("\\(aq", stdout);
        } else if (*text == '`') {
            fputs("\\(ga", stdout);
        } else {
            putchar(*text);
        }
    }
}

/* A name in bold, what follows it in italics, and its meaning below them. */
static void print_entry(const char *prefix, const char *name, const char *rest, const char *meaning)
{
    printf(".TP\n\\fB%s", prefix);
    print_escaped(name);
    fputs("\\fR \\fI", stdout);
    print_escaped(rest != NULL ? rest : "");
    fputs("\\fR\n\\&", stdout);
    print_escaped(meaning);
    putchar('\n');
}

static void print_command(const muster_command_info *command)
{
    printf(".SS muster %s\n", command->name);
    print_entry("muster ", command->name, command->operands, command->summary);
    const muster_option_info *option;
    for (size_t i = 0; (option = muster_option_at(command->name, i)) != NULL; i++) {
        print_entry("\\-\\-", option->name, option->value, option->help);
    }
    fputs(".PP\nExamples:\n.PP\n.EX\n", stdout);
    print_escaped(help_examples(command->name));
    fputs(".EE\n", stdout);
}

int main(void)
{
    printf(".TH MUSTER 1 \"\" \"Muster %s\"\n", muster_version());
    puts(".nh\n.ad l\n"
         ".SH NAME\n"
         "muster \\- train and serve ranking and retrieval models\n"
         ".SH SYNOPSIS\n"
         "\\fBmuster\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n"
         ".SH DESCRIPTION\n"
         "Muster trains click and recommendation models on one machine, on a cluster, or across\n"
         "two parties, and serves them. The same command starts a run, resumes a stopped one to\n"
         "the same bytes, and exits 0 on a finished one.\n"
         ".PP\n"
         "\\fIDATA\\fR is CSV or TSV (plain, .gz or .zst), Parquet, ORC or Arrow IPC: files,\n"
         "directories, globs, s3:// URLs, or \\- for standard input.\n"
         "\\fIRUN\\fR is the directory of a run. Results go to standard output, as one JSON\n"
         "object with \\fB\\-\\-json\\fR, and messages to standard error. Defaults are in "
         "brackets.\n"
         ".SH COMMANDS");
    const muster_command_info *command;
    for (size_t i = 0; (command = muster_command_at(i)) != NULL; i++) {
        print_command(command);
    }
    puts(".SH EXIT STATUS\n"
         "0 finished, 1 failed, 2 bad usage or input, 128 + signal stopped and resumable.\n"
         ".SH SEE ALSO\n"
         "The manual in \\fIshare/doc/muster\\fR, under the prefix that Muster is installed in.");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
