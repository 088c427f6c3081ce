-- Answers each request in turn, with one string: a status, the time, and an outcome for each charge.
local DECIDE, PEEK, LEASE = 1, 2, 3
local OPERATIONS = { nil, nil, nil, 'adjust', 'grant', 'reset', 'restore', 'hand_over', 'renew', 'release' }
local REFUSED, DONE, STALE = pack('<Bd', 0, now), pack('<Bd', 1, now), pack('<Bd', 2, now)

-- The tables are used again for each request, since making one costs as much as a command.
local charges = {}

local function answer(operation, count, charged_at)
  if operation == LEASE then return DONE .. lease(charges[1]) end
  if operation > LEASE then
    for i = 1, count do charges[i].meter[OPERATIONS[operation]](charges[i], charged_at) end
    return DONE
  end

  -- An error undoes no write, so every limit is checked before any is charged.
  local admitted = operation == DECIDE
  for i = 1, count do
    local c = charges[i]
    c.fits = c.meter.check(c)
    admitted = admitted and (c.fits or not c.blocks)
  end
  local reply = admitted and DONE or REFUSED
  for i = 1, count do
    local c = charges[i]
    local limit, used, ready_at, reset_at = c.meter.commit(c, admitted)
    reply = reply .. pack('<Bddddd', c.fits and 1 or 0, limit, used, ready_at, reset_at, c.held)
  end
  return reply
end

local keys, requests, at, key, replies = KEYS, ARGV[2], 1, 0, {}
while at <= #requests do
  local operation, not_after, charged_at, count, blocks
  operation, not_after, charged_at, count, at = unpack('<Bddd', requests, at)
  -- Its node has stopped waiting, or has a wrong clock.
  local is_stale = not_after <= now
  for i = 1, count do
    local c = charges[i] or {
      key = 0, kind = 0, meter = 0, blocks = 0, cost = 0, limit = 0, a = 0, b = 0, label = 0, plan = 0,
      numbers = 0, fits = 0, used = 0, extra = 0, at = 0, expires = 0, holds = 0, held = 0, dirty = 0,
    }
    charges[i], key = c, key + 1
    c.kind, blocks, c.cost, c.limit, c.a, c.b, c.label, c.plan, c.numbers, at =
      unpack('<BBddddI4c0I4c0I4c0', requests, at)
    c.key, c.meter, c.blocks, c.holds, c.held, c.dirty = keys[key], meters[c.kind], blocks == 1, false, 0, false
    if c.kind == QUOTA and c.b > 0 and (now < c.a * 1000000 or now >= c.b * 1000000) then is_stale = true end
  end
  local succeeded, reply = true, STALE
  -- One damaged key must not fail the requests that it travels with.
  if not is_stale then succeeded, reply = pcall(answer, operation, count, charged_at) end
  replies[#replies + 1] = succeeded and reply or redis.error_reply(type(reply) == 'table' and reply.err or reply)
end
return replies
