#include "help.h"

#include <string.h>

#define FLAG_WIDTH 28

static const struct {
    const char *command;
    const char *text;
} EXAMPLES[] = {
    {"train",
     "  muster train clicks.csv --label clicked --out run\n"
     "  muster train ratings.csv --target rating --user user --item item --time at --out run\n"
     "  muster train events.csv --user user --item item --time at --out run\n"
     "  muster train clicks.csv --label clicked --label bought --out run --tune 20\n"
     "  muster train logs/ --label clicked --out run --model fm --epochs 1 --holdout 0\n"
     "  muster train today.csv.gz --out tuesday --init-from monday --expire-after 30\n"
     "  zcat a.tsv.gz | muster train - --label y --multi tags --ignore time --out run\n"
     "  muster train clicks.csv --label clicked --out run --servers 2 --workers 4\n"
     "  muster train clicks.csv --label clicked --out run --gpu --batch 16384 --slice 2048\n"
     "  srun -n 8 muster train clicks.csv --label clicked --out run --servers 2\n"},
    {"predict", "  muster predict run new.csv --keep id --out scores.csv\n"},
    {"recommend", "  muster recommend run --top 10 --out lists.csv\n"
                  "  muster recommend run users.csv --include-seen\n"
                  "  muster recommend run --like 'Toy Story'\n"},
    {"eval", "  muster eval run test.csv --group user_id --json\n"},
    {"export", "  muster export run clicks.csv --onnx model.onnx\n"
               "  muster export run clicks.csv --embeddings vectors.csv --escape-formulas\n"},
    {"serve",
     "  muster serve run --http 127.0.0.1:8080\n"
     "  muster serve run --http 0.0.0.0:8443 --token-file token --cert c.pem --cert-key k.pem\n"},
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
    fputs("Muster trains click and recommendation models from CSV files.\n\n"
          "Usage: muster COMMAND [OPTIONS]\n\nCommands:\n",
          out);
    const muster_command_info *command;
    for (size_t i = 0; (command = muster_command_at(i)) != NULL; i++) {
        fprintf(out, "  %-11s%s\n", command->name, command->summary);
    }
    fputs("\nExamples:\n", out);
    for (size_t i = 0; i < sizeof EXAMPLES / sizeof *EXAMPLES; i++) {
        fprintf(out, "%.*s\n", (int)strcspn(EXAMPLES[i].text, "\n"), EXAMPLES[i].text);
    }
    fputs("\n`muster COMMAND --help` lists its options; `muster --version` gives the release.\n"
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
    fputs("\nOptions, with defaults in brackets:\n", out);
    print_option(out, "json", NULL, "print the result as one JSON object");
    const char *group = "main";
    const muster_option_info *option;
    for (size_t i = 0; (option = muster_option_at(command->name, i)) != NULL; i++) {
        if (strcmp(group, option->group) != 0) {
            group = option->group;
            fprintf(out, "\n %s\n", group);
        }
        print_option(out, option->name, option->value, option->help);
    }
    fprintf(out, "\nExamples:\n%s", help_examples(command->name));
}
