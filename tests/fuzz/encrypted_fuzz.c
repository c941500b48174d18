/* What either party receives while two grow a tree under encryption. The first byte picks the
 * party. Then each message is a byte of flags, two bytes of size, and its content. It is accepted
 * if the tree is completed.
 *
 * The linker puts the functions at the top in place of the bridge's. The label holder makes a new
 * key each time, so a message with ENCRYPT has plain sums after its header, which are encrypted
 * here. */
#include "support.h"

#include "encrypted/partner.h"
#include "trees/grower.h"

#define ROWS 64
#define DEPTH 2
#define STRIDE 4 /* One feature, and room for three answers. */
#define ENCRYPT 1

static span unread;
static label_holder *decrypting; /* NULL while the partner is fuzzed. */

static muster_status take_message(byte_array *out, muster_error *error)
{
    const uint8_t *head = (const uint8_t *)unread.data;
    const size_t size = unread.size >= 3 ? head[1] + 256 * (size_t)head[2] : SIZE_MAX - 3;
    if (size + 3 > unread.size) {
        return FAIL(error, MUSTER_LOST, "the messages have run out");
    }
    const bool encrypts = (head[0] & ENCRYPT) && decrypting != NULL && decrypting->team.count > 0;
    const size_t plain = encrypts ? MIN(size, sizeof(exchange_header)) : size;
    const char *content = unread.data + 3;
    unread = (span){content + size, unread.size - size - 3};
    out->count = 0;
    TRY(ARRAY_APPEND(out, content, plain, error));
    for (size_t at = plain; at + sizeof(row_gradient) <= size; at += sizeof(row_gradient)) {
        row_gradient sum;
        ciphertext sealed;
        memcpy(&sum, content + at, sizeof sum);
        TRY(elgamal_encrypt(decrypting->team.at, sum, &sealed, error));
        TRY(ARRAY_APPEND(out, (const char *)&sealed, sizeof sealed, error));
    }
    return ARRAY_APPEND(out, "\0\0\0", encrypts ? -out->count % sizeof(float) : 0, error);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker names them. */
__typeof__(bridge_receive) __wrap_bridge_receive;
__typeof__(bridge_send_owned) __wrap_bridge_send_owned;
__typeof__(bridge_swap_json) __wrap_bridge_swap_json;

muster_status __wrap_bridge_receive(bridge *self, byte_array *out, muster_error *error)
{
    return take_message(out, error);
}

muster_status __wrap_bridge_send_owned(bridge *self, byte_array *message, muster_error *error)
{
    return MUSTER_OK;
}

muster_status __wrap_bridge_swap_json(bridge *self, json_t *ours, json_t **theirs,
                                      muster_error *error)
{
    SCOPED(byte_array_free) byte_array text = {0};
    json_decref(ours);
    TRY(take_message(&text, error));
    *theirs = json_loadb(text.at, text.count, 0, NULL);
    return *theirs != NULL ? MUSTER_OK : bridge_fail_malformed(error);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static muster_status be_partner(peer *other, forest *questions, binned_rows rows,
                                muster_error *error)
{
    SCOPED(partner_free)
    partner self = {.peer = other,
                    .threads = fuzz_command()->threads,
                    .events = &fuzz_command()->events,
                    .questions = questions,
                    .rows = rows,
                    .train_count = ROWS / 16, /* Few, to keep an input short. */
                    .depth = DEPTH};
    TRY(partner_start(&self, error));
    return partner_serve_tree(&self, error);
}

static void free_grower(grower **self)
{
    grower_free(*self);
}

/* The first half of the rows is positive, which the label holder's own feature does not show. */
static muster_status be_label_holder(peer *other, forest *trees, binned_rows rows,
                                     muster_error *error)
{
    row_gradient of_rows[ROWS];
    for (size_t i = 0; i < ROWS; i++) {
        of_rows[i] = (row_gradient){.gradient = i < ROWS / 2 ? -1 : 1, .hessian = 1};
    }
    const tree_gradients rounded = {
        .of_rows = of_rows, .units = {.gradient = 1, .hessian = 1}, .total = {.hessian = ROWS}};
    SCOPED(label_holder_free)
    label_holder self = {.peer = other,
                         .threads = fuzz_command()->threads,
                         .events = &fuzz_command()->events,
                         .train_count = ROWS};
    decrypting = &self;
    TRY(label_holder_start(&self, error));
    const growth job = {.settings =
                            &(tree_settings){.depth = DEPTH + 1, .partner_depth = DEPTH, .rate = 1},
                        .features = &trees->binning.features,
                        .link = &self,
                        .bins = rows,
                        .train_count = ROWS,
                        .gradients = &rounded,
                        .most_step = 1,
                        .threads = self.threads};
    SCOPED(free_grower) grower *growing = NULL;
    const gradient_sum *root;
    TRY(grower_create(&job, &growing, error));
    TRY(grower_start(growing, &root, error));
    return grower_finish(growing, trees, error);
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    if (bytes.size == 0) {
        return FAIL(error, MUSTER_INVALID, "no party is picked");
    }
    unread = (span){bytes.data + 1, bytes.size - 1};
    uint8_t bins[ROWS][STRIDE] = {{0}};
    for (size_t i = 0; i < ROWS; i++) {
        bins[i][0] = i % 2;
    }
    const binned_rows rows = {.at = (uint8_t *)bins, .count = ROWS, .stride = STRIDE};
    SCOPED(peer_free) peer other = {.has_labels = bytes.data[0] & 1, .exchange.width = 1};
    SCOPED(forest_free) forest half = {0};
    TRY(ARRAY_APPEND(&half.binning.features, &(tree_feature){.bins = 2}, 1, error));
    const muster_status status =
        (other.has_labels ? be_label_holder : be_partner)(&other, &half, rows, error);
    decrypting = NULL;
    return status;
}
