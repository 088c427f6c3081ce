-- The short way for the commonest decision: every cost fits, no lease is out, and no quota starts a
-- period. Each line is read on the way down and written on the way back, once all have fitted.

-- The limit, used and reset_at of each line.
local figures = {}

local function charge_ordinary(requests, position, key_number, last_key, first_figure)
  if key_number > last_key then return true end
  local key = KEYS[key_number]
  local kind, _, cost, limit, a, b, _, plan, _, next_line = unpack(LINE, requests, position)

  if kind == QUOTA then
    local stored = call('HGET', key, 'latest')
    if not stored or #stored > PERIOD_BYTES or cost <= 0 then return end
    local start, ends, changed, _, used, granted, overage = unpack(PERIOD, stored)
    local allowance = limit + granted < UNLIMITED and limit + granted or UNLIMITED
    if ends ~= b or changed < a or second < a or second >= b or used + cost > allowance then return end
    if not charge_ordinary(requests, next_line, key_number + 1, last_key, first_figure + 3) then return end
    used, changed = used + cost, changed > second and changed or second
    call('HSET', key, 'latest', pack(PERIOD, start, ends, changed, limit, used, granted, overage), 'plan', plan)
    figures[first_figure], figures[first_figure + 1], figures[first_figure + 2] = allowance, used, ends * 1000000
    return true
  end

  if limit == 0 then return end
  local stored, used, extra, at, before = call('GET', key), 0, 0, now, false
  if stored then
    if #stored > TALLY_BYTES then return end
    local was_used, was_extra, was_at, expires = unpack(TALLY, stored)
    if was_at > now then at = was_at end
    if expires > at then
      before, used, extra = expires, advance(kind, a, b, was_used, was_extra, was_at, at)
    end
  end
  used = used + cost
  local counted = outstanding(kind, b, used, extra, at)
  if counted > limit or not charge_ordinary(requests, next_line, key_number + 1, last_key, first_figure + 3) then
    return
  end
  local expires = empty_at(kind, a, b, used, extra, at)
  save_tally(key, pack(TALLY, used, extra, at, expires), expires, before)
  figures[first_figure], figures[first_figure + 1], figures[first_figure + 2] = limit, counted, expires
  return true
end

-- Returns the reply, or nothing, and then nothing is written.
local function admit_ordinary(requests, position, first_key, count)
  if not charge_ordinary(requests, position, first_key, first_key + count - 1, 1) then return end
  return pack('<Bd' .. string.rep('ddd', count), IN_BRIEF, now, spread(figures, 1, 3 * count))
end

