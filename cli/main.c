/* The `muster` command: turns arguments into a job, signals into a stop, and a status into an exit
 * code. */
#include "display.h"
#include "help.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_OPTIONS 128
#define EXIT_USAGE 2

typedef struct {
    const muster_command_info *command;
    muster_job *job;
    bool wants_json;
    bool wants_help;
    bool has_out;
    bool names_stdout; /* A flag has the command write a file to standard output. */
} invocation;

static muster_job *running;
static volatile sig_atomic_t stop_signal;

/* A repeated signal changes nothing: schedulers send SIGTERM twice, and the save must finish. */
static void on_signal(int number)
{
    if (number != SIGUSR2 && stop_signal == 0) {
        stop_signal = number;
    }
    muster_job_signal(running, number == SIGHUP ? SIGTERM : number);
}

static void handle_stop_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
}

/* Lets a command remove its draft when its terminal closes. Under nohup, SIGHUP stays ignored. */
static void handle_hangup(void (*handler)(int))
{
    struct sigaction before;
    if (sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler != SIG_IGN) {
        sigaction(SIGHUP, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    }
}

static void list_options(const char *command, struct option *known)
{
    size_t count = 0;
    for (const muster_option_info *info; (info = muster_option_at(command, count)) != NULL;
         count++) {
        known[count] = (struct option){info->name, info->value != NULL, NULL, 0};
    }
    known[count++] = (struct option){"json", no_argument, NULL, 'j'};
    known[count++] = (struct option){"help", no_argument, NULL, 'h'};
    known[count] = (struct option){0};
}

/* Accepts NULL. */
static bool is_stdout(const char *name)
{
    return name != NULL && (strcmp(name, "/dev/stdout") == 0 || strcmp(name, "/dev/fd/1") == 0 ||
                            strcmp(name, "/proc/self/fd/1") == 0);
}

static muster_status read_arguments(invocation *self, int count, char **words, muster_error *error)
{
    struct option known[MAX_OPTIONS];
    list_options(self->command->name, known);
    muster_status status = MUSTER_OK;
    bool has_operand = false;
    const char *last_option = "";
    for (int found, index = 0, at = 1; status == MUSTER_OK; at = optind) {
        found = getopt_long(count, words, strcmp(self->command->name, "run") == 0 ? "-:hn:" : "-:h",
                            known, &index);
        if (found == -1) {
            break;
        }
        const int size = (int)strcspn(words[at], "=");
        /* An abbreviation would stop working when a later release adds a flag. */
        const bool is_whole =
            (found == 0 || found == 'j') && strlen(known[index].name) + 2 == (size_t)size;
        if (found == 1 && has_operand && strcmp(last_option, "valid") == 0) {
            /* As from --valid *.csv, which would otherwise train on the validation files. */
            snprintf(error->text, sizeof error->text,
                     "--valid takes one path, and %s follows it; repeat --valid for each file, "
                     "or give their directory",
                     optarg);
            status = MUSTER_INVALID;
        } else if (found == 1) {
            has_operand = true;
            status = muster_job_add(self->job, optarg, error);
        } else if (found == 'n') {
            status = muster_job_set(self->job, "processes", optarg, error);
        } else if (found == 'h') {
            self->wants_help = true;
        } else if (found == 'j' && is_whole) {
            self->wants_json = true;
        } else if (is_whole) {
            self->has_out |= strcmp(known[index].name, "out") == 0 && strcmp(optarg, "-") != 0;
            self->names_stdout |= is_stdout(optarg);
            status = muster_job_set(self->job, known[index].name, optarg, error);
        } else {
            snprintf(error->text, sizeof error->text,
                     found == ':' ? "%s needs a value; see `muster %s --help`"
                                  : "%s is not an option here; see `muster %s --help`",
                     words[at], self->command->name);
            status = MUSTER_INVALID;
        }
        last_option = is_whole ? known[index].name : "";
    }
    for (; status == MUSTER_OK && optind < count; optind++) {
        status = muster_job_add(self->job, words[optind], error);
    }
    return status;
}

static muster_status run(const invocation *self, muster_error *error)
{
    const bool writes_rows = strcmp(self->command->name, "predict") == 0 ||
                             strcmp(self->command->name, "recommend") == 0;
    const bool prints_rows = writes_rows && !self->has_out && !self->wants_json;
    if (prints_rows) {
        signal(SIGPIPE, SIG_DFL); /* End quietly under `| head`, like any filter. */
    } else {
        /* Losing the reader of the log, or reaching a file size limit, must not end a
         * run unsaved. */
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
        running = self->job;
        handle_stop_signals(on_signal);
        if (writes_rows || strcmp(self->command->name, "export") == 0) {
            handle_hangup(on_signal);
        }
        if (strcmp(self->command->name, "run") == 0) {
            sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
                      NULL);
        }
    }
    display screen = {.is_terminal =
                          isatty(STDERR_FILENO) && !(prints_rows && isatty(STDOUT_FILENO))};
    muster_job_listen(self->job, display_event, &screen);
    if (!self->wants_json) {
        muster_job_output(self->job, STDOUT_FILENO);
    }
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) {
        muster_job_program(self->job, program);
    }
    const muster_status status = muster_job_run(self->job, error);
    handle_stop_signals(SIG_IGN);
    handle_hangup(SIG_IGN);
    display_clear(&screen);
    if (status != MUSTER_OK || strcmp(muster_job_result(self->job), "{}") == 0) {
        return status; /* Under a launcher, only one rank has a result. */
    }
    if (self->wants_json) {
        puts(muster_job_result(self->job));
    } else if (!prints_rows && !self->names_stdout && strcmp(self->command->name, "run") != 0) {
        display_result(muster_job_result(self->job));
    }
    return status;
}

