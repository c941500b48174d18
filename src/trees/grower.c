#include "trees/grower.h"

#define TASK_ROWS ((size_t)16384)
#define ROWS_AHEAD 16 /* A node's rows are scattered, so each is asked for before it is needed. */

/* A split of this party's takes a node from the partner only if it gains so many times as much. It
 * can still be made a level lower, whereas the partner's could not. */
#define PARTNER_ADVANTAGE 4

/* A node of the level that is being grown. */
typedef struct {
    size_t number; /* In the tree. */
    size_t begin;  /* Of its rows, in the grower's `order`. */
    size_t end;
    /* Its name in a request to the partner (encrypted/protocol.h), or 0 if it may not use the
     * partner's features. */
    uint32_t route;
    gradient_sum total;
    gradient_sum *histogram;
    const gradient_sum *sibling; /* If not NULL, `histogram` is the parent's until this is taken. */
    tree_split split;
} open_node;

/* Some rows of one node. */
typedef struct {
    open_node *node;
    size_t begin; /* In `order`. */
    size_t end;
    size_t lefts;    /* How many of them go left. */
    size_t left_to;  /* Where those belong in `order`. */
    size_t right_to; /* Where the others belong. */
} row_task;

typedef ARRAY(open_node) level;

struct grower {
    growth job;
    uint32_t *offsets; /* Where each of this party's features begins in a histogram. */
    size_t own_bins;   /* In a histogram. The partner's follow. */
    size_t all_bins;

    uint32_t *order;  /* The numbers of the training rows, node by node, and ascending in each. */
    uint32_t *parted; /* Scratch of the same size. */
    ARRAY(gradient_sum *) histograms; /* All that have been allocated. */
    size_t used_histograms;           /* By this tree. */
    gradient_sum *partial;            /* A histogram of this party's features for each thread. */
    pthread_mutex_t lock;             /* Guards the adding of those to a node's. */
    ARRAY(row_task) tasks;

    size_t depth; /* Of the level. */
    level open;
    level next;
    ARRAY(tree_node) nodes;
    f32_array values;
    size_t questions; /* That the tree has asked. */
};

