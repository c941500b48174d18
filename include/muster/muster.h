/* Muster's public interface: describe a job with the command line's options, run it, read its
 * result. The library never exits, prints or installs signal handlers.
 *
 *     muster_job *job;
 *     muster_job_create("train", &job, &error);
 *     muster_job_add(job, "clicks.csv", &error);
 *     muster_job_set(job, "label", "clicked", &error);
 *     muster_job_set(job, "out", "run", &error);
 *     muster_job_run(job, &error);
 *     puts(muster_job_result(job));
 *     muster_job_free(job);
 *
 * A job belongs to one thread at a time, except for muster_job_stop(). */
#ifndef MUSTER_H
#define MUSTER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_API __attribute__((visibility("default")))
#define MUSTER_MUST_USE __attribute__((warn_unused_result))

/* The numbers are ABI: append, never renumber. */
typedef enum {
    MUSTER_OK = 0,
    MUSTER_INVALID = 1,   /* Bad options or input; retrying cannot help. */
    MUSTER_IO = 2,        /* The system refused; what was durable before still is. */
    MUSTER_NO_MEMORY = 3, /* The job needs more memory than it has or may use. */
    MUSTER_STOPPED = 4,   /* muster_job_stop() ended the job; the same job resumes it. */
    MUSTER_DAMAGED = 5,   /* A stored file fails its checksum or is malformed. */
    MUSTER_BUSY = 6,      /* Another live process owns the run directory. */
    MUSTER_LOST = 7,      /* A process that the job needs went away. */
    MUSTER_TIMEOUT = 8,   /* A deadline passed; the message says who was awaited. */
    MUSTER_FAILED = 9,    /* A rank or job of your own program failed; the message says which. */
} muster_status;

/* Caller-owned. Holds one line of printable UTF-8 after a failure; empty if another process says
 * why. */
typedef struct {
    char text[1024];
} muster_error;

/* A command, such as "train". Owned by the library; later releases may append fields. */
typedef struct {
    const char *name;
    const char *operands; /* For a usage line, such as "RUN DATA...". */
    const char *summary;
} muster_command_info;

/* An option, named as its flag is but without the dashes. Owned and extended likewise. */
typedef struct {
    const char *name;
    const char *value; /* Placeholder, such as "N". NULL for a switch. */
    const char *group;
    const char *help;
} muster_option_info;

/* Hears what a job has to say. `kind` and the fields of the JSON object are listed in
 * docs/library.md; ignore those you do not know. Both strings are borrowed. Calls may come from any
 * of the job's threads, but never two at once. */
typedef void (*muster_listener)(void *user, const char *kind, const char *json);

typedef struct muster_job muster_job;

/* Of Apache Arrow's C stream interface. Any Arrow library's header defines it. */
struct ArrowArrayStream;

/* The release, such as "0.1.0". */
MUSTER_API const char *muster_version(void);

/* The commands, and the options of the one called `name`, from index 0 until NULL. */
MUSTER_API const muster_command_info *muster_command_at(size_t index);
MUSTER_API const muster_option_info *muster_option_at(const char *name, size_t index);

/* On success the caller owns *out and releases it with muster_job_free(). On failure it is NULL. */
MUSTER_API MUSTER_MUST_USE muster_status muster_job_create(const char *name, muster_job **out,
                                                           muster_error *error);

/* Appends an operand, in the order of muster_command_info.operands. Copies it. */
MUSTER_API MUSTER_MUST_USE muster_status muster_job_add(muster_job *job, const char *operand,
                                                        muster_error *error);

/* Appends a table where DATA or USERS could be a file. `option` is NULL for an operand, or "valid",
 * "users" or "items". Takes the stream, even on failure, and leaves *stream released. Reads the
 * schema now and the batches when the job runs, from any of its threads but never two at once.
 * It may hold several batches at a time. docs/input.md lists the types.
 */
MUSTER_API MUSTER_MUST_USE muster_status muster_job_add_table(muster_job *job, const char *option,
                                                              struct ArrowArrayStream *stream,
                                                              muster_error *error);

/* Sets an option from its text, which is copied. A switch takes NULL. Lists grow with each call. */
MUSTER_API MUSTER_MUST_USE muster_status muster_job_set(muster_job *job, const char *name,
                                                        const char *value, muster_error *error);

/* Sends the job's events to `listener`, or nowhere if it is NULL. */
MUSTER_API void muster_job_listen(muster_job *job, muster_listener listener, void *user);

/* Lends the descriptor that "predict" and "recommend" write to when "out" is not set, and that
 * gets a PROGRAM's standard output. Without one, that goes to standard error. */
MUSTER_API void muster_job_output(muster_job *job, int descriptor);

/* Names the `muster` command, for jobs that start local workers or servers. Borrowed. Without it
 * they look on PATH. Such jobs handle SIGCHLD, and a job with any member, or a join, needs SIGPIPE
 * ignored. */
MUSTER_API void muster_job_program(muster_job *job, const char *program);

/* Runs the job to its end. A job runs once. */
MUSTER_API MUSTER_MUST_USE muster_status muster_job_run(muster_job *job, muster_error *error);

/* Asks the job to end soon; training saves a checkpoint first, and a PROGRAM gets SIGTERM. Returns
 * at once. Safe from any thread and from a signal handler. */
MUSTER_API void muster_job_stop(muster_job *job);

/* Has a job that runs a PROGRAM pass a signal on to it. SIGINT, SIGTERM and SIGUSR1 stop any other
 * job. As safe as muster_job_stop(). */
MUSTER_API void muster_job_signal(muster_job *job, int number);

/* One JSON object after a successful run, else NULL. Valid until the job is freed. */
MUSTER_API const char *muster_job_result(const muster_job *job);

/* Consumes `job`. Accepts NULL. */
MUSTER_API void muster_job_free(muster_job *job);

#ifdef __cplusplus
}
#endif

#endif
