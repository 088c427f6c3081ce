-- The counter script is this folder's files, joined as `request.rs` lists them. It repeats the
-- meters of the limits crate, which explains the arithmetic.
--
-- ARGV is a virtual time or 0, and the packed requests that `request.rs` describes.
--
-- Times are microseconds. Numbers are whole and below 2^53, and are stored packed or through
-- `format`, since `tostring` and `..` keep only 14 digits.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local spread = unpack -- Lua's own, whose name goes to `struct.unpack`.
local call, pack, unpack, format = redis.call, struct.pack, struct.unpack, string.format

local TOKEN, LEAKY, FIXED, SLIDING, LOG, QUOTA, SLOTS = 1, 2, 3, 4, 5, 6, 7
local LINE, TALLY, PERIOD = '<BBddddI4c0I4c0I4c0', '<dddd', '<ddddddd'
local TALLY_BYTES, PERIOD_BYTES = 32, 56

local now = tonumber(ARGV[1])
-- Keys expire by Redis's clock, which virtual time must not lose a race to.
local grace = 3600000
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1000000 + time[2], 0
end
local second = floor(now / 1000000)

local DECIDE, PEEK, LEASE = 1, 2, 3
local DONE, STALE, IN_BRIEF = pack('<Bd', 1, now), pack('<Bd', 2, now), 3

local function time_to_live(expires)
  return format('%d', (expires > now and ceil((expires - now) / 1000) or 0) + 1 + grace)
end

-- The quotient and remainder of (a * b + extra) / divisor, exact however large the product.
local function scale(a, b, extra, divisor)
  local product = a * b + extra
  if product < 2 ^ 53 then
    local rest = product % divisor
    local quotient = (product - rest) / divisor
    return quotient < UNLIMITED and quotient or UNLIMITED, rest
  end
  local quotient, rest = floor(extra / divisor), extra % divisor
  local step, step_rest = floor(b / divisor), b % divisor
  while a > 0 do
    if a % 2 == 1 then
      quotient, rest = quotient + step, rest + step_rest
      if rest >= divisor then quotient, rest = quotient + 1, rest - divisor end
    end
    a, step, step_rest = floor(a / 2), step * 2, step_rest * 2
    if step_rest >= divisor then step, step_rest = step + 1, step_rest - divisor end
  end
  return min(quotient, UNLIMITED), rest
end

