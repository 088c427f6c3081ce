-- The counter script is these files joined, in this order: prelude, tally, log, quota, slots, main.
-- It repeats the meters of the limits crate, which explains the arithmetic.
--
-- ARGV: the operation; a virtual time or 0; when the charges were made, for `adjust`. Then, for
-- each key: kind, blocks, cost, limit, a, b, label, plan. For a rate, a and b are its count and
-- period; for a quota, the start and end of its period in seconds. A slot's label is its id.
--
-- Times are microseconds. Numbers are whole and below 2^53, and are stored packed or through
-- `whole`, since `tostring` and `..` keep only 14 digits.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local call, pack, unpack = redis.call, struct.pack, struct.unpack

local operation, now, charged_at = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
-- Keys expire by Redis's clock, which virtual time must not lose a race to.
local grace = 3600000
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1000000 + time[2], 0
end

local function whole(number)
  return string.format('%d', number)
end

local function time_to_live(expires)
  return whole(max(ceil((expires - now) / 1000), 0) + 1 + grace)
end

local function add(used, change)
  return min(max(used + change, 0), UNLIMITED)
end

-- The quotient and remainder of (a * b + extra) / divisor, exact however large the product.
local function scale(a, b, extra, divisor)
  local product = a * b + extra
  if product < 2 ^ 53 then
    local quotient = floor(product / divisor)
    return min(quotient, UNLIMITED), product - quotient * divisor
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

-- Each meter has `check(c)`, which loads the state into the charge and says whether the cost fits;
-- `commit(c, admitted)`, which returns limit, used, ready_at and reset_at; `adjust(c)`; `reset(c)`.
local meters = {}

local function forget(c)
  call('DEL', c.key)
end

