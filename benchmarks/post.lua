-- wrk script: POSTs the file named after "--", and prints the counts and latencies as a JSON list.
function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    "[%d, %d, %d, %d, %d]",
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99)
  ))
end
