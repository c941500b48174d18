#include "help.h"

#include <stdbool.h>
#include <string.h>

#define FLAG_WIDTH 28

static const struct {
    const char *command;
    const char *text;
} EXAMPLES[] = {
    {"train",
     "  muster train clicks.csv --label clicked --out run\n"
     "  muster train events.csv --user user --item item --time time --out run\n"
     "  muster train ratings.csv --target rating --user user --item item --out run\n"
     "  muster train s3://logs/clicks/ --label clicked --label bought --out run --tune 20\n"
     "  muster train today.csv.gz --out tuesday --init-from monday --expire-after 30\n"
     "  muster train s3://logs/clicks/ --follow --label clicked --out run --expire-after 720\n"
     "  srun -n 8 muster train clicks.csv --label clicked --out run --servers 2\n"},
    {"predict", "  muster predict run new.csv --keep id --out scores.csv\n"},
    {"recommend", "  muster recommend run --top 10 --out lists.csv\n"
                  "  muster recommend run users.csv --include-seen\n"
                  "  muster recommend run --like 'Toy Story'\n"},
    {"eval", "  muster eval run test.csv\n"
             "  muster eval run test.csv --group user_id --by country --importance --json\n"},
    {"inspect", "  muster inspect run\n"},
    {"export", "  muster export run clicks.csv --onnx model.onnx\n"
               "  muster export run clicks.csv --embeddings vectors.csv --escape-formulas\n"},
    {"serve",
     "  muster serve run --http 127.0.0.1:8080\n"
     "  muster serve run --http 0.0.0.0:8443 --token-file token --cert c.pem --cert-key k.pem\n"
     "  muster serve bank.run --http 127.0.0.1:8080 --connect shop:7400 --key pair.key\n"
     "  muster serve shop.run --rows shop.csv --max-rate 500 --listen 0.0.0.0:7400 --key "
     "pair.key\n"},
    {"status", "  muster status run\n"},
    {"stop", "  muster stop run\n"},
    {"worker", "  muster worker run --cpu-workers 8\n"
               "  muster worker run --cpu-workers 6 --gpu-workers 2 -- python sampler.py\n"
               "  muster worker --coordinator node1:7300 --key run.key\n"},
    {"server", "  muster server run\n"},
    {"run", "  muster run -n 4 --servers 1 --out run -- python train.py\n"},
    {"keygen", "  muster keygen pair.key\n"},
    {"join",
     "  muster join a.csv --id id --role leader --listen 0.0.0.0:7400 --key pair.key --out a\n"
     "  muster join b.csv --id id --role follower --connect hosta:7400 --key pair.key --out b\n"
     "  muster join a.csv --id mail --normalize mail=email --normalize mail=sha256 ...\n"},
};

/* The groups of options, with those that most people need first. */
static const struct {
    const char *name;
    const char *title;
} GROUPS[] = {
    {"main", "Options, with defaults in brackets"},
    {"events", "Users, items and time"},
    {"length", "Validation, and when training ends"},
    {"following", "Training on new data as it comes"},
    {"input", "Reading the data"},
    {"model", "The model's sizes and rates, which have good defaults"},
    {"machine", "This machine"},
    {"cluster", "Clusters and GPUs"},
    {"watching", "Metrics"},
    {"link", "Two parties"},
};

const char *help_examples(const char *command)
{
    for (size_t i = 0; i < sizeof EXAMPLES / sizeof *EXAMPLES; i++) {
        if (strcmp(EXAMPLES[i].command, command) == 0) {
            return EXAMPLES[i].text;
        }
    }
    return "";
}

void help_overview(FILE *out)
{
    fputs("Muster trains ranking and retrieval models from CSV or Parquet, and serves them.\n\n"
          "Usage: muster COMMAND [OPTIONS]\n\n"
          "To predict clicks:\n"
          "  muster train clicks.csv --label clicked --out run\n"
          "  muster predict run new.csv --keep id --out scores.csv\n"
          "To recommend from a log of events:\n"
          "  muster train events.csv --user user --item item --time time --out run\n"
          "  muster recommend run --top 10\n"
          "To do either over HTTP:\n"
          "  muster serve run --http 127.0.0.1:8080\n\n"
          "Commands:\n",
          out);
    const muster_command_info *command;
    for (size_t i = 0; (command = muster_command_at(i)) != NULL; i++) {
        fprintf(out, "  %-11s%s\n", command->name, command->summary);
    }
    fputs("\n`muster COMMAND --help` gives its examples and options, and `muster --version` the "
          "release.\n"
          "Exit codes: 0 finished, 1 failed, 2 bad usage or input, 128 + signal stopped and "
          "resumable.\n",
          out);
}

static void print_option(FILE *out, const char *name, const char *value, const char *help)
{
    const int width = fprintf(out, "  --%s %s", name, value != NULL ? value : "");
    if (width >= FLAG_WIDTH) {
        fputc('\n', out);
    }
    fprintf(out, "%*s%s\n", width < FLAG_WIDTH ? FLAG_WIDTH - width : FLAG_WIDTH, "", help);
}

/* Prints the command's options of one group, under its title if there are any. */
static void print_group(FILE *out, const char *command, size_t group)
{
    bool has_title = false;
    const muster_option_info *option;
    for (size_t i = 0; (option = muster_option_at(command, i)) != NULL; i++) {
        if (strcmp(option->group, GROUPS[group].name) != 0) {
            continue;
        }
        if (!has_title && group > 0) {
            fprintf(out, "\n%s:\n", GROUPS[group].title);
        }
        has_title = true;
        print_option(out, option->name, option->value, option->help);
    }
}

void help_command(FILE *out, const muster_command_info *command)
{
    fprintf(out, "muster %s: %s\n\nUsage: muster %s [OPTIONS] %s\n", command->name,
            command->summary, command->name, command->operands);
    if (strstr(command->operands, "DATA") != NULL) {
        fputs("\nDATA is CSV or TSV (plain, .gz or .zst), Parquet, ORC or Arrow IPC: "
              "files,\ndirectories, globs, s3:// URLs, or - for standard "
              "input.\n",
              out);
    }
    if (strstr(command->operands, "USERS") != NULL) {
        fputs(
            "\nUSERS is CSV with the model's column of users, a column `history` of items such as "
            "a|b, or both.\nWithout it, every user of the model gets a list.\n",
            out);
    }
    fprintf(out, "\nExamples:\n%s\n%s:\n", help_examples(command->name), GROUPS[0].title);
    print_group(out, command->name, 0);
    print_option(out, "json", NULL, "print the result as one JSON object");
    for (size_t group = 1; group < sizeof GROUPS / sizeof *GROUPS; group++) {
        print_group(out, command->name, group);
    }
}