muster_status grower_create(const growth *job, grower **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    grower *self = *out;
    *self = (grower){.job = *job, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(ALLOCATE(&self->offsets, job->features->count, error));
    for (size_t i = 0; i < job->features->count; i++) {
        self->offsets[i] = (uint32_t)self->own_bins;
        self->own_bins += job->features->at[i].bins;
    }
    self->all_bins = self->own_bins + (job->link ? histogram_size(&job->link->features) : 0);
    TRY(ALLOCATE(&self->order, job->train_count, error));
    TRY(ALLOCATE(&self->parted, job->train_count, error));
    return ALLOCATE(&self->partial, pool_threads(job->threads) * self->own_bins, error);
}

uint64_t grower_bytes(const tree_settings *settings, size_t rows, size_t bins, size_t threads)
{
    const size_t histograms = MIN((size_t)1 << (settings->depth - 1), rows / LEAST_LEAF_ROWS + 1);
    return 2 * rows * sizeof(uint32_t) + (histograms + threads) * bins * sizeof(gradient_sum);
}

static bool asks_partner(const grower *self, const open_node *node)
{
    return node->split.feature >= self->job.features->count;
}

static muster_status add_tasks(grower *self, open_node *node, muster_error *error)
{
    for (size_t at = node->begin; at < node->end; at += TASK_ROWS) {
        const row_task task = {.node = node, .begin = at, .end = MIN(at + TASK_ROWS, node->end)};
        TRY(ARRAY_APPEND(&self->tasks, &task, 1, error));
    }
    return MUSTER_OK;
}

/* Gives a node an empty histogram, and lists the tasks that fill it. */
static muster_status begin_histogram(grower *self, open_node *node, muster_error *error)
{
    if (self->used_histograms == self->histograms.count) {
        TRY(ARRAY_RESERVE(&self->histograms, self->histograms.count + 1, error));
        TRY(ALLOCATE(&self->histograms.at[self->histograms.count], self->all_bins, error));
        self->histograms.count++;
    }
    node->histogram = self->histograms.at[self->used_histograms++];
    memset(node->histogram, 0, self->all_bins * sizeof *node->histogram);
    return add_tasks(self, node, error);
}

/* Most of the time goes here. Both halves of a sum are added in one instruction. */
static void add_rows(const grower *self, const row_task *task, gradient_sum *histogram)
{
    typedef int64_t sum_vector __attribute__((vector_size(16), aligned(8), may_alias));
    const binned_rows bins = self->job.bins;
    const row_gradient *of_rows = self->job.gradients->of_rows;
    const uint32_t *numbers = self->order;
    const uint32_t *offsets = self->offsets;
    const size_t features = self->job.features->count;
    const size_t end = task->end;
    for (size_t i = task->begin; i < end; i++) {
        const size_t ahead = numbers[MIN(i + ROWS_AHEAD, end - 1)];
        __builtin_prefetch(bins.at + ahead * bins.stride);
        __builtin_prefetch(of_rows + ahead);
        const uint8_t *row = bins.at + numbers[i] * bins.stride;
        const sum_vector added = {of_rows[numbers[i]].gradient, of_rows[numbers[i]].hessian};
#pragma GCC unroll 4
        for (size_t feature = 0; feature < features; feature++) {
            ((sum_vector *)histogram)[offsets[feature] + row[feature]] += added;
        }
    }
}

static muster_status fill_histogram(void *context, size_t number, size_t thread,
                                    muster_error *error)
{
    grower *self = context;
    const row_task *task = &self->tasks.at[number];
    open_node *node = task->node;
    if (node->end - node->begin <= TASK_ROWS || pool_threads(self->job.threads) == 1) {
        add_rows(self, task, node->histogram);
        return MUSTER_OK;
    }
    gradient_sum *mine = self->partial + thread * self->own_bins;
    memset(mine, 0, self->own_bins * sizeof *mine);
    add_rows(self, task, mine);
    LOCK_SCOPE(&self->lock);
    for (size_t bin = 0; bin < self->own_bins; bin++) {
        node->histogram[bin] = sum_add(node->histogram[bin], mine[bin]);
    }
    return MUSTER_OK;
}

/* Appends a leaf for these rows to the tree. */
static muster_status add_leaf(grower *self, gradient_sum total, muster_error *error)
{
    const gradient_units units = self->job.gradients->units;
    const double hessian = (double)total.hessian * units.hessian + self->job.settings->l2;
    const double step = hessian > 0 ? -(double)total.gradient * units.gradient / hessian : 0;
    const double most = self->job.most_step;
    const float value = (float)(self->job.settings->rate * MAX(-most, MIN(step, most)));
    TRY(isfinite(value) ? MUSTER_OK : tree_gradients_fail_diverged(error));
    const tree_node leaf = {.left = (uint32_t)self->nodes.count};
    TRY(ARRAY_APPEND(&self->nodes, &leaf, 1, error));
    return ARRAY_APPEND(&self->values, &value, 1, error);
}

muster_status grower_start(grower *self, const gradient_sum **root, muster_error *error)
{
    const growth *job = &self->job;
    for (size_t row = 0; row < job->train_count; row++) {
        self->order[row] = (uint32_t)row;
    }
    self->depth = self->used_histograms = self->questions = 0;
    self->nodes.count = self->values.count = self->open.count = self->tasks.count = 0;
    const open_node first = {.end = job->train_count,
                             .route = job->link != NULL ? ROOT_ROUTE : 0,
                             .total = job->gradients->total};
    TRY(add_leaf(self, first.total, error));
    TRY(ARRAY_APPEND(&self->open, &first, 1, error));
    TRY(begin_histogram(self, self->open.at, error));
    *root = self->open.at->histogram;
    TRY(pool_run(job->threads, self->tasks.count, fill_histogram, self, error));
    return first.route != 0
               ? label_holder_sum_root(job->link, job->gradients->of_rows, first.total,
                                       self->open.at->histogram + self->own_bins, error)
               : MUSTER_OK;
}

/* Tries features whose numbers begin at `first`. `sums` is their part of the node's histogram. */
static void try_features(tree_split *best, const split_search *node, const feature_list *features,
                         size_t first, const gradient_sum *sums)
{
    for (size_t i = 0; i < features->count; sums += features->at[i++].bins) {
        split_improve(best, node, first + i, &features->at[i], sums);
    }
}

static muster_status find_split(void *context, size_t number, size_t thread, muster_error *error)
{
    const grower *self = context;
    open_node *node = &self->open.at[number];
    for (size_t bin = 0; node->sibling != NULL && bin < self->all_bins; bin++) {
        node->histogram[bin] = sum_subtract(node->histogram[bin], node->sibling[bin]);
    }
    const split_search search = {.total = node->total,
                                 .rows = node->end - node->begin,
                                 .units = self->job.gradients->units,
                                 .l2 = self->job.settings->l2};
    if (search.rows < (size_t)2 * LEAST_LEAF_ROWS) {
        return MUSTER_OK;
    }
    try_features(&node->split, &search, self->job.features, 0, node->histogram);
    if (node->route != 0) {
        const bool is_last_level = self->depth + 1 == self->job.settings->depth;
        node->split.gain /= is_last_level ? 1 : PARTNER_ADVANTAGE;
        try_features(&node->split, &search, &self->job.link->features, self->job.features->count,
                     node->histogram + self->own_bins);
    }
    return MUSTER_OK;
}

/* Turns a node's leaf into its split, with two new leaves. */
static muster_status make_split(grower *self, const open_node *node, muster_error *error)
{
    const size_t own = self->job.features->count;
    tree_node made = {.feature = (uint32_t)node->split.feature,
                      .left = (uint32_t)self->nodes.count,
                      .goes_right = node->split.goes_right};
    if (asks_partner(self, node)) {
        made.feature = (uint32_t)(own + self->questions++);
        made.goes_right = ANSWER_GOES_RIGHT;
        TRY(label_holder_ask(self->job.link, node->route, node->split.feature - own,
                             &node->split.goes_right, error));
        TRY(label_holder_take_answers(self->job.link, self->job.bins, made.feature, error));
    }
    self->nodes.at[node->number] = made;
    self->values.at[node->number] = 0;
    TRY(add_leaf(self, sum_subtract(node->total, node->split.right), error));
    return add_leaf(self, node->split.right, error);
}

/* Lists the task's rows that go left from its start in `parted`, and the others from its end. */
static muster_status part_rows(void *context, size_t number, size_t thread, muster_error *error)
{
    const grower *self = context;
    row_task *task = &self->tasks.at[number];
    const tree_node *split = &self->nodes.at[task->node->number];
    uint8_t goes_right[MAX_BINS];
    for (size_t bin = 0; bin < MAX_BINS; bin++) {
        goes_right[bin] = bin_set_has(&split->goes_right, bin);
    }
    const uint8_t *column = self->job.bins.at + split->feature;
    const size_t stride = self->job.bins.stride;
    const uint32_t *numbers = self->order;
    uint32_t *parted = self->parted;
    const size_t end = task->end;
    size_t left = task->begin;
    size_t right = end;
    for (size_t i = task->begin; i < end; i++) { /* Writing both ways saves a branch. */
        __builtin_prefetch(column + numbers[MIN(i + ROWS_AHEAD, end - 1)] * stride);
        const uint32_t row = numbers[i];
        const size_t is_right = goes_right[column[row * stride]];
        parted[left] = parted[right - 1] = row;
        left += 1 - is_right;
        right -= is_right;
    }
    task->lefts = left - task->begin;
    return MUSTER_OK;
}

static muster_status gather_rows(void *context, size_t number, size_t thread, muster_error *error)
{
    const grower *self = context;
    const row_task task = self->tasks.at[number];
    memcpy(self->order + task.left_to, self->parted + task.begin, task.lefts * sizeof *self->order);
    for (size_t i = 0; i < task.end - task.begin - task.lefts; i++) {
        self->order[task.right_to + i] = self->parted[task.end - 1 - i];
    }
    return MUSTER_OK;
}

/* Appends the children of the node that `count` tasks have parted to the next level, and tells the
 * tasks where their rows go. */
static muster_status add_children(grower *self, row_task *tasks, size_t count, muster_error *error)
{
    const open_node *parent = tasks->node;
    size_t at = parent->begin;
    for (size_t i = 0; i < count; at += tasks[i++].lefts) {
        tasks[i].left_to = at;
    }
    const size_t middle = at;
    for (size_t i = 0; i < count; i++) {
        tasks[i].right_to = at;
        at += tasks[i].end - tasks[i].begin - tasks[i].lefts;
    }
    const size_t left = self->nodes.at[parent->number].left;
    const bool keeps_partner =
        asks_partner(self, parent) && self->depth + 1 < self->job.settings->partner_depth;
    const open_node children[] = {{.number = left,
                                   .begin = parent->begin,
                                   .end = middle,
                                   .route = keeps_partner ? child_route(parent->route, false) : 0,
                                   .total = sum_subtract(parent->total, parent->split.right),
                                   .histogram = parent->histogram},
                                  {.number = left + 1,
                                   .begin = middle,
                                   .end = parent->end,
                                   .route = keeps_partner ? child_route(parent->route, true) : 0,
                                   .total = parent->split.right,
                                   .histogram = parent->histogram}};
    return ARRAY_APPEND(&self->next, children, COUNT_OF(children), error);
}

/* Parts the rows of the nodes that were split, and makes their children the open level. */
static muster_status descend(grower *self, muster_error *error)
{
    self->tasks.count = self->next.count = 0;
    for (open_node *node = self->open.at; node < self->open.at + self->open.count; node++) {
        TRY(node->split.gain > 0 ? add_tasks(self, node, error) : MUSTER_OK);
    }
    TRY(pool_run(self->job.threads, self->tasks.count, part_rows, self, error));
    for (size_t first = 0, count; first < self->tasks.count; first += count) {
        const open_node *node = self->tasks.at[first].node;
        count = divide_up(node->end - node->begin, TASK_ROWS);
        TRY(add_children(self, self->tasks.at + first, count, error));
    }
    TRY(pool_run(self->job.threads, self->tasks.count, gather_rows, self, error));
    const level done = self->open;
    self->open = self->next;
    self->next = done;
    self->depth++;
    return MUSTER_OK;
}

static muster_status sum_smaller_children(grower *self, muster_error *error)
{
    self->tasks.count = 0;
    for (open_node *pair = self->open.at; pair < self->open.at + self->open.count; pair += 2) {
        const bool is_right = pair[1].end - pair[1].begin < pair[0].end - pair[0].begin;
        open_node *smaller = &pair[is_right];
        TRY(begin_histogram(self, smaller, error));
        pair[!is_right].sibling = smaller->histogram;
        if (smaller->route != 0) {
            TRY(label_holder_sum_node(self->job.link, smaller->route, smaller->end - smaller->begin,
                                      smaller->total, smaller->histogram + self->own_bins, error));
        }
    }
    return pool_run(self->job.threads, self->tasks.count, fill_histogram, self, error);
}

muster_status grower_finish(grower *self, forest *to, muster_error *error)
{
    while (self->open.count > 0) {
        TRY(pool_run(self->job.threads, self->open.count, find_split, self, error));
        for (size_t i = 0; i < self->open.count; i++) {
            const open_node *node = &self->open.at[i];
            TRY(node->split.gain > 0 ? make_split(self, node, error) : MUSTER_OK);
        }
        if (self->depth + 1 == self->job.settings->depth) {
            break;
        }
        TRY(descend(self, error));
        TRY(sum_smaller_children(self, error));
    }
    TRY(self->job.link != NULL ? label_holder_end_tree(self->job.link, error) : MUSTER_OK);
    return forest_add_tree(to, self->nodes.at, self->values.at, self->nodes.count, error);
}

void grower_free(grower *self)
{
    if (self == NULL) {
        return;
    }
    for (size_t i = 0; i < self->histograms.count; i++) {
        free(self->histograms.at[i]);
    }
    free(self->histograms.at);
    free(self->offsets);
    free(self->order);
    free(self->parted);
    free(self->partial);
    free(self->tasks.at);
    free(self->open.at);
    free(self->next.at);
    free(self->nodes.at);
    free(self->values.at);
    free(self);
}
