#include "runtime/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_BYTES ((size_t)64 << 10)
#define MAX_LINE_BYTES ((size_t)1 << 20) /* A longer one is cut into several. */
#define LAST_READS 32

/* Whether one of the first `count` variables has the name that `inherited` has. */
static bool is_replaced(const char *inherited, const strings *variables, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t size = strcspn(variables->items[i], "=");
        if (strncmp(inherited, variables->items[i], size) == 0 && inherited[size] == '=') {
            return true;
        }
    }
    return false;
}

/* The words and then the environment, each ending in NULL. The strings are borrowed. */
static muster_status list_arguments(const process_plan *plan, char ***out, muster_error *error)
{
    size_t inherited = 0;
    while (environ[inherited] != NULL) {
        inherited++;
    }
    TRY(ALLOCATE(out, plan->words->count + plan->variables->count + inherited + 2, error));
    memcpy(*out, plan->words->items, plan->words->count * sizeof **out);
    char **next = *out + plan->words->count + 1;
    for (size_t i = 0; i < plan->variables->count; i++) {
        if (strchr(plan->variables->items[i], '=') != NULL &&
            !is_replaced(plan->variables->items[i], plan->variables, i)) {
            *next++ = plan->variables->items[i];
        }
    }
    for (size_t i = 0; i < inherited; i++) {
        if (!is_replaced(environ[i], plan->variables, plan->variables->count)) {
            *next++ = environ[i];
        }
    }
    return MUSTER_OK;
}

/* In the child. Only calls that are safe after a fork. `pipes` are for the two outputs, and for the
 * errno of a failure. */
static _Noreturn void become(const process_plan *plan, char **arguments, int pipes[3][2],
                             pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++) {
        if (number != SIGHUP) { /* That one stays ignored under nohup. */
            signal(number, SIG_DFL);
        }
    }
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent &&
        (plan->keeps_input || dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0) &&
        dup2(pipes[0][1], STDOUT_FILENO) >= 0 && dup2(pipes[1][1], STDERR_FILENO) >= 0) {
        execvpe(arguments[0], arguments, arguments + plan->words->count + 1);
    }
    const int cause = errno;
    _exit(write(pipes[2][1], &cause, sizeof cause) < 0 ? 126 : 127);
}

static muster_status launch(process *self, const process_plan *plan, char **arguments,
                            int pipes[3][2], muster_error *error)
{
    for (size_t i = 0; i < 3; i++) {
        if (pipe2(pipes[i], O_CLOEXEC) != 0) {
            return FAIL_SYSTEM(error, "make a pipe for", arguments[0]);
        }
    }
    sigset_t all;
    sigset_t before;
    const pid_t parent = getpid();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t pid = fork();
    if (pid == 0) {
        become(plan, arguments, pipes, parent);
    }
    int cause = errno;
    close(pipes[2][1]);
    pipes[2][1] = -1;
    const bool has_failed = pid < 0 || read(pipes[2][0], &cause, sizeof cause) > 0;
    if (has_failed && pid > 0) {
        waitpid(pid, NULL, 0);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_failed) {
        errno = cause;
        error_format_system(error, "start", arguments[0]);
        return pid < 0 ? MUSTER_IO : MUSTER_INVALID;
    }
    *self = (process){.pid = pid, .label = plan->label};
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++) {
        fcntl(pipes[i][0], F_SETFL, O_NONBLOCK);
        self->outputs[i] = (process_output){.from = pipes[i][0], .to = plan->outputs[i]};
        pipes[i][0] = -1;
    }
    return MUSTER_OK;
}

muster_status process_start(process *self, const process_plan *plan, muster_error *error)
{
    char **arguments;
    int pipes[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
    TRY(list_arguments(plan, &arguments, error));
    const muster_status status = launch(self, plan, arguments, pipes, error);
    for (size_t i = 0; i < 2 * COUNT_OF(pipes); i++) {
        if (pipes[i / 2][i % 2] >= 0) {
            close(pipes[i / 2][i % 2]);
        }
    }
    free(arguments);
    return status;
}

/* A reader that has gone loses the text, and the run goes on. */
static void write_all(int descriptor, span text)
{
    while (descriptor >= 0 && text.size > 0) {
        const ssize_t size = write(descriptor, text.data, text.size);
        if (size < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1, -1);
        } else if (size < 0 && errno != EINTR) {
            return;
        }
        text = (span){text.data + MAX(size, 0), text.size - (size_t)MAX(size, 0)};
    }
}

