-- The arithmetic of buckets and windows, which allow `count` units in `period`. Their state is
-- `used` and `extra` at the time `at`.

local function window_end(period, at)
  return at - at % period + period
end

-- The state at the time `to`.
local function advance(kind, count, period, used, extra, at, to)
  if kind <= LEAKY then
    local drained, progress = scale(to - at, count, extra < period and extra or 0, period)
    if drained < used then return used - drained, progress end
    return 0, 0
  end
  local windows = floor(to / period) - floor(at / period)
  if windows == 0 then return used, kind == SLIDING and extra or 0 end
  return 0, kind == SLIDING and windows == 1 and used or 0
end

local function outstanding(kind, period, used, extra, at)
  if kind ~= SLIDING or extra == 0 then return used end
  return used + scale(extra, window_end(period, at) - at, 0, period)
end

-- When a bucket will be down to `level`.
local function drained_at(count, period, used, extra, at, level)
  if used <= level then return at end
  local wait, rest = scale(used - level - 1, period, period - extra, count)
  if rest > 0 then wait = wait + 1 end
  return at + (wait < LONGEST and wait or LONGEST)
end

local function empty_at(kind, count, period, used, extra, at)
  if kind <= LEAKY then return drained_at(count, period, used, extra, at, 0) end
  if used == 0 and extra == 0 then return at end
  return window_end(period, at) + (kind == SLIDING and used > 0 and period or 0)
end

-- `before` is when the key is set to expire, if it is there.
local function save_tally(key, state, expires, before)
  -- In place, which leaves Redis's table of expiries alone.
  if expires == before then return call('SETRANGE', key, '0', state) end
  call('SET', key, state, 'PX', time_to_live(expires))
end

