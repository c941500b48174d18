-- For wrk: posts the lines of a file in turn, and prints the results as a line of JSON.
-- Arguments: FILE THREADS RATE. A RATE above 0 paces the requests evenly at so many a second, which
-- needs one connection for each thread.
local ffi = require("ffi")
ffi.cdef [[
    typedef struct { long seconds, nanoseconds; } moment;
    int clock_gettime(int clock, moment *out);
    int usleep(unsigned microseconds);
]]
local MONOTONIC = 1
local requests, turn, thread_count = {}, 0, 0

local function now()
    local moment = ffi.new("moment")
    ffi.C.clock_gettime(MONOTONIC, moment)
    return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

function setup(thread)
    thread:set("index", thread_count)
    thread_count = thread_count + 1
end

function init(arguments)
    for line in io.lines(arguments[1]) do
        requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, line)
    end
    local threads, rate = tonumber(arguments[2]), tonumber(arguments[3])
    if rate > 0 then
        -- wrk's own delay is in whole milliseconds, so this sleeps until the thread's next turn.
        delay = function()
            ffi.C.usleep((index / rate - now()) % (threads / rate) * 1e6)
            return 0
        end
    end
end

function request()
    turn = turn % #requests + 1
    return requests[turn]
end

function done(summary, latency)
    local errors = summary.errors
    print(string.format(
        '{"requests": %d, "seconds": %f, "failures": %d, "median_us": %d, "p99_us": %d}',
        summary.requests, summary.duration / 1e6,
        errors.connect + errors.read + errors.write + errors.status + errors.timeout,
        latency:percentile(50), latency:percentile(99)))
end
