/* The stand-in's streams, events and graphs; see cuda_runtime.h.
 *
 * Work runs only when the host waits for it, and then only what CUDA's rules of order call for. So
 * a missing wait shows as a wrong result. STAND_IN_ORDER varies what the rules leave open. */
#pragma once

#include "stand_in_memory.h"

#include <functional>
#include <list>

namespace stand_in
{

struct stream;

struct graph_node {
    std::function<void()> run;
    std::vector<size_t> after; /* The nodes that it depends on. */
    bool is_on_origin;         /* It was recorded on the stream that began the capture. */
};

struct graph {
    std::vector<graph_node> nodes;
    stream *origin;
    std::vector<stream *> members; /* While it is being captured. */
};

struct stream {
    int device;
    std::list<std::function<void()>> queue;
    size_t done; /* How much of its work has run. */
    bool has_worked;
    graph *capture;           /* That it is part of, or NULL. */
    std::vector<size_t> last; /* The nodes that its next one will depend on. */
};

struct event {
    stream *on;
    size_t position;          /* In that stream's work. */
    bool is_captured;         /* It was last recorded during a capture, */
    graph *capture;           /* which is this one, */
    std::vector<size_t> last; /* after these nodes. */
};

inline std::list<stream> streams;      /* They are kept, since an event may outlive one. */
inline thread_local bool is_capturing; /* This thread has begun a capture. */
inline size_t graph_launches;
inline size_t uploaded_bytes; /* Since the last launch of a graph. */

inline size_t order()
{
    static const size_t chosen = number_setting("STAND_IN_ORDER", "0");
    return chosen;
}

inline bool is_lost()
{
    return graph_launches > number_setting("STAND_IN_LAUNCHES", "-1");
}

inline void require_no_capture()
{
    require(!is_capturing, "a thread that is capturing may not allocate, free or wait");
}

inline size_t end_of(const stream *of)
{
    return of->done + of->queue.size();
}

inline void run_until(stream *of, size_t position)
{
    for (; of->done < position; of->done++) {
        of->queue.front()();
        of->queue.pop_front();
    }
}

/* Does run_until() for the host. */
inline void wait_until(stream *of, size_t position)
{
    require_no_capture();
    if (of->done >= position || is_lost()) {
        return;
    }
    protect_devices(PROT_READ | PROT_WRITE);
    run_until(of, position);
    protect_devices(PROT_NONE);
    if (!of->has_worked) {
        FILE *log = fopen(setting("STAND_IN_LOG", "/dev/null"), "a");
        fprintf(log, "%d\n", of->device);
        fclose(log);
        of->has_worked = true;
    }
}

inline void put_off(stream *on, std::function<void()> work)
{
    const locked held(lock);
    require(on != nullptr, "the default stream would wait for the others");
    require(on->device == device, "a stream belongs to another device than the thread's");
    require(on->capture != nullptr || !is_capturing, "work was queued beside the capture");
    if (on->capture == nullptr) {
        on->queue.push_back(std::move(work));
        return;
    }
    std::vector<graph_node> &nodes = on->capture->nodes;
    nodes.push_back({std::move(work), on->last, on == on->capture->origin});
    on->last = {nodes.size() - 1};
}

inline void wait_for_event(stream *waiter, const event &awaited)
{
    const locked held(lock);
    require(awaited.on != nullptr, "an event was awaited before it was recorded");
    if (!awaited.is_captured) {
        require(waiter->capture == nullptr, "a capture may not depend on work outside it");
        put_off(waiter,
                [on = awaited.on, position = awaited.position] { run_until(on, position); });
        return;
    }
    require(awaited.on->capture == awaited.capture, "an event's capture has ended");
    if (waiter->capture == nullptr) {
        waiter->capture = awaited.capture;
        waiter->capture->members.push_back(waiter);
    }
    waiter->last.insert(waiter->last.end(), awaited.last.begin(), awaited.last.end());
}

inline graph *end_capture(stream *origin)
{
    graph *captured = origin->capture;
    require(captured != nullptr && captured->origin == origin, "that stream began no capture");
    std::vector<char> is_joined(captured->nodes.size());
    for (const size_t node : origin->last) {
        is_joined[node] = true;
    }
    for (size_t node = is_joined.size(); node-- > 0;) {
        require(is_joined[node], "a capture ended before all its streams had joined the first");
        for (const size_t earlier : captured->nodes[node].after) {
            is_joined[earlier] = true;
        }
    }
    for (stream *member : captured->members) {
        member->capture = nullptr;
        member->last.clear();
    }
    is_capturing = false;
    return captured;
}

/* Runs the other streams' nodes as late as they may, or in an odd order as early. */
inline void run_graph(const graph &of)
{
    std::vector<char> has_run(of.nodes.size());
    for (size_t count = 0; count < of.nodes.size(); count++) {
        size_t chosen = SIZE_MAX;
        for (size_t node = 0; node < of.nodes.size(); node++) {
            bool is_ready = !has_run[node];
            for (const size_t earlier : of.nodes[node].after) {
                is_ready &= has_run[earlier] != 0;
            }
            const bool is_preferred = of.nodes[node].is_on_origin == (order() % 2 == 0);
            chosen = is_ready && (chosen == SIZE_MAX || is_preferred) ? node : chosen;
        }
        of.nodes[chosen].run();
        has_run[chosen] = true;
    }
}

} // namespace stand_in
