-- The counter script is these files joined, in this order: prelude, holds, tally, log, quota,
-- slots, main. It repeats the meters of the limits crate, which explains the arithmetic.
--
-- ARGV is a virtual time or 0, and the packed requests that `request.rs` describes.
--
-- Times are microseconds. Numbers are whole and below 2^53, and are stored packed or through
-- `whole`, since `tostring` and `..` keep only 14 digits.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local call, pack, unpack, format = redis.call, struct.pack, struct.unpack, string.format

local now = tonumber(ARGV[1])
-- Keys expire by Redis's clock, which virtual time must not lose a race to.
local grace = 3600000
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1000000 + time[2], 0
end

local function whole(number)
  return format('%d', number)
end

local function time_to_live(expires)
  return format('%d', (expires > now and ceil((expires - now) / 1000) or 0) + 1 + grace)
end

local function add(used, change)
  return min(max(used + change, 0), UNLIMITED)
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

-- By the number of their kind. Each has
--   check(c)               loads the state into the charge, and says whether the cost fits;
--   commit(c, admitted)    returns limit, used, ready_at and reset_at;
--   adjust(c, charged_at) and reset(c).
-- Those that can be leased also have
--   span(c)                the start and end of what is being counted now;
--   room(c)                the units that are left, leases aside;
--   spend(c, units, at).
local meters = {}
local TOKEN, LEAKY, FIXED, SLIDING, LOG, QUOTA, SLOTS = 1, 2, 3, 4, 5, 6, 7

local function forget(c)
  call('DEL', c.key)
end