static int exit_code(muster_status status)
{
    if (status == MUSTER_STOPPED) {
        return 128 + (stop_signal != 0 ? stop_signal : SIGTERM);
    }
    if (status == MUSTER_INVALID || status == MUSTER_DAMAGED) {
        return EXIT_USAGE;
    }
    return status == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_command(const muster_command_info *command, int count, char **words)
{
    invocation self = {.command = command};
    muster_error error;
    muster_status status = muster_job_create(command->name, &self.job, &error);
    if (status == MUSTER_OK) {
        status = read_arguments(&self, count, words, &error);
    }
    if (status == MUSTER_OK && self.wants_help) {
        help_command(stdout, command);
    } else if (status == MUSTER_OK) {
        status = run(&self, &error);
    }
    if (status != MUSTER_OK && error.text[0] != '\0') {
        fprintf(stderr, "muster: %s\n", error.text);
    }
    muster_job_free(self.job);
    return exit_code(status);
}

static const muster_command_info *find_command(const char *name)
{
    const muster_command_info *command;
    for (size_t i = 0; (command = muster_command_at(i)) != NULL; i++) {
        if (strcmp(command->name, name) == 0) {
            break;
        }
    }
    return command;
}

static int dispatch(int count, char **words)
{
    const char *first = count > 1 ? words[1] : "";
    if (find_command(first) != NULL) {
        return run_command(find_command(first), count - 1, words + 1);
    }
    if (strcmp(first, "--version") == 0) {
        printf("muster %s\n", muster_version());
    } else if (strcmp(first, "--help") != 0 && strcmp(first, "-h") != 0 &&
               strcmp(first, "help") != 0) {
        if (count > 1) {
            fprintf(stderr, "muster: there is no command \"%s\"\n\n", first);
        }
        help_overview(stderr);
        return EXIT_USAGE;
    } else if (count > 2 && find_command(words[2]) != NULL) {
        help_command(stdout, find_command(words[2]));
    } else {
        help_overview(stdout);
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    setvbuf(stderr, NULL, _IOLBF, 0); /* Whole lines, since many processes may share the log. */
    const int code = dispatch(argc, argv);
    if (fflush(stdout) != 0 && code == EXIT_SUCCESS) {
        fprintf(stderr, "muster: cannot write the result: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    return code;
}