/* A lone carriage return ends a line too, so that a progress bar shows as it moves. */
static size_t line_size(span text, bool is_last)
{
    for (size_t at = 0; at < text.size; at++) {
        if (text.data[at] == '\n' ||
            (text.data[at] == '\r' && at > 0 && at + 1 < text.size && text.data[at + 1] != '\n')) {
            return at + 1;
        }
    }
    return is_last || text.size >= MAX_LINE_BYTES ? text.size : 0;
}

static muster_status label_lines(const process *self, span *rest, bool is_last, byte_array *out,
                                 muster_error *error)
{
    for (size_t size; (size = line_size(*rest, is_last)) > 0;
         *rest = (span){rest->data + size, rest->size - size}) {
        const char last = rest->data[size - 1];
        TRY(ARRAY_APPEND(out, self->label.text, strlen(self->label.text), error));
        TRY(ARRAY_APPEND(out, rest->data, size, error));
        TRY(ARRAY_APPEND(out, "\n", last != '\n' && (last != '\r' || size == rest->size), error));
    }
    return MUSTER_OK;
}

static void pass_on(const process *self, process_output *output, bool is_last)
{
    span rest = {output->partial.at, output->partial.count};
    byte_array lines = {0};
    muster_error ignored;
    if (rest.size == 0 || label_lines(self, &rest, is_last, &lines, &ignored) != MUSTER_OK) {
        rest.size = 0;
    } else {
        write_all(output->to, (span){lines.at, lines.count});
        memmove(output->partial.at, rest.data, rest.size);
    }
    output->partial.count = rest.size;
    free(lines.at);
}

static void close_output(const process *self, process_output *output)
{
    if (output->from >= 0) {
        pass_on(self, output, true);
        close(output->from);
        free(output->partial.at);
        *output = (process_output){.from = -1};
    }
}

/* Whether there may be more. */
static bool relay(const process *self, process_output *output)
{
    byte_array *partial = &output->partial;
    muster_error ignored;
    if (output->from < 0 ||
        ARRAY_RESERVE(partial, partial->count + READ_BYTES, &ignored) != MUSTER_OK) {
        return false;
    }
    const ssize_t size = read(output->from, partial->at + partial->count, READ_BYTES);
    if (size == 0) {
        close_output(self, output);
    } else if (size > 0) {
        partial->count += (size_t)size;
        pass_on(self, output, false);
    }
    return size > 0;
}

void process_relay(process *self, size_t output)
{
    relay(self, &self->outputs[output]);
}

void process_signal(const process *self, int number)
{
    if (self->pid != 0) {
        kill(-self->pid, number);
    }
}

bool process_reap(process *self, process_end *out)
{
    /* It stays a zombie for now, so that its number cannot have become another group's. */
    siginfo_t facts = {.si_code = CLD_EXITED};
    const bool is_known =
        self->pid != 0 && waitid(P_PID, (id_t)self->pid, &facts, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (self->pid == 0 || (is_known && facts.si_pid == 0)) {
        return false;
    }
    const int signal_number = facts.si_code != CLD_EXITED ? facts.si_status : 0;
    *out = (process_end){signal_number != 0 ? 128 + signal_number
                         : is_known         ? facts.si_status
                                            : 255,
                         signal_number};
    if (is_known && out->code != 0) {
        process_signal(self, SIGKILL);
    }
    waitpid(self->pid, NULL, 0);
    self->pid = 0;
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++) {
        for (int reads = 0; reads < LAST_READS && relay(self, &self->outputs[i]); reads++) {
        }
        close_output(self, &self->outputs[i]);
    }
    return true;
}
